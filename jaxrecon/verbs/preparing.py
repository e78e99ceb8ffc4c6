"""`jaxrecon data`."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from PIL import Image

from jaxrecon.data.builders import build
from jaxrecon.data.cub import cub
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.images import images
from jaxrecon.data.meshes import meshes
from jaxrecon.data.partnet import partnet
from jaxrecon.data.procedural import procedural
from jaxrecon.data.rooms.builder import build_rooms
from jaxrecon.data.rooms.generated import rooms
from jaxrecon.data.rooms.priors import Estimator
from jaxrecon.data.rooms.split import RoomSplit
from jaxrecon.data.rooms.ssr_layout import front3d, pix3d
from jaxrecon.data.rooms.sunrgbd import sunrgbd
from jaxrecon.data.shapenetpart import shapenetpart
from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.errors import InputError
from jaxrecon.export.pictures import contact_sheet
from jaxrecon.export.room_pictures import rooms_contact_sheet
from jaxrecon.files import PathLike, absolute
from jaxrecon.geometry.points import some_of

_OF_ROOMS = (front3d, pix3d, sunrgbd, rooms)
_KINDS: dict[str, Callable[..., Any]] = {
    x.__name__: x for x in (shapenetpart, partnet, cub, images, meshes, procedural, *_OF_ROOMS)
}
_SHOWN_VIEWS, _SHOWN_ROOMS = 36, 6


def prepare_data(
    kind: str,
    out: PathLike,
    *,
    source: PathLike | None = None,
    category: str | None = None,
    size: int | None = None,
    count: int | None = None,
    shapenet: PathLike | None = None,
    up: str | None = None,
    front: str | None = None,
    crop: bool | None = None,
    splits: PathLike | None = None,
    priors: PathLike | None = None,
    depth_model: str | None = None,
) -> DatasetInfo:
    """Makes a new data set at `out`, with `contact_sheet.png` to look at.

    Args:
        kind: For objects of one category: `shapenetpart`, `partnet`, `cub`, `images` or `meshes`, which read the folder
            `source`, or `procedural`. For rooms: `front3d`, `pix3d` or `sunrgbd`, which read it too, or `rooms`, which
            furnishes its own, with the meshes in `source` if that is given.
        size: The pictures' side in pixels, 64 by default. For rooms the longer side: at most 648, or 324 if generated.
        count: The number of training objects or rooms: by default all, or 256 generated ones.
        shapenet: For `shapenetpart` and `partnet`: ShapeNetCore, whose textured meshes are then drawn.
        up: For `meshes` and `rooms`: the axis of the files that points up, `y` by default.
        front: For `meshes` and `rooms`: the axis that the objects face, `x` by default.
        crop: For `images`: whether each picture is cut to its object, as it is by default.
        splits: For published rooms: the folder of the split lists, if it is not found in `source`.
        priors: For published rooms: the folder of the depth priors, if it is not `depth_anything` in `source`.
        depth_model: For rooms: an ONNX depth estimator that makes the priors, as a file or a name on huggingface.co.
    """
    if count is not None and count < 1:
        raise InputError(f"The count must be at least 1, got {count}.")
    if kind not in _KINDS:
        raise InputError(f"Unknown kind of data {kind!r}. Choose one of: {', '.join(_KINDS)}.")
    folders = {"folder": source, "shapenet": shapenet, "splits": splits, "priors": priors}
    given = {"category": category, "up": up, "front": front, "crop": crop}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    options |= {name: absolute(path) for name, path in folders.items() if path is not None}
    accepted, of_rooms = inspect.signature(_KINDS[kind]).parameters, _KINDS[kind] in _OF_ROOMS
    if kind == "procedural" and source is not None:
        raise InputError("Procedural data is made on the spot, and takes no --source.")
    if unused := options.keys() - accepted | ({"depth_model"} if depth_model and not of_rooms else set()):
        raise InputError(f"The option {min(unused)} does not apply to {kind} data.")
    if "count" in accepted:
        found = _KINDS[kind](**options, **{"count": count} if count else {})
    elif source is None:
        raise InputError(f"--source must name the folder of the {kind} data.")
    else:
        found = _KINDS[kind](**options)
        found = dataclasses.replace(
            found, ids={x: ids[: count if x == "train" else None] for x, ids in found.ids.items()}
        )
    folder = absolute(out)
    if of_rooms:
        info = build_rooms(found, folder, size, Estimator(depth_model) if depth_model else None)
    else:
        info = build(found, folder, 64 if size is None else size)
    _contact_sheet(Dataset(folder)).save(folder / "contact_sheet.png")
    return info


def _contact_sheet(dataset: Dataset) -> Image.Image:
    split = "train" if "train" in dataset.info.views else next(iter(dataset.info.views))
    order = some_of(dataset.info.views[split], max(_SHOWN_ROOMS, _SHOWN_VIEWS))
    if dataset.info.rooms:
        read = RoomSplit(dataset, split).room
        return rooms_contact_sheet([read(index)[1] for index in sorted(order[:_SHOWN_ROOMS])])
    views = dataset.views(split)
    return contact_sheet([views[index] for index in sorted(order[:_SHOWN_VIEWS])], dataset.info.part_names)
