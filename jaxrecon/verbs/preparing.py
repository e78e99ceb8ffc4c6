"""`jaxrecon data`."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrecon.data.builders import build
from jaxrecon.data.cub import cub
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.images import images
from jaxrecon.data.meshes import meshes
from jaxrecon.data.partnet import partnet
from jaxrecon.data.procedural import procedural
from jaxrecon.data.shapenetpart import shapenetpart
from jaxrecon.data.source import Source
from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.errors import InputError
from jaxrecon.export.pictures import contact_sheet
from jaxrecon.files import PathLike, absolute

_READERS: dict[str, Callable[..., Source]] = {x.__name__: x for x in (shapenetpart, partnet, cub, images, meshes)}
_SHOWN = 36


def prepare_data(
    kind: str,
    out: PathLike,
    *,
    source: PathLike | None = None,
    category: str | None = None,
    size: int = 64,
    count: int | None = None,
    shapenet: PathLike | None = None,
    up: str | None = None,
    front: str | None = None,
    crop: bool | None = None,
) -> DatasetInfo:
    """Makes a new data set of one category at `out`, with `contact_sheet.png` to look at.

    Args:
        kind: `shapenetpart`, `partnet`, `cub`, `images` or `meshes`, which read the folder `source`, or `procedural`.
        size: The pictures' side, in pixels.
        count: The number of training objects: by default all, or 256 procedural ones.
        shapenet: For `shapenetpart` and `partnet`: ShapeNetCore, whose textured meshes are then drawn.
        up: For `meshes`: the axis of the files that points up, `y` by default.
        front: For `meshes`: the axis that the objects face, `x` by default.
        crop: For `images`: whether each picture is cut to its object, as it is by default.
    """
    if count is not None and count < 1:
        raise InputError(f"The count must be at least 1, got {count}.")
    if kind != "procedural" and kind not in _READERS:
        raise InputError(f"Unknown kind of data {kind!r}. Choose one of: {', '.join(_READERS)}, procedural.")
    given = {"shapenet": shapenet and absolute(shapenet), "up": up, "front": front, "crop": crop}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if unused := options.keys() - inspect.signature(_READERS.get(kind, procedural)).parameters:
        raise InputError(f"The option {min(unused)} does not apply to {kind} data.")
    if kind == "procedural":
        if source is not None:
            raise InputError("Procedural data is made on the spot, and takes no --source.")
        found = procedural(category, count or 256)
    elif source is None:
        raise InputError(f"--source must name the folder of the {kind} data.")
    else:
        found = _READERS[kind](absolute(source), category, **options)
        found = dataclasses.replace(found, ids={**found.ids, "train": found.ids["train"][:count]})
    info = build(found, absolute(out), size)
    views = Dataset(out).views("train")
    shown = [views[index] for index in np.sort(np.random.default_rng(0).permutation(len(views))[:_SHOWN]).tolist()]
    contact_sheet(shown, info.part_names).save(absolute(out) / "contact_sheet.png")
    return info
