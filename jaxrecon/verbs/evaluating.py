"""`jaxrecon eval`."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from jaxrecon.data.dataset import Dataset
from jaxrecon.data.records import to_source_of, truth_in
from jaxrecon.data.source import generator_for, surface_of
from jaxrecon.dataset_info import WHOLE
from jaxrecon.errors import InputError
from jaxrecon.evaluation import constant as baseline
from jaxrecon.evaluation.masks import drawn_parts, score_masks
from jaxrecon.evaluation.poses import score_poses
from jaxrecon.evaluation.protocol import (
    ICP_POINTS,
    MASKS,
    WITH_ICP,
    WITHOUT_ICP,
    Scores,
    Shape,
    check_protocol,
    in_true_frame,
    is_failure,
    score_shape,
    summarise,
)
from jaxrecon.evaluation.ssr import SSR
from jaxrecon.files import PathLike, absolute
from jaxrecon.geometry.cameras import Camera
from jaxrecon.geometry.points import LabelledPoints, nearest, some_of
from jaxrecon.training.checkpoints import Choice
from jaxrecon.verbs.evaluating_rooms import evaluate_rooms
from jaxrecon.verbs.model import Model, Reconstruction, load
from jaxrecon.verbs.scenes import RESOLUTION
from jaxrecon.verbs.scores import Evaluation, derangement, file_stem, score_each


def evaluate(
    run: PathLike,
    data: PathLike | None = None,
    split: str = "test",
    *,
    checkpoint: Choice = "newest",
    protocol: str | None = None,
    shuffle: bool = False,
    constant: bool = False,
    limit: int | None = None,
    icp_points: int = ICP_POINTS,
    meshes: PathLike | None = None,
    resolution: int = RESOLUTION,
) -> Evaluation:
    """Scores each object of a split from one view, which its id determines.

    Args:
        data: By default, the data set that the run was trained on.
        checkpoint: As for `load`.
        protocol: `partonomic`, `partonomic-no-icp` or `cub`. By default the first, or without 3D truth the last.
            For rooms, `ssr`.
        shuffle: A control: score each object against the shape predicted for another. Pose errors stay as they are.
        constant: The baseline: in place of the run, score the medoid of the data's training set, or for
            rooms each category's mean shape.
        limit: Score only so many objects, from the first.
        icp_points: The points of each cloud that the alignment is fitted to.
        meshes: A folder for the predictions, as `<id>.glb` in the frame and the units of each object's source file.
        resolution: For rooms: the nodes a side that meshes are extracted on.
    """
    if limit is not None and limit < 1:
        raise InputError("The limit must be at least 1.")
    if constant and (shuffle or meshes):
        raise InputError("The constant shape has no predictions to shuffle or to write.")
    model = load(run, checkpoint)
    dataset = dataset_for(model, data)
    if dataset.info.rooms:
        check_protocol(protocol or SSR, [SSR], icp_points)
        folder = absolute(meshes) if meshes else None
        return evaluate_rooms(model, dataset, split, shuffle, constant, limit, resolution, folder)
    objects, all_views = dataset.objects(split), dataset.views(split)
    available = [MASKS] if split in dataset.info.splits_without_truth else [WITH_ICP, WITHOUT_ICP, MASKS]
    protocol = protocol or available[0]
    check_protocol(protocol, available, icp_points)
    icp_points = icp_points if protocol == WITH_ICP else 0

    names, chosen = [], []
    for record in (objects[index] for index in range(len(objects))[:limit]):
        names.append(record["id"].decode())
        chosen.append(int(generator_for(f"view {names[-1]}").choice(record["views"])))
    views = [all_views[index] for index in chosen]
    results = [] if constant else model.reconstruct_prepared([view["image"] for view in views])
    placed = [_placed(*pair) for pair in zip(results, views, strict=False)] if dataset.info.has_cameras else results
    parts = WHOLE not in (dataset.info.part_names, *(result.part_names for result in results))
    donors = derangement(len(names)) if shuffle else range(len(names))

    if protocol == MASKS:
        fixed_mask = _constant_mask(dataset) if constant else None

        def score(index: int) -> Scores:
            view = views[index]
            drawn = fixed_mask if constant else drawn_parts(results[donors[index]], dataset.info.image_size)
            return score_masks(drawn, view["mask"][..., 0], view["parts"][..., 0] if parts else None)
    else:
        fixed_shape = _constant_shape(dataset, split) if constant else None

        def score(index: int) -> Scores:
            rng = generator_for(f"samples {names[index]}")
            return score_shape(fixed_shape or placed[donors[index]], truth_in(objects[index]), rng, icp_points, parts)

    rows = [row | {"view": view} for row, view in zip(score_each(names, score), chosen, strict=True)]
    if results and dataset.info.has_cameras:
        poses = score_poses(np.stack([x.camera.rotation for x in results]), np.stack([x["rotation"] for x in views]))
        rows = [row | pose for row, pose in zip(rows, poses, strict=True)]
    if meshes:
        _write_in_source_frames(absolute(meshes), names, placed, objects)
    setting = {"protocol": protocol, "split": split, "step": model.step, "shuffled": shuffle, "constant": constant}
    return Evaluation(setting | {"icp_points": icp_points} | summarise(rows), rows)


def dataset_for(model: Model, data: PathLike | None) -> Dataset:
    """By default the one that it was trained on. Refuses one that it cannot be scored on."""
    if data is None and not absolute(model.config.data).is_dir():
        raise InputError(f"The run's data is no longer at {model.config.data}. Say where it is with --data.")
    dataset = Dataset(model.config.data if data is None else data)
    if bool(model.data.rooms) != bool(dataset.info.rooms):
        raise InputError(f"One of the run and {dataset.folder} is of rooms, and the other of single objects.")
    for field in () if dataset.info.rooms else ("part_names", "image_size"):
        ours, theirs = getattr(model.data, field), getattr(dataset.info, field)
        if ours != theirs and WHOLE not in (ours, theirs):
            raise InputError(f"The run was trained with {field} {ours}, but {dataset.folder} has {theirs}.")
    return dataset


def _placed(result: Reconstruction, view: Mapping[str, Any]) -> Reconstruction:
    return in_true_frame(result, Camera(view["rotation"], view["translation"], view["intrinsics"], result.camera.size))


def _constant_shape(dataset: Dataset, scored: str) -> Shape:
    usable = [x for x in ("train", "val") if x in dataset.info.objects and x not in dataset.info.splits_without_truth]
    if not usable or usable[0] == scored == "val":
        raise InputError(f"{dataset.folder} has no 3D truth outside {scored} to take a constant shape from.")
    objects = dataset.objects(usable[0])
    clouds = [truth_in(objects[index]) for index in baseline.candidates_among(len(objects))]
    points, labels = clouds[baseline.medoid_cloud([cloud.points for cloud in clouds])]
    some = some_of(len(points), 10_000)
    mesh = surface_of(LabelledPoints(points[some].astype(np.float64), labels[some]))
    # Each vertex is one of the cloud's points, and keeps its own label.
    used, faces = np.unique(mesh.faces, return_inverse=True)
    own_labels = labels[nearest(mesh.vertices[used], points)[1]]
    return Shape(mesh.vertices[used], faces, np.float32(own_labels[:, None] == np.arange(len(dataset.info.part_names))))


def _constant_mask(dataset: Dataset) -> np.ndarray:
    all_views = dataset.views("train")
    views = [all_views[index] for index in baseline.candidates_among(len(all_views))]
    views = [view for view in views if view["parts"].any()] or views
    view = views[baseline.medoid_mask(np.stack([view["mask"][..., 0] > 127 for view in views]))]
    return (np.where(view["parts"] > 0, view["parts"].astype(int), -1) * (view["mask"] > 127))[..., 0]


def _write_in_source_frames(
    folder: Path, names: Sequence[str], placed: Sequence[Reconstruction], objects: Sequence[Mapping[str, Any]]
) -> None:
    for index, (name, mesh) in enumerate(zip(names, placed, strict=True)):
        if not is_failure(mesh):
            vertices = trimesh.transform_points(mesh.vertices, to_source_of(objects[index]))
            dataclasses.replace(mesh, vertices=vertices).save(folder / f"{file_stem(name)}.glb")
