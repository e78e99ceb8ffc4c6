"""The ellipsoid that every shape starts from: its two meshes, its mirror symmetry and its UVs."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrecon.geometry.meshes import icosphere, sphere_uv, subdivide_faces, subdivide_values
from jaxrecon.geometry.points import nearest
from jaxrecon.methods.partonomic.settings import ShapeConfig


class Level(NamedTuple):
    """A mesh, and the vertices at which fields are evaluated: all, but for mirror images."""

    vertices: Float[np.ndarray, "v 3"]
    faces: Int[np.ndarray, "f 3"]
    free: Int[np.ndarray, " free"]
    source: Int[np.ndarray, " v"]  # Each vertex's place in `free`, or its mirror image's.
    signs: Float[np.ndarray, "v 3"]  # What a vertex makes of its source's offset.
    beyond: Bool[np.ndarray, "free 1"]  # Whether a diagonal mirror lies between a free vertex and the x axis.

    def folded(self, vectors: Float[ArrayLike, "... free 3"]) -> Float[Array, "... free 3"]:
        """Across the diagonal mirror, either way. An icosphere lacks that symmetry, so its vertices have no twins."""
        return jnp.where(self.beyond, jnp.flip(jnp.asarray(vectors), -1), vectors)

    def spread(self, values: Float[Array, "b free c"]) -> Float[Array, "b v c"]:
        """From the free vertices to all."""
        return values if len(self.free) == len(self.source) else values[:, self.source]

    def spread_offsets(self, offsets: Float[Array, "b free 3"]) -> Float[Array, "b v 3"]:
        """Mirrors displacements, and keeps the vertices on the mirror there."""
        return self.spread(self.folded(offsets)) * jnp.asarray(self.signs)


class Template(NamedTuple):
    """Before and after subdivision."""

    coarse: Level  # The same as `fine`, if nothing is to be subdivided.
    fine: Level
    uv: Float[np.ndarray, "f 3 2"]  # At the corners of the fine faces.


@functools.cache
def template_for(config: ShapeConfig) -> Template:
    """Plain NumPy, even when first asked for under `jit`."""
    sphere, faces = icosphere(config.level)
    coarse = _level(sphere * np.float32(config.semi_axes), faces, config)
    with jax.ensure_compile_time_eval():
        vertices = np.asarray(subdivide_values(coarse.vertices, faces))
    if not config.subdivide:
        vertices = vertices / np.linalg.norm(vertices / np.float32(config.semi_axes), axis=1, keepdims=True)
    fine = _level(vertices, subdivide_faces(faces), config)
    return Template(
        coarse if config.subdivide else fine,
        fine,
        _corner_uv(vertices[fine.faces], config.symmetric).astype(np.float32),
    )


def _level(vertices: np.ndarray, faces: np.ndarray, config: ShapeConfig) -> Level:
    mirrored = config.is_mirrored_in("x"), False, config.is_mirrored_in("z")
    signs = np.where(mirrored, np.sign(vertices.round(6)), np.float32(1))
    free = np.flatnonzero((signs >= 0).all(axis=1))
    beyond = config.is_mirrored_in("diagonals") & (vertices[free, 2:] > vertices[free, :1])
    return Level(vertices, faces, free, nearest(vertices * signs, vertices[free])[1], signs, beyond)


def _corner_uv(corners: Float[np.ndarray, "f 3 3"], symmetric: bool) -> Float[np.ndarray, "f 3 2"]:
    """Longitude and latitude, such that no face stretches across the map."""
    u, v = np.moveaxis(sphere_uv(corners), -1, 0)
    pole = np.hypot(corners[..., 0], corners[..., 2]) < 1e-6
    if symmetric:
        u = np.arctan2(np.abs(corners[..., 2]), corners[..., 0]) / np.pi
    else:
        # Faces on the seam continue past its far side, and the map is squeezed to make room for them.
        far = np.where(pole, 0, u).max(axis=1, keepdims=True)
        u = np.where(far - u > 0.5, u + 1, u)
        u /= u[~pole].max()
    # A pole has no longitude, so each face gives it that of its other corners.
    u = np.where(pole, np.mean(u, axis=1, keepdims=True, where=~pole), u)
    return np.stack([u, v], axis=-1)
