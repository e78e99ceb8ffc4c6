"""Reads one split of a data set of rooms."""

import functools
from collections.abc import Callable

import grain
import numpy as np

from jaxrecon.data.batches import ALL, CACHE_BYTES, Batch, shuffled_rows
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.rooms.records import GRID_SIDE, room_in
from jaxrecon.errors import InputError
from jaxrecon.observation import Grid, Item, Room

_BYTES_A_PIXEL = 24  # Of a decoded room with five objects.


class RoomSplit:
    """Its rooms and their objects, by position. The ones read last stay decoded, in up to 4 GiB."""

    def __init__(self, dataset: Dataset, split: str) -> None:
        if not dataset.info.rooms:
            raise InputError(f"{dataset.folder} holds single objects, and not rooms.")
        self._views, self._objects = dataset.views(split), dataset.objects(split)
        self._index = dataset.table("objects", split, undecoded=["mask"])
        self._shapes = () if split in dataset.info.splits_without_truth else dataset.table("shapes", split)
        self.room_count, self.item_count = len(self._views), len(self._objects)
        share = CACHE_BYTES // 2
        self._decoded = functools.lru_cache(share // (_BYTES_A_PIXEL * dataset.info.image_size**2))(self._decode)
        self._grid = functools.lru_cache(share // (4 * GRID_SIDE**3))(lambda row: Grid(self._shapes[row]["sdf"]))
        self._view_of = functools.cache(lambda row: int(self._index[row]["views"][0]))

    def _decode(self, row: int) -> tuple[str, int, Room]:
        view = self._views[row]
        places = view["objects"].tolist()
        return view["id"].decode(), places[0], room_in(view, [self._objects[place] for place in places])

    def room(self, row: int) -> tuple[str, Room]:
        """With its name."""
        return self._decoded(row)[::2]

    def item(self, row: int) -> tuple[str, Item]:
        """With its name. A room's objects lie together."""
        name, first, room = self._decoded(self._view_of(row))
        grid = self._grid(int(room.truths[row - first].shape))
        return f"{name}/{room.observation.objects[row - first].name}", Item(room, row - first, grid)

    def objects(self) -> list[tuple[str, str]]:
        """The name and the category of each, without reading their rooms."""
        return [(record["id"].decode(), record["category"].decode()) for record in self._index]

    def room_names(self) -> list[str]:
        """Without reading the rooms."""
        return list(dict.fromkeys(name.rpartition("/")[0] for name, _ in self.objects()))

    def batches(
        self, example: Callable[[Item, np.random.Generator], Batch], size: int, seed: int, share: slice = ALL
    ) -> grain.MapDataset[Batch]:
        """Endless batches of what `example` draws from each item. Batch i depends only on i."""

        def assemble(index: int, rows: np.ndarray) -> Batch:
            placed = list(enumerate(rows.tolist()))[share]
            examples = [example(self.item(row)[1], np.random.default_rng((seed, index, at))) for at, row in placed]
            return {key: np.stack([x[key] for x in examples]) for key in examples[0]}

        return shuffled_rows(self.item_count, size, seed).map_with_index(assemble)
