"""Picture sheets and turntables."""

import colorsys
import dataclasses
import io
import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from PIL import Image, ImageDraw

from jaxrecon.geometry.cameras import Camera, azimuth_of, orbit
from jaxrecon.geometry.meshes import pad_rows
from jaxrecon.part_mesh import PartMesh
from jaxrecon.render import Hard, Lambert, Mesh, Texture, render_mesh

_TILE = 128
_HEADER = 16
_COLUMNS = ("input", "render", "parts", "another view", "its parts")
_TURN = 100.0  # Degrees to the other view.
_ELEVATION = 20.0
_FRAMES = 30
_LEAST_ROWS = 4096  # Enough for almost any union of prisms, so that all share one compilation.


def part_colours(count: int) -> Float[np.ndarray, "count 3"]:
    """Hues a golden angle apart, which stay distinct for any number of parts."""
    return np.array([colorsys.hsv_to_rgb(index * 0.381966 % 1, 0.7, 0.95) for index in range(count)], np.float32)


def drawable(mesh: PartMesh) -> Mesh:
    """Its channels are its colour, and then its part weights."""
    if mesh.texture is not None and mesh.uv is not None:
        return Mesh(mesh.vertices, mesh.faces, mesh.part_weights, Texture.from_corners(mesh.texture, mesh.uv))
    vertices, faces, channels = mesh.vertices, mesh.faces, np.hstack([mesh.colours, mesh.part_weights])
    if mesh.solids and len(faces):
        parts = [mesh.solids.polyhedron(label) for label in np.unique(mesh.labels)]
        starts = np.cumsum([0, *(len(part.vertices) for part in parts)], dtype=np.int32)
        shifted = (part._replace(faces=part.faces + start) for part, start in zip(parts, starts, strict=False))
        vertices, faces, labels, colours = map(np.concatenate, zip(*shifted, strict=True))
        channels = np.hstack([colours, np.eye(len(mesh.part_names), dtype=np.float32)[labels]])
    vertices, faces, channels = (pad_rows(rows, _LEAST_ROWS) for rows in (vertices, faces, channels))
    return Mesh(vertices, faces, channels)


def picture_sheet(images: Sequence[np.ndarray] | np.ndarray, meshes: Sequence[PartMesh]) -> Image.Image:
    """A row for each picture: itself, then its mesh in colour and in parts, from its own camera and from another."""
    sheet = Image.new("RGB", (len(_COLUMNS) * _TILE, len(meshes) * _TILE + 2 * _HEADER), "white")
    for row, (image, mesh) in enumerate(zip(images, meshes, strict=True)):
        tiles = _draw(drawable(mesh), _own_and_another(mesh.camera))
        top = _HEADER + row * _TILE
        sheet.paste(Image.fromarray(image).resize((_TILE, _TILE), Image.Resampling.NEAREST), (0, top))
        sheet.paste(Image.fromarray(np.asarray(tiles)), (_TILE, top))
    pen = ImageDraw.Draw(sheet)
    for column, title in enumerate(_COLUMNS):
        pen.text(((column + 0.5) * _TILE, 2), title, fill="black", anchor="ma")
    return _with_legend(sheet, meshes[0].part_names)


def contact_sheet(views: Sequence[Mapping[str, np.ndarray]], part_names: Sequence[str]) -> Image.Image:
    """Each view's picture beside its parts. Grey is the mask where it has no known part."""
    columns, palette = 6, np.vstack([(0.55, 0.55, 0.55), part_colours(len(part_names))])
    sheet = Image.new("RGB", (2 * columns * _TILE, math.ceil(len(views) / columns) * _TILE + _HEADER), "white")
    for index, view in enumerate(views):
        parts = (255 - view["mask"] * (1 - palette[view["parts"][..., 0]])).astype(np.uint8)
        pair = Image.fromarray(np.hstack([view["image"], parts])).resize((2 * _TILE, _TILE), Image.Resampling.NEAREST)
        sheet.paste(pair, (index % columns * 2 * _TILE, index // columns * _TILE))
    return _with_legend(sheet, part_names)


def _with_legend(sheet: Image.Image, names: Sequence[str]) -> Image.Image:
    pen, left, top = ImageDraw.Draw(sheet), 4.0, sheet.height - _HEADER + 2
    for name, colour in zip(names, part_colours(len(names)), strict=True):
        pen.rectangle((left, top, left + 10, top + 10), fill=tuple((255 * colour).astype(int).tolist()))
        pen.text((left + 14, top), name, fill="black")
        left += 26 + pen.textlength(name)
    return sheet


def turntable(mesh: PartMesh) -> list[Image.Image]:
    """Frames of one turn about y, in colour and in parts."""
    padded, first = drawable(mesh), float(azimuth_of(mesh.camera.rotation))
    # In pairs, which are what a sheet has had compiled.
    angles = first + np.linspace(0, 360, _FRAMES, endpoint=False).reshape(-1, 2)
    pairs = (_draw(padded, orbit(pair, _ELEVATION, size=(_TILE, _TILE))) for pair in np.float32(angles))
    return [Image.fromarray(frame) for pair in pairs for frame in np.hsplit(np.asarray(pair), 2)]


def to_gif(frames: Sequence[Image.Image]) -> bytes:
    """An endless loop of three seconds."""
    frames[0].save(content := io.BytesIO(), "gif", append_images=frames[1:], duration=3000 // len(frames), loop=0)
    return content.getvalue()


@jax.jit
def _own_and_another(camera: Camera) -> Camera:
    own = camera.resize((_TILE, _TILE))
    other = orbit(azimuth_of(own.rotation) + _TURN, _ELEVATION, size=own.size)
    return jax.tree.map(lambda *pair: jnp.stack(pair), own, dataclasses.replace(other, intrinsics=own.intrinsics))


@jax.jit
def _draw(mesh: Mesh, cameras: Camera) -> UInt8[Array, "tile 4*tile 3"]:
    def shader(lit: Array) -> Array:
        # Part weights sum to 1, so after lighting they sum to the brightness. A texture has its light painted in.
        palette = jnp.asarray(part_colours(lit.shape[1] - 3))
        brightness = lit[:, 3:].sum(axis=1, keepdims=True)
        return jnp.hstack(
            [
                lit[:, :3] / brightness * (brightness if mesh.texture is None else 1),
                palette[lit[:, 3:].argmax(axis=1)] * brightness,
            ]
        )

    pictures = render_mesh(mesh, cameras, blend=Hard(), light=Lambert(), shader=shader, background=1.0, supersample=2)
    tiles = jnp.hstack([view[..., channels : channels + 3] for view in pictures.image for channels in (0, 3)])
    return jnp.round(255 * jnp.clip(tiles, 0, 1)).astype(jnp.uint8)
