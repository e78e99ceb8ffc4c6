"""The zero level of a signed distance function as a mesh, from few of a grid's nodes."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from skimage.measure import marching_cubes

from jaxrecon.errors import InputError

RESOLUTIONS = (32, 64, 128, 256, 512)
_CHUNK = 16384
# A node is evaluated if its parent is within so many of its own sides of the surface. A true distance needs 0.44.
_REACH, _LAST_REACH = 1.5, 0.6


class LevelSet(NamedTuple):
    """Faces wind outwards. Both arrays are empty if the function has no zero level."""

    vertices: Float[np.ndarray, "v 3"]
    faces: Int[np.ndarray, "f 3"]
    evaluations: int


def in_chunks(function: Callable[[np.ndarray], object], rows: np.ndarray) -> np.ndarray:
    """`function(rows)`, in calls of one shape, so that it compiles once and its memory is bounded."""
    padded = np.resize(rows, (max(-(-len(rows) // _CHUNK), 1), _CHUNK, *rows.shape[1:])).astype(np.float32)
    return np.concatenate([np.asarray(function(chunk)) for chunk in padded])[: len(rows)]


def zero_level(distance: Callable[[np.ndarray], object], resolution: int = 256) -> LevelSet:
    """Marching cubes on `resolution`³ nodes that span [-1, 1]³. `distance` maps points [n, 3] to [n].

    Each level evaluates only nodes whose parent is near the surface. The surface is then followed through any nodes
    that were passed over, so every piece that is found at all is exactly the dense grid's.
    """
    if resolution not in RESOLUTIONS:
        raise InputError(f"The resolution must be one of {', '.join(map(str, RESOLUTIONS))}, got {resolution}.")
    spacing, evaluations = 2 / (resolution - 1), 0

    def evaluate(values: np.ndarray, wanted: np.ndarray) -> None:
        nonlocal evaluations
        nodes, span = np.flatnonzero(wanted), resolution // len(values)
        places = np.stack(np.unravel_index(nodes, values.shape), axis=1) * span + (span - 1) / 2
        values.flat[nodes] = in_chunks(distance, places * spacing - 1)
        evaluations += len(nodes)

    values, exact = np.empty((RESOLUTIONS[0],) * 3, np.float32), np.ones((RESOLUTIONS[0],) * 3, bool)
    evaluate(values, exact)
    while len(values) < resolution:
        reach = (_LAST_REACH if 2 * len(values) == resolution else _REACH) * spacing * resolution / len(values)
        values, exact = _doubled(values), _doubled(exact & (np.abs(values) < reach))
        evaluate(values, exact)
    while (missing := _beside_a_crossing(values > 0) & ~exact).any():
        evaluate(values, missing)
        exact |= missing
    if not (np.isfinite(values).all() and values.min() < 0 < values.max()):
        return LevelSet(np.zeros((0, 3), np.float32), np.zeros((0, 3), np.int32), evaluations)
    vertices, faces, *_ = marching_cubes(values, 0)
    return LevelSet((vertices * spacing - 1).astype(np.float32), np.ascontiguousarray(faces), evaluations)


def _doubled(values: np.ndarray) -> np.ndarray:
    return values.repeat(2, axis=2).repeat(2, axis=1).repeat(2, axis=0)


def _beside_a_crossing(outside: Bool[np.ndarray, "x y z"]) -> Bool[np.ndarray, "x y z"]:
    """The corners of the cells whose corners differ in sign."""
    count = outside.view(np.uint8)
    count = count[1:] + count[:-1]
    count = count[:, 1:] + count[:, :-1]
    count = count[:, :, 1:] + count[:, :, :-1]
    crossed, corners = (count & 7) > 0, np.zeros_like(outside)
    for corner in itertools.product((slice(1, None), slice(-1)), repeat=3):
        corners[corner] |= crossed
    return corners
