"""Turns a source into two tfds data sets: one of views, one of objects."""

import array
import collections
import contextlib
import dataclasses
import functools
import hashlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tqdm

from jaxrecon.data import records
from jaxrecon.data.dataset import DESCRIPTION
from jaxrecon.data.framing import framing_of, placement_of
from jaxrecon.data.source import Source, generator_for
from jaxrecon.data.views import render_views, ring_of_cameras
from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.errors import InputError
from jaxrecon.files import is_vacant, write_description
from jaxrecon.geometry.points import LabelledPoints
from jaxrecon.parallel import map_on_all_cores

SMALLEST_SIZE, LARGEST_SIZE = 16, 1024
_TRUTH_POINTS, _TRAINING_TRUTH_POINTS = 100_000, 10_000
_DRAFT = ".partial-"


class _Prepared(NamedTuple):
    """One object."""

    views: list[bytes]
    truth: LabelledPoints | None
    to_source: np.ndarray
    has_cameras: bool
    plain: bool
    placements: list[float]
    signature: bytes


def _prepare(source: Source, size: int, item: tuple[str, str]) -> _Prepared:
    split, name = item
    surface = source.surface(name) if source.surface else None
    if source.views:
        views = source.views(name, size)
    else:
        assert surface, "A source needs views or a surface."
        views = render_views(surface, name, ring_of_cameras(size))
    if not views.masks.any():
        raise InputError(f"The object {name} shows in none of its pictures.")
    most, rng = _TRAINING_TRUTH_POINTS if split == "train" else _TRUTH_POINTS, generator_for(f"points {name}")
    truth = source.truth(name) if source.truth else surface.sample(most, rng) if surface else None
    if truth and len(truth.points) > most:
        kept = rng.permutation(len(truth.points))[:most]
        truth = LabelledPoints(truth.points[kept], truth.labels[kept])
    return _Prepared(
        views=records.encode_views(name, views),
        truth=truth,
        to_source=surface.to_source if surface else np.eye(4),
        has_cameras=views.cameras is not None,
        plain=surface is not None and surface.paint is None,
        placements=[share for mask in views.masks if mask.any() for share in placement_of(mask > 0)],
        # Shading rounds differently from machine to machine, so drawn pictures do not count.
        signature=views.masks.tobytes() + views.parts.tobytes() + (b"" if surface else views.images.tobytes()),
    )


def _require_vacant(out: Path) -> None:
    if not is_vacant(out):
        raise InputError(f"{out} already exists and is not empty. Choose another --out, or delete it.")


def check_size(size: int) -> None:
    """Of a data set's pictures."""
    if not SMALLEST_SIZE <= size <= LARGEST_SIZE:
        raise InputError(f"The picture size must be from {SMALLEST_SIZE} to {LARGEST_SIZE}, got {size}.")


def build(source: Source, out: Path, size: int) -> DatasetInfo:
    """Writes a data set of single objects to `out`."""
    check_size(size)
    if not source.ids["train"]:
        raise InputError(f"The source has no training objects of the category {source.category}.")
    features = {"views": records.view_features(size), "objects": records.object_features()}
    return write_dataset(out, features, lambda spools: _fill(source, size, **spools))


def write_dataset(
    out: Path, features: Mapping[str, Any], fill: Callable[[Mapping[str, records.Spool]], DatasetInfo]
) -> DatasetInfo:
    """`fill` appends to a spool for each of `features`. `out` appears whole or not at all."""
    _require_vacant(out)
    out.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        spools = {x: stack.enter_context(contextlib.closing(records.Spool(x, features[x], out))) for x in features}
        info = fill(spools)
        _require_vacant(out)
        for stale in out.glob(f"{_DRAFT}*"):
            shutil.rmtree(stale)
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=out) as draft:
            about = f"jaxrecon's {info.kind} data, category {info.category}"
            for folder in [spool.write(Path(draft), about) for spool in spools.values() if spool.counts]:
                folder.rename(out / folder.name)
    write_description(out / DESCRIPTION, dataclasses.asdict(info))
    return info


def prepared_on_all_cores[Item, Result](
    prepare: Callable[[Item], Result], items: Sequence[Item], unit: str
) -> Iterator[Result]:
    """In order, with a progress bar."""
    results = map_on_all_cores(prepare, items)
    with tqdm.tqdm(results, "preparing", len(items), unit=f" {unit}", file=sys.stderr, mininterval=1) as progress:
        yield from progress


def _fill(source: Source, size: int, views: records.Spool, objects: records.Spool) -> DatasetInfo:
    items = [(split, name) for split, names in source.ids.items() for name in names]
    digest, placements, has_cameras, plain = hashlib.sha256(), array.array("d"), True, True
    without_truth: collections.Counter[str] = collections.Counter()
    results = prepared_on_all_cores(functools.partial(_prepare, source, size), items, "objects")
    for prepared, (split, name) in zip(results, items, strict=True):
        places = views.counts[split] + np.arange(len(prepared.views))
        objects.append(split, [records.encode_object(name, prepared.truth, prepared.to_source, places)])
        views.append(split, prepared.views)
        digest.update(prepared.signature)
        placements.extend(prepared.placements if split == "train" else ())
        has_cameras &= prepared.has_cameras
        plain &= prepared.plain
        without_truth[split] += prepared.truth is None
    return DatasetInfo(
        kind=source.kind,
        category=source.category,
        part_names=source.part_names,
        image_size=size,
        objects=dict(objects.counts),
        views=dict(views.counts),
        framing=framing_of(np.reshape(placements, (-1, 3))),
        fingerprint=digest.hexdigest()[:16],
        has_cameras=has_cameras,
        on_ring=source.on_ring,
        plain_colours=plain,
        splits_without_truth=tuple(split for split, count in without_truth.items() if count),
    )
