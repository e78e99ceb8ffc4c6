"""Users' pictures and masks, brought to the form of the training pictures."""

import os
import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image, ImageOps
from scipy import ndimage

from jaxrecon.data.framing import placement_of
from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.errors import InputError
from jaxrecon.files import PathLike, absolute

type PictureLike = PathLike | Image.Image | np.ndarray

MAX_PIXELS = 150_000_000
_ZOOMS = 8
_WORKING_SIDE = 1536
_HOW_TO_MASK = "Give a mask (--masks, or mask= in Python), or save the picture with a transparent background."


class Framings(NamedTuple):
    """Ways to frame one picture like a training picture."""

    pictures: UInt8[np.ndarray, "n size size 3"]
    masks: UInt8[np.ndarray, "n size size"]  # Coverage.


def frame_picture(picture: PictureLike, mask: PictureLike | None, data: DatasetInfo) -> Framings:
    """The object on white, at the size of `data` and at several of its zooms, since a picture does not tell its own.

    The object is found by `mask`, else by the picture's transparency, else by its contrast with a plain background.
    """
    name = _name(picture, "The picture")
    image = _reduced(_to_eight_bits(_decode(picture, name)))
    pixels = np.array(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"))
    alpha = np.asarray(image.getchannel("A"))
    if mask is not None:
        inside = _read_mask(mask, image.size, name)
    else:
        inside = alpha > 12 if alpha.min() < 128 else _stands_out(pixels, name)
    if not inside.any():
        raise InputError(f"{name} shows no object: it is all background.")
    pixels[~inside] = 255
    return _framed(pixels, inside, data)


def _name(source: PictureLike, otherwise: str) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else otherwise


def _decode(source: PictureLike, name: str) -> Image.Image:
    """Upright, and otherwise as stored."""
    try:
        if isinstance(source, Image.Image):
            return ImageOps.exif_transpose(source)
        if isinstance(source, str | os.PathLike):
            quiet = warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
            with quiet, Image.open(absolute(source)) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                return ImageOps.exif_transpose(image)
    except Image.DecompressionBombError:
        raise InputError(f"{name} has more than {MAX_PIXELS:,} pixels. Save it smaller.") from None
    except Image.UnidentifiedImageError:
        raise InputError(f"{name} is not a picture in a known format, such as PNG, JPEG or WebP.") from None
    except (OSError, SyntaxError, ValueError) as error:  # Pillow reports damaged files as any of these.
        raise InputError(f"Cannot read the picture {name}: {getattr(error, 'strerror', None) or error}.") from error
    return _from_array(np.asarray(source), name)


def _from_array(array: np.ndarray, name: str) -> Image.Image:
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (3,), (4,)) or min(array.shape[:2]) <= 4:
        raise InputError(f"{name} must be an array [height, width] or [height, width, 1, 3 or 4], got {array.shape}.")
    top = 1 if array.dtype.kind not in "iu" else 65535 if array.dtype == np.uint16 and array.max() > 255 else 255
    if array.dtype.kind not in "biuf" or not 0 <= array.min() <= array.max() <= top:
        raise InputError(f"{name} must hold integers from 0 to 255, or floats from 0 to 1.")
    return Image.fromarray(np.round(array * (255 / top)).astype(np.uint8))


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """RGBA. Pillow's own conversion would clip deep greys to white."""
    if image.mode == "F" or image.mode.startswith("I"):
        return _from_array(np.asarray(image) / (1 if image.mode == "F" else 65535), "A deep grey picture").convert(
            "RGBA"
        )
    return image.convert("RGBA")


def _reduced(image: Image.Image) -> Image.Image:
    image.thumbnail((_WORKING_SIDE, _WORKING_SIDE))
    return image


def _border(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def _read_mask(source: PictureLike, size: tuple[int, int], picture_name: str) -> Bool[np.ndarray, "height width"]:
    name = _name(source, "The mask")
    mask = _decode(source, name)
    if abs(mask.width * size[1] / (mask.height * size[0]) - 1) > 0.02:
        raise InputError(
            f"{name} is {mask.width}x{mask.height}, which is not the shape of {picture_name} when upright."
        )
    values = _mask_values(mask)
    # Small numbers are ids. Large ones are coverage, whose faintest values may be a JPEG's noise.
    inside = values > (0 if values.max() < 64 and mask.mode != "F" else 0.2 * values.max())
    if not inside.any():
        raise InputError(f"{name} is empty. A mask is zero on the background and not on the object.")
    if _border(inside).mean() > 0.9 > inside.mean() or (_border(inside).all() and not inside.all()):
        raise InputError(f"{name} covers the picture's border, so it looks inverted. Make its background zero (black).")
    return np.asarray(Image.fromarray(inside).convert("L").resize(size, Image.Resampling.BOX)) > 64


def _mask_values(mask: Image.Image) -> np.ndarray:
    if mask.mode in ("1", "L", "F") or mask.mode.startswith("I"):
        return np.asarray(mask)
    rgba = np.asarray(mask.convert("RGBA"))
    if rgba[..., 3].min() < 128:
        return rgba[..., 3]
    if mask.mode == "P" and np.ptp(rgba[..., :3], axis=-1).any():
        return np.asarray(mask) > 0  # A palette of colours shows ids.
    return rgba[..., :3].max(axis=-1)


def _stands_out(pixels: UInt8[np.ndarray, "height width 3"], name: str) -> Bool[np.ndarray, "height width"]:
    background = np.median(_border(pixels), axis=0).astype(np.int16)
    contrast = np.abs(pixels - background).max(axis=-1)
    # The object itself may reach a part of the border.
    noise = np.quantile(_border(contrast), 0.75)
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


def _framed(pixels: np.ndarray, inside: np.ndarray, data: DatasetInfo) -> Framings:
    (height, width), size, framing = inside.shape, data.image_size, data.framing
    placement = placement_of(inside)
    windows = []  # Left, top and side.
    if height == width and placement.is_within(framing):
        windows.append((0, 0, height))
    if windows != [(0, 0, size)]:
        row, column, extent = (height * share for share in placement)
        down, across = framing.usual_centre
        sides = (round(extent / share) for share in np.linspace(*framing.usual_extents, _ZOOMS - len(windows)))
        windows += [(round(column - across * side), round(row - down * side), side) for side in sides]

    def cut(image: Image.Image, outside: str, left: int, top: int, side: int) -> np.ndarray:
        canvas = Image.new(image.mode, (side, side), outside)
        canvas.paste(image, (-left, -top))
        # Training pixels are plain means of their samples.
        method = Image.Resampling.BOX if side >= 1.5 * size else Image.Resampling.BICUBIC
        return np.asarray(canvas.resize((size, size), method))

    layers = (Image.fromarray(pixels), "white"), (Image.fromarray(inside).convert("L"), "black")
    return Framings(*(np.stack([cut(*layer, *window) for window in windows]) for layer in layers))
