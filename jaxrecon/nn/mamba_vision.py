"""MambaVision (Hatamizadeh and Kautz 2025), in the two halves that Dual-S3D puts before and after its region.

Modules have the names of the published checkpoints, with underscores for dots.
"""

import functools
import math
import re
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Float, Key

from jaxrecon.errors import InputError
from jaxrecon.nn.attention import attend
from jaxrecon.nn.encoders import batch_norm
from jaxrecon.nn.initialisers import TORCH_DEFAULT
from jaxrecon.nn.precision import product_dtype
from jaxrecon.nn.pretrained import read_weights
from jaxrecon.nn.scan import selective_scan

type Keys = Key[Array, " b"] | None  # One an example, in training.

_STATE = 8
_dense = functools.partial(nn.Dense, kernel_init=nn.initializers.truncated_normal(0.02))
_conv = functools.partial(nn.Conv, kernel_size=(3, 3), padding=1, kernel_init=TORCH_DEFAULT)
_halve = functools.partial(_conv, strides=2, use_bias=False)


def _sometimes(branch: Array, rate: float, keys: Keys, purpose: int) -> Array:
    """Stochastic depth (Huang et al. 2016)."""
    if keys is None or not rate:
        return branch
    kept = jax.vmap(lambda key: jax.random.bernoulli(jax.random.fold_in(key, purpose), 1 - rate))(keys)
    return branch * kept.reshape(-1, *[1] * (branch.ndim - 1)) / (1 - rate)


class ConvolutionStages(nn.Module):
    """The stem and stages 1 and 2: to an eighth of the size, and 4 times `width` channels."""

    width: int
    drop_rates: tuple[tuple[float, ...], ...]  # One for each block of each stage.
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "b height width 3"], keys: Keys) -> Float[Array, "b h w c"]:
        norm = functools.partial(batch_norm, train=keys is not None, axis_name=self.axis_name)
        conv, halve = (functools.partial(x, dtype=product_dtype(keys is not None)) for x in (_conv, _halve))
        for index, features in ((0, self.width), (3, 2 * self.width)):
            x = halve(features, name=f"patch_embed_conv_down_{index}")(x)
            x = nn.relu(norm(x, epsilon=1e-4, name=f"patch_embed_conv_down_{index + 1}"))
        for stage, rates in enumerate(self.drop_rates):
            x = halve(2 * x.shape[-1], name="levels_0_downsample_reduction_0")(x) if stage else x
            for index, rate in enumerate(rates):
                block, features = f"levels_{stage}_blocks_{index}", x.shape[-1]
                branch = nn.gelu(norm(conv(features, name=f"{block}_conv1")(x), name=f"{block}_norm1"))
                branch = norm(conv(features, name=f"{block}_conv2")(branch), name=f"{block}_norm2")
                x += _sometimes(branch, rate, keys, 100 * stage + index)
        return x.astype(jnp.float32)


