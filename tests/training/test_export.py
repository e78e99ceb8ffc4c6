"""No accelerator is needed to check that the code lowers for one."""

import functools
import re

import jax
import numpy as np
import pytest

import jaxrecon
from jaxrecon.data.dataset import Dataset
from jaxrecon.geometry.cameras import orbit
from jaxrecon.geometry.meshes import icosphere
from jaxrecon.methods import DEVICE_AXIS
from jaxrecon.render import Hard, Layered, Mesh, Softmax, render_mesh
from jaxrecon.training.step import initial_state, packed, train_step
from tests.tiny import TINY, write_random_vgg


@pytest.fixture(params=["tpu", "cuda"])
def custom_calls(request, monkeypatch):
    def lower(function, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(jax, "default_backend", lambda: request.param)  # Buffers are then sized for an accelerator.
            text = jax.export.export(jax.jit(function), platforms=[request.param])(*arguments).mlir_module()
        assert "stablehlo.while" in text
        # JAX's own lowering of random numbers on CUDA, and its notes on sharding.
        return {
            name for name in re.findall(r"custom_call @([\w.]+)", text) if not re.search("threefry|sdy|Shard", name)
        }

    return lower


@pytest.mark.parametrize("blend", [Layered(), Softmax(), Hard()])
def test_the_renderer_and_its_gradient_lower_to_plain_operations(custom_calls, blend):
    vertices, faces = icosphere(1)
    cameras = orbit(np.arange(3.0), size=(20, 20))
    assert not custom_calls(
        jax.grad(lambda v: render_mesh(Mesh(v, faces, v), cameras, blend=blend).image.sum()), vertices
    )


def test_a_training_step_lowers_to_plain_operations(custom_calls, data, tmp_path):
    write_random_vgg(tmp_path)
    every_loss = {
        "method.losses.perceptual": 1.0,
        "method.losses.texture_swap": 1.0,
        "method.losses.vgg": str(tmp_path),
    }
    config = jaxrecon.preset("partonomic-small", data=data, out=tmp_path, changes=TINY | every_loss)
    method = config.method.build(Dataset(data).info)
    step = jax.shard_map(
        functools.partial(train_step, method, config, "3d_swap"),
        mesh=jax.sharding.Mesh(jax.devices()[:1], (DEVICE_AXIS,)),
        in_specs=(jax.P(), jax.P(), jax.P(DEVICE_AXIS)),
        out_specs=jax.P(),
        check_vma=False,
    )
    state = jax.eval_shape(lambda: packed(initial_state(method, config)))
    assert not custom_calls(step, state, method.load_constants(), Dataset(data).batches(method.inputs, 4, 0)[0])
