"""Bilinear reads of a feature map. Places are (x, y) in shares of its sides, and are clamped at its border."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def _index(shares: Array, length: int) -> Array:
    return jnp.clip(shares * length - 0.5, 0, length - 1)


def read_points(features: Float[Array, "h w c"], places: Float[Array, "... 2"]) -> Float[Array, "... c"]:
    """One row of channels for each place."""
    height, width, _ = features.shape
    x, y = _index(places[..., 0], width), _index(places[..., 1], height)
    left, top = x.astype(jnp.int32), y.astype(jnp.int32)
    columns = (left, 1 + left - x), (jnp.minimum(left + 1, width - 1), x - left)
    rows = (top, 1 + top - y), (jnp.minimum(top + 1, height - 1), y - top)
    table = features.reshape(height * width, -1)
    corners = [
        table.at[row * width + col].get(mode="clip") * (a * b)[..., None] for row, a in rows for col, b in columns
    ]
    return jnp.asarray(sum(corners))


def read_region(features: Float[Array, "h w c"], region: Float[Array, " 4"], side: int) -> Float[Array, "side side c"]:
    """Evenly spaced places from (left, top) to (right, bottom), ends included."""

    def weights(axis: int, length: int) -> Array:
        places = _index(jnp.linspace(region[axis], region[axis + 2], side), length)
        return jnp.maximum(1 - jnp.abs(places[:, None] - jnp.arange(length)), 0)

    return jnp.einsum("ih,hwc,jw->ijc", weights(1, features.shape[0]), features, weights(0, features.shape[1]))
