"""Streams the (face, pixel) pairs inside faces' bounding boxes, a fixed number at a time."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrecon.render.layout import Layout, take_apart
from jaxrecon.render.triangles import Hit, drawable, locate

_BLOCK = 32


class Boxes(NamedTuple):
    """Half-open pixel ranges, one a face. Rows count through the group's tall picture."""

    left: Int[Array, " f"]
    right: Int[Array, " f"]
    top: Int[Array, " f"]
    bottom: Int[Array, " f"]


class Candidates(NamedTuple):
    """One chunk of pairs, in order of face. Unused slots have the pixel `layout.pixels`."""

    face: Int[Array, " n"]
    pixel: Int[Array, " n"]
    hit: Hit


def running_total(counts: Array) -> Float[Array, " n"]:
    """Inclusive prefix sums in float32: exact up to 2**24, and past that merely large, where int32 would wrap."""
    counts = counts.astype(jnp.float32)
    if len(counts) <= _BLOCK:
        return jnp.cumsum(counts)
    # Products with a triangle of ones are several times faster than `cumsum` on a CPU.
    blocks = jnp.pad(counts, (0, -len(counts) % _BLOCK)).reshape(-1, _BLOCK)
    within = jnp.matmul(blocks, jnp.tri(_BLOCK, dtype=jnp.float32).T, precision="highest")
    before = jnp.pad(running_total(within[:-1, -1]), (1, 0))
    return (within + before[:, None]).ravel()[: len(counts)]


def bounding_boxes(corners: Float[Array, "f 3 3"], blur: float, layout: Layout) -> Boxes:
    """The pixels whose centres lie within `blur` pixels of each face's box. Empty for a face that is not drawable."""
    limits = jnp.array([layout.width, layout.height], jnp.float32)
    a, b, c = jnp.unstack(corners[:, :, :2], axis=1)
    low, high = jnp.minimum(jnp.minimum(a, b), c), jnp.maximum(jnp.maximum(a, b), c)
    left, top, right, bottom = (
        jnp.where(drawable(corners), bound, 0).astype(jnp.int32)
        for bounds in (jnp.ceil(low - (0.5 + blur)), jnp.floor(high + (0.5 + blur)))
        for bound in jnp.clip(bounds, 0, limits).T
    )
    first_row = jnp.arange(len(corners), dtype=jnp.int32) // layout.faces * layout.height
    return Boxes(left, right, top + first_row, bottom + first_row)


def clip_boxes(boxes: Boxes, start: Array, stop: Array, layout: Layout) -> Boxes:
    """Cuts boxes to the smallest rectangle that holds the pixels from `start` up to `stop`."""
    (first_row, first_column), (last_row, last_column) = divmod(start, layout.width), divmod(stop - 1, layout.width)
    one_row = first_row == last_row
    return Boxes(
        jnp.maximum(boxes.left, jnp.where(one_row, first_column, 0)),
        jnp.minimum(boxes.right, jnp.where(one_row, last_column + 1, layout.width)),
        jnp.maximum(boxes.top, first_row),
        jnp.minimum(boxes.bottom, last_row + 1),
    )


def fold_candidates[Carry](
    update: Callable[[Carry, Candidates], Carry],
    carry: Carry,
    corners: Float[Array, "f 3 3"],
    boxes: Boxes,
    layout: Layout,
    perspective: bool,
    keep_going: Callable[[Carry], Array | bool] = lambda _: True,
) -> Carry:
    """Passes every pixel of every box through `update`, however many there are."""
    chunk = layout.candidate_chunk
    widths = jnp.maximum(boxes.right - boxes.left, 0)
    areas = widths * jnp.maximum(boxes.bottom - boxes.top, 0)
    slot = jnp.arange(chunk, dtype=jnp.int32)

    def visit_chunk(state: tuple[Array, Carry]) -> tuple[Array, Carry]:
        remaining, carry = state
        ends = jnp.minimum(running_total(remaining), chunk).astype(jnp.int32)
        starts = jnp.pad(ends[:-1], (1, 0))
        face = running_total(jnp.zeros(chunk, jnp.float32).at[ends].add(1, mode="drop")).astype(jnp.int32)
        table = jnp.stack([areas - remaining - starts, jnp.maximum(widths, 1), boxes.left, boxes.top], axis=1)
        skipped, width, left, top = take_apart(table, face)
        place = slot + skipped
        down = jax.lax.div(place, width)
        column, row = left + place - down * width, top + down
        pixel = jnp.where(slot < ends[-1], row * layout.width + column, layout.pixels)
        hit = locate(corners, face, column, row if layout.pictures == 1 else row % layout.height, perspective)
        return remaining - (ends - starts), update(carry, Candidates(face, pixel, hit))

    return jax.lax.while_loop(lambda state: state[0].any() & keep_going(state[1]), visit_chunk, (areas, carry))[1]
