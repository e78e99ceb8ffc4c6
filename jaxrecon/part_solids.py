"""Named parts as implicit solids, each a union of coloured prisms."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from manifold3d import Manifold, OpType

from jaxrecon.geometry.level_sets import in_chunks, zero_level
from jaxrecon.geometry.prisms import Prisms

_RESOLUTION = 64
_MARGIN = 1.05


class Surface(NamedTuple):
    """Watertight, and wound outwards. Empty if there is no solid."""

    vertices: Float[np.ndarray, "v 3"]
    faces: Int[np.ndarray, "f 3"]
    labels: Int[np.ndarray, " v"]
    colours: Float[np.ndarray, "v 3"]


class PartSolids(NamedTuple):
    """Every object of one model has the same number of prisms, and uses those that are more than half opaque."""

    prisms: Prisms
    opacity: Float[np.ndarray, " k"]
    colours: Float[np.ndarray, "k 3"]
    labels: Int[np.ndarray, " k"]

    def used(self, label: int | None = None) -> Bool[np.ndarray, " k"]:
        """Which prisms make up one part, or the whole object."""
        return (self.opacity > 0.5) & (label is None or self.labels == label)

    def distance(self, points: Float[np.ndarray, "n 3"], label: int | None = None) -> Float[np.ndarray, " n"]:
        """To one part, or to the whole object. Negative inside, and never too large."""
        return in_chunks(lambda chunk: _least_distance(self.prisms, self.used(label), chunk), points)

    def polyhedron(self, label: int) -> Surface:
        """The exact surface of one part, with few faces."""
        used = self.used(label)
        union = Manifold.batch_boolean(
            list(map(Manifold.hull_points, self.prisms.corners()[used])), OpType.Add
        ).to_mesh()
        return self._labelled(np.array(union.vert_properties), np.array(union.tri_verts, np.int32), used)

    def surface(self) -> Surface:
        """Of the whole object, by marching cubes, whose evenly spread vertices suit scores that count vertices."""
        used = self.used()
        if not (used.any() and all(np.isfinite(np.asarray(x)).all() for x in self.prisms)):
            return Surface(np.zeros((0, 3), np.float32), np.zeros((0, 3), np.int32), self.labels[:0], self.colours[:0])
        corners = self.prisms.corners()[used].reshape(-1, 3)
        centre, half = (corners.min(axis=0) + corners.max(axis=0)) / 2, _MARGIN * np.ptp(corners, axis=0) / 2

        def closed(cube: np.ndarray) -> np.ndarray:
            # Cut off at the grid's sides, so that not even an edited prism can leave the surface open.
            distance = np.asarray(_least_distance(self.prisms, used, centre + half * cube)) / half.max()
            return np.maximum(distance, np.abs(cube).max(axis=1) - 0.999)

        found = zero_level(closed, _RESOLUTION)
        return self._labelled((centre + half * found.vertices).astype(np.float32), found.faces, used)

    def _labelled(self, vertices: np.ndarray, faces: np.ndarray, used: np.ndarray) -> Surface:
        nearest = in_chunks(lambda chunk: _nearest(self.prisms, used, chunk), vertices)
        return Surface(vertices, faces, self.labels[nearest], self.colours[nearest])


def _distances(prisms: Prisms, used: Array, points: Array) -> Array:
    return jnp.where(used[:, None], prisms.distances(points), jnp.inf)


_least_distance = jax.jit(lambda *arguments: _distances(*arguments).min(axis=0))
_nearest = jax.jit(lambda *arguments: _distances(*arguments).argmin(axis=0))
