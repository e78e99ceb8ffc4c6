"""Picture sheets of rooms."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw

from jaxrecon.export.pictures import part_colours
from jaxrecon.geometry.boxes import CUBE_CORNERS, FILL
from jaxrecon.observation import Observation, Room
from jaxrecon.render import Volume

_EDGES = [(a, b) for a in range(8) for b in (a | 1, a | 2, a | 4) if a != b]
_HEADER = 16

type Tile = UInt8[np.ndarray, "height width 3"]


def reduced_size(size: tuple[int, int], side: int) -> tuple[int, int]:
    """The height and width with `side` as the longer."""
    return max(round(size[0] * side / max(size)), 1), max(round(size[1] * side / max(size)), 1)


def with_boxes(observation: Observation, size: tuple[int, int]) -> Tile:
    """The picture, with each object's 3D box and name. A dot marks the middle of the top front edge."""
    picture = Image.fromarray(observation.image).resize(size[::-1])
    pen, camera = ImageDraw.Draw(picture), observation.camera.resize(size)
    for observed, shade in zip(observation.objects, part_colours(len(observation.objects)), strict=True):
        colour = tuple((255 * shade).astype(int).tolist())
        corners = np.asarray(camera.project(observed.box.to_world(FILL * np.vstack([CUBE_CORNERS, (0, 1, 1)]))))
        for edge in (corners[list(pair)] for pair in _EDGES if corners[list(pair), 2].min() > 0.05):
            pen.line(edge[:, :2].ravel().tolist(), colour)
        if corners[8, 2] > 0.05:
            pen.circle(corners[8, :2].tolist(), 2, colour)
            pen.text(corners[8, :2].tolist(), observed.name or observed.category, colour, anchor="md")
    return np.asarray(picture)


def volume_tiles(seen: Volume, depths: tuple[float, float] | None = None) -> list[Tile]:
    """Colour, depth (lighter is farther) and normals, on white."""
    opacity = np.asarray(seen.opacity)[..., None]
    near, far = depths or depth_range([seen])
    depth = 0.85 * np.clip((np.asarray(seen.depth)[..., None] - near) / max(far - near, 1e-6), 0, 1) * np.ones(3)
    layers = seen.channels, opacity * depth, (np.asarray(seen.normals) * (1, -1, -1) + opacity) / 2
    return [np.round(255 * np.clip(layer + 1 - opacity, 0, 1)).astype(np.uint8) for layer in layers]


def depth_range(views: Sequence[Volume]) -> tuple[float, float]:
    """Of what is opaque."""
    depths = np.concatenate([np.asarray(x.depth)[np.asarray(x.opacity) > 0.5] for x in views])
    return (float(depths.min()), float(depths.max())) if len(depths) else (0.0, 1.0)


def views_sheet(observation: Observation, views: Mapping[float, Volume]) -> Image.Image:
    """The picture with its boxes, and a column for each angle, with colour, depth and normals."""
    depths, (height, width) = depth_range(list(views.values())), np.shape(next(iter(views.values())).opacity)
    first = np.pad(with_boxes(observation, (height, width)), ((0, 2 * height), (0, 0), (0, 0)), constant_values=255)
    columns = [first, *(np.vstack(volume_tiles(view, depths)) for view in views.values())]
    sheet = Image.fromarray(np.pad(np.hstack(columns), ((_HEADER, 0), (0, 0), (0, 0)), constant_values=255))
    for index, title in enumerate(["input", *(f"{angle:g} degrees" for angle in views)]):
        ImageDraw.Draw(sheet).text(((index + 0.5) * width, 2), title, fill="black", anchor="ma")
    return sheet


def stacked(rows: Sequence[Sequence[Tile]]) -> Image.Image:
    """Rows of tiles, which may differ in size from row to row."""
    strips = [np.hstack(row) for row in rows]
    width = max(strip.shape[1] for strip in strips)
    return Image.fromarray(
        np.vstack([np.pad(x, ((0, 0), (0, width - x.shape[1]), (0, 0)), constant_values=255) for x in strips])
    )


def rooms_contact_sheet(rooms: Sequence[Room]) -> Image.Image:
    """A row a room: its boxes and, where it has them, its masks (darker where hidden), depth, normals and prior."""
    rows = []
    for observation, truths, depth, normals in rooms:
        size, maps = reduced_size(observation.camera.size, 324), []
        if depth is not None and normals is not None:
            masks = np.full(observation.image.shape, 255, np.uint8)
            for field, brightness in (("amodal", 150), ("visible", 255)):
                for truth, colour in zip(truths, part_colours(len(truths)), strict=True):
                    masks[getattr(truth, field)] = brightness * colour
            maps = [masks, *volume_tiles(Volume(np.float32(depth > 0), depth, normals, normals))[1:]]
        maps += [] if observation.prior is None else [observation.prior]
        resized = (np.asarray(Image.fromarray(x).convert("RGB").resize(size[::-1])) for x in maps)
        rows.append([with_boxes(observation, size), *resized])
    return stacked(rows)
