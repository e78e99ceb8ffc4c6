"""ShapeNetPart's official point clouds (Yi et al. 2016), in the `benchmark_v0` layout."""

import json
import warnings
from pathlib import Path

import numpy as np

from jaxrecon.data.source import SPLITS, LabelledMesh, Source
from jaxrecon.errors import InputError
from jaxrecon.geometry.points import LabelledPoints, surface_through, to_unit_cube

PART_NAMES = {
    "airplane": ("body", "wing", "tail", "engine"),
    "car": ("roof", "hood", "wheel", "body"),
    "chair": ("back", "seat", "leg", "arm"),
    "knife": ("blade", "handle"),
    "lamp": ("base", "shade", "canopy", "pole"),
    "mug": ("handle", "body"),
    "table": ("top", "leg", "support"),
}
_TABLE = "synsetoffset2category.txt"
_FEWEST_POINTS = 16


def shapenetpart(folder: Path, category: str | None, count: int | None = None) -> Source:
    """Lists one category of the release in `folder`, with at most `count` training objects."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. --source must name the unpacked ShapeNetPart release.")
    tables = [*folder.glob(_TABLE)] or [*folder.glob(f"*/{_TABLE}")]
    if len(tables) != 1:
        raise InputError(
            f"{folder} is not one ShapeNetPart release. Expected {_TABLE}, train_test_split/, "
            "<synset>/points/<id>.pts and <synset>/points_label/<id>.seg."
        )
    root = tables[0].parent
    category, synset = _choose_category(tables[0], category)
    part_names = PART_NAMES[category]

    def files(name: str) -> tuple[Path, Path]:
        return root / synset / "points" / f"{name}.pts", root / synset / "points_label" / f"{name}.seg"

    ids = {split: _listed(root / "train_test_split" / f"shuffled_{split}_file_list.json", synset) for split in SPLITS}
    ids["train"] = ids["train"][:count]
    missing = [path for names in ids.values() for name in names for path in files(name) if not path.is_file()]
    if missing:
        raise InputError(f"{len(missing)} files that the split lists name are missing, such as {missing[0]}.")
    return Source(
        kind="shapenetpart",
        category=category,
        part_names=part_names,
        ids=ids,
        truth=lambda name: _read_cloud(*files(name), len(part_names)),
        surface=lambda name: _surface(_read_cloud(*files(name), len(part_names))),
    )


def _choose_category(table: Path, wanted: str | None) -> tuple[str, str]:
    rows = [line.split() for line in table.read_text(encoding="utf-8-sig", errors="replace").splitlines()]
    synsets = {row[0].lower(): row[1] for row in rows if len(row) == 2 and row[0].lower() in PART_NAMES}
    if not synsets:
        raise InputError(f"{table} has no line `Name synset` for any of {', '.join(PART_NAMES)}.")
    if wanted is None and len(synsets) == 1:
        return next(iter(synsets.items()))
    if wanted is None or wanted.lower() not in synsets:
        problem = "Choose a category with --category" if wanted is None else f"Unknown category {wanted!r}"
        raise InputError(f"{problem}. Available in {table.parent}: {', '.join(sorted(synsets))}.")
    return wanted.lower(), synsets[wanted.lower()]


def _listed(path: Path, synset: str) -> list[str]:
    try:
        entries = [entry.strip().split("/") for entry in json.loads(path.read_bytes())]
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read the split list {path}: {error}") from error
    return list(dict.fromkeys(entry[-1] for entry in entries if entry[-2:-1] == [synset]))


def _read_numbers(path: Path, columns: int) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore"):  # An empty file is reported below.
            numbers = np.loadtxt(path, encoding="utf-8-sig", ndmin=2)
    except ValueError as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    if len(numbers) < _FEWEST_POINTS or numbers.shape[1] != columns or not np.isfinite(numbers).all():
        raise InputError(f"{path} must have at least {_FEWEST_POINTS} lines, each of {columns} finite numbers.")
    return numbers


def _read_cloud(points_file: Path, labels_file: Path, parts: int) -> LabelledPoints:
    points, labels = _read_numbers(points_file, 3), _read_numbers(labels_file, 1)[:, 0]
    if len(points) != len(labels):
        raise InputError(f"{points_file} has {len(points)} points, but {labels_file} has {len(labels)} labels.")
    if unknown := np.setdiff1d(labels, np.arange(1, parts + 1)).tolist():
        raise InputError(f"{labels_file} has the label {unknown[0]:g}, but this category's run from 1 to {parts}.")
    if len(np.unique(points, axis=0)) < _FEWEST_POINTS:
        raise InputError(f"{points_file} has fewer than {_FEWEST_POINTS} distinct points.")
    return LabelledPoints(to_unit_cube(points), labels.astype(np.int32) - 1)


def _surface(cloud: LabelledPoints) -> LabelledMesh:
    # A repeated point would make the gap between points look smaller than it is.
    vertices, kept = np.unique(cloud.points, axis=0, return_index=True)
    faces = surface_through(vertices)
    a, b, c = cloud.labels[kept][faces].T
    return LabelledMesh(vertices=vertices, faces=faces, labels=np.where(b == c, b, a))
