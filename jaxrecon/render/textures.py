"""UV textures."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxrecon.render.layout import take


class Texture(NamedTuple):
    """A map, and where each corner of each face lies on it. Every field may have leading batch axes.

    (0, 0) is the centre of the bottom-left texel and (1, 1) of the top-right one; beyond them the border repeats.
    """

    image: Float[ArrayLike, "... height width channels"]
    uv: Float[ArrayLike, "... t 2"]
    faces: Int[ArrayLike, "... f 3"] | None = None  # Rows of `uv`, as in an OBJ file. None: one row a vertex.

    @classmethod
    def from_corners(
        cls, image: Float[ArrayLike, "... height width channels"], uv: Float[Any, "... f 3 2"]
    ) -> "Texture":
        """With a UV of its own for each corner of each face."""
        corners = 3 * uv.shape[-3]
        return cls(image, uv.reshape(*uv.shape[:-3], corners, 2), np.arange(corners).reshape(-1, 3))


def sample_texture(
    images: Float[Array, "b height width c"], picture: Int[Array, " n"], uv: Float[Array, "n 2"]
) -> Float[Array, "n c"]:
    """Bilinear look-up in `images[picture]`, or in the only image."""
    count, height, width, channels = images.shape
    x = jnp.clip(uv[:, 0], 0, 1) * (width - 1)
    y = (1 - jnp.clip(uv[:, 1], 0, 1)) * (height - 1)
    left = jnp.minimum(x.astype(jnp.int32), max(width - 2, 0))
    top = jnp.minimum(y.astype(jnp.int32), max(height - 2, 0))
    first = (top if count == 1 else picture * height + top) * width + left
    across, down = min(width - 1, 1), min(height - 1, 1) * width
    first, dx, dy = jax.lax.optimization_barrier((first, (x - left)[:, None], (y - top)[:, None]))
    texels = images.reshape(-1, channels)
    top_left, top_right, bottom_left, bottom_right = (take(texels, first + k) for k in (0, across, down, down + across))
    upper, lower = top_left + dx * (top_right - top_left), bottom_left + dx * (bottom_right - bottom_left)
    return upper + dy * (lower - upper)
