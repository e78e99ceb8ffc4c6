"""An object as one mesh for each named part."""

from typing import NamedTuple

import numpy as np
import trimesh
from jaxtyping import Float, Int

from jaxrecon.part_mesh import PartMesh


class Piece(NamedTuple):
    """Colours are sRGB, from 0 to 1."""

    vertices: Float[np.ndarray, "v 3"]
    faces: Int[np.ndarray, "f 3"]
    colours: Float[np.ndarray, "v 3"] | None
    uv: Float[np.ndarray, "v 2"] | None = None  # 0 and 1 are the texture's outer edges, as in glTF and OBJ.
    normals: Float[np.ndarray, "v 3"] | None = None

    def turned(self, rotation: Float[np.ndarray, "3 3"]) -> "Piece":
        """About the origin."""
        normals = None if self.normals is None else self.normals @ rotation.T
        return self._replace(vertices=self.vertices @ rotation.T, normals=normals)


def smooth_normals(vertices: Float[np.ndarray, "v 3"], faces: Int[np.ndarray, "f 3"]) -> Float[np.ndarray, "v 3"]:
    """A piece without normals is drawn in flat facets."""
    return trimesh.Trimesh(vertices, faces, process=False).vertex_normals


def pieces_of(mesh: PartMesh) -> dict[str, Piece]:
    """The parts that it has. Those of solids are each watertight, and the others are patches of one surface."""
    return _patches(mesh) if mesh.solids is None else _solids(mesh)


def _solids(mesh: PartMesh) -> dict[str, Piece]:
    assert mesh.solids is not None
    pieces = {}
    for label in np.unique(mesh.labels):
        vertices, faces, _, colours = mesh.solids.polyhedron(label)
        pieces[mesh.part_names[label]] = Piece(vertices, faces, colours)
    return pieces


def _patches(mesh: PartMesh) -> dict[str, Piece]:
    uv = np.zeros((len(mesh.faces), 3, 0))
    if mesh.texture is not None and mesh.uv is not None:
        texels = np.array(mesh.texture.shape[1::-1])
        uv = (mesh.uv * (texels - 1) + 0.5) / texels  # Ours reach only the centres of the outer texels.
    # Normals come from the whole mesh, so that no crease shows between parts.
    normals = smooth_normals(mesh.vertices, mesh.faces)
    pieces, labels = {}, mesh.face_labels
    for label in np.unique(labels):
        # Files have one UV a vertex, so a vertex is repeated where its faces disagree.
        corners = np.concatenate([mesh.faces[labels == label][..., None], uv[labels == label]], axis=-1)
        distinct, faces = np.unique(corners.reshape(-1, corners.shape[-1]), axis=0, return_inverse=True)
        own, own_uv = distinct[:, 0].astype(int), distinct[:, 1:] if uv.size else None
        pieces[mesh.part_names[label]] = Piece(
            mesh.vertices[own], faces.reshape(-1, 3), mesh.colours[own], own_uv, normals[own]
        )
    return pieces
