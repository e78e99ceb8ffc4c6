"""The schema of a data set of rooms: views, their objects, and the shapes that objects share."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from jaxrecon.data.records import CAMERA_SHAPES, png
from jaxrecon.geometry.boxes import Box
from jaxrecon.geometry.cameras import Camera
from jaxrecon.observation import ObjectTruth, Observation, ObservedObject, Room

GRID_SIDE = 64
_NOTHING = np.zeros((1, 1), np.uint8)  # In place of a map that is not known.
_AMODAL, _VISIBLE = 1, 2

type Record = Mapping[str, Any]


@functools.cache
def features() -> dict[str, tfds.features.FeaturesDict]:
    """By the name of their tfds data set."""
    text, floats = tfds.features.Text, functools.partial(tfds.features.Tensor, dtype=np.float32)
    places = functools.partial(tfds.features.Tensor, shape=(None,), dtype=np.int32, encoding="bytes")

    def picture(channels: int) -> tfds.features.Image:
        return tfds.features.Image(shape=(None, None, channels))

    views = {
        "id": text(),
        "image": picture(3),
        "prior": picture(1),
        "depth": tfds.features.Tensor(shape=(None,), dtype=np.uint16, encoding="zlib"),
        "normals": picture(3),
        **{name: floats(shape=shape) for name, shape in CAMERA_SHAPES.items()},
        "objects": places(),
    }
    objects = {
        "id": text(),
        "category": text(),
        "region": floats(shape=(4,)),
        "rotation": floats(shape=(3, 3)),
        **{name: floats(shape=(3,)) for name in ("centre", "scale", "half_size")},
        "mask": picture(1),
        "views": places(),
        "shapes": places(),
    }
    shapes = {"id": text(), "sdf": tfds.features.Tensor(shape=(GRID_SIDE,) * 3, dtype=np.float16, encoding="zlib")}
    tables = {"views": views, "objects": objects, "shapes": shapes}
    return {name: tfds.features.FeaturesDict(fields) for name, fields in tables.items()}


def view_fields(name: str, room: Room) -> dict[str, Any]:
    """All but the places of its objects."""
    seen = room.observation
    millimetres = np.zeros(0) if room.depth is None else np.round(1000 * room.depth.ravel()).clip(0, 65535)
    normals = np.zeros((1, 1, 3)) if room.normals is None else room.normals
    return {
        "id": name,
        "image": png(seen.image),
        "prior": png(_NOTHING if seen.prior is None else seen.prior),
        "depth": millimetres.astype(np.uint16),
        "normals": png(np.round(127.5 * (normals.clip(-1, 1) + 1)).astype(np.uint8)),
        **{field: np.asarray(getattr(seen.camera, field), np.float32) for field in CAMERA_SHAPES},
    }


def object_fields(room_name: str, observed: ObservedObject, truth: ObjectTruth | None) -> dict[str, Any]:
    """All but the places of its view and its shape."""
    numbers = observed.box._asdict() | {"region": observed.region, "half_size": truth.half_size if truth else [0] * 3}
    return {
        "id": f"{room_name}/{observed.name}",
        "category": observed.category,
        "mask": png((_AMODAL * truth.amodal + _VISIBLE * truth.visible).astype(np.uint8) if truth else _NOTHING),
        **{field: np.asarray(values, np.float32) for field, values in numbers.items()},
    }


def room_in(view: Record, objects: Sequence[Record]) -> Room:
    """A truth's `shape` is the place of its grid in the split."""
    size = view["image"].shape[:2]
    observation = Observation(
        image=view["image"],
        camera=Camera(view["rotation"], view["translation"], view["intrinsics"], size),
        objects=tuple(
            ObservedObject(
                x["category"].decode(),
                Box(x["rotation"], x["centre"], x["scale"]),
                tuple(x["region"].tolist()),
                x["id"].decode().rpartition("/")[2],
            )
            for x in objects
        ),
        prior=view["prior"][..., 0] if view["prior"].size > 1 else None,
    )
    if not view["depth"].size:
        return Room(observation)
    truths = tuple(
        ObjectTruth(str(x["shapes"][0]), x["half_size"], *(x["mask"][..., 0] & bit > 0 for bit in (_AMODAL, _VISIBLE)))
        for x in objects
    )
    depth, normals = view["depth"].reshape(size) * np.float32(0.001), view["normals"] / np.float32(127.5) - 1
    return Room(observation, truths, depth, normals.astype(np.float16))
