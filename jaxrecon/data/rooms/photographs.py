"""A photograph of a room and what the user says of its objects, as an observation."""

import dataclasses
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cattrs
import numpy as np
from PIL import ExifTags

from jaxrecon.config import require
from jaxrecon.data.folders import files_under
from jaxrecon.data.masks import read_mask
from jaxrecon.data.picture_files import PictureLike, decode, name_of, on_white, picture_suffixes
from jaxrecon.data.rooms.layout_fit import Sighting, fit_layout, standing_camera
from jaxrecon.data.rooms.priors import Estimator, read_prior
from jaxrecon.data.text_files import read_json
from jaxrecon.dataset_info import RoomsInfo
from jaxrecon.errors import InputError
from jaxrecon.files import PathLike, absolute
from jaxrecon.geometry.boxes import FILL, Box
from jaxrecon.observation import Observation, ObservedObject, Region, region_of

MOST_OBJECTS = 64
_FIELD_OF_VIEW, _HEIGHT = 58.0, 1.35  # As in 3D-FRONT's pictures.
_FILM_DIAGONAL = math.hypot(36, 24)

type Description = PathLike | Mapping[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Object:
    category: str
    box: tuple[float, float, float, float] | None = None
    mask: Any = None
    name: str | None = None
    size: tuple[float, float, float] | None = None
    centre: tuple[float, float, float] | None = None
    yaw: float | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Room:
    objects: tuple[_Object, ...]
    field_of_view: float | None = None
    height: float | None = None
    pitch: float | None = None


def observe(
    image: PictureLike, objects: Description, data: RoomsInfo, prior: PictureLike | None, depth_model: str | None
) -> Observation:
    """`objects` is a JSON file, its content, or a folder of masks that are named after their categories."""
    name = name_of(image, "The picture")
    upright, room = decode(image, name), _described(objects, data)
    pixels = on_white(upright)[0]
    size, zoom = pixels.shape[:2], pixels.shape[1] / upright.width
    notes, height = [], room.height or _HEIGHT
    if room.field_of_view:
        focal = max(size) / 2 / math.tan(math.radians(room.field_of_view) / 2)
    elif film := upright.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm):
        focal = film * math.hypot(*size) / _FILM_DIAGONAL
        notes.append(f"The lens is that of the file's EXIF data ({film} mm), and the picture is not cropped.")
    else:
        focal = max(size) / 2 / math.tan(math.radians(_FIELD_OF_VIEW) / 2)
        notes.append(f"The field_of_view along the longer side is {_FIELD_OF_VIEW:g} degrees.")
    lens = np.array([[focal, 0, size[1] / 2], [0, focal, size[0] / 2], [0, 0, 1]])
    sightings = [
        Sighting(_region(x, size, zoom, name), data.usual_sizes[x.category], x.size, x.centre, x.yaw)
        for x in room.objects
    ]
    pitch, boxes = fit_layout(sightings, lens, size, height, room.pitch)
    notes += [] if room.height else [f"The camera's height is {_HEIGHT:g} m."]
    notes += [] if room.pitch is not None else [f"The camera's pitch is {pitch:.0f} degrees down, with no roll."]
    observed = []
    for index, (known, sighting, box) in enumerate(zip(room.objects, sightings, boxes, strict=True), start=1):
        observed.append(ObservedObject(known.category, box, sighting.region, known.name or f"{known.category}_{index}"))
        notes += _assumed(observed[-1].name, known, box)
    if prior is not None and depth_model:
        raise InputError("Give a depth prior or a depth model, and not both.")
    nearness = Estimator(depth_model)(pixels) if depth_model else None if prior is None else read_prior(prior, size)
    camera = standing_camera(lens, size, height, pitch)
    return Observation(image=pixels, camera=camera, objects=tuple(observed), prior=nearness, assumptions=tuple(notes))


def _described(objects: Description, data: RoomsInfo) -> _Room:
    if not isinstance(objects, str | os.PathLike):
        room = _parsed(objects, Path(), "The description")
    elif (path := absolute(objects)).is_dir():
        masks = files_under(path, picture_suffixes()).values()
        found = [{"category": re.sub(r"[-_ ]*\d+$", "", x.stem), "name": x.stem, "mask": x} for x in masks]
        room = _parsed({"objects": found}, path, str(path))
    else:
        room = read_json(path, "JSON", lambda fields: _parsed(fields, path.parent, str(path)))
    if not 1 <= len(room.objects) <= MOST_OBJECTS:
        raise InputError(f"A room needs from 1 to {MOST_OBJECTS} objects, got {len(room.objects)}.")
    limits = {"field_of_view": (1, 170), "height": (0.01, 100), "pitch": (-89, 89), "size": (0.001, 100)}
    for entry in (room, *room.objects):
        for field in (*limits, "centre", "yaw", "box"):
            if getattr(entry, field, None) is not None:
                require(entry, field, *limits.get(field, (-1e6, 1e6)))
    if unknown := [x.category for x in room.objects if x.category not in data.usual_sizes]:
        raise InputError(f"The run was not trained on {unknown[0]!r}. It knows: {', '.join(sorted(data.usual_sizes))}.")
    return room


def _parsed(fields: Any, folder: Path, name: str) -> _Room:
    try:
        room = cattrs.Converter(forbid_extra_keys=True).structure(fields, _Room)
    except (cattrs.BaseValidationError, TypeError, AttributeError) as error:
        raise InputError(
            f"{name} does not describe a room ({'; '.join(cattrs.transform_error(error))}). "
            'Expected {"objects": [{"category": "chair", "box": [left, top, right, bottom]}]}.'
        ) from error
    objects = (dataclasses.replace(x, mask=folder / x.mask) if isinstance(x.mask, str) else x for x in room.objects)
    return dataclasses.replace(room, objects=tuple(objects))


def _region(known: _Object, size: tuple[int, int], zoom: float, picture: str) -> Region:
    if known.box is None:
        if known.mask is None:
            raise InputError(f"The {known.category} needs a box or a mask.")
        return region_of(read_mask(known.mask, size[::-1], picture))
    left, top, right, bottom = np.clip(zoom * np.reshape(known.box, (2, 2)), 0, size[::-1]).ravel().tolist()
    if min(right - left, bottom - top) < 2:
        raise InputError(
            f"The {known.category}'s box {list(known.box)} covers nothing of {picture}. "
            "Give its left, top, right and bottom in pixels."
        )
    return left, top, right, bottom


def _assumed(name: str, known: _Object, box: Box) -> list[str]:
    def listed(values: Any) -> str:
        return f"[{', '.join(f'{x:.2f}' for x in values)}] m"

    guesses = {
        "size": f"has the size {listed(2 * FILL * box.scale)}",
        "centre": f"stands on the floor with its centre at {listed(box.centre)}",
        "yaw": f"faces the camera (yaw {np.degrees(np.arctan2(box.rotation[0, 2], box.rotation[2, 2])):.0f})",
    }
    made = [text for field, text in guesses.items() if getattr(known, field) is None]
    return [f"{name} {', '.join(made)}."] if made else []
