"""Triangle meshes. Connectivity is fixed and lives in NumPy; positions may be traced, with leading batch axes."""

import jax.numpy as jnp
import numpy as np
import trimesh
from jaxtyping import Array, ArrayLike, Float, Int


def icosphere(level: int) -> tuple[Float[np.ndarray, "v 3"], Int[np.ndarray, "f 3"]]:
    """A unit sphere of 20 * 4**level faces that is its own mirror image in each axis."""
    sphere = trimesh.creation.icosphere(level)
    return np.array(sphere.vertices, np.float32), np.array(sphere.faces, np.int32)


def edges_of(faces: Int[np.ndarray, "f 3"]) -> tuple[Int[np.ndarray, "e 2"], Int[np.ndarray, "f 3"]]:
    """The distinct edges in sorted order, and which of them are each face's ab, bc and ca."""
    sides = np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
    edges, index = np.unique(sides, axis=0, return_inverse=True)
    return edges, index.reshape(-1, 3)


def subdivide_faces(faces: Int[np.ndarray, "f 3"]) -> Int[np.ndarray, "4*f 3"]:
    """Splits each face in four, for the vertices that `subdivide_values` gives. Every vertex must be in use."""
    (a, b, c), (ab, bc, ca) = faces.T, edges_of(faces)[1].T + faces.max() + 1
    quarters = [(a, ab, ca), (b, bc, ab), (c, ca, bc), (bc, ca, ab)]
    return np.concatenate([np.stack(quarter, axis=1) for quarter in quarters]).astype(np.int32)


def subdivide_values(values: Float[ArrayLike, "... v c"], faces: Int[np.ndarray, "f 3"]) -> Float[Array, "... v+e c"]:
    """Appends the mean of each edge's two ends."""
    values, (first, second) = jnp.asarray(values), edges_of(faces)[0].T
    return jnp.concatenate([values, (values[..., first, :] + values[..., second, :]) / 2], axis=-2)


def safe_norm(vectors: Float[Array, "... c"]) -> Float[Array, "..."]:
    """The Euclidean norm, with a gradient of zero at zero."""
    squared = (vectors**2).sum(-1)
    usable = squared > 1e-24
    return jnp.where(usable, jnp.sqrt(jnp.where(usable, squared, 1)), 0)


def normalize(vectors: Float[Array, "... c"]) -> Float[Array, "... c"]:
    """Unit vectors. Zero stays zero."""
    norm = safe_norm(vectors)[..., None]
    return vectors / jnp.where(norm > 0, norm, 1)


def triangle_normals(corners: Float[Array, "... 3 3"]) -> Float[Array, "... 3"]:
    """Unit normals, which point to where the corners wind counter-clockwise. Zero for a triangle without area."""
    a, b, c = jnp.unstack(corners, axis=-2)
    # Unit edges, so that the product neither overflows nor vanishes at any scale.
    return normalize(jnp.cross(normalize(b - a), normalize(c - a)))


def vertex_normals(vertices: Float[Array, "... v 3"], faces: Int[np.ndarray, "f 3"]) -> Float[Array, "... v 3"]:
    """Unit normals: the mean, by area, of those of each vertex's faces."""
    a, b, c = jnp.unstack(vertices[..., faces, :], axis=-2)
    return normalize(jnp.zeros_like(vertices).at[..., faces, :].add(jnp.cross(b - a, c - a)[..., None, :]))


def normal_consistency(vertices: Float[Array, "... v 3"], faces: Int[np.ndarray, "f 3"]) -> Float[Array, "..."]:
    """The mean of 1 - cos(angle between normals) over pairs of faces that share an edge."""
    first, second = trimesh.graph.face_adjacency(faces).T
    normals = triangle_normals(vertices[..., faces, :])
    return 1 - (normals[..., first, :] * normals[..., second, :]).sum(-1).mean(-1)


def laplacian_smoothness(vertices: Float[Array, "... v 3"], faces: Int[np.ndarray, "f 3"]) -> Float[Array, "..."]:
    """The mean distance, unsquared, from a vertex to the mean of its neighbours."""
    edges = edges_of(faces)[0]
    centre, neighbour = np.concatenate([edges, edges[:, ::-1]]).T
    degree = np.maximum(np.bincount(centre, minlength=vertices.shape[-2]), 1)
    pulls = jnp.zeros_like(vertices).at[..., centre, :].add(vertices[..., neighbour, :] - vertices[..., centre, :])
    return safe_norm(pulls / degree[:, None]).mean(-1)


def sphere_uv(points: Float[np.ndarray, "... 3"]) -> Float[np.ndarray, "... 2"]:
    """Longitude about y, with its seam towards -z, and the angle from +y; both from 0 to 1."""
    x, y, z = np.moveaxis(points / np.linalg.norm(points, axis=-1, keepdims=True), -1, 0)
    latitude = np.arccos(np.clip(y, -1 + 1e-5, 1 - 1e-5))
    return np.stack([np.arctan2(x, z) / (2 * np.pi) + 0.5, latitude / np.pi], axis=-1)


def pad_rows(rows: np.ndarray, least: int = 1024) -> np.ndarray:
    """Appends zeros up to a power of two, so that meshes of many sizes share compiled code."""
    length = max(least, 1 << (len(rows) - 1).bit_length())
    return np.pad(rows, [(0, length - len(rows))] + [(0, 0)] * (rows.ndim - 1))
