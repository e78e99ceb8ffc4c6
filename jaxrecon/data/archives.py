"""The Partonomic authors' archives of rendered ShapeNetPart and PartNet objects."""

import dataclasses
import functools
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from jaxrecon.data.folders import choose_category, require_files
from jaxrecon.data.masks import UNSURE, read_parts
from jaxrecon.data.part_list import Colour, PartList, coloured
from jaxrecon.data.photographs import Cutout, joined
from jaxrecon.data.picture_files import decode, on_white
from jaxrecon.data.source import SPLITS, Source, Views
from jaxrecon.data.text_files import read_lines, read_numbers, read_text
from jaxrecon.data.views import VIEWS, ring_of_cameras
from jaxrecon.errors import InputError, warn
from jaxrecon.geometry.cameras import Camera
from jaxrecon.geometry.points import LabelledPoints, quarter_turns
from jaxrecon.parallel import map_in_threads

TABLE = "metadata.yaml"
PARTNET_POINTS, PARTNET_LABELS = "sample-points-all-pts-nor-rgba-10000.txt", "sample-points-all-label-10000.txt"
_COLOURS = ((255, 0, 0), (0, 0, 255), (0, 255, 0))
_WHITE = (255, 255, 255)


@dataclasses.dataclass(frozen=True)
class _Archive:
    """What the two layouts share."""

    root: Path
    key: str  # The category's folder.
    mask_folder: str
    list_name: str

    @functools.cached_property
    def ids(self) -> dict[str, list[str]]:
        lists = {split: self.root / "category" / self.key / self.list_name.format(split) for split in SPLITS}
        ids = {x: list(dict.fromkeys(read_lines(path))) for x, path in lists.items() if x == "train" or path.exists()}
        require_files(path for names in ids.values() for name in names for path in self.files(name, VIEWS - 1))
        return ids

    @functools.cached_property
    def poses(self) -> np.ndarray:
        """From the frame that the stored points have after one quarter turn."""
        matrices = np.stack(_arrays(self.root / "cameras.npz", [f"world_mat_{view}" for view in range(VIEWS)]))
        return np.concatenate([matrices[:, :3, :3] @ quarter_turns(-1), matrices[:, :3, 3:]], axis=2).astype(np.float32)

    def files(self, name: str, view: int) -> list[Path]:
        return [self.root / kind / self.key / name / f"{view:04d}.png" for kind in ("images", self.mask_folder, "part")]

    def cutout(self, parts: PartList, name: str, view: int) -> Cutout:
        image, mask, part = self.files(name, view)
        pixels, coverage = (on_white(decode(path, str(path)))[0] for path in (image, mask))
        if coverage.shape != pixels.shape or pixels.shape[0] != pixels.shape[1]:
            raise InputError(f"{image} and {mask} must be squares of one size.")
        size = len(pixels), len(pixels)
        return Cutout(pixels, coverage[..., 0], read_parts(part, size, str(image), parts), size)

    def views(self, parts: PartList, name: str, size: int) -> Views:
        cutouts = [self.cutout(parts, name, view) for view in range(VIEWS)]
        pose: dict[str, Any] = {"rotation": self.poses[..., :3], "translation": self.poses[..., 3]}
        camera = dataclasses.replace(ring_of_cameras(size), **pose)
        return joined([cutout.views([cutout.whole()], size) for cutout in cutouts])._replace(cameras=camera)


def _arrays(path: Path, names: Sequence[str]) -> list[np.ndarray]:
    try:
        with np.load(path) as file:
            return [file[name] for name in names]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {names[0]} to {names[-1]} from {path}: {error}") from error


def _category(table: Path, wanted: str | None, known: Collection[str], shapenet: Path | None) -> tuple[str, str]:
    """Its name and its folder."""
    if shapenet:
        raise InputError(f"{table.parent} is already rendered, and takes no --shapenet.")
    text = read_text(table)
    try:
        # Every scalar as text: 03001627 is not an octal number.
        entries = yaml.load(text, yaml.BaseLoader).items()
        aliases = {key: [x.strip().lower() for x in (*entry["name"].split(","), key)] for key, entry in entries}
    except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"Cannot read {table} ({error}). Expected a record with a `name` for each category."
        ) from error
    present = {key: names for key, names in aliases.items() if (table.parent / "category" / key).is_dir()}
    keys = {name: key for key, names in present.items() for name in names if name in known}
    wanted = next((name for name, key in keys.items() if (wanted or "").lower() in aliases[key]), wanted)
    category = choose_category(keys, wanted, table)
    return category, keys[category]


