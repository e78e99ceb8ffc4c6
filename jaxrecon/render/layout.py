"""Static sizes of a render. They decide its speed and memory, never its result."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

MAX_FACES = 2**23  # Candidates are counted in float32, which is exact up to 2**24.
MAX_PIXELS = 2**26
_FRAGMENT_BUDGET = 2**22


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """A group of pictures is rendered as one tall picture, with its faces and pixels numbered throughout."""

    pictures: int  # In a group.
    faces: int  # In a picture.
    height: int
    width: int
    candidate_chunk: int  # (Face, pixel) pairs tested at a time.
    capacity: int  # Fragments held at a time. At least `faces`, so that any one pixel fits.
    fragment_chunk: int  # Fragments shaded at a time. At least `faces` too.

    @property
    def pixels(self) -> int:
        """In a group."""
        return self.pictures * self.height * self.width

    def column_and_row(self, pixel: Int[Array, " n"]) -> tuple[Array, Array]:
        """Of each pixel, within its own picture."""
        row = jax.lax.div(pixel, jnp.int32(self.width))
        return pixel - row * self.width, jax.lax.rem(row, jnp.int32(self.height))


def take(table: Array, index: Int[Array, "..."]) -> Array:
    """Rows of `table`. Indices past the end, which mark padding, read the last row."""
    return jnp.take(table, index, axis=0, mode="clip")


def take_apart(table: Array, index: Int[Array, " n"]) -> list[Array]:
    """`table[index]` for a table of few columns, as one array a column, in row-major order.

    Arithmetic on these vectorises. The barrier keeps the compiler from fusing it, and its gradient, back
    into one scalar loop over the table's rows.
    """
    columns = jax.lax.optimization_barrier(take(table.reshape(len(table), -1), index))
    return jax.lax.optimization_barrier(list(jnp.unstack(columns, axis=1)))


def plan(batch: int, faces: int, size: tuple[int, int], blur: float) -> Layout:
    """Chooses sizes for the default device. `blur` is the radius of the soft edge, in pixels."""
    height, width = size
    expected = height * width + math.ceil(faces * (1.2 + 1.9 * blur**2))
    capacity = max(faces, min(expected, _FRAGMENT_BUDGET))
    if jax.default_backend() == "cpu":
        # Small chunks stay in cache and waste little on padding.
        pictures = 1
        candidate_chunk = max(4096, faces, capacity // 64)
        fragment_chunk = min(capacity, max(1024, faces, capacity // 16))
    else:
        # An accelerator pays for every round of a loop, so a usual batch should take one.
        most = min(_FRAGMENT_BUDGET // capacity, MAX_PIXELS // (height * width))
        pictures = max(count for count in range(1, max(most, 1) + 1) if batch % count == 0)
        fragment_chunk = capacity = capacity * pictures
        candidate_chunk = min(3 * capacity, MAX_FACES)
    return Layout(
        pictures=pictures,
        faces=faces,
        height=height,
        width=width,
        candidate_chunk=candidate_chunk,
        capacity=capacity,
        fragment_chunk=fragment_chunk,
    )
