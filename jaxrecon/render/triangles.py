"""Where a pixel centre lies relative to a projected triangle.

`corners` is `[f, 3, 3]`: for each face, three corners of (column, row, depth).
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxrecon.render.layout import take_apart

_OPPOSITE_EDGES = ((1, 2), (2, 0), (0, 1))
_TINY = 1e-12  # In squared pixels. Its square is still a normal float32, which keeps gradients finite.


class Hit(NamedTuple):
    """A pixel centre against a face."""

    inside: Bool[Array, " n"]  # Edges count as inside.
    weights: tuple[Float[Array, " n"], ...]  # Barycentrics, clipped at 0 and normalised.
    depth: Float[Array, " n"]
    squared_distance: Float[Array, " n"]  # To the nearest edge, in squared pixels.


def _area_products(x: Sequence[Array], y: Sequence[Array]) -> tuple[Array, Array]:
    """The two products whose difference is twice the signed area."""
    return (x[1] - x[0]) * (y[2] - y[0]), (y[1] - y[0]) * (x[2] - x[0])


def drawable(corners: Float[Array, "f 3 3"]) -> Bool[Array, " f"]:
    """Faces that are finite, wholly in front of the camera, and have an area that is not rounding error."""
    plus, minus = _area_products(*(jnp.unstack(corners[:, :, axis], axis=1) for axis in (0, 1)))
    has_area = jnp.abs(plus - minus) > _TINY + 2e-7 * jnp.abs(plus)
    return has_area & jnp.isfinite(corners).all((1, 2)) & (corners[:, :, 2] > 0).all(1)


def _squared_distance_to_segment(ax: Array, ay: Array, bx: Array, by: Array, dx: Array, dy: Array) -> Array:
    """From the origin to the segment from a to b, whose difference is d."""
    # Measured from the nearer end: the other may be millions of pixels away, on a face cut at the camera.
    from_a = ax * ax + ay * ay < bx * bx + by * by
    x, y = jnp.where(from_a, ax, -bx), jnp.where(from_a, ay, -by)
    inverse_length = jax.lax.rsqrt(dx * dx + dy * dy + _TINY**2)
    dx, dy = dx * inverse_length, dy * inverse_length
    return (x * dy - y * dx) ** 2 + jax.nn.relu(x * dx + y * dy) ** 2


def locate(corners: Float[Array, "f 3 3"], face: Array, column: Array, row: Array, perspective: bool) -> Hit:
    """Tests the centre of pixel (`row`, `column`) against a drawable `face`, for n such triples."""
    coordinates = take_apart(corners, face)
    x, y, z = coordinates[0::3], coordinates[1::3], coordinates[2::3]
    winding = jnp.where(jnp.greater(*_area_products(x, y)), 1.0, -1.0)
    sides = [(x[b] - x[a], y[b] - y[a]) for a, b in _OPPOSITE_EDGES]
    # Relative to the pixel, which avoids cancellation.
    x, y = [value - (column + 0.5) for value in x], [value - (row + 0.5) for value in y]

    # Products are compared, not subtracted. A compiler may fuse a subtraction with either product,
    # and two faces could then both disown a pixel on their shared edge.
    products = [(x[a] * y[b], y[a] * x[b]) for a, b in _OPPOSITE_EDGES]
    left = [plus > minus for plus, minus in products]
    right = [plus < minus for plus, minus in products]
    inside = (left[0] | left[1] | left[2]) ^ (right[0] | right[1] | right[2])

    shares = [jax.nn.relu(winding * (plus - minus)) for plus, minus in products]
    nearest = jax.lax.stop_gradient(jnp.minimum(jnp.minimum(z[0], z[1]), z[2]))
    if perspective:
        # Correcting after the clip gives the same weights, with a normaliser that cannot change sign.
        shares = [share * (nearest / depth) for share, depth in zip(shares, z, strict=True)]
    normaliser = 1 / jnp.maximum(shares[0] + shares[1] + shares[2], _TINY)
    weights = tuple(share * normaliser for share in shares)
    # Written so that a face square to the camera has exactly one depth, and none is nearer than a corner.
    rise = [weight * (depth - nearest) for weight, depth in zip(weights, z, strict=True)]
    edges = [
        _squared_distance_to_segment(x[a], y[a], x[b], y[b], *side)
        for (a, b), side in zip(_OPPOSITE_EDGES, sides, strict=True)
    ]
    return Hit(
        inside, weights, nearest + (rise[0] + rise[1] + rise[2]), jnp.minimum(jnp.minimum(edges[0], edges[1]), edges[2])
    )
