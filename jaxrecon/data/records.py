"""The one schema of all data sets, and their tfds files."""

import collections
import functools
import io
import marshal
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from PIL import Image

from jaxrecon.data.source import Views
from jaxrecon.geometry.points import UNLABELLED, LabelledPoints

VERSION = "1.0.0"
CAMERA_SHAPES = {"rotation": (3, 3), "translation": (3,), "intrinsics": (3, 3)}
_STORED_UNLABELLED = 255


@functools.cache
def view_features(size: int) -> tfds.features.FeaturesDict:
    """A picture with its masks, its camera and the ids of its objects."""
    channels = {"image": 3, "mask": 1, "parts": 1}
    return tfds.features.FeaturesDict(
        {
            **{name: tfds.features.Image(shape=(size, size, count)) for name, count in channels.items()},
            **{name: tfds.features.Tensor(shape=shape, dtype=np.float32) for name, shape in CAMERA_SHAPES.items()},
            "object_ids": tfds.features.Sequence(tfds.features.Text()),
        }
    )


@functools.cache
def object_features() -> tfds.features.FeaturesDict:
    """The 3D truth of an object, and the positions of its views in the same split."""
    tensor = functools.partial(tfds.features.Tensor, encoding="bytes")
    return tfds.features.FeaturesDict(
        {
            "id": tfds.features.Text(),
            "points": tensor(shape=(None, 3), dtype=np.float32),
            "labels": tensor(shape=(None,), dtype=np.uint8),
            "to_source": tensor(shape=(4, 4), dtype=np.float64),
            "views": tensor(shape=(None,), dtype=np.int32),
        }
    )


def png(pixels: np.ndarray) -> io.BytesIO:
    """tfds would need TensorFlow to encode an array."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=3)
    file.seek(0)
    return file


def encode_views(name: str, views: Views) -> list[bytes]:
    """A camera that is not known is stored as NaN."""
    count, size = views.masks.shape[:2]
    cameras = {
        field: np.broadcast_to(np.float32(getattr(views.cameras, field, np.nan)), (count, *shape))
        for field, shape in CAMERA_SHAPES.items()
    }
    return [
        view_features(size).serialize_example(
            {"image": png(image), "mask": png(mask), "parts": png(parts), "object_ids": [name]}
            | {field: arrays[index] for field, arrays in cameras.items()}
        )
        for index, (image, mask, parts) in enumerate(zip(*views[:3], strict=True))
    ]


def encode_object(name: str, truth: LabelledPoints | None, to_source: np.ndarray, views: np.ndarray) -> bytes:
    """An object without truth has no points."""
    points, labels = truth or (np.zeros((0, 3)), np.zeros(0))
    labels = np.where(labels == UNLABELLED, _STORED_UNLABELLED, labels).astype(np.uint8)
    fields = {"id": name, "points": points.astype(np.float32), "labels": labels, "to_source": to_source}
    return object_features().serialize_example(fields | {"views": views.astype(np.int32)})


def truth_in(record: Mapping[str, Any]) -> LabelledPoints:
    """Of an object's record."""
    labels = record["labels"].astype(np.int32)
    return LabelledPoints(record["points"], np.where(labels == _STORED_UNLABELLED, UNLABELLED, labels))


def to_source_of(record: Mapping[str, Any]) -> np.ndarray:
    """From an object's frame to its file's. Data sets of jaxrecon 0.1 did not record it."""
    return record.get("to_source", np.eye(4))


class Spool:
    """Collects a data set's records in a nameless file, of which a killed process leaves nothing.

    tfds's own builders hold a whole split in memory when it is not shuffled, and objects name their views by position.
    """

    def __init__(self, name: str, features: tfds.features.FeaturesDict, folder: Path) -> None:
        self._name, self._features = name, features
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.counts: collections.Counter[str] = collections.Counter()

    def append(self, split: str, encoded: Sequence[bytes]) -> None:
        """A split's records must come together."""
        for record in encoded:
            marshal.dump(record, self._file)
        self.counts[split] += len(encoded)

    def write(self, data_dir: Path, about: str) -> Path:
        """Writes `data_dir/<name>`, and returns it."""
        folder = data_dir / self._name / VERSION
        folder.mkdir(parents=True)
        template = tfds.core.ShardedFileTemplate(
            data_dir=folder, dataset_name=self._name, filetype_suffix="array_record"
        )
        self._file.seek(0)
        splits = []
        for split, count in self.counts.items():
            path = template.replace(split=split).sharded_filepath(shard_index=0, num_shards=1)
            writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
            for _ in range(count):
                writer.write(marshal.load(self._file))
            writer.close()
            splits.append(tfds.core.SplitInfo(split, [count], Path(path).stat().st_size, template.replace(split=split)))
        identity = tfds.core.DatasetIdentity(self._name, tfds.core.Version(VERSION), str(folder), __name__)
        info = tfds.core.DatasetInfo(
            builder=identity,
            description=f"The {self._name} of {about}.",
            features=self._features,
            disable_shuffling=True,
        )
        info.set_file_format("array_record")
        info.set_splits(tfds.core.SplitDict(splits))
        info.write_to_directory(folder)
        return folder.parent

    def close(self) -> None:
        self._file.close()
