import jax
import numpy as np
import pytest

import jaxrecon
from jaxrecon.config import changed
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.rooms.split import RoomSplit
from jaxrecon.geometry.boxes import read_grid
from jaxrecon.methods.implicit.decoder import DistanceNetwork, positional_code
from jaxrecon.methods.implicit.losses import affine_residuals
from jaxrecon.methods.implicit.settings import DecoderConfig


def built(preset, rooms, changes=None):
    config = jaxrecon.preset(preset, data=rooms, out="unused", changes=changes)
    return config.method.build(Dataset(rooms).info), config


def count(tree):
    return sum(x.size for x in jax.tree.leaves(tree))


def test_the_full_presets_have_the_papers_parameters(rooms):
    dual, ssr = (
        jax.eval_shape(built(name, rooms, {"method.encoder.pretrained": ""})[0].initialise, jax.random.key(0))[0]
        for name in ("dual-s3d", "ssr")
    )
    assert (count(dual["distance"]), count(dual["colour"])) == (762_722, 139_782)
    assert (count(dual["picture"]["trunk"]), count(dual["picture"])) == (4_801_344, 4_801_344 + 2_570 + 1)
    assert count(dual["region"]) == 1_179_648 + 29_025_280 + 4_718_592 + 56_933_376 + 656_128
    assert (count(ssr["picture"]), count(ssr["region"])) == (1_347_904, 14_098_112)
    assert (round(count(dual) / 1e6, 1), round(count(ssr) / 1e6, 1)) == (98.2, 16.3)


def test_the_ablations_remove_the_depth_path_and_the_scan(rooms):
    def names(changes):
        params = jax.eval_shape(built("dual-s3d-small", rooms, changes)[0].initialise, jax.random.key(0))[0]
        return {jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(params)}

    whole, colour, plain = (
        names({}),
        names({"method.encoder.features": "colour"}),
        names({"method.encoder.scan": False}),
    )
    assert colour < whole and all("depth" in name for name in whole - colour)
    assert all("mixer" in name for name in whole ^ plain) and not any("A_log" in name for name in plain)


def test_the_distance_network_is_the_plain_one_and_starts_as_a_ball(quick_compilation):
    network, rng = DistanceNetwork(DecoderConfig()), np.random.default_rng(0)
    points, pixels, code = rng.uniform(-1, 1, (200, 3)), rng.normal(size=(200, 256)), rng.normal(size=265)
    points[0] = 0
    params = jax.jit(network.init)(jax.random.key(0), points, pixels, code)
    start = jax.jit(network.apply)(params, points, pixels, code)[0]
    assert -0.4 < start[0] < -0.3 and np.corrcoef(start, np.linalg.norm(points, axis=1))[0, 1] > 0.6

    params = jax.tree.map(lambda x: np.asarray(x) + rng.normal(0, 0.01, x.shape), params)
    x = inputs = np.hstack([positional_code(points, 6), pixels, np.tile(code, (200, 1))])
    for index in range(8):
        layer = params["params"][f"_Weights_{index}"]
        kernel = layer["gain"] * layer["direction"] / np.linalg.norm(layer["direction"], axis=0)
        x = (x + inputs if index == 4 else x) @ kernel + layer["bias"]
        x = np.logaddexp(100 * x, 0) / 100 if index < 7 else x
    np.testing.assert_allclose(np.column_stack(jax.jit(network.apply)(params, points, pixels, code)), x, atol=1e-4)
    rounded = jax.jit(network.clone(dtype=jax.numpy.bfloat16).apply)(params, points, pixels, code)[0]
    assert rounded.dtype == np.float32 and 0 < np.abs(rounded - x[:, 0]).mean() < 0.005 * np.abs(x[:, 0]).mean()


def test_relative_depth_forgives_scale_and_shift_and_nothing_else():
    rng = np.random.default_rng(0)
    x, y, counted = rng.normal(size=(3, 30)), rng.normal(size=(3, 30)), np.arange(30) < np.array([[20], [1], [0]])
    residuals = affine_residuals(x, y, counted)
    np.testing.assert_allclose(residuals[0], np.polyval(np.polyfit(x[0, :20], y[0, :20], 1), x[0]) - y[0], atol=1e-5)
    assert np.isfinite(residuals).all() and residuals[1, 0] == 0


@pytest.mark.parametrize("preset", ["dual-s3d-small", "dual-s3d"])
def test_an_examples_pixels_camera_and_points_agree(preset, rooms):
    method, item = built(preset, rooms, {"method.losses.rays": 200})[0], RoomSplit(Dataset(rooms), "train").item(0)[1]
    example = method.example(item, np.random.default_rng(0))
    height, width = example["image"].shape[:2]
    column, row = (example["places"] * (width, height)).astype(int).clip(0, (width - 1, height - 1)).T
    assert np.median(np.abs(example["image"][row, column] / 255 - example["colour"])) < 0.01

    on = example["visible"] > 0
    seen = np.linalg.solve(example["lens"], np.c_[example["places"], np.ones(200)].T).T * example["depth"][:, None]
    box = item.room.observation.objects[0].box
    points = box.to_cube((seen - example["camera_translation"]) @ example["camera_rotation"])
    assert on.sum() > 10 and np.median(read_grid(example["grid"], points[on])) == pytest.approx(-0.025, abs=0.012)
    assert np.abs(read_grid(example["grid"], example["points"][:500])).max() < 0.15


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize("preset", ["dual-s3d", "ssr"])
def test_a_full_preset_takes_steps_on_whole_pictures(preset, rooms, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxrecon.training.feeds._ROOM_SIDE", 4)
    monkeypatch.setattr("jaxrecon.training.feeds._ROOM_PIXELS", 4)
    changes = {"steps": 2, "batch_size": 1, "optimiser.accumulate": 1, "method.losses.ramp": (0.0, 0.0)}
    config = changed(jaxrecon.preset(preset, data=rooms, out=tmp_path / "run"), changes)
    assert config.method.encoder.picture == (484, 648)
    weights = jaxrecon.load(jaxrecon.train(config)).weights
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(weights))
    assert (
        weights.params["beta"] != np.float32(0.1) and weights.params["distance"]["_Weights_0"]["direction"][40:].any()
    )
