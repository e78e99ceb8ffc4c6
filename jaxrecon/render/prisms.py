"""What a perspective camera sees of prisms, in closed form.

A prism's outline is the upper envelope of a few linear functions of the pixel, and the inverse depth of its front is
the lower envelope of a few more. So no ray is sampled, and no thin leg can fall between samples.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrecon.geometry.cameras import Camera
from jaxrecon.geometry.prisms import Prisms

_NEVER = 1e4  # Far below any value that counts.


class Traces(NamedTuple):
    """For each prism and each pixel."""

    outside: Float[Array, "... k n"]  # The distance from the outline, in picture widths. Negative within it.
    depth: Float[Array, "... k n"]  # Of the front, continued a little past the outline.


def trace_prisms(prisms: Prisms, camera: Camera, pixels: Float[Array, "... n 2"]) -> Traces:
    """At the given columns and rows. The prisms must lie in front of the camera."""
    centres = camera.to_camera(prisms.centres)
    slabs = camera.turn(prisms.slabs.reshape(*prisms.slabs.shape[:-3], -1, 3))
    slabs = slabs.reshape(*slabs.shape[:-2], *prisms.slabs.shape[-3:])
    at_eye = -(slabs * centres[..., None, :]).sum(-1, keepdims=True)
    lens = camera.intrinsics
    x, y = ((pixels[..., axis] - lens[..., axis, 2:]) / lens[..., axis, axis, None] for axis in range(2))
    rays = jnp.stack([x, y, jnp.ones_like(x)], axis=-2)

    near, gap = jnp.where(at_eye < 0, -slabs, slabs), jnp.abs(at_eye) - 1
    fronts = _or_never(gap > 1e-6, near / jnp.maximum(gap, 1e-6))
    # A face that is seen edge on recedes without end beside the outline.
    depth = 1 / jnp.maximum(-_envelope(fronts, rays), 1 / (centres[..., 2:] + 1))
    outside = _envelope(_outline(slabs, at_eye, near, gap), rays)
    return Traces(outside * (lens[..., 0, 0] / camera.size[1])[..., None, None], depth)


def _outline(slabs: Array, at_eye: Array, near: Array, gap: Array) -> Float[Array, "... k lines 3"]:
    """The planes through the eye and each edge between a face that it sees and one that it does not."""
    far = -near, -2 - gap
    (end, side), (far_end, far_side) = (
        [[x[..., rows, :] for x in faces] for rows in (slice(1), slice(1, None))] for faces in ((near, gap), far)
    )

    def choose(condition: Array, first: list[Array], second: list[Array]) -> list[Array]:
        return [jnp.where(condition, x, y) for x, y in zip(first, second, strict=True)]

    def through(first: list[Array], second: list[Array]) -> Array:
        return jnp.abs(first[1]) * second[0] + jnp.abs(second[1]) * first[0]

    sees_end, sees_side = end[1] > 0, side[1] > 0
    rims = through(side, choose(sees_side, far_end, end)), through(choose(sees_end, far_side, side), end)
    ring = [jnp.concatenate([x[..., 1:, :], -x[..., 1:, :]], axis=-2) for x in (slabs, at_eye)]
    ring[1] -= 1
    following = [jnp.roll(x, 1, axis=-2) for x in ring]
    sees, sees_next, edges = ring[1] > 0, following[1] > 0, through(ring, following)
    uprights = [(edges * turns).sum(axis=-2, keepdims=True) for turns in (sees & ~sees_next, ~sees & sees_next)]
    lines = jnp.concatenate([*(rim * (sees_end | sees_side) for rim in rims), *uprights], axis=-2)
    squared = (lines[..., :2] ** 2).sum(-1, keepdims=True)
    return _or_never(squared > 1e-12, lines * jax.lax.rsqrt(jnp.maximum(squared, 1e-12)))


def _or_never(valid: Array, lines: Array) -> Array:
    return jnp.where(valid, lines, jnp.array([0, 0, -_NEVER]))


def _envelope(lines: Float[Array, "... k m 3"], rays: Float[Array, "... 3 n"]) -> Float[Array, "... k n"]:
    if jax.default_backend() == "cpu":
        return jnp.einsum("...kmc,...cn->...kmn", lines, rays, precision="highest").max(axis=-2)
    # An accelerator waits on memory. It would store a matrix product, but fuses these sums into their reductions.
    x, y = (rays[..., None, None, axis, :] for axis in range(2))
    values = lines[..., :1] * x + lines[..., 1:2] * y + lines[..., 2:]
    highest = values.argmax(axis=-2, keepdims=True) == jnp.arange(lines.shape[-2])[:, None]
    return jnp.where(highest, values, 0).sum(axis=-2)
