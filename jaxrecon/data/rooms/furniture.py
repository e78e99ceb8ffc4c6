"""What stands in generated rooms: procedural furniture or the user's meshes, and their signed distance grids."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import igl
import numpy as np
from jaxtyping import Float
from scipy import ndimage

from jaxrecon.data.folders import files_under, users_splits
from jaxrecon.data.mesh_files import SUFFIXES, read_mesh
from jaxrecon.data.meshes import upright
from jaxrecon.data.procedural import Pieces, assembled, chair, legs, slab, table
from jaxrecon.data.rooms.records import GRID_SIDE
from jaxrecon.data.source import LabelledMesh, generator_for
from jaxrecon.errors import InputError
from jaxrecon.geometry.boxes import FILL
from jaxrecon.geometry.points import quarter_turns
from jaxrecon.observation import FURNITURE

THICKENING = 0.025  # In cube units. As in SSR's grids, it keeps sheets and wires from falling between the nodes.
_LONGEST_SIDES = dict(zip(FURNITURE, (1.3, 2.0, 1.3, 0.6, 0.9, 1.8, 2.1, 1.3, 1.2), strict=True))  # In metres.
_TABLE_HEIGHT = 0.8
_SIDES = (-1, 1)


class Catalogue(NamedTuple):
    """Shapes, named `<category>/<anything>`. No split has another's."""

    categories: tuple[str, ...]
    names: Mapping[str, Sequence[str]]  # By split.
    mesh: Callable[[str], LabelledMesh]  # In the unit cube, y-up and facing +z.


def size_in_metres(category: str, mesh: LabelledMesh) -> Float[np.ndarray, " 3"]:
    """With the mesh's proportions, and as large as is usual for the category."""
    size = 2 * half_size_of(mesh) * _LONGEST_SIDES.get(category, 1.0)
    return size * min(1, _TABLE_HEIGHT / size[1]) if category in ("table", "desk") else size


def _block(x: tuple[float, float], y: tuple[float, float], z: tuple[float, float]) -> tuple[np.ndarray, ...]:
    """The arguments of `slab` for a box between these bounds."""
    bounds = np.array([x, y, z])
    return bounds.mean(axis=1), bounds.mean(axis=1), np.ptp(bounds, axis=1) / 2


def _sofa(rng: np.random.Generator) -> Pieces:
    depth, width, seat = rng.uniform(0.38, 0.5), rng.uniform(0.7, 1.15), rng.uniform(0.32, 0.5)
    lift, top, thick = rng.choice([0, rng.uniform(0.1, 0.22)]), rng.uniform(0.7, 1), rng.uniform(0.12, 0.3)
    yield "seat", slab(*_block((-depth, depth), (lift, seat), (-width, width)))
    yield "back", slab(*_block((-depth, thick - depth), (seat, top), (-width, width)))
    yield from legs(rng, depth, width, lift) if lift else ()
    rest, arm = rng.uniform(seat + 0.12, top), rng.uniform(0.08, 0.25)
    for side in _SIDES if rng.random() < 0.7 else ():
        yield "arm", slab(*_block((-depth, depth), (seat, rest), (side * width, side * (width - arm))))
    if rng.random() < 0.3:
        side, reach = rng.choice(_SIDES), rng.uniform(0.4, 0.8)
        yield "seat", slab(*_block((depth, depth + reach), (0, seat), (side * width, side * (width - 0.65))))


def _bed(rng: np.random.Generator) -> Pieces:
    width, top, head = rng.uniform(0.45, 0.95), rng.uniform(0.35, 0.65), rng.uniform(0.8, 1.3)
    lift = rng.choice([0, rng.uniform(0.12, 0.25)])
    yield "mattress", slab(*_block((-1, 1), (lift, top), (-width, width)))
    yield "frame", slab(*_block((-1 - rng.uniform(0.06, 0.2), -1), (0, head), (-width, width)))
    yield from legs(rng, 1, width, lift) if lift else ()
    if rng.random() < 0.4:
        yield "frame", slab(*_block((1, 1.07), (0, rng.uniform(top + 0.1, head)), (-width, width)))
    for side in _SIDES if rng.random() < 0.6 else ():
        yield "pillow", slab(*_block((-0.95, -0.6), (top, top + 0.15), (0.1 * side * width, 0.85 * side * width)))


