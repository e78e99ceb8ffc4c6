"""Point sets, on the host."""

from typing import NamedTuple

import numpy as np
import trimesh
from jaxtyping import Float, Int
from scipy.spatial import Delaunay, KDTree

type Points = Float[np.ndarray, "n 3"]
UNLABELLED = -1


class LabelledPoints(NamedTuple):
    """Points on a surface, each with the number of its part, from 0, or `UNLABELLED`."""

    points: Points
    labels: Int[np.ndarray, " n"]

    def normalised(self, turn: Float[np.ndarray, "3 3"] | None = None) -> "LabelledPoints":
        """Turned, and then put in the unit cube."""
        return self._replace(points=to_unit_cube(self.points if turn is None else self.points @ turn.T))


def to_unit_cube(points: Points) -> Points:
    """Centres the points' box on the origin and scales its longest side to 1."""
    centre, side = _cube(points)
    return (points - centre) / side


def from_unit_cube(points: Points) -> Float[np.ndarray, "4 4"]:
    """The matrix, for column vectors, that undoes `to_unit_cube(points)`."""
    centre, side = _cube(points)
    return trimesh.transformations.scale_and_translate(side, centre)


def _cube(points: Points) -> tuple[Float[np.ndarray, " 3"], float]:
    low, high = points.min(axis=0), points.max(axis=0)
    return (low + high) / 2, (high - low).max()


def quarter_turns(count: int) -> Float[np.ndarray, "3 3"]:
    """About y, for column vectors. One turn takes (x, y, z) to (-z, y, x)."""
    return np.linalg.matrix_power(np.array([[0.0, 0, -1], [0, 1, 0], [1, 0, 0]]), count % 4)


def search_tree(points: Points) -> KDTree:
    """A tree that is quick to build, and to query from far off a surface."""
    return KDTree(points, balanced_tree=False, compact_nodes=False)


def nearest(queries: Points, points: Points) -> tuple[Float[np.ndarray, " n"], Int[np.ndarray, " n"]]:
    """For each query, the distance to the nearest of `points`, and its index."""
    return search_tree(points).query(queries)


def sample_surface(
    vertices: Points, faces: Int[np.ndarray, "f 3"], count: int, rng: np.random.Generator
) -> tuple[Int[np.ndarray, " count"], Float[np.ndarray, "count 3"]]:
    """Draws points uniformly by area. Returns their faces and barycentrics, so that any attribute can follow."""
    areas = trimesh.triangles.area(vertices[faces])
    return rng.choice(len(faces), count, p=areas / areas.sum()), rng.dirichlet(np.ones(3), count)


def interpolate(
    corners: Float[np.ndarray, "n 3 c"], barycentrics: Float[np.ndarray, "n 3"]
) -> Float[np.ndarray, "n c"]:
    """Values inside faces, from the values at their corners."""
    return np.einsum("nk,nkc->nc", barycentrics, corners)


def surface_through(points: Points, reach: float = 3.2) -> Int[np.ndarray, "f 3"]:
    """Faces that join an evenly sampled surface's own points, so that nothing overhangs its outline.

    They are the Delaunay triangles whose edges are at most `reach` times the usual distance to the fourth neighbour,
    less those buried between two tetrahedra made of such triangles.
    """
    gap = np.median(KDTree(points).query(points, 5)[0][:, -1])
    # Joggling lets Qhull take flat and gridded clouds.
    mesh = Delaunay(points, qhull_options="QJ Qbb")
    triangles = mesh.simplices[:, [[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]]]  # Opposite each corner.
    sides = points[triangles] - points[np.roll(triangles, 1, axis=-1)]
    short = (sides**2).sum(-1).max(-1) <= (reach * gap) ** 2
    solid = short.all(axis=1)
    buried = solid[:, None] & solid[mesh.neighbors] & (mesh.neighbors >= 0)
    once = mesh.neighbors < np.arange(len(solid))[:, None]
    return triangles[short & ~buried & once].astype(np.int32)


def some_of(count: int, most: int) -> list[int]:
    """A sample of the positions below `count`, which is the same every time."""
    return np.random.default_rng(0).permutation(count)[:most].tolist()
