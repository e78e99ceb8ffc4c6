"""Users' pictures, cut out and framed. Training and reconstruction read them the same way."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image
from scipy import ndimage

from jaxrecon.data.framing import placement_of
from jaxrecon.data.masks import UNSURE, Size, border, read_mask
from jaxrecon.data.picture_files import PictureLike, decode, name_of, on_white
from jaxrecon.data.source import Views
from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.errors import InputError
from jaxrecon.geometry.cameras import Camera

type PartReader = Callable[[Size, str], UInt8[np.ndarray, "height width"]]  # Given the picture's size and name.

_ZOOMS = 8
_MARGIN = 0.05  # Of the object's box, on each side of a training picture.
_HOW_TO_MASK = (
    "Give a mask (--masks, mask= in Python, or masks/ for `jaxrecon data`), "
    "or save the picture with a transparent background."
)


class Window(NamedTuple):
    """A square of a cut-out, in its pixels. It may reach outside."""

    left: int
    top: int
    side: int


@dataclasses.dataclass(frozen=True)
class Cutout:
    """An object on white, at a working size."""

    pixels: UInt8[np.ndarray, "height width 3"]
    coverage: UInt8[np.ndarray, "height width"]
    parts: UInt8[np.ndarray, "height width"]  # As `read_parts` gives them.
    stored_size: Size  # Of the upright picture in its file.

    def whole(self) -> Window:
        """The picture, padded to a square."""
        (height, width), side = self.coverage.shape, max(self.coverage.shape)
        return Window((width - side) // 2, (height - side) // 2, side)

    def around(self, box: Sequence[float] | None = None) -> Window:
        """A little more than the mask's box, or than the box (x, y, width, height) in the stored picture."""
        if box is None:
            row, column, extent = (len(self.coverage) * share for share in placement_of(self.coverage > 0))
        else:
            x, y, width, height = np.array(box) * len(self.coverage) / self.stored_size[1]
            row, column, extent = y + height / 2, x + width / 2, max(width, height)
        side = round(extent * (1 + 2 * _MARGIN))
        return Window(round(column - side / 2), round(row - side / 2), side)

    def views(self, windows: Sequence[Window], size: int, camera: Camera | None = None) -> Views:
        """One transform for the picture, its masks and the stored picture's camera."""
        images = np.stack([_cut(self.pixels, "white", window, size) for window in windows])
        masks = np.stack([_cut(self.coverage, "black", window, size) for window in windows])
        parts, most = np.zeros_like(masks), np.zeros_like(masks)
        for code in np.setdiff1d(np.flatnonzero(np.bincount(self.parts.ravel())), (0, UNSURE)):
            region = np.uint8(255) * ((self.parts == code) & (self.coverage > 0))
            share = np.stack([_cut(region, "black", window, size) for window in windows])
            # A pixel that is mostly unsure stays unknown.
            parts[(share > most) & (share > masks // 4) & (masks > 0)], most = code, np.maximum(most, share)
        if camera is None:
            return Views(images, masks, parts)
        camera = camera.resize((self.coverage.shape[0], self.coverage.shape[1]))
        cameras = [camera.crop(top, left, (side, side)).resize((size, size)) for left, top, side in windows]
        return Views(images, masks, parts, jax.tree.map(lambda *arrays: np.stack(arrays), *cameras))


def _cut(pixels: np.ndarray, outside: str, window: Window, size: int) -> np.ndarray:
    image = Image.fromarray(pixels)
    canvas = Image.new(image.mode, (window.side, window.side), outside)
    canvas.paste(image, (-window.left, -window.top))
    # Rendered pixels are plain means of their samples.
    method = Image.Resampling.BOX if window.side >= 1.5 * size else Image.Resampling.BICUBIC
    return np.asarray(canvas.resize((size, size), method))


def cut_out(picture: PictureLike, mask: PictureLike | None = None, parts: PartReader | None = None) -> Cutout:
    """Finds the object by `mask`, else by transparency, else by its parts, else by contrast with a plain background."""
    name = name_of(picture, "The picture")
    stored = decode(picture, name)
    pixels, alpha = on_white(stored)
    size = alpha.shape[1], alpha.shape[0]
    codes = np.zeros_like(alpha) if parts is None else parts(size, name)
    if mask is not None:
        inside = read_mask(mask, size, name)
    elif alpha.min() < 128:
        inside = alpha > 12
    else:
        inside = _stands_out(pixels, name) if parts is None else codes > 0
    if not inside.any():
        raise InputError(f"{name} shows no object: it is all background.")
    pixels[~inside] = 255
    return Cutout(pixels, np.uint8(255) * inside, codes, stored.size)


def _stands_out(pixels: UInt8[np.ndarray, "height width 3"], name: str) -> Bool[np.ndarray, "height width"]:
    background = np.median(border(pixels), axis=0).astype(np.int16)
    contrast = np.abs(pixels - background).max(axis=-1)
    # The object itself may reach a part of the border.
    noise = np.quantile(border(contrast), 0.75)
    if noise > 20:
        raise InputError(f"{name} has no plain background, so the object cannot be found in it. {_HOW_TO_MASK}")
    faint = contrast > 8 + 2 * noise
    # A JPEG rings round an edge, in proportion to its contrast. Off white, that fringe would also keep its colour.
    share = 0.15 if background.min() > 240 else 0.3
    ringing = share * min(np.median(contrast[faint]), 160) if faint.any() else 0
    regions, _ = ndimage.label(faint & (contrast > ringing), np.ones((3, 3)))
    areas = np.bincount(regions.ravel())
    areas[0] = 0
    return (areas > areas.sum() // 5000)[regions]  # Without specks.


class Framings(NamedTuple):
    """Ways to frame one picture like a training picture."""

    pictures: UInt8[np.ndarray, "n size size 3"]
    masks: UInt8[np.ndarray, "n size size"]  # Coverage.


def frame_picture(picture: PictureLike, mask: PictureLike | None, data: DatasetInfo) -> Framings:
    """The object at the size of `data` and at several of its zooms, since a picture does not tell its own."""
    cutout = cut_out(picture, mask)
    (height, width), size, framing = cutout.coverage.shape, data.image_size, data.framing
    placement = placement_of(cutout.coverage > 0)
    windows = [cutout.whole()] if height == width and placement.is_within(framing) else []
    if windows != [(0, 0, size)]:
        row, column, extent = (height * share for share in placement)
        down, across = framing.usual_centre
        sides = (round(extent / share) for share in np.linspace(*framing.usual_extents, _ZOOMS - len(windows)))
        windows += [Window(round(column - across * side), round(row - down * side), side) for side in sides]
    return Framings(*cutout.views(windows, size)[:2])


def joined(views: Sequence[Views]) -> Views:
    """Several pictures of one object."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *views)