def _step_bias(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
    """Mamba's: after the softplus, log-uniform from 0.001 to 0.1."""
    return jnp.log(jnp.expm1(jnp.exp(jax.random.uniform(key, shape, dtype, math.log(1e-3), math.log(0.1)))))


class Mixer(nn.Module):
    """Half of the channels go through a selective scan, and half only through a short convolution."""

    @nn.compact
    def __call__(self, tokens: Float[Array, "b length c"]) -> Float[Array, "b length c"]:
        length, width = tokens.shape[1:]
        inner, rank = width // 2, math.ceil(width / 16)

        def along_the_sequence(x: Array, name: str) -> Array:
            kernel, padded = self.param(name, TORCH_DEFAULT, (3, inner)), jnp.pad(x, ((0, 0), (1, 1), (0, 0)))
            return nn.silu(sum(padded[:, shift : shift + length] * kernel[shift] for shift in range(3)))

        x, z = jnp.split(_dense(width, use_bias=False, name="in_proj")(tokens), 2, axis=-1)
        x, z = along_the_sequence(x, "conv1d_x"), along_the_sequence(z, "conv1d_z")
        selection = _dense(rank + 2 * _STATE, use_bias=False, name="x_proj")(x)
        step, into_state, from_state = jnp.split(selection, [rank, rank + _STATE], axis=-1)
        step = nn.softplus(nn.Dense(inner, kernel_init=TORCH_DEFAULT, bias_init=_step_bias, name="dt_proj")(step))
        decay = -jnp.exp(self.param("A_log", lambda _: jnp.log(jnp.tile(jnp.arange(1.0, _STATE + 1), (inner, 1)))))
        y = selective_scan(x, step, decay, into_state, from_state, self.param("D", nn.initializers.ones, (inner,)))
        return _dense(width, use_bias=False, name="out_proj")(jnp.concatenate([y, z], axis=-1))


class _Attention(nn.Module):
    heads: int

    @nn.compact
    def __call__(self, tokens: Float[Array, "b length c"]) -> Float[Array, "b length c"]:
        count, length, width = tokens.shape
        projected = _dense(3 * width, name="qkv")(tokens).reshape(count, length, 3, self.heads, -1)
        return _dense(width, name="proj")(attend(*jnp.moveaxis(projected, 2, 0)).reshape(tokens.shape))


class TokenStages(nn.Module):
    """Stages 3 and 4: each halves the map, and runs mixer blocks and then attention blocks in its windows."""

    drop_rates: tuple[tuple[float, ...], ...]
    windows: tuple[int, int]
    heads: int  # Of the first stage. The second has twice as many.
    layer_scale: float
    scan: bool = True  # Otherwise every block is an attention block.

    @nn.compact
    def __call__(self, x: Float[Array, "b side side c"], keys: Keys) -> Float[Array, "b side/4 side/4 4*c"]:
        for stage, rates, window in zip((2, 3), self.drop_rates, self.windows, strict=True):
            x = _halve(2 * x.shape[-1], name="entry" if stage == 2 else "levels_2_downsample_reduction_0")(x)
            count, side, _, width = x.shape
            across = math.ceil(side / window)
            x = jnp.pad(x, ((0, 0), *[(0, across * window - side)] * 2, (0, 0)))
            x = x.reshape(count, across, window, across, window, width).swapaxes(2, 3)
            for index, rate in enumerate(rates):
                x = self._block(x, stage, index, self.scan and index < len(rates) / 2, rate, keys)
            x = x.swapaxes(2, 3).reshape(count, across * window, across * window, width)[:, :side, :side]
        return x

    def _block(self, x: Array, stage: int, index: int, scans: bool, rate: float, keys: Keys) -> Array:
        block, (window, width) = f"levels_{stage}_blocks_{index}", x.shape[-2:]
        mixer = Mixer(name=f"{block}_mixer") if scans else _Attention(self.heads * (stage - 1), name=f"{block}_mixer")

        def mix(x: Array) -> Array:
            return mixer(x.reshape(-1, window**2, width)).reshape(x.shape)

        def feed_forward(x: Array) -> Array:
            hidden = nn.gelu(_dense(4 * width, name=f"{block}_mlp_fc1")(x), approximate=False)
            return _dense(width, name=f"{block}_mlp_fc2")(hidden)

        for half, layer in enumerate((mix, feed_forward), start=1):
            gain = self.param(f"{block}_gamma_{half}", nn.initializers.constant(self.layer_scale), (width,))
            branch = gain * layer(nn.LayerNorm(epsilon=1e-5, name=f"{block}_norm{half}")(x))
            x += _sometimes(branch, rate, keys, 100 * stage + 2 * index + half)
        return x


_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


def checkpoint_name(path: tuple[str, ...]) -> str:
    """Of a variable, given its path within either half."""
    leaf = f"{path[-1]}.weight" if path[-1].startswith("conv1d") else _LEAVES.get(path[-1], path[-1])
    module = ".".join((*path[:-1], leaf))
    return "model." + re.sub(r"(?<!patch)(?<!conv)(?<!gamma)(?<!conv1d)(?<!running)_(?!proj|log)", ".", module)


def imported(source: str, variables: dict[str, Any], setting: str) -> dict[str, Any]:
    """The params or statistics of either half, with the published weights for all but Dual-S3D's own `entry`."""
    flat = traverse_util.flatten_dict(variables)
    paths = {checkpoint_name(path): path for path in flat if path[0] != "entry"}
    for name, array in read_weights(source, paths, "MambaVision", setting).items():
        path = paths[name]
        if array.ndim == 3 or (array.ndim == 2 and path[-1] == "kernel"):
            array = np.reshape(array, (len(array), -1)).T
        if array.shape != flat[path].shape:
            raise InputError(f"{source} is of another size than this network: {name} has the shape {array.shape}.")
        # MambaVision adds this bias twice.
        flat[path] = 2 * array if path[-2:] == ("dt_proj", "bias") else array
    return traverse_util.unflatten_dict(flat)
