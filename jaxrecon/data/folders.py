"""Finding things in users' folders: a layout's root, files by name, a category and the splits."""

import collections
import hashlib
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from jaxrecon.data.source import SPLITS
from jaxrecon.data.text_files import read_lines
from jaxrecon.errors import InputError, warn


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def find(folder: Path, name: str) -> Path | None:
    """The file or folder of that name in `folder`, or under one or two wrapping folders."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}." + (" Unpack it first." if folder.is_file() else ""))
    for wrapping in ("", "*/", "*/*/"):
        found = [
            x for x in sorted(folder.glob(wrapping + name)) if not any(map(_is_clutter, x.relative_to(folder).parts))
        ]
        if len(found) > 1:
            raise InputError(f"{folder} holds both {found[0]} and {found[1]}. Name the folder of one of them.")
        if found:
            return found[0]
    return None


def files_under(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """By path from `folder`, without the suffix. Clutter is left out."""
    files: dict[str, Path] = {}
    for parent, children, names in os.walk(folder, followlinks=True):
        children[:] = sorted(child for child in children if not _is_clutter(child))
        for path in (Path(parent, name) for name in sorted(names) if not _is_clutter(name)):
            if path.suffix.lower() in suffixes:
                name = path.relative_to(folder).with_suffix("").as_posix()
                if files.setdefault(name, path) != path:
                    raise InputError(f"{files[name]} and {path} differ only in their suffix. Rename or remove one.")
    return files


def require_files(paths: Iterable[Path]) -> None:
    """Before any work starts."""
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{len(missing)} files that the lists name are missing, such as {missing[0]}.")


def choose_category(available: Collection[str], wanted: str | None, where: Path) -> str:
    """`wanted`, in any case, or else the only one."""
    if wanted is None and len(available) == 1:
        return next(iter(available))
    if wanted is None or wanted.lower() not in available:
        problem = "Choose a category with --category" if wanted is None else f"Unknown category {wanted!r}"
        raise InputError(f"{problem}. Available in {where}: {', '.join(sorted(available)) or 'none'}.")
    return wanted.lower()


def shuffled(names: Iterable[str]) -> list[str]:
    """In an order that depends only on the names."""
    return sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())


def seeded_splits(names: Collection[str]) -> dict[str, list[str]]:
    """A tenth each for validation and for testing."""
    order, held = shuffled(names), max(len(names) // 10, len(names) >= 3)
    return {"train": order[2 * held :], "val": order[:held], "test": order[held : 2 * held]}


def named(entry: str, names: Collection[str], where: Path) -> str:
    """The name that an entry of a user's list means, with or without its suffix."""
    entry = entry.strip().replace("\\", "/").removeprefix("./")
    for name in (entry, entry.rpartition(".")[0]):
        if name in names:
            return name
    raise InputError(f"{where} names {entry!r}, which was not found. Expected names such as {next(iter(names))!r}.")


def users_splits(folder: Path, names: Collection[str]) -> Mapping[str, list[str]]:
    """From `train.txt`, `val.txt` and `test.txt`. Without the first, the rest trains; without any, `seeded_splits`."""
    lists = {split: folder / f"{split}.txt" for split in SPLITS}
    splits = {
        split: list(dict.fromkeys(named(line, names, path) for line in read_lines(path)))
        for split, path in lists.items()
        if path.is_file()
    }
    if not splits:
        return seeded_splits(names)
    counts = collections.Counter(name for listed in splits.values() for name in listed)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"{repeated[0]!r} is in two of the split lists in {folder}. Keep it in one.")
    rest = shuffled(name for name in names if name not in counts)
    if rest and "train" in splits:
        warn(f"{len(rest)} objects are in no split list, and are left out, such as {rest[0]!r}.")
    return {"train": rest} | splits
