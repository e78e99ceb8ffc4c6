"""A picture from a code, in the manner of GIRAFFE's renderer (Niemeyer and Geiger 2021)."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrecon.nn.encoders import doubled
from jaxrecon.nn.initialisers import HE


def _smoothly_doubled(x: Array) -> Array:
    batch, height, width, channels = x.shape
    x = jax.image.resize(x, (batch, 2 * height, 2 * width, channels), "bilinear")
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), mode="reflect")
    x = x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    return (x[:, :, :-2] + 2 * x[:, :, 1:-1] + x[:, :, 2:]) / 16


class Generator(nn.Module):
    """Doubles a 1x1 map `stages` times. Each stage adds to a path of colours."""

    stages: int

    @nn.compact
    def __call__(self, code: Float[Array, "b c"]) -> Float[Array, "b side side 3"]:
        """Logits."""
        conv = functools.partial(nn.Conv, kernel_size=(3, 3), use_bias=False, kernel_init=HE)
        x = code[:, None, None]
        colour = conv(3)(x)
        for _ in range(self.stages):
            x = nn.relu(conv(max(x.shape[-1] // 2, 16))(doubled(x)))
            colour = _smoothly_doubled(colour) + conv(3)(x)
        return colour
