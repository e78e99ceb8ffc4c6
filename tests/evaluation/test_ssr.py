import numpy as np
import pytest
import trimesh

import jaxrecon
from jaxrecon.data.procedural import procedural
from jaxrecon.evaluation.ssr import Surface, score_surface, summarise_rooms


def ball(radius):
    mesh = trimesh.creation.icosphere(4, radius)
    return Surface(mesh.vertices, mesh.faces)


def test_two_balls_have_the_scores_that_their_gap_gives():
    scores = score_surface(ball(0.9), ball(1), np.random.default_rng(0))
    between_samples = 2 * 1000 * 4 * 0.9 / 10_000  # The mean squared gap of a Poisson process is 1 / (pi density).
    assert scores["chamfer_unaligned"] == pytest.approx(2 * 1000 * 0.1**2 + between_samples, rel=0.03)
    assert scores["f_score_unaligned"] == 0 and scores["normal_consistency"] > 0.999
    assert scores["chamfer"] < 2.5 and scores["f_score"] > 85


def test_alignment_undoes_a_turn_and_a_scale():
    chair = procedural("chair").surface("chair-0")
    moved = chair.vertices @ trimesh.transformations.rotation_matrix(2.2, (1, 3, -1))[:3, :3] * 1.3 + 0.2
    scores = score_surface(
        Surface(moved, chair.faces), Surface(2 * chair.vertices, chair.faces), np.random.default_rng(0)
    )
    assert scores["f_score"] > 95 and scores["f_score_unaligned"] < 25


def test_a_failure_stays_in_every_mean():
    rng, empty = np.random.default_rng(0), Surface(np.zeros((0, 3)), np.zeros((0, 3), int))
    rows = [score_surface(empty, ball(1), rng), score_surface(ball(1), ball(1), rng)]
    summary = summarise_rooms(
        [row | {"category": "a", "hidden": hidden} for row, hidden in zip(rows, (0.6, 0), strict=True)]
    )
    assert (summary["count"], summary["failed"]) == (2, 1) and summary["chamfer"] == pytest.approx(1000, rel=0.01)
    assert {name: x["failed"] for name, x in summary["by_hidden"].items()} == {"0-10%": 0, "50-100%": 1}


def test_anyones_meshes_are_scored_at_a_length_of_two(tmp_path):
    for name, radius in (("truth", 500), ("guess", 450)):
        trimesh.creation.icosphere(4, radius).apply_translation((9, 0, 0)).export(tmp_path / f"{name}.ply")
    summary = jaxrecon.score(tmp_path / "guess.ply", tmp_path / "truth.ply", "ssr").summary
    assert summary["chamfer_unaligned"] == pytest.approx(20.7, rel=0.03)
