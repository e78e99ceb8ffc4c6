"""Decodes pictures as people have them."""

import functools
import os
import warnings

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from jaxrecon.errors import InputError
from jaxrecon.files import PathLike, absolute

type PictureLike = PathLike | Image.Image | np.ndarray

MAX_PIXELS = 150_000_000
_WORKING_SIDE = 1536


@functools.cache
def picture_suffixes() -> frozenset[str]:
    """HEIC is among them so that such a file is refused by name, and not passed over."""
    readable = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    return frozenset(readable - {".h5", ".hdf", ".mpg", ".mpeg", ".eps", ".ps"} | {".heic"})


def on_white(
    image: Image.Image, side: int = _WORKING_SIDE
) -> tuple[UInt8[np.ndarray, "h w 3"], UInt8[np.ndarray, "h w"]]:
    """The colours and the alpha of a picture, reduced to at most `side` pixels a side."""
    image = _to_rgba(image)
    image.thumbnail((side, side))
    pixels = np.array(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"))
    return pixels, np.asarray(image.getchannel("A"))


def read_rgb(source: PictureLike) -> UInt8[np.ndarray, "height width 3"]:
    """Upright, on white and at its own size, which a camera may refer to."""
    image = decode(source, name_of(source, "The picture"))
    return on_white(image, max(image.size))[0]


def same_proportions(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Of two pairs of sides, up to what resizing rounds off."""
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= 0.02


def name_of(source: PictureLike, otherwise: str) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else otherwise


def decode(source: PictureLike, name: str) -> Image.Image:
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


def _to_rgba(image: Image.Image) -> Image.Image:
    """RGBA. Pillow's own conversion would clip deep greys to white."""
    if image.mode == "F" or image.mode.startswith("I"):
        return _from_array(np.asarray(image) / (1 if image.mode == "F" else 65535), "A deep grey picture").convert(
            "RGBA"
        )
    return image.convert("RGBA")
