"""What the loop reads from a data set of single objects or of rooms: batches, and pictures of the progress."""

from collections.abc import Callable
from typing import Any, NamedTuple

import grain
import numpy as np
from PIL import Image

from jaxrecon.config import TrainConfig
from jaxrecon.data.batches import Batch
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.rooms.split import RoomSplit
from jaxrecon.errors import InputError
from jaxrecon.export.pictures import picture_sheet
from jaxrecon.export.room_pictures import reduced_size, stacked, volume_tiles, with_boxes
from jaxrecon.methods import Method, RoomMethod, Weights

_PICTURES, _ROOMS, _ROOM_SIDE = 8, 2, 128


class Feed(NamedTuple):
    """Previews are of validation data, if there is any."""

    batches: grain.MapDataset[Batch]
    preview: Callable[[Weights], Image.Image]


def feed_for(method: Any, config: TrainConfig, dataset: Dataset) -> Feed:
    """For a `Method`, or for a `RoomMethod` if the data is of rooms."""
    held_out = "val" if "val" in dataset.info.views else "train"
    return (_of_rooms if dataset.info.rooms else _of_objects)(method, config, dataset, held_out)


def _some(count: int, most: int) -> list[int]:
    return np.random.default_rng(0).permutation(count)[:most].tolist()


def _of_objects(method: Method, config: TrainConfig, dataset: Dataset, held_out: str) -> Feed:
    views = dataset.views(held_out)
    images = np.stack([views[index]["image"] for index in _some(len(views), _PICTURES)])
    batches = dataset.batches(method.inputs, config.batch_size, config.seed, config.flip)
    return Feed(batches, lambda weights: picture_sheet(images, method.reconstruct(weights, images)))


def _of_rooms(method: RoomMethod, config: TrainConfig, dataset: Dataset, held_out: str) -> Feed:
    if config.flip:
        raise InputError("Rooms cannot be flipped. Leave out --flip.")
    split = RoomSplit(dataset, held_out)
    shown = [split.room(index)[1].observation for index in _some(split.room_count, _ROOMS)]

    def preview(weights: Weights) -> Image.Image:
        rows = []
        for observation in shown:
            camera = observation.camera.resize(reduced_size(observation.camera.size, _ROOM_SIDE))
            seen = method.solids(weights, observation).render(camera)
            rows.append([with_boxes(observation, camera.size), *volume_tiles(seen)])
        return stacked(rows)

    return Feed(RoomSplit(dataset, "train").batches(method.example, config.batch_size, config.seed), preview)
