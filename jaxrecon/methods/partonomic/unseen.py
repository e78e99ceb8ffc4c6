"""Shape and parts for surface that no training picture could show, such as the underside of a seat."""

import functools

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import sparse

from jaxrecon.geometry.cameras import orbit
from jaxrecon.geometry.points import nearest
from jaxrecon.render import visible_faces

_AZIMUTHS = np.arange(15.0, 360, 30)
_SIZE = (128, 128)


@functools.partial(jax.jit, static_argnums=2)
def _seen_faces(vertices: Array, faces: Array, elevation: float) -> Array:
    return visible_faces(orbit(_AZIMUTHS, elevation, size=_SIZE).project(vertices), faces, _SIZE).face_index


def _shows(vertices: np.ndarray, faces: np.ndarray, elevation: float) -> Bool[np.ndarray, " f"]:
    return (
        np.bincount(np.asarray(_seen_faces(vertices, faces, elevation)).ravel() + 1, minlength=len(faces) + 1)[1:] > 0
    )


def span_unseen(
    vertices: Float[np.ndarray, "v 3"], faces: Int[np.ndarray, "f 3"], elevation: float
) -> Float[np.ndarray, "v 3"]:
    """Puts each vertex without a face that shows at the mean of its neighbours, like a film across the rest."""
    seen = np.isin(np.arange(len(vertices)), faces[_shows(vertices, faces, elevation)])
    if seen.all() or not seen.any() or not np.isfinite(vertices).all():
        return vertices
    edges = sparse.coo_array((np.ones(faces.size), (faces.ravel(), np.roll(faces, 1, axis=1).ravel())))
    rows, spanned = sparse.csgraph.laplacian(edges).tocsr()[~seen], vertices.copy()
    spanned[~seen] = sparse.linalg.spsolve(rows[:, ~seen], -rows[:, seen] @ vertices[seen])
    return spanned


def label_unseen(
    vertices: Float[np.ndarray, "v 3"],
    faces: Int[np.ndarray, "f 3"],
    part_weights: Float[np.ndarray, "v parts"],
    elevation: float,
) -> Float[np.ndarray, "v parts"]:
    """Gives each vertex the weights of the nearest one whose faces all show from some azimuth at `elevation`."""
    seen = np.setdiff1d(np.arange(len(vertices)), faces[~_shows(vertices, faces, elevation)])
    if not len(seen) or not np.isfinite(vertices).all():
        return part_weights
    return part_weights[seen[nearest(vertices, vertices[seen])[1]]]
