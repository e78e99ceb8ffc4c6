"""A user's folder of pictures, with any of masks, part masks, cameras and a grouping by object."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrecon.data import part_list
from jaxrecon.data.folders import files_under, find, named, users_splits
from jaxrecon.data.framing import placement_of
from jaxrecon.data.masks import read_parts
from jaxrecon.data.photographs import cut_out, joined
from jaxrecon.data.picture_files import picture_suffixes
from jaxrecon.data.source import Source, Views
from jaxrecon.data.text_files import read_json
from jaxrecon.dataset_info import WHOLE
from jaxrecon.errors import InputError, warn
from jaxrecon.geometry.cameras import Camera, from_opencv

_LAYOUT = f"Expected images/ and, as far as you have them, masks/, and parts/ with {part_list.FILE}."
_CAMERA = {"rotation": (3, 3), "translation": (3,), "intrinsics": (3, 3)}


def images(folder: Path, category: str | None = None, crop: bool = True) -> Source:
    """With `crop`, each picture is cut to its object. Otherwise it is only padded to a square."""
    found = find(folder, "images")
    root = found.parent if found else folder
    if not found and any(
        child.is_dir() and child.name.lower().startswith(("mask", "part", "label", "seg")) for child in root.iterdir()
    ):
        raise InputError(f"{folder} has masks, but no folder images/. {_LAYOUT}")
    pictures = files_under(found or folder, picture_suffixes())
    if not pictures:
        raise InputError(f"{folder} holds no pictures. {_LAYOUT}")
    if inline := [name for name in pictures if name.lower().endswith(("_mask", "-mask", ".mask"))]:
        raise InputError(f"{pictures[inline[0]]} looks like a mask among the pictures. {_LAYOUT}")
    _warn_of_unread_folders(root, found)
    masks, part_masks = (_companions(root / kind, pictures) for kind in ("masks", "parts"))
    if part_masks and not (root / part_list.FILE).is_file():
        raise InputError(
            f"{root} has parts/ but no {part_list.FILE}, which names the parts of id 1, 2, ..., a line each."
        )
    parts = part_list.read_part_list(root / part_list.FILE) if part_masks else part_list.PartList(WHOLE)
    cameras, objects = _cameras(root / "cameras.json", pictures), _objects(root / "objects.json", pictures)

    def view(name: str, size: int) -> Views:
        reader = functools.partial(read_parts, part_masks[name], parts=parts) if name in part_masks else None
        cutout = cut_out(pictures[name], masks.get(name), reader)
        camera = from_opencv(**cameras[name], size=cutout.stored_size[::-1]) if cameras else None
        result = cutout.views([cutout.around() if crop else cutout.whole()], size, camera)
        if result.cameras:
            _check_sees_a_unit_object(result.cameras, result.masks[0], pictures[name])
        return result if part_masks else result._replace(parts=(result.masks > 0).astype(np.uint8))

    return Source(
        kind="images",
        category=(category or "object").lower(),
        part_names=parts.names,
        ids=users_splits(root, objects),
        views=lambda name, size: joined([view(picture, size) for picture in objects[name]]),
        on_ring=False,
    )


def _warn_of_unread_folders(root: Path, pictures: Path | None) -> None:
    for child in sorted(root.glob("[!._]*/")) if pictures else ():
        if child.name not in ("images", "masks", "parts") and files_under(child, {".png"}):
            warn(f"The pictures in {child} are not read. {_LAYOUT}")


def _companions(folder: Path, pictures: Mapping[str, Path]) -> dict[str, Path]:
    """The file in `folder` of each picture that has one: `a.png`, `a.jpg.png` or `a_mask.png` for `a.jpg`."""
    files, matched = files_under(folder, picture_suffixes()), {}
    for name, picture in pictures.items():
        spellings = (name, name + picture.suffix, f"{name}_mask", f"{name}_parts")
        if spelling := next((x for x in spellings if x in files), None):
            matched[name] = files.pop(spelling)
    if files:
        unmatched = f"{len(files)} files in {folder} belong to no picture, such as {next(iter(files.values())).name}."
        if not matched:
            raise InputError(f"{unmatched} Name each like its picture.")
        warn(unmatched)
    return matched


def _cameras(path: Path, pictures: Mapping[str, Path]) -> dict[str, dict[str, Any]]:
    def parse(entries: Any) -> dict[str, dict[str, Any]]:
        return {
            named(name, pictures, path): {
                key: np.array(x[key], np.float32).reshape(shape) for key, shape in _CAMERA.items()
            }
            for name, x in entries.items()
        }

    if not path.exists():
        return {}
    cameras = read_json(
        path, "for each picture's name, its rotation (3x3), translation (3) and intrinsics (3x3)", parse
    )
    if missing := [name for name in pictures if name not in cameras]:
        raise InputError(f"{path} has no camera for {len(missing)} pictures, such as {missing[0]!r}.")
    for name, camera in cameras.items():
        turn = camera["rotation"]
        if not (np.allclose(turn @ turn.T, np.eye(3), atol=1e-2) and np.linalg.det(turn) > 0):
            raise InputError(f"In {path}, the rotation of {name!r} is not a rotation matrix.")
    return cameras


def _check_sees_a_unit_object(camera: Camera, mask: np.ndarray, picture: Path) -> None:
    (column, row, depth), size = np.asarray(camera.project(np.zeros((1, 3))))[0, 0], len(mask)
    across = placement_of(mask > 0).extent * size * depth / camera.intrinsics[0, 1, 1]
    if not (0.2 < across < 3 and 0 < column < size and 0 < row < size):
        raise InputError(
            f"The camera of {picture} does not see an object about 1 across at the world's origin. Give the transform "
            "from the world to the camera, with OpenCV's axes, intrinsics in pixels, and the world centred and scaled."
        )


def _objects(path: Path, pictures: Mapping[str, Path]) -> dict[str, list[str]]:
    """The pictures of each object. One that is not listed is an object by itself."""

    def parse(entries: Any) -> dict[str, list[str]]:
        return {
            name: [named(picture, pictures, path) for picture in listed] for name, listed in entries.items() if listed
        }

    objects = read_json(path, "for each object's name, a list of its pictures", parse) if path.exists() else {}
    grouped = [picture for listed in objects.values() for picture in listed]
    alone = sorted(set(pictures) - set(grouped))
    if len(set(grouped)) < len(grouped) or objects.keys() & alone:
        raise InputError(
            f"In {path}, a picture is listed twice, or an object has the name of a picture that is not its own."
        )
    return objects | {name: [name] for name in alone}
