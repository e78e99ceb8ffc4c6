"""`jaxrecon eval`, for a model of rooms."""

import functools
from pathlib import Path

import jax
import numpy as np

from jaxrecon.data.dataset import Dataset
from jaxrecon.data.rooms.split import RoomSplit
from jaxrecon.data.source import generator_for
from jaxrecon.errors import InputError
from jaxrecon.evaluation import ssr
from jaxrecon.evaluation.constant import candidates_among
from jaxrecon.evaluation.protocol import Scores
from jaxrecon.export.mesh_files import save_pieces
from jaxrecon.export.pieces import Piece
from jaxrecon.geometry.boxes import read_grid
from jaxrecon.geometry.level_sets import LevelSet, zero_level
from jaxrecon.methods import Solids
from jaxrecon.observation import Item
from jaxrecon.verbs.model import Model
from jaxrecon.verbs.scenes import surface_of
from jaxrecon.verbs.scores import Evaluation, derangement, file_stem, score_each

_GRID_FILL = 0.85  # Of the cube, by a grid's zero level.
_RENDERED_PIXELS = 512

_read_grid = jax.jit(read_grid)


def evaluate_rooms(
    model: Model,
    dataset: Dataset,
    split: str,
    shuffle: bool,
    constant: bool,
    limit: int | None,
    resolution: int,
    meshes: Path | None,
) -> Evaluation:
    """With the true boxes and categories. The arguments are those of `evaluate`."""
    scored, info = RoomSplit(dataset, split), dataset.info.rooms
    if not info or split in dataset.info.splits_without_truth:
        raise InputError(f"The split {split} of {dataset.folder} has no true shapes. Look at it with `reconstruct`.")
    names = [name for name, _ in scored.objects()[:limit]]
    donors = derangement(len(names)) if shuffle else range(len(names))
    training = RoomSplit(dataset, "train") if constant or "train" in dataset.info.objects else None
    trained_on = training.objects() if training else []

    @functools.cache
    def mean_shape(category: str) -> LevelSet:
        rows = [row for row, (_, own) in enumerate(trained_on) if own == category]
        if not (training and rows):
            raise InputError(f"{dataset.folder} has no {category} for training, to take a mean shape from.")
        grids = [training.item(rows[index])[1].grid.values for index in sorted(candidates_among(len(rows)))]
        return _surface_of_grid(np.mean(grids, axis=0, dtype=np.float32), resolution)

    def score(index: int) -> Scores:
        item, rng = scored.item(index)[1], generator_for(f"samples {names[index]}")
        observed, truth = item.room.observation.objects[item.place], item.room.truths[item.place]
        fields = None if constant else _fields(model, scored.item(donors[index])[1])
        found = surface_of(fields.solids[0], resolution) if fields else mean_shape(observed.category)
        if meshes and len(found.faces):
            placed = {observed.name: Piece(observed.box.to_world(found.vertices), found.faces, None)}
            save_pieces(placed, meshes / f"{file_stem(names[index])}.glb")
        stretch = truth.half_size / truth.half_size.max() / _GRID_FILL
        true = _surface_of_grid(item.grid.values, resolution)
        own, reference = (ssr.Surface(x.vertices * stretch, x.faces) for x in (found, true))
        hidden = 1 - (truth.visible & truth.amodal).sum() / max(truth.amodal.sum(), 1)
        row = {"category": observed.category, "hidden": float(hidden)} | ssr.score_surface(own, reference, rng)
        return row | (_render_scores(fields, item, info.metric_depth, rng) if fields and not shuffle else {})

    setting = {"protocol": ssr.SSR, "split": split, "step": model.step, "shuffled": shuffle, "constant": constant}
    setting |= {"resolution": resolution, "also_in_training": len({name for name, _ in trained_on} & set(names))}
    rows = score_each(names, score)
    return Evaluation(setting | ssr.summarise_rooms(rows), rows)


def _surface_of_grid(grid: np.ndarray, resolution: int) -> LevelSet:
    return zero_level(functools.partial(_read_grid, jax.device_put(np.float32(grid))), resolution)


def _fields(model: Model, item: Item) -> Solids:
    return model.reconstruct(item.room.observation.only(item.place)).fields


def _render_scores(fields: Solids, item: Item, metric: bool, rng: np.random.Generator) -> Scores:
    observation, truths, depth, normals = item.room
    assert depth is not None and normals is not None
    visible = np.argwhere(truths[item.place].visible & (depth > 0))
    if not len(visible):
        return {}
    rows, columns = rng.choice(visible, _RENDERED_PIXELS).T
    seen = fields.render(observation.camera, np.float32(np.column_stack([columns, rows]) + 0.5))
    return ssr.score_render(seen, depth[rows, columns], normals[rows, columns], metric)
