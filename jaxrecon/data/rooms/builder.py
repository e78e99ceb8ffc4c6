"""Turns a source of rooms into three tfds data sets."""

import collections
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from jaxrecon.data.builders import check_size, prepared_on_all_cores, write_dataset
from jaxrecon.data.records import Spool
from jaxrecon.data.rooms import records
from jaxrecon.data.rooms.priors import Estimator
from jaxrecon.dataset_info import WHOLE, DatasetInfo, RoomsInfo
from jaxrecon.errors import InputError, warn
from jaxrecon.geometry.boxes import FILL
from jaxrecon.observation import Room


@dataclasses.dataclass(frozen=True, kw_only=True)
class RoomSource:
    """Rooms, read or made one at a time."""

    kind: str
    categories: tuple[str, ...]
    ids: Mapping[str, Sequence[str]]  # By split.
    room: Callable[[str, str, int], Room]  # From a split, a name and the longer side that is wanted.
    grid: Callable[[str], np.ndarray] | None = None  # Of a shape, by its name.
    prior: str = ""  # Where the rooms' priors come from. Empty if they have none.
    metric_depth: bool = True
    usual_side: int = 648


class _Prepared(NamedTuple):
    view: dict[str, Any]
    objects: list[dict[str, Any]]
    shapes: list[str]


def build_rooms(source: RoomSource, out: Path, side: int | None, estimator: Estimator | None) -> DatasetInfo:
    """Pictures whose longer side exceeds `side` are reduced to it."""
    side = source.usual_side if side is None else side
    check_size(side)
    source = dataclasses.replace(source, prior=f"the model {estimator.name}") if estimator else source
    return write_dataset(out, records.features(), functools.partial(_fill, source, side, estimator))


def _prepare(source: RoomSource, side: int, estimator: Estimator | None, item: tuple[str, str]) -> _Prepared:
    split, name = item
    room = _reduced(source.room(split, name, side), side)
    if estimator:
        room = room._replace(observation=dataclasses.replace(room.observation, prior=estimator(room.observation.image)))
    truths = room.truths or [None] * len(room.observation.objects)
    objects = [records.object_fields(name, *pair) for pair in zip(room.observation.objects, truths, strict=True)]
    return _Prepared(records.view_fields(name, room), objects, [truth.shape for truth in room.truths])


def _reduced(room: Room, side: int) -> Room:
    seen = room.observation
    old = np.array(seen.image.shape[1::-1])
    if old.max() <= side:
        return room
    width, height = np.round(old * side / old.max()).astype(int).tolist()

    def smooth(pixels: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(pixels).resize((width, height)))

    def picked(values: Any) -> Any:  # Depths and normals on two sides of an edge must not be averaged.
        rows, columns = (((np.arange(n) + 0.5) * m / n).astype(int) for n, m in ((height, old[1]), (width, old[0])))
        return None if values is None else values[rows[:, None], columns]

    observation = dataclasses.replace(
        seen,
        image=smooth(seen.image),
        camera=seen.camera.resize((height, width)),
        objects=tuple(x._replace(region=tuple(np.tile((width, height) / old, 2) * x.region)) for x in seen.objects),
        prior=None if seen.prior is None else smooth(seen.prior),
    )
    truths = tuple(x._replace(amodal=picked(x.amodal), visible=picked(x.visible)) for x in room.truths)
    return Room(observation, truths, picked(room.depth), picked(room.normals))


def _encode_shape(source: RoomSource, item: tuple[str, str]) -> bytes:
    assert source.grid
    return records.features()["shapes"].serialize_example({"id": item[1], "sdf": np.float16(source.grid(item[1]))})


def _fill(source: RoomSource, side: int, estimator: Estimator | None, spools: Mapping[str, Spool]) -> DatasetInfo:
    views, objects, digest = spools["views"], spools["objects"], hashlib.sha256(source.prior.encode())
    items = [(split, name) for split, names in source.ids.items() for name in names]
    shapes: dict[str, dict[str, int]] = collections.defaultdict(dict)
    sizes: dict[str, list[np.ndarray]] = collections.defaultdict(list)
    ids = collections.defaultdict(set)
    results = prepared_on_all_cores(functools.partial(_prepare, source, side, estimator), items, "rooms")
    for prepared, (split, _) in zip(results, items, strict=True):
        places = np.int32(objects.counts[split] + np.arange(len(prepared.objects)))
        own = [shapes[split].setdefault(shape, len(shapes[split])) for shape in prepared.shapes]
        for index, fields in enumerate(prepared.objects):
            links = {"views": np.int32([views.counts[split]]), "shapes": np.array(own[index : index + 1], np.int32)}
            objects.append(split, [records.features()["objects"].serialize_example(fields | links)])
            digest.update(f"{split} {side} {fields['id']} {fields['scale'].round(3)} {fields['region']}".encode())
            sizes[fields["category"]] += [2 * FILL * fields["scale"]] * (split == "train")
            ids[split].add(fields["id"])
        views.append(split, [records.features()["views"].serialize_example(prepared.view | {"objects": places})])
    items = [(split, name) for split, names in shapes.items() for name in names]
    grids = prepared_on_all_cores(functools.partial(_encode_shape, source), items, "shapes")
    for grid, (split, _) in zip(grids, items, strict=True):
        spools["shapes"].append(split, [grid])
    if leaked := len(ids["train"] & (ids["val"] | ids["test"])):
        warn(f"{leaked} objects are listed for training and also held out. Scores on them measure a fit.")
    if not objects.counts:
        raise InputError(f"The {source.kind} lists name no objects.")
    usual_sizes = {
        name: tuple(np.median(found, axis=0).astype(float).round(3).tolist()) for name, found in sizes.items() if found
    }
    return DatasetInfo(
        kind=source.kind,
        category="room",
        part_names=WHOLE,
        image_size=side,
        objects=dict(objects.counts),
        views=dict(views.counts),
        fingerprint=digest.hexdigest()[:16],
        on_ring=False,
        plain_colours=False,
        splits_without_truth=() if source.grid else tuple(views.counts),
        rooms=RoomsInfo(
            categories=source.categories, usual_sizes=usual_sizes, prior=source.prior, metric_depth=source.metric_depth
        ),
    )
