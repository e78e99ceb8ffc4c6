"""Mesh files, read so that labels can follow their polygons, vertices and groups."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import trimesh
from jaxtyping import Int

from jaxrecon.data.obj_files import GREY, TEXTURE_SIDE, Obj, read_obj
from jaxrecon.data.picture_files import on_white
from jaxrecon.data.source import LabelledMesh, Paint
from jaxrecon.errors import InputError, warn

SUFFIXES = (".obj", ".glb", ".gltf", ".off", ".ply", ".stl")
MOST_BYTES = 2**30


class BadMesh(InputError):
    """A file that holds no usable surface."""


class MeshFile(NamedTuple):
    """A mesh without unused vertices, whose `labels` are indices of `groups`."""

    mesh: LabelledMesh
    groups: list[tuple[str, ...]]  # A group's names, from its own outwards.
    polygon_of: Int[np.ndarray, " f"]  # In the file's order.
    corners_in_file: Int[np.ndarray, "f 3"]
    vertices_in_file: int
    ordered: bool  # Whether the file has one order of polygons and vertices, which a scene of meshes has not.


def read_mesh(path: Path, allow_flat: bool = False) -> MeshFile:
    """In the file's own frame. Unless `allow_flat`, a mesh without area is refused."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"it is larger than {MOST_BYTES:,} bytes")
        read, ordered = (read_obj(path), True) if path.suffix.lower() == ".obj" else _read_scene(path)
    except Exception as error:  # trimesh's readers raise anything for a damaged file.
        raise BadMesh(f"Cannot read the mesh {path}: {getattr(error, 'strerror', None) or error}.") from error
    if read.faces.size and not 0 <= read.faces.min() <= read.faces.max() < len(read.vertices):
        raise BadMesh(f"{path} has a face with a vertex that it does not list.")
    used, faces = np.unique(read.faces, return_inverse=True)
    vertices = read.vertices[used]
    if not np.isfinite(vertices).all():
        raise BadMesh(f"{path} has vertices that are NaN or infinite.")
    if not allow_flat and not (faces.size and trimesh.triangles.area(vertices[faces]).any()):
        raise BadMesh(f"{path} has no face with any area.")
    mesh = LabelledMesh(vertices=vertices, faces=faces, labels=read.group_of, paint=read.paint)
    return MeshFile(mesh, read.groups, read.polygon_of, read.faces, len(read.vertices), ordered)


class _Neighbours(trimesh.resolvers.FilePathResolver):
    """Says so when a file that a mesh names is missing, which trimesh passes over."""

    def get(self, name: str) -> bytes:
        try:
            return super().get(name)
        except OSError, ValueError:
            warn(f"{Path(self.parent, name)} is missing, so the mesh that names it is read without it.")
            raise


def _read_scene(path: Path) -> tuple[Obj, bool]:
    scene = trimesh.load_scene(path, resolver=_Neighbours(str(path)), process=False, fix_texture=False)
    placed = [(node, scene.graph[node][0], scene.geometry[scene.graph[node][1]]) for node in scene.graph.nodes_geometry]
    nodes, matrices, meshes = zip(
        *[x for x in placed if isinstance(x[2], trimesh.Trimesh)] or [_no_faces()], strict=True
    )
    vertices, faces = trimesh.util.append_faces(
        [trimesh.transform_points(mesh.vertices, matrix) for mesh, matrix in zip(meshes, matrices, strict=True)],
        [mesh.faces for mesh in meshes],
    )
    group_of = np.repeat(np.arange(len(meshes)), [len(mesh.faces) for mesh in meshes])
    named = path.suffix.lower() in (".glb", ".gltf")
    groups = [_names(scene, node, mesh) if named else () for node, mesh in zip(nodes, meshes, strict=True)]
    sizes = _polygon_sizes(path, meshes[0])
    # Polygons that hold their own numbers come out of the same triangulation in the same order.
    owners = trimesh.geometry.triangulate_quads([[index] * size for index, size in enumerate(sizes)])
    polygon_of = owners[:, 0] if sizes else np.arange(len(faces))
    return Obj(np.asarray(vertices), np.asarray(faces), polygon_of, groups, group_of, _paint(meshes)), len(meshes) == 1


def _no_faces() -> Any:
    raise ValueError("it has no faces")


def _names(scene: trimesh.Scene, node: str, mesh: trimesh.Trimesh) -> tuple[str, ...]:
    parents, names = scene.graph.transforms.parents, [node]
    while parents.get(names[-1], scene.graph.base_frame) != scene.graph.base_frame:
        names.append(parents[names[-1]])
    # trimesh makes up a node for each material of a mesh that has several.
    own = names[1:] if mesh.metadata.get("from_gltf_primitive") and names[1:] else names
    return (*(name for name in own if not name.isdecimal()), mesh.metadata.get("name", ""))


def _polygon_sizes(path: Path, mesh: trimesh.Trimesh) -> list[int]:
    """Empty if all are triangles."""
    sizes = []
    if path.suffix.lower() == ".off":
        lines = trimesh.util.comment_strip(path.read_text(errors="replace")).partition("OFF")[2].splitlines()
        counts, *rows = filter(None, map(str.split, lines))
        sizes = [int(row[0]) for row in rows[int(counts[0]) :][: int(counts[1])]]
    elif path.suffix.lower() == ".ply":
        data = mesh.metadata["_ply_raw"]["face"]["data"]
        indices = data[
            next(x for x in (data if isinstance(data, dict) else data.dtype.names) if x.startswith("vertex_ind"))
        ]
        sizes = indices["f0"].tolist() if indices.dtype.names else list(map(len, indices))
    return sizes if set(sizes) != {3} else []


def _paint(meshes: tuple[trimesh.Trimesh, ...]) -> Paint | None:
    if not any(mesh.visual and mesh.visual.defined for mesh in meshes):
        return None
    corners, texture_of = [], []
    textures: list[np.ndarray] = []
    for mesh in meshes:
        visual: Any = mesh.visual
        values, image = np.zeros((len(mesh.faces), 3, 5), np.float32), None
        if visual.kind == "texture":
            material = visual.material.to_pbr() if hasattr(visual.material, "to_pbr") else visual.material
            image = None if visual.uv is None else material.baseColorTexture
            values[..., :3] = 1 if material.baseColorFactor is None else material.baseColorFactor[:3] / 255
            values[..., 3:] = 0 if visual.uv is None else np.nan_to_num(visual.uv[mesh.faces])
        elif visual.kind == "vertex":
            values[..., :3] = visual.vertex_colors[mesh.faces, :3] / 255
        else:
            values[..., :3] = visual.face_colors[:, None, :3] / 255 if visual.kind == "face" else GREY
        corners.append(values)
        texture_of.append(np.full(len(values), -1 if image is None else len(textures)))
        textures += [] if image is None else [on_white(image, TEXTURE_SIDE)[0]]
    return Paint(np.concatenate(corners), np.concatenate(texture_of), textures)
