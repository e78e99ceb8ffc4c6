"""The protocols, through `evaluate` and `score`."""

import json

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

import jaxrecon
from jaxrecon.cli import main
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.procedural import procedural
from jaxrecon.errors import InputError
from jaxrecon.evaluation import protocol
from tests.data.layouts import write


@pytest.fixture(autouse=True)
def fewer_points(monkeypatch):
    monkeypatch.setattr(protocol, "SCORING_POINTS", 20_000)


def write_ball(path, radius, names=("top", "bottom")):
    ball, scene = trimesh.creation.icosphere(3, radius), trimesh.Scene()
    for name, half in zip(names, (ball.triangles_center[:, 1] > 0, ball.triangles_center[:, 1] <= 0), strict=True):
        scene.add_geometry(ball.submesh([half], append=True).apply_translation((900, 0, 0)), node_name=name)
    path.parent.mkdir(exist_ok=True)
    scene.export(path)
    return path


def test_concentric_balls_score_their_gap_and_nothing_once_aligned(tmp_path):
    truth, smaller = write_ball(tmp_path / "truth.glb", 100), write_ball(tmp_path / "other.glb", 90)
    unaligned = jaxrecon.score(smaller, truth, "partonomic-no-icp").summary
    assert unaligned["chamfer_l1"] == pytest.approx(10 * 10 / 200, abs=0.01)
    assert (unaligned["f_score"], unaligned["part_miss_rate"]) == (0, 0)
    aligned = jaxrecon.score(smaller, truth, icp_points=500).summary
    assert aligned["chamfer_l1"] < 0.12
    assert min(aligned["f_score"], aligned["part_accuracy"]) > 0.85


def test_parts_are_matched_by_name_and_failures_stay_in_the_mean(tmp_path, capsys):
    for name in ("good", "swapped", "missing", "damaged"):
        write_ball(tmp_path / "truth" / f"{name}.glb", 100)
    write_ball(tmp_path / "found" / "good.glb", 100, ("Top", "Bottom"))
    write_ball(tmp_path / "found" / "swapped.glb", 100, ("bottom", "top"))
    write(tmp_path / "found" / "damaged.glb", "Not a mesh")
    arguments = [tmp_path / "found", tmp_path / "truth", "--protocol=partonomic-no-icp", "--out", tmp_path / "all.json"]
    assert main(["score", "--json", *map(str, arguments)]) == 0
    summary = json.loads(capsys.readouterr().out)
    rows = {row["id"]: row for row in json.loads((tmp_path / "all.json").read_text())["objects"]}
    assert (summary["count"], summary["failed"]) == (4, 2)
    assert rows["good"]["part_miou"] > 0.85 > 0.15 > rows["swapped"]["part_miou"]
    assert rows["missing"]["chamfer_l1"] == pytest.approx(5, abs=0.05)  # From the centre to a radius of a half.
    assert summary["chamfer_l1"] == pytest.approx(np.mean([row["chamfer_l1"] for row in rows.values()]))


def test_predictions_of_other_names_or_parts_are_refused(tmp_path):
    write_ball(tmp_path / "truth" / "a.glb", 1)
    with pytest.raises(InputError, match="named like a true object"):
        jaxrecon.score(write_ball(tmp_path / "found" / "b.glb", 1).parent, tmp_path / "truth")
    with pytest.raises(InputError, match="the group 'lid'"):
        jaxrecon.score(write_ball(tmp_path / "found" / "a.glb", 1, ("lid", "bottom")).parent, tmp_path / "truth")


def test_the_meshes_that_eval_writes_get_evals_scores(run, data, tmp_path):
    own = jaxrecon.evaluate(run, protocol="partonomic-no-icp", meshes=tmp_path).summary
    again = jaxrecon.score(tmp_path, data, "partonomic-no-icp").summary
    assert again["chamfer_l1"] == pytest.approx(own["chamfer_l1"], rel=0.02)
    assert (again["count"], again["failed"]) == (2, 0)


def test_the_constant_shape_is_the_medoid_and_ignores_the_picture(run, data):
    def chamfer(first, second):
        return 5 * (KDTree(first).query(second)[0].mean() + KDTree(second).query(first)[0].mean())

    training, test = ([x["points"] for x in Dataset(data).objects(split)] for split in ("train", "test"))
    sums = [sum(chamfer(a, b) for b in training) for a in training]
    # The baseline is a surface, so its points are dense.
    surfaces = (procedural("chair").surface(f"chair-train-{index:05d}") for index in np.argsort(sums)[:2])
    likeliest = [[chamfer(x.sample(50_000, np.random.default_rng(0)).points, y) for y in test] for x in surfaces]
    scores = jaxrecon.evaluate(run, constant=True, protocol="partonomic-no-icp")
    found = [row["chamfer_l1"] for row in scores.objects]
    assert any(np.allclose(found, expected, atol=0.04) for expected in likeliest), (found, likeliest)
    assert "azimuth_error_median" not in scores.summary


def test_the_protocol_for_photographs_scores_masks(run):
    own, constant = (jaxrecon.evaluate(run, protocol="cub", constant=x).summary for x in (False, True))
    assert 0 < own["part_iou"] < own["mask_iou"] < 1
    assert 0.3 < constant["mask_iou"] < 1
