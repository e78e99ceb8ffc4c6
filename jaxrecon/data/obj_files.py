"""Wavefront OBJ. trimesh's reader reorders polygons and misreads relative indices, so labels could not follow."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxrecon.data.picture_files import decode, on_white
from jaxrecon.data.source import Paint
from jaxrecon.errors import InputError, warn

TEXTURE_SIDE = 512
GREY = (0.7, 0.7, 0.7)


class Obj(NamedTuple):
    """Triangles in the order of the file's polygons."""

    vertices: Float[np.ndarray, "v 3"]
    faces: Int[np.ndarray, "f 3"]
    polygon_of: Int[np.ndarray, " f"]
    groups: list[tuple[str, ...]]
    group_of: Int[np.ndarray, " f"]
    paint: Paint | None


def _statements(path: Path) -> list[list[str]]:
    """Each line's keyword and the rest. Comments and material names come in any encoding."""
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("\\\n", " ")
    return [[*line.split(maxsplit=1), ""] for line in map(str.strip, text.splitlines()) if line]


def read_obj(path: Path) -> Obj:
    """Raises `ValueError` or `IndexError` for a damaged file."""
    points: list[list[str]] = []
    uvs: list[list[str]] = []
    rows, libraries, polygons = [], [], 0
    groups: dict[tuple[str, ...], int] = {}
    materials, material, group, owner = {"": 0}, 0, "", ""
    for keyword, rest, *_ in _statements(path):
        if keyword == "v":
            points.append(rest.partition("#")[0].split())
        elif keyword == "vt":
            uvs.append([*rest.split(), "0"][:2])
        elif keyword == "f":
            corners = [_corner(word, len(points), len(uvs)) for word in rest.partition("#")[0].split()]
            place = polygons, groups.setdefault((group, owner), len(groups)), material
            rows += [(*corners[0], *corners[k], *corners[k + 1], *place) for k in range(1, len(corners) - 1)]
            polygons += 1
        elif keyword == "g":
            group = "" if rest in ("default", "(null)", "off") else rest
        elif keyword == "o":
            group, owner = "", rest
        elif keyword == "usemtl":
            material = materials.setdefault(rest, len(materials))
        elif keyword == "mtllib":
            libraries.append(_beside(path, rest))
    table = np.array(rows, np.int64).reshape(-1, 9)
    faces, (polygon_of, group_of, material_of) = table[:, 0:6:2], table[:, 6:].T
    vertices = np.array([point[:3] for point in points], np.float64).reshape(len(points), 3)
    uv = np.array([*uvs, ["0", "0"]], np.float32)[table[:, 1:6:2]]
    paint = _paint(libraries, list(materials), material_of, uv, (table[:, 1:6:2] >= 0).all(axis=1))
    if paint is None and points and all(len(point) >= 6 for point in points):
        colours = np.array([point[3:6] for point in points], np.float32)
        colours /= 255 if colours.max() > 1 else 1
        paint = Paint(np.concatenate([colours[faces], uv], axis=-1), np.full(len(faces), -1), [])
    return Obj(vertices, faces, polygon_of, [tuple(filter(None, names)) for names in groups], group_of, paint)


def _corner(word: str, points: int, uvs: int) -> tuple[int, int]:
    """Rows of the vertices and of the UVs, or -1. A negative index counts back from those read so far."""
    first, _, rest = word.partition("/")
    point, uv = int(first), int(rest.partition("/")[0] or 0)
    return point + points if point < 0 else point - 1, uv + uvs if uv < 0 else uv - 1


def _beside(path: Path, name: str) -> Path:
    return path.parent / name.strip('"').replace("\\", "/")


def _paint(
    libraries: list[Path], used: list[str], material_of: np.ndarray, uv: np.ndarray, mapped: np.ndarray
) -> Paint | None:
    colours, files = {}, {}
    for library in libraries:
        if not library.is_file():
            warn(f"The materials {library} are missing. The geometry is kept.")
            continue
        name = ""
        for keyword, rest, *_ in _statements(library):
            if keyword == "newmtl":
                name = rest
            elif keyword == "Kd":
                colours[name] = np.resize(np.array(rest.split()[:3], np.float32), 3)
            elif keyword.lower() == "map_kd" and name in used:
                files[name] = _beside(library, rest.split()[-1] if rest.startswith("-") else rest)
    if not any(name in colours or name in files for name in used):
        return None
    textures = {}
    for file in dict.fromkeys(files.values()):
        try:
            textures[file] = on_white(decode(file, str(file)), TEXTURE_SIDE)[0]
        except InputError as error:
            warn(f"{error} The geometry is kept, without that texture.")
    places = {file: place for place, file in enumerate(textures)}
    texture_of = np.where(mapped, np.array([places.get(files.get(name, Path()), -1) for name in used])[material_of], -1)
    plain = np.array([colours.get(name, GREY) for name in used], np.float32)[material_of]
    # Exporters write anything from black to white as the colour of a textured material.
    corners = np.broadcast_to(np.where(texture_of[:, None] >= 0, 1, plain)[:, None], (len(uv), 3, 3))
    return Paint(np.concatenate([corners, np.nan_to_num(uv)], axis=-1), texture_of, list(textures.values()))
