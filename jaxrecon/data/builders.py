"""The two tfds builders that every kind of data goes through: one of views, one of objects."""

import contextlib
import dataclasses
import hashlib
import io
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
import tqdm
from PIL import Image

from jaxrecon.data.dataset import DESCRIPTION, VERSION
from jaxrecon.data.framing import Placement, framing_of, placement_of
from jaxrecon.data.source import Source, generator_for
from jaxrecon.data.views import VIEWS, render_views, ring_of_cameras
from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.errors import InputError
from jaxrecon.files import is_vacant, write_description
from jaxrecon.parallel import map_in_threads

type Example = dict[str, Any]
SMALLEST_SIZE, LARGEST_SIZE = 16, 1024


# The builders stay out of the tfds registry, where they would stand in the way of reading their folders by name.
class _SourceBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    VERSION = tfds.core.Version(VERSION)

    def __init__(self, source: Source, size: int, folder: Path, progress: tqdm.tqdm) -> None:
        self.source, self.size, self.progress = source, size, progress
        super().__init__(data_dir=folder, file_format="array_record")

    def features(self) -> dict[str, Any]:
        raise NotImplementedError

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description=f"The {self.name} of jaxrecon's {self.source.kind} data, category {self.source.category}.",
            features=tfds.features.FeaturesDict(self.features()),
            disable_shuffling=True,  # Objects name their views by position.
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[tuple[int, Example]]]:
        return {split: enumerate(self._generate_examples(split)) for split, ids in self.source.ids.items() if ids}


class Views(_SourceBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A picture with its masks, its camera and the ids of its objects."""

    name = "views"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.digest = hashlib.sha256()
        self.placements: list[Placement] = []

    def features(self) -> dict[str, Any]:
        channels = {"image": 3, "mask": 1, "parts": 1}
        camera = {"rotation": (3, 3), "translation": (3,), "intrinsics": (3, 3)}
        return {
            **{name: tfds.features.Image(shape=(self.size, self.size, count)) for name, count in channels.items()},
            **{name: tfds.features.Tensor(shape=shape, dtype=np.float32) for name, shape in camera.items()},
            "object_ids": tfds.features.Sequence(tfds.features.Text()),
        }

    def _generate_examples(self, split: str) -> Iterator[Example]:
        ring = ring_of_cameras(self.size)
        cameras = {name: np.asarray(getattr(ring, name)) for name in ("rotation", "translation", "intrinsics")}

        def draw(name: str) -> tuple[np.ndarray, np.ndarray, list[Example]]:
            views = render_views(self.source.surface(name), self.size, generator_for(f"colour {name}"))
            if not views.masks.any():
                raise InputError(f"The object {name} cannot be seen from any camera: its surface has no area.")
            examples = [
                {"image": _png(image), "mask": _png(mask), "parts": _png(parts), "object_ids": [name]}
                | {key: arrays[index] for key, arrays in cameras.items()}
                for index, (image, mask, parts) in enumerate(zip(*views, strict=True))
            ]
            return views.masks, views.parts, examples

        for masks, parts, examples in map_in_threads(draw, self.source.ids[split]):
            if split == "train":
                self.placements += [placement_of(mask > 0) for mask in masks if mask.any()]
            self.digest.update(masks.tobytes() + parts.tobytes())
            self.progress.update()
            yield from examples


class Objects(_SourceBuilder, skip_registration=True):  # type: ignore[call-arg]
    """The 3D truth of an object, and the positions of its views in the same split."""

    name = "objects"

    def features(self) -> dict[str, Any]:
        return {
            "id": tfds.features.Text(),
            "points": tfds.features.Tensor(shape=(None, 3), dtype=np.float32, encoding="bytes"),
            "labels": tfds.features.Tensor(shape=(None,), dtype=np.uint8, encoding="bytes"),
            "views": tfds.features.Tensor(shape=(None,), dtype=np.int32, encoding="bytes"),
        }

    def _generate_examples(self, split: str) -> Iterator[Example]:
        ids = self.source.ids[split]
        for index, (name, truth) in enumerate(zip(ids, map_in_threads(self.source.truth, ids), strict=True)):
            views = np.arange(index * VIEWS, (index + 1) * VIEWS, dtype=np.int32)
            self.progress.update()
            points, labels = truth.points.astype(np.float32), truth.labels.astype(np.uint8)
            yield {"id": name, "points": points, "labels": labels, "views": views}


def _png(pixels: np.ndarray) -> io.BytesIO:
    # tfds would need TensorFlow to encode an array.
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=3)
    file.seek(0)
    return file


def _prepare[Builder: _SourceBuilder](kind: type[Builder], source: Source, size: int, folder: Path) -> Builder:
    total = sum(map(len, source.ids.values()))
    with tqdm.tqdm(total=total, desc=kind.name, unit=" objects", file=sys.stderr, mininterval=1) as progress:
        builder = kind(source, size, folder, progress)
        # tfds reports on standard output, and adds a bar of its own for every split and shard.
        with contextlib.redirect_stdout(io.StringIO()):
            tfds.disable_progress_bar()
            try:
                builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
            finally:
                tfds.enable_progress_bar()
    return builder


def build(source: Source, out: Path, size: int) -> DatasetInfo:
    """Writes a data set to `out`, which appears whole or not at all."""
    if not SMALLEST_SIZE <= size <= LARGEST_SIZE:
        raise InputError(f"The picture size must be from {SMALLEST_SIZE} to {LARGEST_SIZE}, got {size}.")
    if not source.ids["train"]:
        raise InputError(f"The source lists no training objects of the category {source.category}.")
    if not is_vacant(out):
        raise InputError(f"{out} already exists and is not empty. Choose another --out, or delete it.")
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out) as scratch:
        draft = Path(scratch)
        # Objects first: they are quick, and reading them finds a bad file before any is rendered.
        _prepare(Objects, source, size, draft)
        views = _prepare(Views, source, size, draft)
        for name in (Objects.name, Views.name):
            (draft / name).rename(out / name)
    info = DatasetInfo(
        kind=source.kind,
        category=source.category,
        part_names=source.part_names,
        image_size=size,
        objects={split: len(ids) for split, ids in source.ids.items() if ids},
        views={split: len(ids) * VIEWS for split, ids in source.ids.items() if ids},
        framing=framing_of(views.placements),
        fingerprint=views.digest.hexdigest()[:16],
    )
    write_description(out / DESCRIPTION, dataclasses.asdict(info))
    return info
