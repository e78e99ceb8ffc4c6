"""Finds the fragments that can be seen, without gradients and without a limit on their number."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrecon.render.candidates import Candidates, bounding_boxes, clip_boxes, fold_candidates, running_total
from jaxrecon.render.layout import Layout, take


class Fragments(NamedTuple):
    """(Face, pixel) pairs in order of pixel, then depth, then face. Unused slots have the pixel `layout.pixels`."""

    face: Int[Array, " n"]
    pixel: Int[Array, " n"]


class Window(NamedTuple):
    """All the fragments of a range of pixels."""

    fragments: Fragments
    start: Int[Array, ""]
    stop: Int[Array, ""]
    filled: Int[Array, ""]  # Slots in use.


def nearest_faces(corners: Float[Array, "f 3 3"], layout: Layout, perspective: bool) -> tuple[Array, Array]:
    """The z-buffer: each pixel's first covering face and its depth, or `len(corners)` and infinity."""
    none = len(corners)

    def update(buffers: tuple[Array, Array], candidates: Candidates) -> tuple[Array, Array]:
        faces, depths = buffers
        pixel = candidates.pixel
        # The barrier keeps one copy of the depths, so that the winner equals the minimum to the bit.
        depth = jax.lax.optimization_barrier(jnp.where(candidates.hit.inside, candidates.hit.depth, jnp.inf))
        # Chunks come in order of face, so an earlier chunk keeps a tie.
        pixel = jnp.where(depth < take(depths, pixel), pixel, layout.pixels)
        pixel, depths = jax.lax.optimization_barrier((pixel, depths))
        depths = depths.at[pixel].min(depth, mode="drop")
        winners = jnp.where(depth == take(depths, pixel), candidates.face, none)
        return faces.at[pixel].set(none, mode="drop").at[pixel].min(winners, mode="drop"), depths

    empty = jnp.full(layout.pixels, none, jnp.int32), jnp.full(layout.pixels, jnp.inf, jnp.float32)
    return fold_candidates(update, empty, corners, bounding_boxes(corners, 0.0, layout), layout, perspective)


def _stable_order(keys: list[tuple[Array, int]]) -> Int[Array, " n"]:
    """Sorts by non-negative keys of the given numbers of bits, the last key being the most significant."""
    slots = len(keys[0][0])
    order = position = jnp.arange(slots, dtype=jnp.int32)
    position_bits = (slots - 1).bit_length()
    digit_bits = 32 - position_bits
    if digit_bits < 16:
        for key, _ in keys:
            order = jax.lax.sort((take(key, order), order), num_keys=1, is_stable=True)[1]
        return order
    # A CPU sorts a lone array six times faster than a pair, so short lists pack the position under each digit.
    for key, bits in keys:
        for shift in range(0, bits, digit_bits):
            digit = take(key, order).astype(jnp.uint32) >> shift << position_bits
            packed = jax.lax.sort(digit | position.astype(jnp.uint32), is_stable=True)
            order = take(order, (packed & (2**position_bits - 1)).astype(jnp.int32))
    return order


def window_finder(
    corners: Float[Array, "f 3 3"], cover: tuple[Array, Array], blur: float, layout: Layout, perspective: bool
) -> Callable[[Window], Window]:
    """Returns a function from one window to the next. Fragments behind the z-buffer `cover` are left out."""
    boxes = bounding_boxes(corners, blur, layout)
    cover_face, cover_depth = cover
    capacity = layout.capacity

    def collect(start: Array, stop: Array) -> tuple[Array, Array]:
        """Rows of (face, pixel, depth bits), and a count that exceeds the capacity if they did not all fit."""

        def append(state: tuple[Array, Array], candidates: Candidates) -> tuple[Array, Array]:
            rows, count = state
            face, pixel, hit = candidates
            # The covering face is known by name, since its depth here may differ in the last bit.
            in_front = (hit.depth <= take(cover_depth, pixel)) | (face == take(cover_face, pixel))
            keep = in_front & (hit.inside | (hit.squared_distance < blur**2)) & (start <= pixel) & (pixel < stop)
            keep, depth = jax.lax.optimization_barrier((keep, hit.depth))
            kept = count + running_total(keep).astype(jnp.int32)
            # A positive float32 orders like its bits.
            found = jnp.stack([face, pixel, jax.lax.bitcast_convert_type(depth, jnp.int32)], axis=1)
            return rows.at[jnp.where(keep, kept - 1, capacity)].set(found, mode="drop"), kept[-1]

        # Unused slots name different faces, or on a GPU their zero gradients would queue for one address.
        unused = jnp.where(jnp.arange(3) == 0, jnp.arange(capacity)[:, None] % len(corners), layout.pixels)
        nothing = unused.astype(jnp.int32), jnp.int32(0)
        within = clip_boxes(boxes, start, stop, layout)
        return fold_candidates(
            append, nothing, corners, within, layout, perspective, lambda state: state[1] <= capacity
        )

    def next_window(previous: Window) -> Window:
        start = previous.stop

        def halve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            span = jnp.minimum((state[0] + 1) // 2, layout.pixels - start)
            return span, *collect(start, start + span)

        # Try the last span, or twice it if that left room; halve until the fragments fit, as one pixel's always do.
        span = (previous.stop - previous.start) * jnp.where(previous.filled < capacity // 2, 2, 1)
        untried = 2 * span, jnp.zeros((capacity, 3), jnp.int32), jnp.int32(capacity + 1)
        span, rows, count = jax.lax.while_loop(lambda state: state[2] > capacity, halve, untried)
        face, pixel, depth_bits = jnp.unstack(rows, axis=1)
        order = _stable_order([(depth_bits, 31), (pixel, layout.pixels.bit_length())])
        return Window(Fragments(take(face, order), take(pixel, order)), start, start + span, count)

    return next_window


def before_first_window(layout: Layout) -> Window:
    """An empty window, after which a search tries all the pixels at once."""
    unused = jnp.full(layout.capacity, layout.pixels, jnp.int32)
    return Window(Fragments(unused, unused), jnp.int32(-layout.pixels), jnp.int32(0), jnp.int32(0))


def fold_fragments[Carry](
    update: Callable[[Carry, Fragments], Carry], carry: Carry, window: Window, layout: Layout
) -> Carry:
    """Passes a window's fragments through `update` in chunks that never split a pixel."""
    chunk = layout.fragment_chunk
    if chunk == layout.capacity:
        return update(carry, window.fragments)
    padded = [jnp.pad(column, (0, chunk + 1), constant_values=layout.pixels) for column in window.fragments]

    def visit_chunk(state: tuple[Array, Carry]) -> tuple[Array, Carry]:
        done, carry = state
        face, pixel = (jax.lax.dynamic_slice_in_dim(column, done, chunk) for column in padded)
        whole = pixel < padded[1][done + chunk]
        fragments = Fragments(face, jnp.where(whole, pixel, layout.pixels))
        return done + whole.sum(dtype=jnp.int32), update(carry, fragments)

    return jax.lax.while_loop(lambda state: state[0] < window.filled, visit_chunk, (jnp.int32(0), carry))[1]
