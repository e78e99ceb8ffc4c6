"""Reads a prepared data set."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import cattrs
import grain
import numpy as np
import tensorflow_datasets as tfds

from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.errors import InputError
from jaxrecon.files import PathLike, absolute, read_description

DESCRIPTION = "dataset.json"
VERSION = "1.0.0"
_CACHE_BYTES = 4 * 2**30

# tfds urges every reader to install OpenCV, which these small pictures do not need.
logging.getLogger("absl").addFilter(lambda record: "OpenCV is not installed" not in str(record.msg))

type Batch = dict[str, np.ndarray]


class Dataset:
    """A folder that `jaxrecon data` wrote."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = absolute(folder)
        parse = functools.partial(cattrs.structure, cl=DatasetInfo)
        self.info: DatasetInfo = read_description(self.folder / DESCRIPTION, "data set", "jaxrecon data", parse)

    def views(self, split: str) -> Sequence[dict[str, Any]]:
        """Records of image, mask, parts, rotation, translation, intrinsics and object_ids."""
        return self._source("views", split)

    def objects(self, split: str) -> Sequence[dict[str, Any]]:
        """Records of id, points, labels and views."""
        return self._source("objects", split)

    def batches(self, keys: Sequence[str], size: int, seed: int) -> grain.MapDataset[Batch]:
        """Endless shuffled batches of training views. Batch i depends only on i, so resuming needs no saved state."""
        views = _Decoded(self.views("train"), keys)
        return grain.MapDataset.source(views).shuffle(seed).repeat().batch(size, batch_fn=stack)

    def _source(self, name: str, split: str) -> Sequence[dict[str, Any]]:
        if split not in self.info.objects:
            raise InputError(f"{self.folder} has no split {split!r}, only {', '.join(self.info.objects)}.")
        if not (self.folder / name / VERSION).is_dir():
            raise InputError(f"{self.folder} is incomplete: {name}/{VERSION} is missing. Prepare it again.")
        return tfds.builder_from_directory(self.folder / name / VERSION).as_data_source(split)


def stack(records: Sequence[Batch]) -> Batch:
    """Records as one batch."""
    return {key: np.stack([record[key] for record in records]) for key in records[0]}


class _Decoded:
    """Some fields of each view, decoded once and kept if they all fit in memory."""

    def __init__(self, views: Sequence[dict[str, Any]], keys: Sequence[str]) -> None:
        def read(index: int) -> Batch:
            view = views[index]
            return {key: view[key] for key in keys}

        fits = len(views) * sum(array.nbytes for array in read(0).values()) <= _CACHE_BYTES
        self._read, self._count = functools.cache(read) if fits else read, len(views)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Batch:
        return self._read(index)
