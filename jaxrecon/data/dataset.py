"""Reads a prepared data set."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import cattrs
import grain
import tensorflow_datasets as tfds

from jaxrecon.data.batches import ALL, Batch, batches_of
from jaxrecon.data.records import VERSION
from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.errors import InputError
from jaxrecon.files import PathLike, absolute, read_description

DESCRIPTION = "dataset.json"

# tfds urges every reader to install OpenCV, which these small pictures do not need.
logging.getLogger("absl").addFilter(lambda record: "OpenCV is not installed" not in str(record.msg))


class Dataset:
    """A folder that `jaxrecon data` wrote."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = absolute(folder)
        parse = functools.partial(cattrs.structure, cl=DatasetInfo)
        self.info: DatasetInfo = read_description(self.folder / DESCRIPTION, "data set", "jaxrecon data", parse)

    def views(self, split: str) -> Sequence[dict[str, Any]]:
        """Records of image, mask, parts, rotation, translation, intrinsics and object_ids."""
        return self.table("views", split)

    def objects(self, split: str) -> Sequence[dict[str, Any]]:
        """Records of id, points, labels, views and to_source."""
        return self.table("objects", split)

    def batches(
        self, keys: Sequence[str], size: int, seed: int, flip: bool = False, share: slice = ALL
    ) -> grain.MapDataset[Batch]:
        """Endless shuffled batches of training views. With `flip`, half of them are mirrored.

        A key is a field of a view; `other_<field>`, for another view of its object; or `points` or `labels`.
        """
        return batches_of(self.views("train"), self.objects("train"), keys, size, seed, flip, share)

    def table(self, name: str, split: str, undecoded: Sequence[str] = ()) -> Sequence[dict[str, Any]]:
        """The records of one of its tfds data sets, with the `undecoded` pictures left as bytes."""
        if split not in self.info.objects:
            raise InputError(f"{self.folder} has no split {split!r}, only {', '.join(self.info.objects)}.")
        if not (self.folder / name / VERSION).is_dir():
            raise InputError(f"{self.folder} is incomplete: {name}/{VERSION} is missing. Prepare it again.")
        decoders = {field: tfds.decode.SkipDecoding() for field in undecoded} or None
        return tfds.builder_from_directory(self.folder / name / VERSION).as_data_source(split, decoders=decoders)
