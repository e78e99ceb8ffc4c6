"""Object masks and part masks, as people save them."""

import itertools

import numpy as np
from jaxtyping import Bool, Int, UInt8
from PIL import Image
from scipy import ndimage

from jaxrecon.data.part_list import FILE, PartList
from jaxrecon.data.picture_files import PictureLike, decode, name_of, same_proportions
from jaxrecon.errors import InputError

type Size = tuple[int, int]  # Width and height, as Pillow has them.

UNSURE = 255  # In a part mask: the object, but no known part of it.
_COLOUR_TOLERANCE = 48  # What JPEG does to a colour, away from edges.


def border(values: np.ndarray) -> np.ndarray:
    """The outermost pixels."""
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def _decode_like(source: PictureLike, name: str, size: Size, picture_name: str) -> Image.Image:
    mask = decode(source, name)
    if not same_proportions(mask.size, size):
        raise InputError(
            f"{name} is {mask.width}x{mask.height}, which is not the shape of {picture_name} when upright."
        )
    return mask


def read_region(source: PictureLike, size: Size, picture_name: str) -> Bool[np.ndarray, "height width"]:
    """Where a mask is not zero, at `size`. It may be empty."""
    mask = _decode_like(source, name_of(source, "The mask"), size, picture_name)
    values = _mask_values(mask)
    # Small numbers are ids. Large ones are coverage, whose faintest values may be a JPEG's noise.
    inside = values > (0 if values.max() < 64 and mask.mode != "F" else 0.2 * values.max())
    return np.asarray(Image.fromarray(inside).convert("L").resize(size, Image.Resampling.BOX)) > 64


def read_mask(source: PictureLike, size: Size, picture_name: str) -> Bool[np.ndarray, "height width"]:
    """A whole object's mask, at `size`."""
    name, inside = name_of(source, "The mask"), read_region(source, size, picture_name)
    if not inside.any():
        raise InputError(f"{name} is empty. A mask is zero on the background and not on the object.")
    if border(inside).mean() > 0.9 > inside.mean() or (border(inside).all() and not inside.all()):
        raise InputError(f"{name} covers the picture's border, so it looks inverted. Make its background zero (black).")
    return inside


def _mask_values(mask: Image.Image) -> np.ndarray:
    if mask.mode in ("1", "L", "F") or mask.mode.startswith("I"):
        return np.asarray(mask)
    rgba = np.asarray(mask.convert("RGBA"))
    if rgba[..., 3].min() < 128:
        return rgba[..., 3]
    if mask.mode == "P" and np.ptp(rgba[..., :3], axis=-1).any():
        return np.asarray(mask) > 0  # A palette of colours shows ids.
    return rgba[..., :3].max(axis=-1)


def read_parts(
    source: PictureLike, size: Size, picture_name: str, parts: PartList
) -> UInt8[np.ndarray, "height width"]:
    """0 on the background, 1 + the part on the object, or `UNSURE`. The file holds ids, or the parts' colours."""
    name = name_of(source, "The part mask")
    stored = _decode_like(source, name, size, picture_name)
    mask = stored.resize(size, Image.Resampling.NEAREST)  # Which invents no id and no colour.
    numbering = {UNSURE: UNSURE} | dict(parts.numbering())
    if mask.mode in ("1", "F") or mask.mode.startswith("I"):
        return _from_ids(np.asarray(mask), numbering, name)
    rgba = np.asarray(mask.convert("RGBA"))
    opaque, grey = rgba[..., 3] >= 128, not np.ptp(rgba[..., :3], axis=-1).any()
    greys_are_ids = grey and np.isin(rgba[..., 0], list(numbering)).all()
    if parts.colours and not (greys_are_ids and not np.isin(rgba[..., 0], (0, 255)).all()):
        return _from_colours(rgba[..., :3], opaque, parts, name)
    if mask.mode == "P" and not greys_are_ids:
        return _from_ids(np.asarray(mask), numbering, name)
    if not grey:
        raise InputError(f"{name} is in colour. Give each part's colour in {FILE}, such as `seat #00ff00`.")
    if stored.info.get("jfif"):
        raise InputError(f"{name} is a JPEG, which does not keep ids. Save it as PNG from the original labels.")
    return _from_ids(rgba[..., 0] * opaque, numbering, name)


def _from_ids(ids: np.ndarray, numbering: dict[int, int], name: str) -> UInt8[np.ndarray, "height width"]:
    values, index = np.unique(ids, return_inverse=True)
    if unknown := [value for value in values.tolist() if value not in numbering]:
        known = ", ".join(map(str, sorted(numbering)))
        raise InputError(f"{name} has the id {unknown[0]}, which is not in {FILE}. The ids are {known}.")
    return np.array([numbering[value] for value in values.tolist()], np.uint8)[index]


def _from_colours(pixels: np.ndarray, opaque: np.ndarray, parts: PartList, name: str) -> UInt8[np.ndarray, "h w"]:
    palette, codes = np.array(list(parts.colours), np.float32), np.array(list(parts.colours.values()), np.uint8)
    colours = pixels.astype(np.float32)
    closeness = 2 * colours @ palette.T - (palette**2).sum(axis=1)
    entry = closeness.argmax(axis=-1)
    near = ((colours - palette[entry]) ** 2).sum(axis=-1) < _COLOUR_TOLERANCE**2
    reach = 2 * max(3, max(entry.shape) // 200) + 1  # Across a blurred edge.
    foreign = ndimage.minimum_filter(opaque & ~near, reach + 2) & (
        ndimage.morphological_gradient(pixels.sum(-1), 3) < 6
    )
    if foreign.any():
        colour = "#" + pixels[foreign][0].tobytes().hex()
        raise InputError(
            f"{name} has a region of the colour {colour}, which is that of none of {', '.join(parts.names)}."
        )
    sure = near & ~_blends(np.where(near, entry, -1), palette, reach)
    # A blend is the object's if it is nearer to some part than to the background.
    return np.where(opaque & (codes[entry] > 0), np.where(sure, codes[entry], UNSURE), 0).astype(np.uint8)


def _blends(entry: Int[np.ndarray, "h w"], palette: np.ndarray, reach: int) -> Bool[np.ndarray, "h w"]:
    """Pixels whose colour might be a mixture of two others that lie around them."""
    present, blends = np.unique(entry[entry >= 0]).tolist(), np.zeros(entry.shape, bool)
    around = {index: ndimage.maximum_filter(entry == index, reach) for index in present}
    for first, second in itertools.combinations(present, 2):
        offsets, line = palette - palette[first], palette[second] - palette[first]
        off_line = offsets - np.clip(offsets @ line / (line @ line), 0, 1)[:, None] * line
        for third in set(np.flatnonzero(np.linalg.norm(off_line, axis=1) < 2 * _COLOUR_TOLERANCE)) - {first, second}:
            blends |= (entry == third) & around[first] & around[second]
    return blends
