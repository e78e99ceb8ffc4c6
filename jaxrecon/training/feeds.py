"""What the loop reads from a data set of single objects or of rooms: batches, pictures and a score."""

import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import grain
import numpy as np
from PIL import Image

from jaxrecon.config import TrainConfig
from jaxrecon.data.batches import ALL, Batch
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.rooms.split import RoomSplit
from jaxrecon.errors import InputError
from jaxrecon.evaluation.masks import drawn_parts, score_masks
from jaxrecon.export.pictures import picture_sheet
from jaxrecon.export.room_pictures import reduced_size, stacked, volume_tiles, with_boxes
from jaxrecon.geometry.points import some_of
from jaxrecon.methods import Method, RoomMethod, Weights
from jaxrecon.observation import Room
from jaxrecon.part_mesh import PartMesh

_SHOWN_PICTURES, _SCORED_PICTURES = 8, 32
_SHOWN_ROOMS, _ROOM_SIDE, _SCORED_ROOMS, _ROOM_PIXELS = 2, 128, 4, 2048


class Feed(NamedTuple):
    """Previews and scores are of validation data, if there is any."""

    batches: grain.MapDataset[Batch]
    preview: Callable[[Weights], Image.Image]
    validate: Callable[[Weights], float]  # An intersection over union in 2D, which needs no 3D truth.


def feed_for(method: Any, config: TrainConfig, dataset: Dataset, share: slice = ALL) -> Feed:
    """For a `Method`, or for a `RoomMethod` if the data is of rooms."""
    held_out = "val" if "val" in dataset.info.views else "train"
    return (_of_rooms if dataset.info.rooms else _of_objects)(method, config, dataset, held_out, share)


def _of_objects(method: Method, config: TrainConfig, dataset: Dataset, held_out: str, share: slice) -> Feed:
    all_views = dataset.views(held_out)
    views = [all_views[index] for index in some_of(len(all_views), _SCORED_PICTURES)]
    images = np.stack([view["image"] for view in views])

    def preview(weights: Weights) -> Image.Image:
        return picture_sheet(images[:_SHOWN_PICTURES], method.reconstruct(weights, images[:_SHOWN_PICTURES]))

    def overlap(mesh: PartMesh, view: Batch) -> float:
        parts = view["parts"][..., 0] if mesh.part_names == dataset.info.part_names else None
        scores = score_masks(drawn_parts(mesh, side := len(view["mask"]), side), view["mask"][..., 0], parts)
        return scores["part_iou" if "part_iou" in scores else "mask_iou"]

    def validate(weights: Weights) -> float:
        return statistics.fmean(map(overlap, method.reconstruct(weights, images), views, strict=True))

    return Feed(dataset.batches(method.inputs, config.batch_size, config.seed, config.flip, share), preview, validate)


def _of_rooms(method: RoomMethod, config: TrainConfig, dataset: Dataset, held_out: str, share: slice) -> Feed:
    if config.flip:
        raise InputError("Rooms cannot be flipped. Leave out --flip.")
    split = RoomSplit(dataset, held_out)
    rooms = [split.room(index)[1] for index in some_of(split.room_count, _SCORED_ROOMS)]

    def preview(weights: Weights) -> Image.Image:
        rows = []
        for observation, *_ in rooms[:_SHOWN_ROOMS]:
            camera = observation.camera.resize(reduced_size(observation.camera.size, _ROOM_SIDE))
            seen = method.solids(weights, observation).render(camera)
            rows.append([with_boxes(observation, camera.size), *volume_tiles(seen)])
        return stacked(rows)

    def overlap(weights: Weights, room: Room) -> float:
        mask = np.any([truth.amodal for truth in room.truths], axis=0)
        rows, columns = np.random.default_rng(0).integers(mask.shape, size=(_ROOM_PIXELS, 2)).T
        pixels = np.float32(np.column_stack([columns, rows]) + 0.5)
        seen = method.solids(weights, room.observation).render(room.observation.camera, pixels)
        return score_masks(np.asarray(seen.opacity) > 0.5, 255 * mask[rows, columns], None)["mask_iou"]

    batches = RoomSplit(dataset, "train").batches(method.example, config.batch_size, config.seed, share)
    return Feed(batches, preview, lambda weights: statistics.fmean(overlap(weights, room) for room in rooms))