def _checked(points: np.ndarray, labels: np.ndarray, known: Collection[int], path: Path) -> LabelledPoints:
    if points.shape != (labels.size, 3) or not labels.size or not np.isfinite(points).all():
        raise InputError(f"{path} must have one label for each finite point, not {labels.size} for {len(points)}.")
    if unknown := np.setdiff1d(labels, list(known)).tolist():
        raise InputError(f"{path} has the label {unknown[0]:g}, but this category's are {sorted(known)}.")
    return LabelledPoints(points.astype(np.float64), np.searchsorted(sorted(known), labels.ravel()))


def shapenetpart_archive(
    table: Path, category: str | None, shapenet: Path | None, part_names: Mapping[str, tuple[str, ...]]
) -> Source:
    """`ShapeNetPart.zip`, unpacked."""
    category, key = _category(table, category, part_names, shapenet)
    archive, names = _Archive(table.parent, key, "masks", "new_{}.lst"), part_names[category]
    parts = coloured(names, (*_COLOURS, (200, 0, 255))[: len(names)], _WHITE)

    def truth(name: str) -> LabelledPoints:
        path = archive.root / "ground" / key / name / "pointcloud.npz"
        points, labels = _arrays(path, ["points", "labels"])
        cloud = _checked(points, labels, range(len(names)), path)
        return cloud._replace(points=cloud.points @ quarter_turns(1).T)

    views = functools.partial(archive.views, parts)
    return Source(kind="shapenetpart", category=category, part_names=names, ids=archive.ids, views=views, truth=truth)


def partnet_archive(table: Path, category: str | None, shapenet: Path | None, known: Collection[str]) -> Source:
    """`PartNet.zip`, unpacked. It does not name its parts, so they are those that occur, by number."""
    category, key = _category(table, category, known, shapenet)
    archive = _Archive(table.parent, key, "mask", "{}.txt")
    colours: tuple[Colour, ...] = (*_COLOURS, (128, 0, 128))
    ground = archive.root / "ground" / key
    folders = {x: ground / split / x / "point_cloud" for split in SPLITS[1:] for x in archive.ids.get(split, ())}

    def labels_of(name: str) -> set[int]:
        if name in folders:
            return set(read_numbers(folders[name] / PARTNET_LABELS, 1).astype(int).ravel().tolist()) & {0, 1, 2, 3}
        codes = [archive.cutout(coloured("0123", colours, _WHITE), name, view).parts for view in range(0, VIEWS, 6)]
        # Fewer pixels than this may be blends.
        return set((np.flatnonzero(np.bincount(np.ravel(codes), minlength=256)[1:UNSURE] >= 16)).tolist())

    present = sorted(set().union(*map_in_threads(labels_of, [x for names in archive.ids.values() for x in names])))
    codes = {colour: present.index(label) + 1 if label in present else UNSURE for label, colour in enumerate(colours)}
    parts = PartList(tuple(f"part {label}" for label in present), colours={_WHITE: 0, **codes})

    def cloud(name: str) -> LabelledPoints:
        points, labels = read_numbers(folders[name] / PARTNET_POINTS, 10, 9), folders[name] / PARTNET_LABELS
        return _checked(points[:, :3], read_numbers(labels, 1), present, labels)

    views = functools.partial(archive.views, parts)
    turn = _turn_into_masks(cloud, views, list(folders)[:16]) if folders else None
    return Source(
        kind="partnet",
        category=category,
        part_names=parts.names,
        ids=archive.ids,
        views=views,
        truth=lambda name: cloud(name).normalised(turn) if name in folders else None,
    )


def _turn_into_masks(
    cloud: Callable[[str], LabelledPoints], views: Callable[[str, int], Views], names: Sequence[str]
) -> np.ndarray:
    """The quarter turn that puts the points inside the masks. The authors' loader leaves theirs in another frame."""
    size, inside = 64, np.zeros(4)
    for name in names:
        points, (_, masks, _, camera) = cloud(name), views(name, size)
        assert isinstance(camera, Camera)
        for count in range(4):
            pixels = np.asarray(camera.project(points.normalised(quarter_turns(count)).points[::10]))
            column, row = np.moveaxis(pixels[..., :2].astype(int).clip(0, size - 1), -1, 0)
            inside[count] += (masks[np.arange(VIEWS)[:, None], row, column] > 0).mean() / len(names)
    if inside.max() < 0.9:
        warn(f"Only {inside.max():.0%} of the true points project inside the masks. Trust only the scores after ICP.")
    return quarter_turns(int(inside.argmax()))
