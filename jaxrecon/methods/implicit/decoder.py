"""The signed distance network and the colour network, whose layers are all weight-normalised."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrecon.methods.implicit.settings import DecoderConfig
from jaxrecon.nn.initialisers import HE_FAN_OUT, TORCH_DEFAULT

_DIRECTION_OCTAVES = 4
_FIRST_RADIUS = 0.6

type Initialiser = Callable[[Array, tuple[int, int]], Array]


def positional_code(points: Float[Array, "... 3"], octaves: int) -> Float[Array, "... 3+6*octaves"]:
    """The points, and their sines and cosines at doubling frequencies."""
    phases = (points[..., None, :] * 2.0 ** jnp.arange(octaves)[:, None]).reshape(*points.shape[:-1], 3 * octaves)
    return jnp.concatenate([points, jnp.sin(phases), jnp.cos(phases)], axis=-1)


class _Weights(nn.Module):
    """A layer's kernel and bias (Salimans and Kingma 2016), so that the caller can apply them in pieces."""

    shape: tuple[int, int]
    kernel_init: Initialiser
    bias: float = 0.0

    @nn.compact
    def __call__(self) -> tuple[Array, Array]:
        direction = self.param("direction", self.kernel_init, self.shape)
        length = jnp.linalg.norm(direction, axis=0)
        bias = self.param("bias", nn.initializers.constant(self.bias), self.shape[1:])
        return direction * (self.param("gain", lambda _: length) / length), bias


def _from_position_only(key: Array, shape: tuple[int, int]) -> Array:
    return HE_FAN_OUT(key, shape).at[3:].set(0)


def _to_a_sphere(key: Array, shape: tuple[int, int]) -> Array:
    return math.sqrt(math.pi / shape[0]) + 1e-4 * jax.random.normal(key, shape)


@jax.custom_jvp
def _softplus(x: Array) -> Array:
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-100 * jnp.abs(x))) / 100


# Its slope as one cheap function, which also differentiates cleanly a second time.
_softplus.defjvps(lambda tangent, _, x: tangent * (1 + jnp.tanh(50 * x)) / 2)


class DistanceNetwork(nn.Module):
    """It starts as a rough sphere (Atzmon and Lipman 2020). Its input is added again halfway."""

    config: DecoderConfig
    dtype: Any = jnp.float32  # Of the hidden layers.

    @nn.compact
    def __call__(
        self, points: Float[Array, "... 3"], pixels: Float[Array, "*#batch c"], code: Float[Array, " k"]
    ) -> tuple[Float[Array, "..."], Float[Array, "... width"]]:
        """The signed distance and the geometry feature. `pixels` may be shared by the points of a ray."""
        width, skip = self.config.width, self.config.layers // 2
        inputs = [positional_code(points, self.config.octaves), pixels, code]
        ends = [sum(x.shape[-1] for x in inputs[:count]) for count in (1, 2, 3)]
        sizes = [ends[-1] if index in (0, skip) else width for index in range(self.config.layers)]

        x: Any = None
        for index, shape in enumerate(itertools.pairwise(sizes)):
            weights = _Weights(shape, _from_position_only if index in (0, skip) else HE_FAN_OUT)()
            kernel, total = (array.astype(self.dtype) for array in weights)
            if index in (0, skip):
                # Each input is multiplied where it is smallest: the code once, and a ray's pixel once.
                for part, rows in zip(inputs[::-1], jnp.split(kernel, ends[:-1])[::-1], strict=True):
                    total += part.astype(self.dtype) @ rows
            x = _softplus(total if x is None else total + x @ kernel)
        kernel, bias = _Weights((width, 1 + width), _to_a_sphere, -_FIRST_RADIUS)()
        # Apart, so that the compiler drops the feature where only the distance is used.
        return x @ kernel[:, 0] + bias[0], x @ kernel[:, 1:] + bias[1:]


class ColourNetwork(nn.Module):
    """From the geometry feature, and the direction that it is seen along."""

    config: DecoderConfig

    @nn.compact
    def __call__(
        self, geometry: Float[Array, "... width"], pixels: Float[Array, "*#batch c"], directions: Float[Array, "... 3"]
    ) -> Float[Array, "... 3"]:
        x = geometry
        if self.config.colour_reads_pixels:
            x = jnp.concatenate([x, jnp.broadcast_to(pixels, (*x.shape[:-1], pixels.shape[-1]))], axis=-1)
        if self.config.view_dependent:
            x = jnp.concatenate([positional_code(directions, _DIRECTION_OCTAVES), x], axis=-1)
        for features, activation in ((self.config.width, nn.relu), (self.config.width, nn.relu), (3, nn.sigmoid)):
            kernel, bias = _Weights((x.shape[-1], features), TORCH_DEFAULT)()
            x = activation(x @ kernel + bias)
        return x
