"""Perceptrons, progressive codes and coordinate fields."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxrecon.nn.initialisers import HE


def _output_layer(features: int, zero_init: bool) -> nn.Dense:
    return nn.Dense(features, kernel_init=nn.initializers.zeros if zero_init else HE, name="output")


class Mlp(nn.Module):
    """Three hidden ReLU layers and a linear output."""

    features: int
    width: int = 128
    zero_init: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "... c"]) -> Float[Array, "... features"]:
        for _ in range(3):
            x = nn.relu(nn.Dense(self.width, kernel_init=HE)(x))
        return _output_layer(self.features, self.zero_init)(x)


def several(module: type[nn.Module], count: int, in_axes: Any) -> Any:
    """`count` copies of a module, each with its own weights, evaluated together along axis 1."""
    return nn.vmap(module, {"params": 0}, {"params": True}, in_axes=in_axes, out_axes=1, axis_size=count)


def keep_first(code: Float[Array, "... c"], active: ArrayLike) -> Float[Array, "... c"]:
    """Progressive conditioning (Monnier et al. 2022): zeroes all but the first `active` entries."""
    return jnp.where(jnp.arange(code.shape[-1]) < active, code, 0)


class ConditionalField(nn.Module):
    """A function of 3D points, conditioned on a progressive code that it makes from a feature."""

    features: int
    width: int
    code_size: int
    code_width: int
    zero_init: bool
    octaves: int = 0

    @nn.compact
    def __call__(
        self, points: Float[Array, "*b n 3"], feature: Float[Array, "b ... c"], active: ArrayLike
    ) -> tuple[Float[Array, "b n features"], Float[Array, "b ... code_size"]]:
        """The values at `points`, and the code. There is a feature for each object, or for each point."""
        code = keep_first(Mlp(self.code_size, self.code_width, self.zero_init, name="code")(feature), active)
        if self.octaves:
            phases = (points[..., None] * (2 * jnp.pi * 2.0 ** jnp.arange(self.octaves))).reshape(
                *points.shape[:-1], -1
            )
            points = jnp.concatenate([4 * points, jnp.sin(phases), jnp.cos(phases)], axis=-1)
        # The code enters as a bias, once an object rather than once a point.
        bias = nn.Dense(self.width, kernel_init=HE)(code)
        x = nn.relu(
            nn.Dense(self.width, use_bias=False, kernel_init=HE)(points) + bias.reshape(len(bias), -1, self.width)
        )
        for _ in range(2):
            x = nn.relu(nn.Dense(self.width, kernel_init=HE)(x))
        return _output_layer(self.features, self.zero_init)(x), code
