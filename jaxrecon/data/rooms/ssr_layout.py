"""3D-FRONT (Fu et al. 2021) and Pix3D (Sun et al. 2018), as SSR's authors prepared them."""

import collections
import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrecon.data.folders import find, require_files, shuffled
from jaxrecon.data.masks import read_region
from jaxrecon.data.picture_files import read_rgb
from jaxrecon.data.rooms.arrays import read_array, resized
from jaxrecon.data.rooms.builder import RoomSource
from jaxrecon.data.rooms.priors import prior_file, priors_folder, read_prior
from jaxrecon.data.rooms.records import GRID_SIDE
from jaxrecon.data.source import SPLITS
from jaxrecon.data.text_files import read_json
from jaxrecon.errors import InputError
from jaxrecon.geometry.boxes import Box
from jaxrecon.geometry.cameras import Camera, from_opencv
from jaxrecon.observation import FURNITURE, ObjectTruth, Observation, ObservedObject, Room, region_of

PIX3D = ("table", "sofa", "wardrobe", "tool", "chair", "bookcase", "bed", "desk", "misc")
FROM_OPENGL = np.array([1.0, -1.0, -1.0])
_TO_Y_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
_MASK_MARGIN, _FARTHEST = 100, 1000

type Listed = dict[str, dict[str, str]]  # For each picture, the category of each of its objects' keys.


class _Maps(NamedTuple):
    depth: np.ndarray
    normals: np.ndarray
    masks: Callable[[Mapping[str, Any]], tuple[np.ndarray, np.ndarray]]  # Amodal and visible, of an annotated object.


def read_lists(paths: Iterable[Path], categories: tuple[str, ...]) -> Listed:
    """Of triples: a picture, the key of an object, and its category. A repeated one counts once."""
    listed: Listed = collections.defaultdict(dict)
    for path in paths:
        triples = read_json(path, "a list of [picture, object, category]", lambda x: [(a, b, c) for a, b, c in x])
        for picture, key, category in triples:
            if category not in categories:
                raise InputError(f"{path} has the category {category!r}. The categories are {', '.join(categories)}.")
            listed[str(picture)][str(key)] = category
    return dict(listed)


def front3d(folder: Path, splits: Path | None = None, priors: Path | None = None) -> RoomSource:
    """`splits` holds the lists, and `priors` the depth priors. By default both are looked for in `folder`."""
    root, listed = _open(folder, splits, FURNITURE, "<split>/rgb/, depth/, normal/, segm/, mask/ and annotation/")

    def beside(picture: str, kind: str) -> Path:
        path = root / picture
        suffix = ".json" if kind == "annotation" else ".npy.gz"
        return path.parents[1] / kind / (path.stem.replace("_rgb_", f"_{kind}_") + suffix)

    def maps(picture: str, size: tuple[int, ...]) -> _Maps:
        depth, normals, instances = (_sized(beside(picture, kind), size) for kind in ("depth", "normal", "segm"))
        layers = _sized(beside(picture, "mask"), tuple(side + 2 * _MASK_MARGIN for side in size))
        layers = np.atleast_3d(layers)[_MASK_MARGIN:-_MASK_MARGIN, _MASK_MARGIN:-_MASK_MARGIN]
        return _Maps(
            np.where(depth < _FARTHEST, depth, 0),
            (2 * normals - 1) * FROM_OPENGL,
            lambda x: ((layers == x["obj_id"][0]).any(axis=-1), instances == x["obj_id"][0]),
        )

    layout = _Layout("front3d", root, beside, ("annotation", "depth", "normal", "segm", "mask"), maps)
    return _source(layout, FURNITURE, listed, folder, priors)


