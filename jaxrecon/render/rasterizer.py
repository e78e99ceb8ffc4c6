"""The rasterizer's entry points: checks, batching and the choice of blend."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxrecon.render import layout as layouts
from jaxrecon.render.blends import CUT_OFF, LAYERED, Blend, Hard
from jaxrecon.render.compositing import Compositor, composite
from jaxrecon.render.inputs import ITEM_AXES, Inputs, batch_shape, checked, existing_faces
from jaxrecon.render.layout import Layout, take
from jaxrecon.render.search import Fragments, nearest_faces
from jaxrecon.render.shading import Shader, Surface, shade, without_undrawable
from jaxrecon.render.textures import Texture
from jaxrecon.render.triangles import locate


class Picture(NamedTuple):
    """A render."""

    image: Float[Array, "... height width channels"]  # Over the background, which is zero unless one was given.
    alpha: Float[Array, "... height width"]


class VisibleFaces(NamedTuple):
    """What each pixel's centre sees. All three are -1 on the background."""

    face_index: Int[Array, "... height width"]
    depth: Float[Array, "... height width"]
    barycentrics: Float[Array, "... height width 3"]


def rasterize(
    points: Float[ArrayLike, "... v 3"],
    faces: Int[ArrayLike, "... f 3"],
    attributes: Float[ArrayLike, "... v c"] | None = None,
    size: tuple[int, int] = (64, 64),
    sigma: float = 1e-4,
    perspective: bool = True,
    *,
    texture: Texture | None = None,
    shader: Callable[[Float[Array, "n c"]], Float[Array, "n channels"]] | None = None,
    blend: Blend = LAYERED,
    background: Float[ArrayLike, "..."] | None = None,
) -> Picture:
    """Draws projected triangles, differentiably and with no limit on the faces in a pixel.

    Leading batch axes of all arrays broadcast. Both sides of a face are drawn. Faces without area, with a
    corner that is not finite or with a depth that is not positive are left out, so (0, 0, 0) pads `faces`.

    Args:
        points: Column and row in pixels (from the top-left corner, centres at +0.5), and depth.
        faces: Rows of `points`.
        attributes: Values to interpolate, one row a vertex.
        size: (Height, width) in pixels.
        sigma: Softness of edges, as a squared distance where the picture's shorter side spans 2.
        perspective: Whether interpolation is corrected for perspective.
        texture: Its channels come before those of `attributes`.
        shader: Maps rows of interpolated channels, each by itself, to rows of output channels. Arrays that it
            closes over receive gradients.
        blend: `Layered()`, `Softmax()` or `Hard()`.
        background: Broadcasts against the image.
    """
    if not isinstance(blend, Hard) and not sigma > 0:
        raise ValueError(f"sigma must be positive, got {sigma}. For sharp edges pass blend=Hard().")
    inputs = checked(size, texture, points=points, faces=faces, attributes=attributes)
    shader_arrays: list[Array] = []
    open_shader = None
    if shader is not None:
        channels = sum(inputs[name].shape[-1] for name in ("texture", "attributes") if name in inputs)
        open_shader, shader_arrays = _opened(shader, channels)
    sigma_pixels = 0.0 if isinstance(blend, Hard) else float(sigma) * (min(size) / 2) ** 2
    layout = _layout(inputs, size, math.sqrt(CUT_OFF * sigma_pixels))
    pixels = _draw(inputs, shader_arrays, layout, blend, open_shader, sigma_pixels, bool(perspective))
    image = pixels[..., :-2]
    if background is not None:
        image += (1 - pixels[..., -2:-1]) * jnp.asarray(background, jnp.float32)
    return Picture(image, pixels[..., -1])


def visible_faces(
    points: Float[ArrayLike, "... v 3"],
    faces: Int[ArrayLike, "... f 3"],
    size: tuple[int, int] = (64, 64),
    perspective: bool = True,
) -> VisibleFaces:
    """The nearest face at each pixel's centre; of two equally near, the first. Arguments are as in `rasterize`."""
    inputs = checked(size, points=points, faces=faces)
    return _visible_faces(inputs, _layout(inputs, size, 0.0), bool(perspective))


def _opened(shader: Callable[[Array], Array], channels: int) -> tuple[Shader, list[Array]]:
    """Turns the arrays that `shader` closes over into arguments, which a custom gradient can reach."""
    traced = jax.make_jaxpr(lambda row: shader(row[None])[0])(jax.ShapeDtypeStruct((channels,), jnp.float32))
    if [len(output.shape) for output in traced.out_avals] != [1]:
        raise ValueError(f"A shader must map an array [n, {channels}] to one array [n, channels].")
    jaxpr = traced.jaxpr

    def open_shader(rows: Array, *arrays: Array) -> Array:
        return jax.vmap(lambda row: jax.core.eval_jaxpr(jaxpr, arrays, row)[0])(rows).astype(jnp.float32)

    return open_shader, [jnp.asarray(array) for array in traced.consts]


