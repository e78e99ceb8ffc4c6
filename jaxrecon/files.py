"""The small JSON files that describe data sets and runs."""

import itertools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cattrs

from jaxrecon.errors import InputError

FORMAT = 1
type PathLike = str | os.PathLike[str]


def absolute(path: PathLike) -> Path:
    """With `~` expanded, so that a later change of directory does not move it."""
    return Path(path).expanduser().resolve()


def is_vacant(folder: Path) -> bool:
    """Whether `folder` is missing, or holds only hidden files such as `.DS_Store`."""
    return not folder.exists() or (folder.is_dir() and all(entry.name.startswith(".") for entry in folder.iterdir()))


def write_description(path: Path, fields: dict[str, Any]) -> None:
    """Replaces `path` whole or not at all."""
    draft = path.with_name(f".{path.name}.partial")
    draft.write_text(json.dumps({"format": FORMAT, **fields}, indent=2) + "\n", encoding="utf-8")
    draft.replace(path)


def read_description[Parsed](path: Path, what: str, maker: str, parse: Callable[[dict[str, Any]], Parsed]) -> Parsed:
    """Reads the file that marks a folder as a `what`, which the command `maker` makes."""
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}. Make a {what} with `{maker}`.")
    if not path.is_file():
        raise InputError(f"{path.parent} is not a {what}: it has no {path.name}. Make one with `{maker}`.")
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields["format"]) != FORMAT:
            raise InputError(f"{path} has format {version}, and this jaxrecon reads format {FORMAT}. Upgrade jaxrecon.")
        return parse(fields)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, cattrs.BaseValidationError) as error:
        cause = "; ".join(cattrs.transform_error(error))
        raise InputError(f"{path} is damaged, or was not written by jaxrecon ({cause}).") from error


def distinct_names(stems: list[str]) -> list[str]:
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
