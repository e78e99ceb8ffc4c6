"""`jaxrecon reconstruct`."""

import collections
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from jaxrecon.data.builders import check_size
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.photographs import frame_picture
from jaxrecon.data.picture_files import picture_suffixes
from jaxrecon.data.rooms.split import RoomSplit
from jaxrecon.errors import InputError
from jaxrecon.export.mesh_files import TEXTURE_SUFFIX
from jaxrecon.files import PathLike, absolute, distinct_names
from jaxrecon.observation import Observation
from jaxrecon.parallel import map_in_threads
from jaxrecon.training.checkpoints import Choice
from jaxrecon.verbs.model import Model, Reconstruction, load
from jaxrecon.verbs.scenes import RESOLUTION, SHEET_SIDE, Scene
from jaxrecon.verbs.scores import file_stem

_SHEET_SUFFIX = ".sheet.png"
_FORMATS = {"glb": ".glb", "obj": ".obj", "ply": ".ply", "gif": ".turntable.gif"}  # A picture may be <stem>.gif.
_OWN_PICTURES = (_SHEET_SUFFIX, TEXTURE_SUFFIX, _FORMATS["gif"])

type Results = Iterator[tuple[str, Reconstruction | Scene, Callable[[], Image.Image]]]


def reconstruct(
    run: PathLike,
    images: Sequence[PathLike],
    out: PathLike,
    masks: PathLike | None = None,
    *,
    checkpoint: Choice = "newest",
    formats: Sequence[str] = ("glb",),
    posed: bool = False,
    **room_options: Any,
) -> list[Path]:
    """Writes `out/<stem>.glb` and `out/<stem>.sheet.png` for each picture, and returns the meshes' paths.

    Every picture is read before anything is written.

    Args:
        images: Files, or folders of pictures. For a model of rooms: one photograph, or one data set.
        masks: One picture's mask, or a folder with a mask of the same stem for each picture. For a room: a folder with
            a mask for each object, named like `chair_1.png`.
        checkpoint: As for `load`.
        formats: Any of `glb`, `obj`, `ply` and `gif`.
        posed: Whether single objects are turned as their pictures show them, and not upright.
        room_options: Those of `scenes_of`.
    """
    if isinstance(formats, str) or not set(formats) <= set(_FORMATS):
        raise InputError(f"The formats must be a list of any of {', '.join(_FORMATS)}, got {formats!r}.")
    model, folder = load(run, checkpoint), absolute(out)
    if not images:
        raise InputError("Name at least one picture.")
    if model.data.rooms and posed:
        raise InputError("The option posed applies only to a model of single objects.")
    if model.data.rooms:
        results = scenes_of(model, images, masks, **room_options)
    elif room_options:
        raise InputError(f"The option {min(room_options)} applies only to a model of rooms.")
    else:
        results = _meshes_of(model, images, masks)

    def write(stem: str, result: Reconstruction | Scene, sheet: Callable[[], Image.Image]) -> list[Path]:
        options = {"posed": True} if posed else {}
        paths = [result.save(folder / f"{stem}{_FORMATS[kind]}", **options) for kind in formats]
        sheet().save(folder / f"{stem}{_SHEET_SUFFIX}")
        return paths

    # The first goes alone, so that the threads do not each compile the same code.
    written = write(*next(results))
    return written + [path for paths in map_in_threads(lambda row: write(*row), results) for path in paths]


def _meshes_of(model: Model, images: Sequence[PathLike], masks: PathLike | None) -> Results:
    files = [file for entry in map(Path, images) for file in _expand(entry.expanduser())]
    mask_files = [None] * len(files) if masks is None else _masks_for(files, absolute(masks))
    framings = [frame_picture(file, mask, model.data) for file, mask in zip(files, mask_files, strict=True)]
    for stem, framing in zip(distinct_names([file.stem for file in files]), framings, strict=True):
        yield stem, (result := model.reconstruct_best(framing)), result.sheet


def scenes_of(
    model: Model,
    images: Sequence[PathLike],
    masks: PathLike | None,
    *,
    objects: PathLike | None = None,
    prior: PathLike | None = None,
    depth_model: str | None = None,
    split: str = "test",
    room: str = "",
    resolution: int = RESOLUTION,
    coloured: bool = True,
    view_size: int = SHEET_SIDE,
) -> Results:
    """Each room's name, its scene, and the function that draws its views. Prints what had to be assumed.

    Args:
        objects: For a photograph: a JSON file with each object's category and 2D box, and whatever else is known.
        prior: For a photograph: its relative inverse depth, as a `.npy` file or a grey picture.
        depth_model: For a photograph: an ONNX estimator that makes the prior.
        split: For a data set: whose rooms are reconstructed.
        room: For a data set: only the rooms with this in their name.
        view_size: The longer side of each view, in pixels.
    """
    if len(images) != 1:
        raise InputError(f"A model of rooms takes one photograph or one data set at a time, got {len(images)}.")
    check_size(view_size)
    path = absolute(images[0])
    observations: Iterable[tuple[str, Observation]]
    if path.is_dir():
        if objects or masks or prior or depth_model:
            raise InputError(f"{path} is a folder, so it is read as a data set, which has its own boxes and priors.")
        found = RoomSplit(Dataset(path), split)
        rows = [row for row, name in enumerate(found.room_names()) if room in name]
        if not rows:
            raise InputError(f"No {split} room of {path} has {room!r} in its name. The first is {found.room(0)[0]!r}.")
        observations = ((name, read.observation) for name, read in map(found.room, rows))
    elif described := bool(objects) != bool(masks) and (objects or masks):
        observations = [(path.stem, model.observe(path, described, prior=prior, depth_model=depth_model))]
    else:
        raise InputError("Say what is in the photograph, with either --objects FILE.json or --masks DIR.")
    for name, observation in observations:
        scene = model.reconstruct(observation, resolution=resolution, coloured=coloured)
        for assumption in observation.assumptions:
            print(f"Assumed: {assumption}", file=sys.stderr)
        yield file_stem(name), scene, functools.partial(scene.sheet, side=view_size)


def _expand(entry: Path) -> list[Path]:
    """A file, or the pictures in a folder, without clutter and without those written earlier."""
    if not entry.is_dir():
        return [entry]
    files = [file for file in sorted(entry.iterdir()) if file.suffix.lower() in picture_suffixes()]
    files = [file for file in files if not file.name.startswith(".") and not file.name.endswith(_OWN_PICTURES)]
    if not files:
        raise InputError(f"The folder {entry} holds no pictures.")
    return files


def _masks_for(files: list[Path], masks: Path) -> list[Path]:
    if not masks.is_dir():
        if len(files) > 1:
            raise InputError(f"For {len(files)} pictures --masks must be a folder, and {masks} is not one.")
        return [masks]
    by_stem, pictures = collections.defaultdict(list), {file.resolve() for file in files}
    for mask in _expand(masks):
        if mask.resolve() not in pictures:
            by_stem[mask.stem].append(mask)
    for stem, count in collections.Counter(file.stem for file in files).items():
        if count > 1:
            raise InputError(f"{count} pictures have the stem {stem!r}, so masks cannot be matched with them by name.")
        if len(by_stem[stem]) != 1:
            raise InputError(f"{masks} must hold one mask with the stem {stem!r}, and holds {len(by_stem[stem])}.")
    return [by_stem[file.stem][0] for file in files]
