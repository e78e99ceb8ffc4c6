"""A user's `parts.txt`: the parts' names, and how labels and part masks refer to them."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from PIL import ImageColor

from jaxrecon.data.source import MOST_PARTS
from jaxrecon.data.text_files import read_lines
from jaxrecon.errors import InputError

FILE = "parts.txt"
type Colour = tuple[int, ...]

_GAP = r"[\s,;:]+"
_LINE = re.compile(
    rf"(?:(?P<id>\d+)\.?{_GAP})?(?P<name>[^#]+?)"
    rf"(?:{_GAP}(?:(?P<hex>#[0-9a-fA-F]{{6}})|\(?(?P<rgb>\d+{_GAP}\d+{_GAP}\d+)\)?))?[\s,;]*"
)
_BACKGROUND = ("background", "_background_")


class PartList(NamedTuple):
    """Both maps give 1 + a part's place in `names`, or 0 for the background."""

    names: tuple[str, ...]
    ids: Mapping[int, int] = {}  # Empty if the parts are simply counted.
    colours: Mapping[Colour, int] = {}

    def numbering(self, first: int = 1) -> Mapping[int, int]:
        """`ids`, or else a count from `first`. An id of 0 that is no part's is the background's."""
        return {0: 0} | dict(self.ids or {first + place: 1 + place for place in range(len(self.names))})


def coloured(names: Collection[str], colours: Collection[Colour], background: Colour) -> PartList:
    """Of a published palette."""
    return PartList(tuple(names), colours={colour: code for code, colour in enumerate([background, *colours])})


def read_part_list(path: Path) -> PartList:
    """A line a part: an optional id, the name, and an optional colour as `#ff0000` or `255 0 0`."""
    names: list[str] = []
    ids: list[tuple[int, int]] = []
    colours: list[tuple[Colour, int]] = []
    for line in (line for line in read_lines(path) if not line.startswith("#")):
        fields = _LINE.fullmatch(line)
        if not fields or not any(map(str.isalpha, fields["name"])):
            raise InputError(f"Cannot read the line {line!r} of {path}. Expected such as `seat` or `2 seat #00ff00`.")
        name = fields["name"].strip('"')
        names += [] if name.lower() in _BACKGROUND else [name]
        code = 0 if name.lower() in _BACKGROUND else len(names)
        ids += [(int(fields["id"]), code)] if fields["id"] else []
        colours += [(ImageColor.getrgb(fields["hex"]), code)] if fields["hex"] else []
        colours += [(tuple(map(int, re.split(_GAP, fields["rgb"]))), code)] if fields["rgb"] else []
    if not 1 <= len(names) <= MOST_PARTS or len({name.casefold() for name in names}) < len(names):
        raise InputError(f"{path} must name from 1 to {MOST_PARTS} parts, each once.")
    for what, pairs in (("id", ids), ("colour", colours)):
        given = sum(code > 0 for _, code in pairs)
        if given not in (0, len(names)) or len({key for key, _ in pairs}) < len(pairs):
            raise InputError(f"In {path}, either every part has its own {what}, or none has one.")
    if colours and all(code for _, code in colours):
        colours = [((0, 0, 0), 0), ((255, 255, 255), 0), *colours]  # A part's own colour comes later, and wins.
    return PartList(tuple(names), dict(ids) if any(code for _, code in ids) else {}, dict(colours))
