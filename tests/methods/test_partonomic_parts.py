"""The method's pieces that need no network."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

from jaxrecon.geometry.cameras import orbit
from jaxrecon.methods import PRESETS, neighbours
from jaxrecon.methods.partonomic import losses
from jaxrecon.methods.partonomic.method import Partonomic
from jaxrecon.methods.partonomic.settings import ShapeConfig
from jaxrecon.methods.partonomic.template import template_for
from jaxrecon.methods.partonomic.unseen import label_unseen, span_unseen


def test_picture_losses_on_cases_worked_by_hand():
    assert losses.mask_loss(jnp.array([[1, 1, 0.5, 0]]), jnp.array([[1, 0, 1, 0.0]])) == pytest.approx(0.5)
    rendered, true = jnp.array([[[0.249, 0.751], [0.9, 0.1]]]), jnp.array([[[1, 0], [0, 0.0]]])
    assert losses.part_loss(rendered, true) == pytest.approx(2 / 4)  # Two bits, over two pixels and two parts.
    assert np.isfinite(losses.part_loss(0 * rendered, true))
    assert losses.pose_prior(jnp.array([1, 0, 0, 0.0])) == pytest.approx(1.5 / 4)
    np.testing.assert_allclose(losses.confidence(jnp.array([[1, 1, 1], [99, 0, 0.0]])), [0, np.log(3)], atol=1e-6)


def test_balancing_gives_small_parts_more_of_the_same_total():
    true = jax.nn.one_hot(jnp.array([[0, 0, 0, 1, -1]]), 3)
    np.testing.assert_allclose(losses.balance_parts(true, 0), true, atol=1e-6)
    np.testing.assert_allclose(losses.balance_parts(true, 1).sum((0, 1)), [2, 2, 0], atol=0.01)
    assert not losses.balance_parts(0 * true, 0.5).any()


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_template_is_closed_and_no_face_stretches_across_the_texture(symmetric):
    coarse, fine, uv = template_for(ShapeConfig(symmetric=symmetric))
    assert (len(coarse.vertices), len(fine.vertices), len(fine.faces)) == (162, 642, 1280)
    assert trimesh.Trimesh(fine.vertices, fine.faces, process=False).is_volume
    assert 0 <= uv.min() <= uv.max() <= 1
    assert np.ptp(uv, axis=1).max() < 0.5  # Across the seam it would be nearly 1.


def test_a_symmetric_template_mirrors_any_offsets():
    fine = template_for(ShapeConfig(symmetric=True)).fine
    moved = fine.vertices + fine.spread_offsets(np.random.default_rng(0).normal(size=(1, len(fine.free), 3)))[0]
    assert len(fine.free) < 350
    assert sorted((moved * np.array([1, 1, -1])).round(4).tolist()) == sorted(moved.round(4).tolist())


def test_with_every_mirror_a_field_gives_a_shape_that_a_quarter_turn_keeps():
    fine = template_for(ShapeConfig(semi_axes=(0.4, 0.4, 0.4), symmetric=True, mirrors="xz_and_diagonals")).fine
    x, y, z = fine.folded(fine.vertices[fine.free]).T
    moved = np.asarray(fine.vertices + fine.spread_offsets(jnp.stack([x - z, y * x, 0 * z], axis=1)[None])[0])
    assert np.ptp(moved[:, 0]) > 1.4
    assert KDTree(moved).query(moved[:, ::-1] * (1, 1, -1))[0].mean() < 0.03  # The vertices are 0.06 apart.


def test_the_underside_takes_the_parts_of_the_nearest_surface_that_shows():
    _, fine, _ = template_for(ShapeConfig())
    x, y, _ = fine.vertices.T
    labels = np.where(y < -0.27, 2, x > 0)
    found = label_unseen(fine.vertices, fine.faces, np.eye(3)[labels], 30.0).argmax(1)
    assert (labels == 2).any()
    assert found.max() == 1
    clear = np.abs(x) > 0.06
    np.testing.assert_array_equal(found[clear], x[clear] > 0)


def test_the_bank_keeps_the_newest_rows_also_of_a_batch_larger_than_itself():
    bank = neighbours.append(neighbours.empty_bank(jnp.zeros(1, int), 5), jnp.arange(1, 4))
    assert (bank.entries.tolist(), bank.filled) == ([1, 2, 3, 0, 0], 3)
    bank = neighbours.append(bank, jnp.arange(4, 7))
    assert (sorted(bank.entries.tolist()), bank.filled) == ([2, 3, 4, 5, 6], 5)
    assert sorted(neighbours.append(bank, jnp.arange(10, 18)).entries.tolist()) == [13, 14, 15, 16, 17]


def test_neighbours_come_from_one_bin_of_viewpoints_and_are_never_the_picture_itself():
    stored = orbit(np.array([0, 5, 20, 40, 50, 100, 120, 170, 175.0]), size=(8, 8)).rotation
    own, keys = jnp.repeat(stored[:1], 200, axis=0), jax.random.split(jax.random.key(0), 200)

    def choices(filled):
        return {tuple(np.flatnonzero(row)) for row in np.asarray(neighbours.eligible(stored, filled, own, keys, 10))}

    assert choices(8) == {(2, 3), (4,), (5,), (6,), (7,)}
    assert choices(5) == {(2, 3), (4,), (2, 3, 4)}  # An empty bin falls back on all the others.
    assert choices(2) == {()}


def test_the_nearest_allowed_code_is_found():
    rng = np.random.default_rng(0)
    stored, codes, allowed = rng.normal(size=(50, 7)), rng.normal(size=(9, 7)), rng.random((9, 50)) < 0.3
    expected = np.where(allowed, np.linalg.norm(codes[:, None] - stored, axis=-1), np.inf).argmin(1)
    np.testing.assert_array_equal(neighbours.nearest_code(stored, codes, allowed), expected)


@pytest.mark.parametrize(("category", "thousands"), [("airplane", 172), ("chair", 110), ("lamp", 141), ("mug", 281)])
def test_recipes_have_the_papers_lengths_and_alternate_from_a_pose_step(category, thousands):
    config = PRESETS["partonomic"](category, "data", "run")
    assert round(config.steps / 1000) == thousands
    method = Partonomic(config.method, ("a", "b"), 64)
    phases = [method.phase_at(step, step / config.steps) for step in (0, 1, 2, 3, 100_000, 100_001)]
    assert phases == ["pose", "3d", "pose", "3d", "pose", "3d_swap"]


def test_shading_ignores_the_colour_and_what_lies_outside():
    light, where = jnp.array([[1.0, 3, 9]]), jnp.array([[1.0, 1, 0]])
    assert losses.shading_loss(light, jnp.array([[2.0, 6, 0]]), where) == pytest.approx(0, abs=1e-3)
    assert losses.shading_loss(light, jnp.ones((1, 3)), where) == pytest.approx(0.5, abs=1e-2)


def test_an_uncovered_pixel_pulls_only_its_nearest_vertex():
    points, alpha = jnp.array([[1.5, 1.5, 2], [1.5, 4.5, 2]]), jnp.zeros((8, 8)).at[1, 1].set(1)
    loss, gradient = jax.value_and_grad(losses.reach_loss)(points, alpha, alpha.at[7, 1].set(1))
    assert loss == pytest.approx(3 / 8 / 2, rel=1e-4)  # Three pixels of eight, for one of the mask's two.
    np.testing.assert_allclose(gradient, [[0, 0, 0], [0, -1 / 16, 0]], atol=1e-5)


def test_the_3d_losses_of_a_triangle_above_its_truth():
    corners = jnp.array([[[0, 0, 0.5, 0.25, 0.75], [0.01, 0, 0.5, 0.25, 0.75], [0, 0.01, 0.5, 0.25, 0.75]]])
    found = losses.surface_losses(corners, jnp.zeros((4, 3)), jnp.array([0, 0, 0, 0]), jax.random.key(0))
    assert (found["chamfer"], found["part"]) == pytest.approx((2 * 0.5**2, np.log(4)), abs=0.01)


def test_an_underside_that_no_camera_sees_is_drawn_taut():
    ball = trimesh.creation.icosphere(3, 0.5)
    vertices, faces = np.float32(ball.vertices), np.array(ball.faces)
    spanned = span_unseen(vertices, faces, 30.0)
    np.testing.assert_array_equal(spanned[vertices[:, 1] > -0.3], vertices[vertices[:, 1] > -0.3])
    bottom = spanned[vertices[:, 1] < -0.46, 1]
    assert np.ptp(bottom) < 0.02 and -0.45 < bottom.mean() < -0.33
