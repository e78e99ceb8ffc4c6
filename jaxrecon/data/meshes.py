"""A user's folder of meshes, labelled by a file each or by their named groups."""

import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxrecon.data import part_list
from jaxrecon.data.folders import files_under, find, users_splits
from jaxrecon.data.mesh_files import SUFFIXES, MeshFile, read_mesh
from jaxrecon.data.source import MOST_PARTS, SPLITS, LabelledMesh, Source, commonest
from jaxrecon.data.text_files import read_numbers
from jaxrecon.dataset_info import WHOLE
from jaxrecon.errors import InputError
from jaxrecon.geometry.points import UNLABELLED
from jaxrecon.parallel import map_in_threads, map_on_all_cores

_LABEL_SUFFIXES = (".seg", ".labels", ".txt")
_AXES = {
    sign + axis: size * np.eye(3)[k] for k, axis in enumerate("xyz") for sign, size in (("", 1), ("+", 1), ("-", -1))
}


class MeshFolder(NamedTuple):
    """Labelled meshes, in their files' own frames."""

    root: Path
    files: Mapping[str, Path]
    part_names: tuple[str, ...]  # Empty if they have no labels.
    read: Callable[[str], LabelledMesh]


def meshes(folder: Path, category: str | None = None, up: str = "y", front: str | None = None) -> Source:
    """`up` and `front` are axes of the files, such as `z` and `-y`."""
    turn, found = upright(up, front), open_meshes(folder)

    def surface(name: str) -> LabelledMesh:
        mesh = found.read(name).normalised(turn)
        return mesh if found.part_names else dataclasses.replace(mesh, labels=np.zeros_like(mesh.labels))

    return Source(
        kind="meshes",
        category=(category or "object").lower(),
        part_names=found.part_names or WHOLE,
        ids=users_splits(found.root, found.files),
        surface=surface,
    )


def upright(up: str, front: str | None) -> Float[np.ndarray, "3 3"]:
    """The turn that takes these axes of a file to +y and +x."""
    up = up.lower()
    front = (front or ("z" if up.endswith("x") else "x")).lower()
    if up not in _AXES or front not in _AXES or _AXES[up] @ _AXES[front]:
        raise InputError(
            f"--up and --front must be two different axes among x, y, z, -x, -y and -z, got {up} and {front}."
        )
    return np.stack([_AXES[front], _AXES[up], np.cross(_AXES[front], _AXES[up])])


def open_meshes(place: Path, expected_parts: Sequence[str] = (), labelled: bool = True) -> MeshFolder:
    """A folder of meshes, or one. Their parts are `expected_parts` if there is no list of them, or else are found."""
    if place.is_file():
        folder, files, listing = place.parent, {place.stem: place}, next(place.parent.glob(part_list.FILE), None)
    else:
        folder, listing, files = place, find(place, part_list.FILE), files_under(place, SUFFIXES)
    root = listing.parent if listing else folder
    if not files:
        raise InputError(
            f"{folder} holds no meshes. Expected {', '.join(SUFFIXES)} files, each with a named group a part or with a "
            f"file <stem>.seg that has a label a face, and optionally {part_list.FILE}."
        )
    by_stem = {path.stem: path for path in files.values()}
    files = by_stem if len(by_stem) == len(files) else files
    if not labelled:
        return MeshFolder(root, files, (), lambda name: _by_group(files[name], (), False))
    parts = part_list.read_part_list(listing) if listing else part_list.PartList(tuple(expected_parts))
    beside = [path for suffix in _LABEL_SUFFIXES if (path := folder / (place.stem + suffix)).is_file()]
    if label_files := _label_files(beside if place.is_file() else files_under(folder, _LABEL_SUFFIXES).values(), files):
        names, numbering = _numbering(parts, label_files)
        return MeshFolder(root, files, names, lambda x: _by_file(read_mesh(files[x]), label_files[x], numbering))
    names = parts.names or _group_names(folder, files)
    return MeshFolder(root, files, names, lambda name: _by_group(files[name], names, bool(listing)))


def _label_files(candidates_in_folder: Iterable[Path], meshes: Mapping[str, Path]) -> dict[str, Path]:
    """For each mesh, the file of its stem: of several, the one whose path is most like its own."""
    by_stem = collections.defaultdict(list)
    for path in candidates_in_folder:
        if path.name not in (part_list.FILE, *(f"{split}.txt" for split in SPLITS)):
            by_stem[path.stem].append(path)
    beside = {path.with_suffix(""): path for paths in by_stem.values() for path in paths}
    found = {}
    for name, mesh in meshes.items():
        candidates = [beside[mesh.with_suffix("")]] if mesh.with_suffix("") in beside else by_stem[mesh.stem]
        candidates = [path for path in candidates if path.parent.name == mesh.parent.name] or candidates
        if len(candidates) > 1:
            raise InputError(
                f"Both {candidates[0]} and {candidates[1]} could be the labels of {mesh}. Put them beside it."
            )
        if candidates:
            found[name] = candidates[0]
    if found and (missing := [path for name, path in meshes.items() if name not in found]):
        raise InputError(f"{len(missing)} meshes have no label file as the others do, such as {missing[0]}.")
    return found


