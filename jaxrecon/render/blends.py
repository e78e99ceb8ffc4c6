"""Ways to merge a pixel's fragments into one colour."""

import dataclasses
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrecon.render.triangles import Hit

CUT_OFF = math.log(9999)  # A face reaches out to a squared distance of this many sigmas.


def _front_to_back(opacity: Float[Array, " n"], pixel: Int[Array, " n"], layers: int) -> Float[Array, " n"]:
    """Opacity times the light that gets through the nearer layers, of which a pixel has fewer than `layers`.

    The running product is taken by doubling shifts, with no division, as that light is often 0.
    """

    def earlier(values: Array, shift: int) -> Array:
        same_pixel = jnp.pad(pixel[:-shift], (shift, 0), constant_values=-1) == pixel
        return jnp.where(same_pixel, jnp.pad(values[:-shift], (shift, 0)), 1)

    light = earlier(1 - opacity, 1)
    for power in range((layers - 1).bit_length()):
        light = jax.lax.optimization_barrier(light * earlier(light, 2**power))
    return opacity * light


@dataclasses.dataclass(frozen=True)
class Layered:
    """Front-to-back compositing (Monnier et al. 2022). A face is opaque, and fades as exp(-d²/sigma) outside."""

    occludes: ClassVar[bool] = True  # Nothing behind a covering face counts.

    def shares(self, hit: Hit, pixel: Int[Array, " n"], sigma: float, layers: int) -> tuple[Array, Array]:
        """Each fragment's share of its pixel's colour and of its alpha. `sigma` is in squared pixels."""
        share = _front_to_back(jnp.where(hit.inside, 1, jnp.exp(-hit.squared_distance / sigma)), pixel, layers)
        return share, share


@dataclasses.dataclass(frozen=True, kw_only=True)
class Softmax:
    """SoftRas's blend (Liu et al. 2019) in PyTorch3D's form: a softmax over depth, so hidden faces get gradients."""

    gamma: float = 1e-4  # The softmax's temperature, as a share of the range from `near` to `far`.
    near: float = 1.0
    far: float = 100.0  # The background's depth.

    occludes: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.gamma <= 0 or self.near >= self.far:
            raise ValueError(f"Softmax needs gamma > 0 and near < far, got {self}.")

    def shares(self, hit: Hit, pixel: Int[Array, " n"], sigma: float, layers: int) -> tuple[Array, Array]:
        """Each fragment's share of its pixel's colour and of its alpha. `sigma` is in squared pixels."""
        opacity = jax.nn.sigmoid(jnp.where(hit.inside, 1, -1) * hit.squared_distance / sigma)
        run = jnp.cumsum(jnp.diff(pixel, prepend=pixel[0]) != 0)
        # Depths are subtracted before they are scaled, which keeps the precision that a small gamma needs.
        front = jnp.minimum(jax.ops.segment_min(hit.depth, run, len(run))[run], self.far)
        temperature = self.gamma * (self.far - self.near)
        weight = opacity * jnp.exp((front - hit.depth) / temperature)
        background = jnp.maximum(jnp.exp((front - self.far) / temperature), 1e-10)
        total = jax.ops.segment_sum(weight, run, len(run))[run] + background
        return weight / total, _front_to_back(opacity, pixel, layers)


@dataclasses.dataclass(frozen=True)
class Hard:
    """Only the nearest face that covers the pixel's centre. Outlines carry no gradient, and `sigma` is unused."""


LAYERED = Layered()
type SoftBlend = Layered | Softmax
type Blend = SoftBlend | Hard
