"""`jaxrecon reconstruct`."""

import collections
import itertools
from collections.abc import Sequence
from pathlib import Path

from jaxrecon.data.photographs import frame_picture
from jaxrecon.data.picture_files import picture_suffixes
from jaxrecon.errors import InputError
from jaxrecon.files import PathLike, absolute
from jaxrecon.verbs.model import load

_SHEET_SUFFIX = ".sheet.png"


def reconstruct(run: PathLike, images: Sequence[PathLike], out: PathLike, masks: PathLike | None = None) -> list[Path]:
    """Writes `out/<stem>.glb` and `out/<stem>.sheet.png` for each picture, and returns the GLBs' paths.

    Every picture is read before anything is written.

    Args:
        images: Files, or folders of pictures.
        masks: One picture's mask, or a folder with a mask of the same stem for each picture.
    """
    model, folder = load(run), absolute(out)
    files = [file for entry in map(Path, images) for file in _expand(entry.expanduser())]
    mask_files = [None] * len(files) if masks is None else _masks_for(files, absolute(masks))
    framings = [frame_picture(file, mask, model.data) for file, mask in zip(files, mask_files, strict=True)]
    written = []
    for stem, result in zip(
        _distinct([file.stem for file in files]), map(model.reconstruct_best, framings), strict=True
    ):
        written.append(result.save(folder / f"{stem}.glb"))
        result.sheet().save(folder / f"{stem}{_SHEET_SUFFIX}")
    return written


def _expand(entry: Path) -> list[Path]:
    """A file, or the pictures in a folder, without clutter and without sheets written earlier."""
    if not entry.is_dir():
        return [entry]
    files = [file for file in sorted(entry.iterdir()) if file.suffix.lower() in picture_suffixes()]
    files = [file for file in files if not file.name.startswith(".") and not file.name.endswith(_SHEET_SUFFIX)]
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


def _distinct(stems: list[str]) -> list[str]:
    """Numbers repeats from 2. Case does not count, since many file systems ignore it."""
    taken, seen, names = {stem.casefold() for stem in stems}, set(), []
    for stem in stems:
        name = stem
        if stem.casefold() in seen:
            name = next(f"{stem}-{n}" for n in itertools.count(2) if f"{stem}-{n}".casefold() not in taken)
        seen.add(stem.casefold())
        taken.add(name.casefold())
        names.append(name)
    return names
