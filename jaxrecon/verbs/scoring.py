"""`jaxrecon score`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trimesh

from jaxrecon.data.dataset import DESCRIPTION, Dataset
from jaxrecon.data.mesh_files import BadMesh
from jaxrecon.data.meshes import open_meshes
from jaxrecon.data.records import to_source_of, truth_in
from jaxrecon.data.source import generator_for
from jaxrecon.dataset_info import WHOLE
from jaxrecon.errors import InputError, warn
from jaxrecon.evaluation.protocol import (
    ICP_POINTS,
    SCORING_POINTS,
    WITH_ICP,
    WITHOUT_ICP,
    Scores,
    Shape,
    check_protocol,
    score_shape,
    summarise,
)
from jaxrecon.evaluation.ssr import SSR, Surface, score_surface
from jaxrecon.files import PathLike, absolute
from jaxrecon.geometry.points import LabelledPoints
from jaxrecon.verbs.scores import Evaluation, file_stem, score_each


class _Truth(NamedTuple):
    names: Sequence[str]
    part_names: tuple[str, ...]
    # Points in the unit cube or a surface twice that size, with the way from the unit cube to its file's frame.
    read: Callable[[int], tuple[LabelledPoints | Surface, np.ndarray]]


def score(
    predictions: PathLike,
    truth: PathLike,
    protocol: str = WITH_ICP,
    *,
    split: str = "test",
    parts: bool = True,
    icp_points: int = ICP_POINTS,
) -> Evaluation:
    """Scores anyone's meshes. Each true object whose prediction is missing or unreadable counts as a failure.

    Args:
        predictions: A mesh, or a folder of meshes named like their true objects, in the frame and units of those.
        truth: A mesh, a folder of meshes, or a data set, of which `split` is used.
        protocol: `partonomic`, `partonomic-no-icp` or `ssr`, which reads no parts and needs meshes as the truth.
        parts: Whether to read labels on both sides, as `jaxrecon data meshes` does, and score the parts.
    """
    check_protocol(protocol, [WITH_ICP, WITHOUT_ICP, SSR], icp_points)
    icp_points, true = icp_points if protocol == WITH_ICP else 0, _open_truth(absolute(truth), split, parts, protocol)
    found = open_meshes(absolute(predictions), true.part_names, labelled=bool(true.part_names))
    if unknown := [name for name in found.part_names if name not in true.part_names]:
        raise InputError(
            f"The predictions have the part {unknown[0]!r}, but the truth's are {', '.join(true.part_names)}."
        )
    renumbered = np.array([*map(true.part_names.index, found.part_names), -1])
    by_stem = {file_stem(name): name for name in found.files}
    if absolute(predictions).is_file() and len(true.names) == 1:
        by_stem = {file_stem(true.names[0]): next(iter(found.files))}
    if not by_stem.keys() & map(file_stem, true.names):
        raise InputError(f"No mesh in {predictions} is named like a true object, such as {file_stem(true.names[0])!r}.")
    labelled = set()

    def score_one(index: int) -> Scores:
        name, (own, to_source), shape = true.names[index], true.read(index), None
        try:
            if file_stem(name) in by_stem:
                mesh = found.read(by_stem[file_stem(name)])
                vertices = trimesh.transform_points(mesh.vertices, np.linalg.inv(to_source))
                shape = Shape.from_faces(vertices, mesh.faces, renumbered[mesh.labels])
                labelled.add(shape.part_weights.any())
        except BadMesh as error:
            warn(f"{error} It counts as a failure.")
        rng = generator_for(f"samples {name}")
        if isinstance(own, Surface):
            return score_surface(shape and Surface(2 * shape.vertices, shape.faces), own, rng)
        return score_shape(shape, own, rng, icp_points, bool(true.part_names))

    rows = score_each(true.names, score_one)
    if not any(labelled):
        rows = [{name: value for name, value in row.items() if "part_" not in name} for row in rows]
    return Evaluation({"protocol": protocol, "icp_points": icp_points} | summarise(rows), rows)


def _open_truth(path: Path, split: str, parts: bool, protocol: str) -> _Truth:
    if (path / DESCRIPTION).is_file():
        dataset = Dataset(path)
        if dataset.info.rooms or protocol == SSR:
            raise InputError("For rooms, and for the protocol ssr, the truth must be a mesh or a folder of meshes.")
        objects, names = dataset.objects(split), dataset.info.part_names
        if split in dataset.info.splits_without_truth:
            raise InputError(f"The split {split} of {path} has no 3D truth.")
        return _Truth(
            [record["id"].decode() for record in objects],
            names if parts and names != WHOLE else (),
            lambda index: (truth_in(objects[index]), to_source_of(objects[index])),
        )
    found = open_meshes(path, labelled=parts and protocol != SSR)
    ids = list(found.files)

    def read(index: int) -> tuple[LabelledPoints | Surface, np.ndarray]:
        mesh = found.read(ids[index]).normalised()
        if protocol == SSR:
            return Surface(2 * mesh.vertices, mesh.faces), mesh.to_source
        return mesh.sample(SCORING_POINTS, generator_for(f"points {ids[index]}")), mesh.to_source

    return _Truth(ids, found.part_names, read)