def _read_labels(path: Path) -> Int[np.ndarray, " n"]:
    labels = read_numbers(path, 1)[:, 0]
    if (labels != labels.round()).any():
        raise InputError(f"{path} must hold one whole number a line.")
    return labels.astype(np.int64)


def _numbering(parts: part_list.PartList, files: Mapping[str, Path]) -> tuple[tuple[str, ...], Mapping[int, int]]:
    """The names, and the part that each label means, plus 1."""
    used = sorted(set().union(*map_in_threads(lambda path: set(_read_labels(path).tolist()), files.values())) - {-1})
    if not parts.names:
        if not 1 <= len(used) <= MOST_PARTS:
            raise InputError(
                f"The label files have {len(used)} different labels, and must have from 1 to {MOST_PARTS}."
            )
        return tuple(f"part {label}" for label in used), {-1: 0} | {label: 1 + k for k, label in enumerate(used)}
    from_zero = used[:1] == [0] and len(parts.names) not in used
    return parts.names, {-1: 0, **parts.numbering(0 if from_zero else 1)}


def _by_file(file: MeshFile, path: Path, numbering: Mapping[int, int]) -> LabelledMesh:
    values, index = np.unique(_read_labels(path), return_inverse=True)
    if unknown := [value for value in values.tolist() if value not in numbering]:
        raise InputError(f"{path} has the label {unknown[0]}, which is not in {part_list.FILE}.")
    labels, polygons = np.array([numbering[value] - 1 for value in values.tolist()])[index], file.polygon_of.max() + 1
    if not file.ordered:
        raise InputError(
            f"{path} cannot be matched with a scene of several meshes. Name its nodes after the parts instead."
        )
    if len(labels) == polygons:
        return dataclasses.replace(file.mesh, labels=labels[file.polygon_of])
    if len(labels) == file.vertices_in_file:
        return dataclasses.replace(file.mesh, labels=commonest(labels[file.corners_in_file]))
    raise InputError(
        f"{path} has {len(labels)} labels, but its mesh has {polygons} faces and {file.vertices_in_file} vertices."
    )


def _own_names(path: Path) -> list[str]:
    """Of a file's groups, without the numbers that Blender and trimesh give to repeats."""
    names = [re.sub(r"\.\d{3}$", "", group[0]) for group in read_mesh(path).groups if group]
    return [base if (base := re.sub(r"_\d+$", "", name)) in names else name for name in names]


def _group_names(folder: Path, files: Mapping[str, Path]) -> tuple[str, ...]:
    grouped = [path for path in files.values() if path.suffix.lower() in (".obj", ".glb", ".gltf")]
    by_file = [{name.casefold(): name for name in names} for names in map_on_all_cores(_own_names, grouped)]
    if all(len(names) <= 1 for names in by_file):
        return ()  # An object's own name is not a part's.
    names = {key: name for names in reversed(by_file) for key, name in names.items()}
    if len(names) > MOST_PARTS:
        raise InputError(
            f"The meshes in {folder} have {len(names)} group names. Data can have at most {MOST_PARTS} parts."
        )
    return tuple(sorted(names.values()))


def _by_group(path: Path, names: tuple[str, ...], listed: bool) -> LabelledMesh:
    """A group belongs to the part that it, or the nearest of its parents, is named after."""
    file, places = read_mesh(path), {name.casefold(): place for place, name in enumerate(names)}

    @functools.cache
    def label_of(group: tuple[str, ...]) -> int:
        spellings = [x.casefold() for name in group for x in (name, re.sub(r"([._]\d+)+$", "", name))]
        return next((places[spelling] for spelling in spellings if spelling in places), UNLABELLED)

    unknown = [group for group in file.groups if label_of(group) == UNLABELLED]
    # A mesh that is one group of another name simply has no parts, unless the user's list says that it should.
    if names and unknown and (listed or (len(file.groups) > 1 and any(unknown))):
        what = f"the group {unknown[0][0]!r}" if unknown[0] else "faces without a group or a label file"
        raise InputError(f"{path} has {what}, but the parts are {', '.join(names)}. Name its groups after them.")
    return dataclasses.replace(file.mesh, labels=np.array(list(map(label_of, file.groups)))[file.mesh.labels])
