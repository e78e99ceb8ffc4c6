"""Training batches: shuffled views, with another view or the 3D truth of their objects, and flips."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import grain
import numpy as np
from jaxtyping import Bool, Int

from jaxrecon.data.records import truth_in
from jaxrecon.geometry.points import some_of

type Batch = dict[str, np.ndarray]
type Records = Sequence[Mapping[str, Any]]

OTHER = "other_"  # Before a view's field: that of another view of the same object.
TRUTH_POINTS = 2048
_TRUTH = ("points", "labels")
CACHE_BYTES = 4 * 2**30
ALL = slice(None)


def batches_of(
    views: Records, objects: Records, keys: Sequence[str], size: int, seed: int, flip: bool, share: slice
) -> grain.MapDataset[Batch]:
    """Endless. Batch i depends only on i, so resuming needs no saved state. Only `share` of it is read."""
    fields = sorted({key.removeprefix(OTHER) for key in keys} - set(_TRUTH))
    pictures = _Table(len(views), lambda index: _only(views[index], fields))
    paired, with_truth = any(key.startswith(OTHER) for key in keys), any(key in _TRUTH for key in keys)
    # An object's views lie together, so the first of each tells whose a view is.
    starts = (
        np.array([record["views"][0] for record in objects] + [len(views)]) if paired or with_truth else np.zeros(0)
    )
    clouds = _Table(len(objects), lambda index: _some_truth(objects[index])) if with_truth else None

    def assemble(index: int, chosen: Int[np.ndarray, " b"]) -> Batch:
        batch, rng = pictures.take(chosen[share]), np.random.default_rng((seed, index))
        owners = np.searchsorted(starts, chosen, side="right") - 1
        if paired:
            first, count = starts[owners], np.diff(starts)[owners]
            others = first + (chosen - first + rng.integers(1, np.maximum(count, 2))) % count
            batch |= {OTHER + field: values for field, values in pictures.take(others[share]).items()}
        if clouds:
            batch |= clouds.take(owners[share])
        return _only(flipped(batch, rng.random(size)[share] < 0.5) if flip else batch, keys)

    return shuffled_rows(len(views), size, seed).map_with_index(assemble)


def shuffled_rows(count: int, size: int, seed: int) -> grain.MapDataset[Int[np.ndarray, " size"]]:
    """Endless batches of positions, which run on across epochs."""
    # Cut short of Grain's own infinity, which overflows in batches of one.
    return grain.MapDataset.range(count).shuffle(seed).repeat()[: 2**60].batch(size, batch_fn=np.array)


def _only(record: Mapping[str, Any], keys: Sequence[str]) -> Batch:
    return {key: record[key] for key in keys}


def _some_truth(record: Mapping[str, Any]) -> Batch:
    points, labels = truth_in(record)
    kept = np.resize(some_of(len(points), TRUTH_POINTS), TRUTH_POINTS)
    return {"points": points[kept], "labels": labels[kept]}


def flipped(batch: Batch, which: Bool[np.ndarray, " b"]) -> Batch:
    """Some examples left to right: pictures and masks, with cameras that see the truth mirrored in z that way."""
    across, through = np.float32([-1, 1, 1]), np.float32([1, 1, -1])

    def mirror(key: str, values: np.ndarray) -> np.ndarray:
        match key.removeprefix(OTHER):
            case "image" | "mask" | "parts":
                return values[:, :, ::-1]
            case "rotation":
                return across[:, None] * values * through
            case "translation":
                return across * values
            case "intrinsics":
                values = across[:, None] * values * across
                values[:, 0, 2] += batch["image"].shape[2]
                return values
            case "points":
                return values * through
        return values

    result = {key: values.copy() for key, values in batch.items()}
    for key, values in result.items():
        values[which] = mirror(key, values[which])
    return result


class _Table:
    """Rows that are decoded when they are asked for, and kept if they all fit in memory."""

    def __init__(self, count: int, read: Callable[[int], Batch]) -> None:
        first = read(0)
        fits = count * sum(values.nbytes for values in first.values()) <= CACHE_BYTES
        self._read, self._kept = read, np.zeros(count, bool)
        self._columns = {key: np.empty((count, *x.shape), x.dtype) for key, x in first.items()} if fits else None

    def take(self, rows: Int[np.ndarray, " b"]) -> Batch:
        if self._columns is None:
            decoded = [self._read(row) for row in rows.tolist()]
            return {key: np.stack([row[key] for row in decoded]) for key in decoded[0]}
        for row in rows[~self._kept[rows]].tolist():
            for key, values in self._read(row).items():
                self._columns[key][row] = values
            self._kept[row] = True
        return {key: column[rows] for key, column in self._columns.items()}