def pix3d(folder: Path, splits: Path | None = None, priors: Path | None = None) -> RoomSource:
    """The published validation list is nearly the test list, so a tenth of the training pictures takes its place."""
    root, listed = _open(folder, splits, PIX3D, "img/, annotation/, mask/, depth/ and normal/")
    order, train = shuffled(listed.get("train", {})), listed.get("train", {})
    listed["val"] = {picture: train.pop(picture) for picture in order[: len(order) // 10]}

    def beside(picture: str, kind: str) -> Path:
        suffix = {"annotation": ".json", "mask": ".png"}.get(kind, ".npy.gz")
        return root / kind / Path(*Path(picture).parts[1:]).with_suffix(suffix)

    def maps(picture: str, size: tuple[int, ...]) -> _Maps:
        depth, normals = (
            resized(np.atleast_3d(read_array(beside(picture, kind))), size) for kind in ("depth", "normal")
        )
        mask = read_region(beside(picture, "mask"), (size[1], size[0]), picture)
        # SSR's target, which has no scale. The normals are already in OpenCV's axes.
        normals = 2 * normals / (255 if normals.max() > 2 else 1) - 1
        return _Maps(50 * (1 - depth[..., 0]) + 0.5, normals, lambda _: (mask, mask))

    layout = _Layout("pix3d", root, beside, ("annotation", "depth", "normal", "mask"), maps)
    return _source(layout, PIX3D, listed, folder, priors)


class _Layout(NamedTuple):
    kind: str
    root: Path
    beside: Callable[[str, str], Path]  # A picture's file of another kind.
    kinds: tuple[str, ...]
    maps: Callable[[str, tuple[int, ...]], _Maps]


def _open(
    folder: Path, splits: Path | None, categories: tuple[str, ...], expected: str
) -> tuple[Path, dict[str, Listed]]:
    if not (grids := find(folder, "gt-sdf")):
        raise InputError(f"{folder} is not in SSR's layout. Expected gt-sdf/ beside {expected}.")
    place = splits or folder
    lists = place if any(place.glob("*/*.json")) and (place / "test").is_dir() else find(place, "split")
    if not lists:
        raise InputError(f"{place} has no lists split/<train, val or test>/*.json. Name their folder with --splits.")
    # The lists of single scenes repeat the total one's objects, or add others of the same pictures.
    files = {
        x: sorted(lists.glob(f"{x}/evaluation_total.json")) or sorted(lists.glob(f"{x}/[!.]*.json")) for x in SPLITS
    }
    return grids.parent, {split: read_lists(paths, categories) for split, paths in files.items()}


def _source(
    layout: _Layout, categories: tuple[str, ...], listed: dict[str, Listed], folder: Path, priors: Path | None
) -> RoomSource:
    pictures = {_name(layout, picture): picture for found in listed.values() for picture in found}
    require_files(layout.root / picture for picture in pictures.values())
    require_files(layout.beside(picture, kind) for picture in pictures.values() for kind in layout.kinds)
    priors = priors_folder(folder, priors, map(Path, pictures))

    def room(split: str, name: str, _: int) -> Room:
        image = read_rgb(layout.root / pictures[name])
        prior = read_prior(prior_file(priors, Path(name)), image.shape) if priors else None
        parse = functools.partial(_room, layout, pictures[name], listed[split][pictures[name]], image, prior)
        return read_json(layout.beside(pictures[name], "annotation"), "SSR's camera keys and obj_dict", parse)

    return RoomSource(
        kind=layout.kind,
        categories=categories,
        ids={split: [_name(layout, picture) for picture in found] for split, found in listed.items()},
        room=room,
        grid=lambda shape: _sized(layout.root / "gt-sdf" / shape / "voxels.npy.gz", (GRID_SIDE,) * 3),
        prior=f"files in {priors.name}" if priors else "",
        metric_depth=layout.kind == "front3d",
    )


def _name(layout: _Layout, picture: str) -> str:
    """Pix3D's numbers start again in each category."""
    path = Path(picture)
    return path.stem if layout.kind == "front3d" else f"{path.parent.name}_{path.stem}"


def _room(
    layout: _Layout, picture: str, wanted: Mapping[str, str], image: np.ndarray, prior: Any, notes: Mapping[str, Any]
) -> Room:
    size, objects, truths = image.shape[:2], [], []
    maps, to_y_up = layout.maps(picture, size), _TO_Y_UP if layout.kind == "front3d" else np.eye(3)
    for key, category in wanted.items():
        found = notes["obj_dict"][key]
        shape = f"{category}/{np.ravel(found['model_file_name'])[0]}"
        centroid, stretch = read_json(
            layout.root / "gt-sdf" / shape / "spacing_centroid.json",
            "centroid and none_equal_scale",
            lambda x: (np.reshape(x["centroid"], 3), np.reshape(x["none_equal_scale"], 3)),
        )
        rotation, scale = to_y_up @ found["obj_rot"], np.array(found.get("obj_scale", 1.0))
        box = Box(rotation, rotation @ (centroid * scale) + to_y_up @ np.ravel(found["obj_tran"]), scale / stretch)
        amodal, visible = maps.masks(found)
        if not amodal.any():
            raise InputError(f"The mask of object {key} of {layout.root / picture} is empty.")
        objects.append(ObservedObject(category, box, region_of(amodal), f"{category}_{key}"))
        truths.append(ObjectTruth(shape, np.reshape(found["half_length"], 3), amodal, visible))
    camera = _camera(notes, to_y_up, size, centred=layout.kind == "pix3d")
    observation = Observation(image=image, camera=camera, objects=tuple(objects), prior=prior)
    return Room(observation, tuple(truths), maps.depth, maps.normals)


def _camera(notes: Mapping[str, Any], to_y_up: np.ndarray, size: tuple[int, int], centred: bool) -> Camera:
    pose, lens = (
        FROM_OPENGL[:, None] * np.array(notes["camera_extrinsics"])[:3],
        np.array(notes["camera_intrinsics"], float),
    )
    lens[:2, 2] = (np.array(size[::-1]) - 1) / 2 if centred else lens[:2, 2]
    return from_opencv(pose[:, :3] @ to_y_up.T, pose[:, 3], lens, size)


def _sized(path: Path, size: tuple[int, ...]) -> np.ndarray:
    values = read_array(path)
    if values.shape[: len(size)] != size or np.isnan(values).any():
        raise InputError(f"{path} must hold an array of {size} without NaN, and has the shape {values.shape}.")
    return values