def _cabinet(rng: np.random.Generator) -> Pieces:
    depth, width, top = rng.uniform(0.18, 0.28), rng.uniform(0.3, 0.7), rng.uniform(0.55, 1.1)
    lift = rng.choice([0, top * rng.uniform(0.15, 0.55)], p=[0.3, 0.7])
    niche = rng.choice([0, (top - lift) * rng.uniform(0.3, 0.6)])
    yield "body", slab(*_block((-depth, depth), (lift, top - niche), (-width, width)))
    yield from legs(rng, depth, width, lift) if lift else ()
    if niche:
        yield "top", slab(*_block((-depth, depth), (top - 0.04, top), (-width, width)))
        for side in _SIDES:
            yield "body", slab(*_block((-depth, depth), (top - niche, top), (side * width, side * (width - 0.04))))


def _bookshelf(rng: np.random.Generator) -> Pieces:
    depth, width, top = rng.uniform(0.15, 0.22), rng.uniform(0.3, 0.7), rng.uniform(1.2, 2)
    for level in np.linspace(0, top, rng.integers(3, 7)):
        yield "shelf", slab(*_block((-depth, depth), (level, level + 0.04), (-width, width)))
    for place in np.linspace(-width, width, rng.choice([2, 3], p=[0.7, 0.3])):
        yield "frame", slab(*_block((-depth, depth), (0, top + 0.04), (place - 0.02, place + 0.02)))
    if rng.random() < 0.5:
        yield "back", slab(*_block((-depth, 0.02 - depth), (0, top), (-width, width)))


_MAKERS = {"chair": chair, "table": table, "sofa": _sofa, "bed": _bed, "cabinet": _cabinet, "bookshelf": _bookshelf}


def procedural_catalogue(counts: Mapping[str, int]) -> Catalogue:
    """So many shapes in each split, of six of 3D-FRONT's categories in turn."""

    def mesh(name: str) -> LabelledMesh:
        pieces = list(_MAKERS[name.partition("/")[0]](generator_for(f"shape {name}")))
        return assembled(pieces, sorted({part for part, _ in pieces})).normalised(quarter_turns(1))

    names = {
        split: [f"{kind}/{split}-{index:05d}" for index, kind in zip(range(count), itertools.cycle(_MAKERS))]
        for split, count in counts.items()
    }
    return Catalogue(FURNITURE, names, mesh)


def users_catalogue(folder: Path, up: str, front: str | None) -> Catalogue:
    """From `<category>/<mesh>` files, and the split lists beside them."""
    files, turn = files_under(folder, SUFFIXES), quarter_turns(1) @ upright(up, front)
    if not files or any("/" not in name for name in files):
        raise InputError(f"{folder} must hold a folder of meshes for each category, such as chair/1.obj.")
    found = sorted({name.partition("/")[0] for name in files})
    categories = FURNITURE if set(found) <= set(FURNITURE) else tuple(found)
    return Catalogue(categories, users_splits(folder, files), lambda x: read_mesh(files[x]).mesh.normalised(turn))


def half_size_of(mesh: LabelledMesh) -> Float[np.ndarray, " 3"]:
    """Of a centred mesh. A flat one is given some depth, so that it can be stretched to a cube."""
    return np.maximum(np.abs(mesh.vertices).max(axis=0), 0.01)


def grid_of(mesh: LabelledMesh) -> Float[np.ndarray, "64 64 64"]:
    """Signed distances to a centred mesh, once it is stretched to fill its cube and thickened.

    A node is inside if the faces wind round it, which forgives holes, or enclose it, which forgives flipped faces.
    """
    nodes = np.indices((GRID_SIDE,) * 3).reshape(3, -1).T * (2 / (GRID_SIDE - 1)) - 1
    vertices, faces = FILL * mesh.vertices.astype(float) / half_size_of(mesh), mesh.faces.astype(np.int64)
    distance = np.sqrt(igl.point_mesh_squared_distance(nodes, vertices, faces)[0]).reshape((GRID_SIDE,) * 3)
    winding = igl.fast_winding_number(vertices, faces, nodes).reshape(distance.shape)
    shell = distance < THICKENING
    inside = (np.abs(winding) > 0.5) | (ndimage.binary_fill_holes(shell) & ~shell)
    return np.where(inside, -distance, distance) - THICKENING
