"""Named meshes with a colour a vertex, as GLB or PLY."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import trimesh
from jaxtyping import Float, Int

from jaxrecon.errors import InputError


class ColouredMesh(NamedTuple):
    """Colours are sRGB, from 0 to 1."""

    vertices: Float[np.ndarray, "v 3"]
    faces: Int[np.ndarray, "f 3"]
    colours: Float[np.ndarray, "v 3"] | None


def encode_meshes(meshes: Mapping[str, ColouredMesh], suffix: str) -> bytes:
    """A GLB has a node for each mesh that has faces. A PLY joins them."""
    if suffix.lower() not in (".glb", ".ply"):
        raise InputError(f"Meshes of a room are saved as .glb or .ply, and not as {suffix!r}.")
    as_glb, scene = suffix.lower() == ".glb", trimesh.Scene()
    for name, (vertices, faces, colours) in meshes.items():
        if colours is not None and as_glb:  # glTF's vertex colours are linear.
            colours = np.where(colours < 0.04045, colours / 12.92, ((colours + 0.055) / 1.055) ** 2.4)
        if len(faces):
            scene.add_geometry(trimesh.Trimesh(vertices, faces, vertex_colors=colours, process=False), name, name)
    if scene.is_empty:
        raise InputError("There is nothing to save: no object's field has a surface. The run may need more steps.")
    if not as_glb:
        return trimesh.exchange.ply.export_ply(scene.to_mesh())
    return trimesh.exchange.gltf.export_glb(scene, include_normals=True, tree_postprocessor=_make_matte)


def _make_matte(tree: dict) -> None:
    """glTF's default material is a metal, which viewers draw dark."""
    tree["materials"] = [{"pbrMetallicRoughness": {"metallicFactor": 0.0}}]
    for mesh in tree["meshes"]:
        for primitive in mesh["primitives"]:
            primitive["material"] = 0
