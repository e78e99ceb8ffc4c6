"""ShapeNetPart (Yi et al. 2016): either official release of its clouds, or the Partonomic authors' renderings."""

import functools
from pathlib import Path

import numpy as np

from jaxrecon.data import archives, shapenetcore
from jaxrecon.data.folders import choose_category, find, require_files
from jaxrecon.data.source import SPLITS, Source, surface_of
from jaxrecon.data.text_files import read_json, read_lines, read_numbers
from jaxrecon.errors import InputError
from jaxrecon.geometry.points import LabelledPoints

PART_NAMES: dict[str, tuple[str, ...]] = {
    "airplane": ("body", "wing", "tail", "engine"),
    "car": ("roof", "hood", "wheel", "body"),
    "chair": ("back", "seat", "leg", "arm"),
    "knife": ("blade", "handle"),
    "lamp": ("base", "shade", "canopy", "pole"),
    "mug": ("handle", "body"),
    "table": ("top", "leg", "support"),
}
# The release with normals numbers the parts of all categories together.
_FIRST_LABELS = {"airplane": 0, "car": 8, "chair": 12, "knife": 22, "lamp": 24, "mug": 36, "table": 47}
_TABLE = "synsetoffset2category.txt"
_FEWEST_POINTS = 16


def shapenetpart(folder: Path, category: str | None = None, shapenet: Path | None = None) -> Source:
    """One category. With `shapenet`, the folder of ShapeNetCore, its meshes are drawn in place of the clouds."""
    if table := find(folder, _TABLE):
        return _release(table, category, shapenet)
    if table := find(folder, archives.TABLE):
        return archives.shapenetpart_archive(table, category, shapenet, PART_NAMES)
    raise InputError(
        f"{folder} is not a layout of ShapeNetPart. Expected an official release ({_TABLE}, train_test_split/, and "
        "<synset>/points/<id>.pts with <synset>/points_label/<id>.seg, or <synset>/<id>.txt), or the Partonomic "
        f"authors' archive ({archives.TABLE}, cameras.npz, category/, images/, masks/, part/, ground/)."
    )


def _release(table: Path, category: str | None, shapenet: Path | None) -> Source:
    rows = [line.split() for line in read_lines(table)]
    synsets = {row[0].lower(): row[1] for row in rows if len(row) == 2 and row[0].lower() in PART_NAMES}
    root, category = table.parent, choose_category(synsets, category, table)
    folder, part_names = root / synsets[category], PART_NAMES[category]
    apart = (folder / "points").is_dir()

    def files(name: str) -> list[Path]:
        return (
            [folder / "points" / f"{name}.pts", folder / "points_label" / f"{name}.seg"]
            if apart
            else [folder / f"{name}.txt"]
        )

    def cloud(name: str) -> LabelledPoints:
        return _read_cloud(files(name), 1 if apart else _FIRST_LABELS[category], len(part_names))

    ids = {x: _listed(root / "train_test_split" / f"shuffled_{x}_file_list.json", folder.name) for x in SPLITS}
    described = functools.partial(Source, kind="shapenetpart", category=category, part_names=part_names)
    if shapenet:
        meshes = shapenetcore.meshes_of(shapenet, folder.name, {name: name for x in ids.values() for name in x})
        ids = {split: [name for name in names if name in meshes] for split, names in ids.items()}
    require_files(path for names in ids.values() for name in names for path in files(name))
    if shapenet:
        return described(ids=ids, surface=lambda name: shapenetcore.labelled_by(meshes[name], cloud(name)))
    return described(
        ids=ids,
        truth=lambda name: cloud(name).normalised(),
        surface=lambda name: surface_of(cloud(name)).normalised(),
    )


def _listed(path: Path, synset: str) -> list[str]:
    entries = read_json(path, 'a list of "shape_data/<synset>/<id>"', lambda x: [line.strip().split("/") for line in x])
    return list(dict.fromkeys(entry[-1] for entry in entries if entry[-2:-1] == [synset]))


def _read_cloud(files: list[Path], first: int, parts: int) -> LabelledPoints:
    """Points and labels from a file each, or from one."""
    rows = read_numbers(files[0], 3 if files[1:] else 7)
    points, labels = rows[:, :3], (read_numbers(files[1], 1) if files[1:] else rows)[:, -1]
    if len(np.unique(points, axis=0)) < _FEWEST_POINTS:
        raise InputError(f"{files[0]} must have at least {_FEWEST_POINTS} lines, each with another point.")
    if len(points) != len(labels):
        raise InputError(f"{files[0]} has {len(points)} points, but {files[-1]} has {len(labels)} labels.")
    if unknown := np.setdiff1d(labels, first + np.arange(parts)).tolist():
        raise InputError(
            f"{files[-1]} has the label {unknown[0]:g}, but this category's run from {first} to {first + parts - 1}."
        )
    return LabelledPoints(points, labels.astype(np.int32) - first)
