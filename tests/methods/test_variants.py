"""The baselines, ablations and kinds of supervision, each against the full model."""

import dataclasses
import functools
import json

import jax
import numpy as np
import pytest
from flax import traverse_util

import jaxrecon
from jaxrecon.config import changed
from jaxrecon.data.dataset import Dataset
from jaxrecon.errors import InputError
from jaxrecon.methods import DEVICE_AXIS, PRESETS, Weights
from jaxrecon.methods.partonomic.presets import RECIPES
from jaxrecon.training.step import gradients, initial_state
from tests.data import layouts
from tests.tiny import NARROW, TINY, write_random_vgg

NO_PART_FIELDS = {"shape.subdivide": False, "network.refinement": "none"}
AFTER_UNICORN = {"network.one_encoder": True, "losses.swap_masks": False, "losses.least_angle": 20}
# The papers' descriptions as settings, and as modules gained and lost.
DIFFERENCES = {
    "no-subdivision": ({"shape.subdivide": False}, "", ""),
    "deform": ({"network.refinement": "part_codes"}, "", "part_transformer"),
    "base": (NO_PART_FIELDS, "", "part_transformer part_fields"),
    "unicorn": (
        NO_PART_FIELDS
        | AFTER_UNICORN
        | {"network.texture": "generator", "stages.texture_code_sizes": (2, 8, 32, 128)}
        | {"losses.masked_colour": False, "losses.pose_prior": 0.02},
        "texture_generator",
        "part_transformer part_fields encoder scale_encoder pixel_features texture_transformer texture_upsample "
        "texture_hidden texture_colour",
    ),
    "ast": (
        AFTER_UNICORN
        | {"shape.subdivide": False, "network.refinement": "vertex_transformer", "network.attention": "ast"}
        | {"network.feature_width": 128, "network.template_field_width": 128, "network.transformer_heads": 4}
        | {"losses.coarse": 1, "losses.outline": 0.1, "losses.masked_perceptual": True, "losses.pose_prior": 0.1},
        "feature vertex_transformer vertex_field texture_features saliency saliency_0 saliency_1",
        "part_transformer part_fields encoder scale_encoder",
    ),
}


def flat(config):
    return traverse_util.flatten_dict(dataclasses.asdict(config), sep=".")


def differences(name, suffix=""):
    full, variant = (flat(PRESETS[x + suffix]("chair", "data", "run")) for x in ("partonomic", name))
    return {key.removeprefix("method."): value for key, value in variant.items() if full[key] != value}


@functools.cache
def modules_of(name, data):
    method = PRESETS[name]("chair", "data", "run").method.build(Dataset(data).info)
    params = jax.eval_shape(method.initialise, jax.random.key(0))[0]
    return {module for network in params.values() for module in network}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_a_variant_differs_from_the_full_model_only_in_its_own_components(name, data):
    settings, gained, lost = DIFFERENCES[name]
    assert differences(name) == settings
    assert differences(name, "-small").items() <= settings.items()
    assert modules_of(name, data) - modules_of("partonomic", data) == set(gained.split())
    assert modules_of("partonomic", data) - modules_of(name, data) == set(lost.split())


@pytest.mark.parametrize("name", ["unicorn", "ast", "deform"])
def test_a_variants_prediction_does_not_depend_on_the_rest_of_its_batch(name, data):
    config = jaxrecon.preset(f"{name}-small", data=data, out="unused", changes=TINY)
    method, rng = config.method.build(Dataset(data).info), np.random.default_rng(0)
    params, statistics, _ = jax.eval_shape(method.initialise, jax.random.key(0))
    params = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape).astype(np.float32), params)
    weights = Weights(params, jax.tree.map(lambda x: np.ones(x.shape, np.float32), statistics), np.float32(1))
    images = Dataset(data).batches(["image"], 8, 0)[0]["image"]
    together, (alone,) = method.reconstruct(weights, images), method.reconstruct(weights, images[5:6])
    for field in ("vertices", "part_weights", "texture"):
        np.testing.assert_allclose(getattr(alone, field), getattr(together[5], field), atol=1e-5)
    assert np.abs(together[0].vertices - together[5].vertices).max() > 1e-4


SMOOTH, CAMERA = "normal laplacian", "rotation translation intrinsics"


