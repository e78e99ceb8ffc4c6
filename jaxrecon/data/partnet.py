"""PartNet (Mo et al. 2019) at its coarsest level: the official release, or the Partonomic authors' renderings."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import trimesh

from jaxrecon.data import archives, shapenetcore
from jaxrecon.data.folders import choose_category, find, require_files
from jaxrecon.data.mesh_files import read_mesh
from jaxrecon.data.source import SPLITS, LabelledMesh, Source, surface_of
from jaxrecon.data.text_files import read_json, read_lines, read_numbers
from jaxrecon.errors import InputError, warn
from jaxrecon.geometry.points import UNLABELLED, LabelledPoints, quarter_turns

SYNSETS = {"bottle": "02876657", "bowl": "02880940", "display": "03211117", "knife": "03624134", "mug": "03797390"}
_LABEL_LISTS = "after_merging_label_ids"
_TURN = quarter_turns(1)  # PartNet's objects are mirrored in x, and ours in z.


def partnet(folder: Path, category: str | None = None, shapenet: Path | None = None) -> Source:
    """One category. With `shapenet`, the folder of ShapeNetCore, its textured meshes are drawn."""
    if table := find(folder, archives.TABLE):
        return archives.partnet_archive(table, category, shapenet, SYNSETS)
    if lists := find(folder, _LABEL_LISTS):
        return _release(folder, lists, category, shapenet)
    raise InputError(
        f"{folder} is not a layout of PartNet. Expected the official release (<anno_id>/result.json and "
        f"<anno_id>/point_sample/) together with stats/ from PartNet's repository ({_LABEL_LISTS}/ and "
        f"train_val_test_split/), or the Partonomic authors' archive ({archives.TABLE}, cameras.npz, category/, "
        "images/, mask/, part/, ground/)."
    )


def _release(folder: Path, lists: Path, category: str | None, shapenet: Path | None) -> Source:
    stems = {path.name.removesuffix("-level-1.txt") for path in lists.glob("[!.]*-level-1.txt")}
    category = choose_category({stem.lower() for stem in stems}, category, lists)
    stem = next(stem for stem in stems if stem.lower() == category)
    paths = [word for line in read_lines(lists / f"{stem}-level-1.txt") for word in line.split()[1:2]]
    # Kinds of one category have parts of the same name, such as a jug's body and a bottle's.
    names = tuple(dict.fromkeys(path.rpartition("/")[2] for path in paths))
    level = {path: names.index(path.rpartition("/")[2]) for path in paths}

    listed = {split: _listed(lists.parent / "train_val_test_split" / f"{stem}.{split}.json") for split in SPLITS}
    models = {name: model for split in listed.values() for name, model in split.items()}
    root = next(
        (place for place in (folder, *folder.glob("*/"), *folder.glob("*/data_v0")) if _holds(place, models)), None
    )
    if root is None:
        raise InputError(
            f"{folder} has none of PartNet's {category} objects, such as {next(iter(models), '')}/result.json."
        )
    present = {name: model for name, model in models.items() if (root / name).is_dir()}
    if len(present) < len(models):
        warn(f"{len(models) - len(present)} of {len(models)} objects are not in {root}, and are left out.")
    require_files(root / name / "result.json" for name in present)
    if shapenet and category not in SYNSETS:
        raise InputError(f"--shapenet works with PartNet's {', '.join(SYNSETS)}.")
    meshes = shapenetcore.meshes_of(shapenet, SYNSETS[category], present) if shapenet else {}
    ids = {split: [name for name in listed[split] if name in (meshes or present)] for split in SPLITS}

    def cloud(name: str) -> LabelledPoints:
        return _cloud(root / name, level)

    def surface(name: str) -> LabelledMesh:
        if shapenet:
            return shapenetcore.labelled_by(meshes[name], cloud(name).normalised(_TURN))
        return (_parts(root / name, level) if (root / name / "objs").is_dir() else surface_of(cloud(name))).normalised(
            _TURN
        )

    # ShapeNet's mesh may lie otherwise than PartNet's points, so with it the truth is drawn from the mesh.
    truth = None if shapenet else lambda name: cloud(name).normalised(_TURN)
    return Source(kind="partnet", category=category, part_names=names, ids=ids, surface=surface, truth=truth)


def _holds(folder: Path, models: Mapping[str, str]) -> bool:
    return not folder.name.isdecimal() and any((folder / name).is_dir() for name in models)


def _listed(path: Path) -> dict[str, str]:
    expected = "a list of records with anno_id and model_id"
    return read_json(path, expected, lambda rows: {str(x["anno_id"]).strip(): x["model_id"].strip() for x in rows})


class _Node(NamedTuple):
    """Of an object's tree of parts."""

    id: int
    label: int  # Of the level-1 part that it lies in.
    pieces: list[str]  # Files in `objs`.


def _nodes(path: Path, level: Mapping[str, int]) -> list[_Node]:
    """Parents first."""

    def walk(nodes: Any, parent: str = "", label: int = UNLABELLED) -> Iterator[_Node]:
        for node in nodes:
            own = level.get(parent + node["name"], label)
            pieces = node.get("objs", []) if "children" not in node else []
            yield _Node(int(node["id"]), own, pieces)
            yield from walk(node.get("children", []), f"{parent}{node['name']}/", own)

    return read_json(path, "a list with one tree of id, name, and children or objs", lambda tree: list(walk(tree)))


def _lifted(folder: Path, level: Mapping[str, int]) -> list[_Node]:
    """The nodes of `result.json`. The level's list has the names after merging, which the pieces lead to."""
    nodes, merged = _nodes(folder / "result.json", level), folder / "result_after_merging.json"
    labels = {x: node.label for node in _nodes(merged, level) for x in node.pieces} if merged.exists() else {}
    return [node._replace(label=next((labels[x] for x in node.pieces if x in labels), node.label)) for node in nodes]


def _cloud(folder: Path, level: Mapping[str, int]) -> LabelledPoints:
    points_file, labels_file = (folder / "point_sample" / x for x in (archives.PARTNET_POINTS, archives.PARTNET_LABELS))
    points, nodes = read_numbers(points_file, 10, 9)[:, :3], read_numbers(labels_file, 1)[:, 0]
    labels = {node.id: node.label for node in _lifted(folder, level)}
    if len(points) != len(nodes) or len(points) < 16:
        raise InputError(f"{points_file} has {len(points)} points, and {labels_file} has {len(nodes)} labels.")
    if unknown := np.setdiff1d(nodes, list(labels)).tolist():
        raise InputError(f"{labels_file} has the label {unknown[0]:g}, which is no node of {folder / 'result.json'}.")
    return LabelledPoints(points, np.array([labels[node] for node in nodes.tolist()]))


def _parts(folder: Path, level: Mapping[str, int]) -> LabelledMesh:
    read = functools.partial(read_mesh, allow_flat=True)
    pieces = [
        (read(folder / "objs" / f"{x}.obj").mesh, node.label) for node in _lifted(folder, level) for x in node.pieces
    ]
    if not pieces:
        raise InputError(f"{folder / 'result.json'} names no file of objs/.")
    vertices, faces = trimesh.util.append_faces([x.vertices for x, _ in pieces], [x.faces for x, _ in pieces])
    labels = np.concatenate([np.full(len(mesh.faces), label) for mesh, label in pieces])
    return LabelledMesh(vertices=np.asarray(vertices), faces=np.asarray(faces), labels=labels)