def _layout(inputs: Inputs, size: tuple[int, int], blur: float) -> Layout:
    height, width = map(int, size)
    return layouts.plan(math.prod(batch_shape(inputs)), max(inputs["faces"].shape[-2], 2), (height, width), blur)


def _map_groups(draw: Callable[[Inputs], Any], inputs: Inputs, layout: Layout) -> Any:
    """Calls `draw` on each group of pictures, and gives its rows of pixels the batch's and the picture's axes."""
    batch = batch_shape(inputs)
    groups = math.prod(batch) // layout.pictures
    shared, grouped = {}, {}
    for name, array in inputs.items():
        item = array.shape[-ITEM_AXES[name] :]
        if array.ndim == len(item):
            shared[name] = array[None]  # Not copied for each picture: a texture can be large.
        else:
            grouped[name] = jnp.broadcast_to(array, batch + item).reshape(groups, layout.pictures, *item)
    drawn = jax.lax.map(lambda group: draw(shared | group), grouped) if grouped else draw(shared)
    row_axes = 2 if grouped else 1
    return jax.tree.map(lambda x: x.reshape(*batch, layout.height, layout.width, *x.shape[row_axes:]), drawn)


def _at_corners(table: Float[Array, "g v c"], faces: Int[Array, "g f 3"], layout: Layout) -> Float[Array, "n 3 c"]:
    """Rows of `table` for the corners of all the faces in a group."""
    if not faces.shape[1]:
        return jnp.zeros((layout.pictures * layout.faces, 3, table.shape[2]), jnp.float32)
    faces = jnp.pad(faces, ((0, 0), (0, layout.faces - faces.shape[1]), (0, 0)))
    rows = faces + (jnp.arange(layout.pictures, dtype=jnp.int32) % len(table) * table.shape[1])[:, None, None]
    return take(table.reshape(-1, table.shape[2]), rows.reshape(-1, 3))


def _corners(group: Inputs, layout: Layout) -> Float[Array, "n 3 3"]:
    return without_undrawable(_at_corners(group["points"], existing_faces(group), layout))


def _nearest_fragments(corners: Array, layout: Layout, perspective: bool) -> tuple[Fragments, Array]:
    """One fragment a pixel, and whether it is real."""
    face, _ = nearest_faces(jax.lax.stop_gradient(corners), layout, perspective)
    return Fragments(face, jnp.arange(layout.pixels, dtype=jnp.int32)), face < len(corners)


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5, 6))
def _draw(
    inputs: Inputs,
    shader_arrays: list[Array],
    layout: Layout,
    blend: Blend,
    shader: Shader | None,
    sigma: float,
    perspective: bool,
) -> Float[Array, "... height width channels+2"]:
    """The colour, its total weight and alpha."""

    def draw_group(group: Inputs) -> Array:
        corners = _corners(group, layout)
        tables = (("uv", "uv_faces"), ("attributes", "faces"))
        values = [_at_corners(group[table], group[faces], layout) for table, faces in tables if table in group]
        surface = Surface(
            corners, jnp.concatenate([corners[..., :0], *values], -1), group.get("texture"), shader_arrays
        )
        if isinstance(blend, Hard):
            fragments, covered = _nearest_fragments(corners, layout, perspective)
            _, colour = shade(surface, fragments, covered, shader, layout, perspective)
            return jnp.where(covered[:, None], jnp.pad(colour, ((0, 0), (0, 2)), constant_values=1), 0)
        compositor = Compositor(layout=layout, blend=blend, shader=shader, sigma=sigma, perspective=perspective)
        return composite(compositor, surface)

    return _map_groups(draw_group, inputs, layout)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _visible_faces(inputs: Inputs, layout: Layout, perspective: bool) -> VisibleFaces:
    def draw_group(group: Inputs) -> VisibleFaces:
        corners = _corners(group, layout)
        (face, pixel), covered = _nearest_fragments(corners, layout, perspective)
        hit = locate(corners, face, *layout.column_and_row(pixel), perspective)
        return VisibleFaces(
            jnp.where(covered, face % layout.faces, -1),
            jnp.where(covered, hit.depth, -1),
            jnp.where(covered[:, None], jnp.stack(hit.weights, axis=1), -1),
        )

    return _map_groups(draw_group, inputs, layout)
