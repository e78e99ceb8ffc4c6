import functools

import huggingface_hub
import jax
import jax.flatten_util
import numpy as np
import pytest
import safetensors.numpy
from flax import traverse_util

import jaxrecon
from jaxrecon.data.dataset import Dataset
from jaxrecon.methods import DEVICE_AXIS
from jaxrecon.training.packing import on_host
from jaxrecon.training.step import initial_state, packed, parallel_step


def pictures(data, count):
    views = Dataset(data).views("test")
    return [views[5 * index]["image"] for index in range(count)]


@pytest.mark.xdist_group("first run")  # The other worker then finds it compiled.
def test_a_prediction_does_not_depend_on_the_rest_of_its_batch(run, data):
    model, images = jaxrecon.load(run), pictures(data, 9)
    together = model.reconstruct_prepared(images)
    for index in (3, 8):
        (alone,) = model.reconstruct_prepared([images[index]])
        for field in ("vertices", "part_weights", "texture"):
            np.testing.assert_allclose(getattr(alone, field), getattr(together[index], field), atol=1e-6)
        np.testing.assert_allclose(alone.camera.rotation, together[index].camera.rotation, atol=1e-6)
    assert np.abs(together[3].vertices - together[8].vertices).max() > 1e-5


@pytest.mark.xdist_group("first run")
def test_until_the_codes_grow_every_picture_gives_one_prototype(run, data):
    model = jaxrecon.load(run)
    early = model.weights._replace(progress=np.float32(-1))  # The tiny run's first milestone is 0.
    first, second = model.method.reconstruct(early, np.stack(pictures(data, 2)))
    np.testing.assert_allclose(first.vertices, second.vertices, atol=1e-7)
    np.testing.assert_allclose(first.part_weights.sum(1), 1, atol=1e-6)
    assert first.part_weights.shape[1] == len(first.part_names) == 4


@pytest.mark.slow
def test_the_full_preset_takes_both_kinds_of_step_and_gradients_reach_every_parameter(tmp_path):
    info = jaxrecon.prepare_data("procedural", tmp_path / "data", category="table", count=2)
    config = jaxrecon.preset("partonomic", data=tmp_path / "data", out=tmp_path / "run", changes={"batch_size": 2})
    method = config.method.build(info)
    state = jax.jit(
        functools.partial(initial_state, method, config), compiler_options={"xla_backend_optimization_level": 0}
    )()
    assert 40e6 < sum(x.size for x in jax.tree.leaves(state.weights.params)) < 43e6

    devices = jax.devices()[:1]
    state = state._replace(
        weights=state.weights._replace(progress=np.float32(1))
    )  # The last stage, with every code in use.
    state, vgg = jax.device_put(
        (packed(state), method.load_constants()), jax.NamedSharding(jax.sharding.Mesh(devices, (DEVICE_AXIS,)), jax.P())
    )
    step, batches, seen = parallel_step(method, config, devices), Dataset(config.data).batches(method.inputs, 2, 0), {}
    # Zero-initialised layers open the way for the gradient one step at a time.
    for index, phase in enumerate(["pose", "3d_swap"] * 3):
        state, metrics = step(phase, state, vgg, {key: array[None] for key, array in batches[index].items()})
        seen |= on_host(metrics)

    shared = ["colour", "mask", "part", "perceptual"]
    names = [f"pose/{name}" for name in (*shared, "pose_prior")]
    names += [f"3d_swap/{name}" for name in (*shared, "normal", "laplacian", "shape_swap", "texture_swap")]
    assert all(0 < seen[name] < np.inf for name in names), seen
    # Adam's second moment is positive exactly where a gradient has been other than zero.
    for name, moment in traverse_util.flatten_dict(on_host(state.optimiser[1].nu), sep="/").items():
        assert np.isfinite(moment).all(), name
        copies = (
            moment if "part_fields" in name or "pose/rotations" in name or "pose/translations" in name else [moment]
        )
        assert all(np.asarray(copy).max() > 0 for copy in copies), name


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compilation")
def test_every_encoder_starts_from_the_pretrained_weights(data):
    name = "timm/resnet18.a1_in1k"
    config = jaxrecon.preset("base", data=data, out="unused", changes={"method.network.pretrained": name})
    params = jax.jit(config.method.build(Dataset(data).info).initialise)(jax.random.key(0))[0]
    stored = safetensors.numpy.load_file(huggingface_hub.hf_hub_download(name, "model.safetensors"))
    for encoder in (params["object"]["shape_encoder"], params["object"]["scale_encoder"], params["pose"]["encoder"]):
        np.testing.assert_array_equal(
            encoder["Conv_19"]["kernel"].transpose(3, 2, 0, 1), stored["layer4.1.conv2.weight"]
        )
