import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from flax import traverse_util
from scipy import ndimage, special

from jaxrecon.errors import InputError
from jaxrecon.nn.mamba_vision import ConvolutionStages, Mixer, TokenStages, checkpoint_name, imported
from jaxrecon.nn.maps import read_points, read_region
from jaxrecon.nn.scan import selective_scan

pytestmark = pytest.mark.usefixtures("quick_compilation")


def test_the_scan_and_its_gradients_match_mamba(peer):
    case = peer("selective_scan")
    inputs = {name: case[name] for name in ("x", "delta", "delta_bias", "A", "B", "C", "D")}

    def scan(v):
        y = selective_scan(v["x"], jax.nn.softplus(v["delta"] + v["delta_bias"]), v["A"], v["B"], v["C"], v["D"])
        return (y * case["cotangent_y"]).sum(), y

    gradients, y = jax.jit(jax.grad(scan, has_aux=True))(inputs)
    np.testing.assert_allclose(y, case["y"], atol=1e-4)
    for name, gradient in gradients.items():
        np.testing.assert_allclose(gradient, case[f"grad_{name}"], atol=1e-5 * np.abs(case[f"grad_{name}"]).max())


def test_an_imported_mixer_computes_what_mambavision_does(tmp_path):
    rng, block = np.random.default_rng(0), "levels_2_blocks_0_mixer"
    shapes = {"in_proj.weight": (32, 32), "out_proj.weight": (32, 32), "x_proj.weight": (18, 16), "D": (16,)}
    shapes |= {"dt_proj.weight": (16, 2), "dt_proj.bias": (16,), "A_log": (16, 8)}
    shapes |= {"conv1d_x.weight": (16, 1, 3), "conv1d_z.weight": (16, 1, 3)}
    theirs = {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
    path, tokens = str(tmp_path / "m.safetensors"), rng.normal(size=(9, 32))
    safetensors.numpy.save_file({f"model.levels.2.blocks.0.mixer.{x}": array for x, array in theirs.items()}, path)

    def convolved(x, kernels):
        x = np.stack(
            [np.correlate(channel, kernel[0], "same") for channel, kernel in zip(x.T, kernels, strict=True)], 1
        )
        return x * special.expit(x)

    x, z = np.split(tokens @ theirs["in_proj.weight"].T, 2, axis=1)
    x, z, state, y = convolved(x, theirs["conv1d_x.weight"]), convolved(z, theirs["conv1d_z.weight"]), 0, []
    for token in x:
        step, b, c = np.split(theirs["x_proj.weight"] @ token, [2, 10])
        step = np.logaddexp(theirs["dt_proj.weight"] @ step + 2 * theirs["dt_proj.bias"], 0)
        state = np.exp(-step[:, None] * np.exp(theirs["A_log"])) * state + np.outer(step * token, b)
        y.append(state @ c + theirs["D"] * token)

    def params_for(width):
        return {block: jax.eval_shape(Mixer().init, jax.random.key(0), jnp.zeros((1, 9, width)))["params"]}

    ours = jax.jit(Mixer().apply)({"params": imported(path, params_for(32), "")[block]}, tokens[None])
    np.testing.assert_allclose(ours[0], np.hstack([y, z]) @ theirs["out_proj.weight"].T, atol=1e-4)
    with pytest.raises(InputError, match="another size"):
        imported(path, params_for(64), "")


def test_variables_have_the_published_checkpoints_names():
    halves = ConvolutionStages(4, ((0,), (0,))), TokenStages(((0, 0), (0, 0)), (4, 2), 2, 1.0)
    trees = [jax.eval_shape(x.init, jax.random.key(0), jnp.zeros((1, 16, 16, 3)), None) for x in halves[:1]]
    trees.append(jax.eval_shape(halves[1].init, jax.random.key(0), jnp.zeros((1, 16, 16, 16)), None))
    names = {checkpoint_name(path[1:]) for tree in trees for path in traverse_util.flatten_dict(tree)}
    published = """patch_embed.conv_down.0.weight patch_embed.conv_down.4.running_var levels.0.blocks.0.conv1.bias
        levels.1.blocks.0.norm2.running_mean levels.0.downsample.reduction.0.weight levels.2.blocks.0.gamma_1
        levels.2.downsample.reduction.0.weight levels.3.blocks.1.mixer.qkv.bias levels.3.blocks.1.mixer.proj.weight
        levels.2.blocks.1.mlp.fc2.weight levels.3.blocks.0.norm1.weight"""
    assert {f"model.{name}" for name in published.split()} <= names


def test_maps_are_read_bilinearly():
    rng = np.random.default_rng(0)
    features, places = rng.normal(size=(5, 7, 2)), rng.uniform(-0.2, 1.2, (40, 2))

    def oracle(places):
        index = (places[:, ::-1] * (5, 7) - 0.5).T
        return np.stack([ndimage.map_coordinates(features[..., c], index, order=1, mode="nearest") for c in (0, 1)], 1)

    np.testing.assert_allclose(read_points(jnp.array(features), places), oracle(places), atol=1e-5)
    lattice = np.stack(np.meshgrid(np.linspace(0.1, 0.6, 4), np.linspace(0.3, 1, 4)), axis=-1).reshape(-1, 2)
    region = read_region(jnp.array(features), jnp.array([0.1, 0.3, 0.6, 1]), 4)
    np.testing.assert_allclose(region.reshape(-1, 2), oracle(lattice), atol=1e-5)
