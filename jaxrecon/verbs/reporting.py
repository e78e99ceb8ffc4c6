"""`jaxrecon report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jaxrecon.data.dataset import Dataset
from jaxrecon.data.rooms.split import RoomSplit
from jaxrecon.errors import InputError
from jaxrecon.export.pictures import picture_sheet, turntable
from jaxrecon.export.pieces import pieces_of
from jaxrecon.export.plots import viewer
from jaxrecon.export.report import RunReport, report_page
from jaxrecon.export.room_pictures import stacked
from jaxrecon.files import PathLike, absolute, distinct_names
from jaxrecon.methods import name_of
from jaxrecon.part_mesh import PartMesh
from jaxrecon.training.logs import read_lines
from jaxrecon.verbs.evaluating import dataset_for, evaluate
from jaxrecon.verbs.model import Model, load

_CASES = 3
_ROOM_RESOLUTION, _ROOM_ANGLES, _ROOM_SIDE = 64, (-45.0, 0.0, 45.0), 160
_RANKINGS = {"chamfer_l1": 1, "chamfer": 1, "mask_iou": -1}


def report(
    *runs: PathLike, out: PathLike = "report.html", data: PathLike | None = None, split: str = "test", limit: int = 50
) -> Path:
    """Writes one HTML page that compares the runs, scored on the first `limit` objects of `split`.

    `data` is by default the data set that each run was trained on.
    """
    path, folders = absolute(out), [absolute(run) for run in runs]
    if not runs or path.suffix.lower() != ".html":
        raise InputError("A report needs at least one run, and a name that ends in .html.")
    models = [load(folder) for folder in folders]
    named = zip(distinct_names([folder.name for folder in folders]), folders, models, strict=True)
    page = report_page([_about(name, folder, model, data, split, limit) for name, folder, model in named])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
    return path


def _about(name: str, folder: Path, model: Model, data: PathLike | None, split: str, limit: int) -> RunReport:
    dataset = dataset_for(model, data)
    options: dict[str, Any] = {"checkpoint": model.step, "limit": limit, "resolution": _ROOM_RESOLUTION}
    scores, about = evaluate(folder, data, split, **options), ""
    try:
        constant = evaluate(folder, data, split, constant=True, **options).summary
    except InputError as error:
        constant, about = {}, f" There is no constant shape: {error}"
    rows, key = scores.objects, next(key for key in _RANKINGS if key in scores.summary)
    order = sorted(range(len(rows)), key=lambda index: _RANKINGS[key] * rows[index][key])
    draw = _of_rooms if dataset.info.rooms else _of_objects
    cases, meshes = {}, []
    for title, chosen in (("Best", order[:_CASES]), ("Worst", order[::-1][:_CASES]), ("", [order[len(order) // 2]])):
        sheet, found = draw(model, dataset, split, {index: rows[index] for index in chosen})
        meshes.append(found[0])
        if title:
            cases[f"{title}, by {key}: " + "; ".join(f"{rows[x]['id']} {rows[x][key]:.3f}" for x in chosen)] = sheet
    about = (
        f"{name_of(model.config.method)} on {model.data.category}, at step {model.step} of {model.config.steps}. "
        f"Scored on {len(rows)} {split} objects by the protocol {scores.summary['protocol']}.{about}"
    )
    view = viewer(pieces_of(meshes[-1]), meshes[-1].part_names)
    return RunReport(name, about, read_lines(folder), scores.summary, constant, cases, [*map(turntable, meshes)], view)


def _of_objects(
    model: Model, dataset: Dataset, split: str, rows: dict[int, Any]
) -> tuple[Image.Image, Sequence[PartMesh]]:
    views = dataset.views(split)
    pictures = [views[row["view"]]["image"] for row in rows.values()]
    return picture_sheet(pictures, meshes := model.reconstruct_prepared(pictures)), meshes


def _of_rooms(
    model: Model, dataset: Dataset, split: str, rows: dict[int, Any]
) -> tuple[Image.Image, Sequence[PartMesh]]:
    """The sheet shows the objects alone, and the mesh is of the first one's whole room."""
    items = [item for _, item in map(RoomSplit(dataset, split).item, rows)]
    alone = (model.reconstruct(item.room.observation.only(item.place)) for item in items)
    sheet = stacked([[np.asarray(scene.sheet(_ROOM_ANGLES, _ROOM_SIDE))] for scene in alone])
    return sheet, [model.reconstruct(items[0].room.observation, resolution=_ROOM_RESOLUTION).joined()]