@pytest.mark.parametrize(
    ("changes", "inputs", "terms"),
    [
        ({"supervision": "pictures"}, "image", f"colour {SMOOTH} shape_swap"),
        ({"supervision": "masks"}, "image mask", f"colour mask {SMOOTH} shape_swap"),
        ({"supervision": "3d"}, f"image points labels {CAMERA}", f"chamfer part camera {SMOOTH}"),
        (
            {"losses.paired_views": True},
            "image mask parts other_image other_mask",
            f"colour mask part {SMOOTH} shape_swap",
        ),
    ],
)
def test_a_kind_of_supervision_reads_only_its_own_labels(data, changes, inputs, terms):
    plain = {"losses.shading": 0.0, "losses.reach": 0.0}
    config = jaxrecon.preset("partonomic-small", data=data, out="unused", changes=TINY)
    config = changed(config, {f"method.{key}": value for key, value in (plain | changes).items()})
    method = config.method.build(Dataset(data).info)
    assert set(method.inputs) == set(inputs.split())

    def metrics(state, batch):
        return gradients(method, config, method.phase_at(1, 1.0), state, None, batch)[1]

    state, batch = jax.eval_shape(lambda: initial_state(method, config)), Dataset(data).batches(method.inputs, 2, 0)[0]
    on_one_device = jax.vmap(metrics, (None, 0), axis_name=DEVICE_AXIS)
    names = jax.eval_shape(on_one_device, state, jax.tree.map(lambda x: x[None], batch))
    assert {x.split("/")[1] for x in names if x.startswith("3d")} == {*terms.split(), "total"}


def test_collapsed_poses_and_an_unused_part_are_warned_of(data):
    method = PRESETS["partonomic-small"]("chair", "data", "run").method.build(Dataset(data).info)
    healthy = {"pose_usage/0": 0.6, "pose_usage/1": 0.4, "part_usage/arm": 0.01}
    assert not method.warnings(healthy, 0.5)
    assert "collapsed" in method.warnings(healthy | {"pose_usage/0": 0.97}, 0.06)[0]
    assert "'arm'" in method.warnings(healthy | {"part_usage/arm": 0}, 0.5)[0]
    assert not method.warnings(healthy | {"part_usage/arm": 0}, 0.01)


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("supervision", "3d", "needs the truth"),
        ("pose.known", True, "needs cameras"),
        ("losses.paired_views", True, "several pictures"),
    ],
)
def test_supervision_that_the_data_cannot_give_is_refused(tmp_path, setting, value, message):
    jaxrecon.prepare_data("cub", tmp_path / "data", source=write_source("bird", tmp_path / "source")[1], size=32)
    changes = {f"method.{setting}": value}
    with pytest.raises(InputError, match=message):
        jaxrecon.train(
            jaxrecon.preset("partonomic-small", data=tmp_path / "data", out=tmp_path / "run", changes=changes)
        )
    assert not (tmp_path / "run").exists()


def write_source(category, root):
    if category == "bird":
        return "cub", layouts.add_cub70_masks(layouts.cub_release(root / "CUB_200_2011"))
    if category in ("airplane", "car", "chair", "lamp", "table"):
        return "shapenetpart", layouts.shapenetpart_release(root, category.title())
    return "partnet", layouts.partnet_release(
        root, layouts.partnet_stats(root / "stats", category.title()), category.title()
    )


# Between them: every category's recipe, every preset and every kind of supervision.
CASES = {
    "airplane": ("partonomic", {"method.supervision": "pictures"}),
    "car": ("unicorn", {}),
    "chair": ("ast", {}),
    "lamp": ("base", {"method.supervision": "masks"}),
    "table": ("deform", {"method.pose.known": True, "method.losses.paired_views": True}),
    "bottle": ("no-subdivision", {}),
    "bowl": ("unicorn", {"method.supervision": "3d"}),
    "display": ("ast", {"method.supervision": "3d"}),
    "knife": ("partonomic", {"method.supervision": "3d"}),
    "mug": ("partonomic-small", {}),
    "bird": ("partonomic", {}),
}


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize("category", RECIPES)
def test_each_category_trains_from_its_builder_and_is_scored(category, tmp_path):
    (kind, source), (name, changes) = write_source(category, tmp_path / "source"), CASES[category]
    jaxrecon.prepare_data(
        kind, tmp_path / "data", source=source, category=category, size=128 if "small" in name else 32
    )
    write_random_vgg(tmp_path)
    changes = NARROW | changes | {"steps": 2, "batch_size": 1, "method.losses.vgg": str(tmp_path)}
    if category not in ("car", "bird", "mug"):  # Half of the compilation, and the same code in every preset.
        changes |= {"method.losses.shape_swap": 0.0, "method.losses.texture_swap": 0.0}
    config = jaxrecon.preset(name, data=tmp_path / "data", out=tmp_path / "run", changes=changes)
    assert "small" in name or config.seed == RECIPES[category].seed
    logged = json.loads((jaxrecon.train(config) / "metrics.jsonl").read_text())
    norms = [value for key, value in logged.items() if key.endswith("gradient_norm")]
    assert norms
    assert min(norms) > 0
    summary = jaxrecon.evaluate(tmp_path / "run", icp_points=200).summary
    assert (summary["count"], summary["failed"]) == (1, 0)
    assert 0 < summary["mask_iou" if kind == "cub" else "chamfer_l1"] < 2
    assert ("part_iou" if kind == "cub" else "part_miou") in summary or config.method.supervision in (
        "pictures",
        "masks",
    )
