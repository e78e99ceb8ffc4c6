"""Cuts faces where they pass behind the camera."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

_NEAREST_SHARE = 1e-5  # Without a near plane, an edge is cut at this share of its far end's depth.


def clip_near(corners: Float[Array, "... f 3 c"], near: ArrayLike) -> Float[Array, "... 2*f 3 c"]:
    """What lies beyond depth `near` of each face, as two consecutive faces. One that is not needed has no area.

    A corner's first three channels are its position in the camera's frame. The others are interpolated with it.
    """
    depth = corners[..., 2]
    # A depth within rounding of zero would project to infinity.
    front = depth > jnp.maximum(near, 1e-7 * jnp.abs(corners[..., :2]).max(axis=-1))
    count = front.sum(axis=-1, keepdims=True)
    # Turn each face so that the corner that is alone on its side comes first.
    alone = jnp.argmax(front == (count == 1), axis=-1, keepdims=True)
    alone, count = alone[..., None], count[..., None]
    turned = jnp.where(alone == 0, corners, jnp.where(alone == 1, jnp.roll(corners, -1, -2), jnp.roll(corners, -2, -2)))
    a, b, c = jnp.split(turned, 3, axis=-2)

    def cut(other: Array) -> Array:
        # Always from the end in front, so that two faces agree on the point to the bit.
        start, end = jnp.where(count == 1, a, other), jnp.where(count == 1, other, a)
        plane = jnp.maximum(near, _NEAREST_SHARE * start[..., 2:3])
        drop = jnp.where((count == 1) | (count == 2), start[..., 2:3] - end[..., 2:3], 1)
        point = start + jnp.clip((start[..., 2:3] - plane) / jnp.where(drop > 0, drop, 1), 0, 1) * (end - start)
        return jnp.concatenate([point[..., :2], plane, point[..., 3:]], axis=-1)

    ab, ac = cut(b), cut(c)
    first = jnp.where(count == 1, jnp.concatenate([a, ab, ac], -2), jnp.concatenate([ab, b, c], -2))
    first = jnp.where(count == 3, corners, jnp.where(count == 0, 0, first))
    second = jnp.where(count == 2, jnp.concatenate([ab, c, ac], -2), 0)
    return jnp.stack([first, second], axis=-3).reshape(*corners.shape[:-3], 2 * corners.shape[-3], *corners.shape[-2:])
