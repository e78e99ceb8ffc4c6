"""Convex prisms, from boxes to cylinders, as implicit solids. Leading axes broadcast."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrecon.geometry.boxes import Numbers
from jaxrecon.geometry.meshes import safe_norm


class Prisms(NamedTuple):
    """Each is the set of x with |slab · (x - centre)| <= 1 for all its slabs.

    The first slab lies between the two ends. The others go half way round the sides, in order.
    """

    centres: Float[Numbers, "... k 3"]
    slabs: Float[Numbers, "... k m 3"]

    @classmethod
    def of(
        cls,
        centres: Float[Array, "... k 3"],
        half_sizes: Float[Array, "... k 3"],
        axes: Float[Array, "... k 3 3"],
        roundness: Float[Array, "... k"],
        sides: int,
    ) -> "Prisms":
        """`axes` has a row for each, and the ends face along the second. At roundness 1 the section is an ellipse."""
        angles = np.arange(sides // 2) * 2 * np.pi / sides
        normals = np.float32([(0, 1, 0), *((np.cos(angle), 0, np.sin(angle)) for angle in angles)])
        reach = 1 + (1 - roundness[..., None]) * (np.abs(normals).sum(axis=1) - 1)
        scaled = axes / half_sizes[..., None]
        slabs = sum(normals[:, axis, None] * scaled[..., None, axis, :] for axis in range(3))
        return cls(centres, slabs / reach[..., None])

    def distances(self, points: Float[Array, "n 3"]) -> Float[Array, "k n"]:
        """Negative inside. Exact there and in front of a face, and too small round an edge."""
        offsets, lengths = points.T - self.centres[..., None], safe_norm(jnp.asarray(self.slabs))
        along = (sum(slab[:, x, None] * offsets[:, x] for x in range(3)) for slab in self.slabs.swapaxes(0, 1))
        pairs = zip(along, lengths.T, strict=True)
        return functools.reduce(jnp.maximum, ((jnp.abs(x) - 1) / length[:, None] for x, length in pairs))

    def corners(self) -> Float[np.ndarray, "k corners 3"]:
        """On the host."""
        slabs = np.asarray(self.slabs, np.float64)
        sides = np.concatenate([slabs[:, 1:], -slabs[:, 1:]], axis=1)
        planes = np.stack(np.broadcast_arrays(slabs[:, :1], sides, np.roll(sides, 1, axis=1)), axis=2)
        one_end = np.linalg.solve(planes, np.ones(3))
        return np.asarray(self.centres)[:, None] + np.concatenate([one_end, -one_end], axis=1)
