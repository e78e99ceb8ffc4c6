"""glTF binaries."""

import numpy as np
import trimesh
from PIL import Image

from jaxrecon.part_mesh import PartMesh


def to_glb(mesh: PartMesh) -> bytes:
    """A y-up scene with one node for each part that the mesh has, under the part's name. All share the texture."""
    height, width = mesh.texture.shape[:2]
    # Our UVs reach the centres of the outer texels, glTF's their outer edges.
    uv = (mesh.uv * (width - 1, height - 1) + 0.5) / (width, height)
    material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=Image.fromarray(np.round(255 * mesh.texture).astype(np.uint8)),
        metallicFactor=0.0,
        roughnessFactor=1.0,
        doubleSided=True,
    )
    # Normals come from the whole mesh, so that no crease shows between parts.
    normals = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).vertex_normals
    scene, labels = trimesh.Scene(), mesh.face_labels
    for label in np.unique(labels):
        # glTF has one UV a vertex, so a vertex is repeated where its faces disagree.
        corners = np.column_stack([mesh.faces[labels == label].ravel(), uv[labels == label].reshape(-1, 2)])
        distinct, faces = np.unique(corners, axis=0, return_inverse=True)
        vertex = distinct[:, 0].astype(int)
        visual = trimesh.visual.TextureVisuals(uv=distinct[:, 1:], material=material)
        part = trimesh.Trimesh(
            mesh.vertices[vertex], faces.reshape(-1, 3), vertex_normals=normals[vertex], visual=visual, process=False
        )
        scene.add_geometry(part, node_name=mesh.part_names[label], geom_name=mesh.part_names[label])
    return trimesh.exchange.gltf.export_glb(scene, include_normals=True)
