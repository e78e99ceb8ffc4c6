"""From (face, pixel) pairs to colours: interpolation, the texture and the shader."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxrecon.render.layout import Layout, take
from jaxrecon.render.search import Fragments
from jaxrecon.render.textures import sample_texture
from jaxrecon.render.triangles import Hit, drawable, locate

type Shader = Callable[..., Float[Array, "n channels"]]


class Surface(NamedTuple):
    """All that a group of pictures depends on differentiably."""

    corners: Float[Array, "f 3 3"]
    values: Float[Array, "f 3 c"]  # At each corner: the UV, if there is a texture, then the attributes.
    texture: Float[Array, "pictures height width channels"] | None
    shader_arrays: list[Array]  # What the shader closed over.


def without_undrawable(corners: Float[Array, "f 3 3"]) -> Float[Array, "f 3 3"]:
    """Moves faces that cannot be drawn off the picture, where padding can read them without meeting a NaN."""
    elsewhere = jnp.array([[-1e6, -1e6, 1], [-1e6 + 1, -1e6, 1], [-1e6, -1e6 + 1, 1]], jnp.float32)
    return jnp.where(drawable(corners)[:, None, None], corners, elsewhere)


def shade(
    surface: Surface,
    fragments: Fragments,
    real: Bool[Array, " n"],
    shader: Shader | None,
    layout: Layout,
    perspective: bool,
) -> tuple[Hit, Float[Array, "n channels"]]:
    """Each fragment's place on its face, and its colour. Slots that are not `real` are padding."""
    hit = locate(surface.corners, fragments.face, *layout.column_and_row(fragments.pixel), perspective)
    weights, squared_distance = jax.lax.optimization_barrier((hit.weights[1:], hit.squared_distance))
    hit = hit._replace(squared_distance=squared_distance)
    a, b, c = (take(table, fragments.face) for table in jnp.unstack(surface.values, axis=1))
    # A weighted sum of differences, so that rounding never takes a constant attribute out of a shader's domain.
    values = a + weights[0][:, None] * (b - a) + weights[1][:, None] * (c - a)
    if surface.texture is not None:
        colour = sample_texture(surface.texture, fragments.face // layout.faces, values[:, :2])
        values = jnp.concatenate([colour, values[:, 2:]], axis=1)
    if shader is None:
        return hit, values
    # Padding may lie outside the shader's domain, and a zero cotangent times NaN is NaN. So it borrows a real
    # fragment's values, and where there is none, no gradient passes.
    values = jnp.where(real[:, None], values, jax.lax.stop_gradient(values[real.argmax()]))
    arrays = [jnp.where(real.any(), array, jax.lax.stop_gradient(array)) for array in surface.shader_arrays]
    return hit, jnp.where(real[:, None], shader(values, *arrays), 0)
