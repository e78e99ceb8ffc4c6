"""Named meshes as GLB, OBJ or PLY. In all of them y is up."""

import json
import re
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from jaxtyping import Float
from PIL import Image

from jaxrecon.errors import InputError
from jaxrecon.export.pieces import Piece

TEXTURE_SUFFIX = ".texture.png"
_NOTE = "Made by jaxrecon. The up axis is +y."


def save_pieces(pieces: Mapping[str, Piece], path: Path, texture: Float[np.ndarray, "h w 3"] | None = None) -> Path:
    """In the format of the path's suffix. An OBJ's material and texture lie beside it."""
    if path.suffix.lower() not in (".glb", ".obj", ".ply"):
        raise InputError(f"A mesh is saved as .glb, .obj or .ply, or as a turntable in .gif, and not as {path.name}.")
    pieces = {name: piece for name, piece in pieces.items() if len(piece.faces)}
    if not pieces:
        raise InputError("There is nothing to save: no field has a surface. The run may need more steps.")
    image = None if texture is None else Image.fromarray(np.round(255 * texture).astype(np.uint8))
    if path.suffix.lower() == ".obj":
        files = _obj(pieces, image, path)
    else:
        files = {path.name: _glb(pieces, image) if path.suffix.lower() == ".glb" else _ply(pieces)}
    path.parent.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path.with_name(name).write_bytes(content)
    return path


def _scene(pieces: Mapping[str, Piece], material: Any) -> trimesh.Scene:
    scene = trimesh.Scene(base_frame="".join(pieces) + " together" if "world" in pieces else "world")
    for name, (vertices, faces, colours, uv, normals) in pieces.items():
        look = {"visual": trimesh.visual.TextureVisuals(uv, material)} if material else {"vertex_colors": colours}
        scene.add_geometry(trimesh.Trimesh(vertices, faces, vertex_normals=normals, process=False, **look), name, name)
    return scene


def _glb(pieces: Mapping[str, Piece], image: Image.Image | None) -> bytes:
    def finish(tree: dict) -> None:
        tree["asset"]["extras"] = {"note": _NOTE}
        # glTF's default material is a metal, which viewers draw dark.
        tree.setdefault("materials", [{"pbrMetallicRoughness": {"metallicFactor": 0.0}}])
        for primitive in (primitive for mesh in tree["meshes"] for primitive in mesh["primitives"]):
            primitive["material"] = 0

    look = {"metallicFactor": 0.0, "roughnessFactor": 1.0, "doubleSided": True}
    material = image and trimesh.visual.material.PBRMaterial(baseColorTexture=image, **look)
    linear = {name: x if x.colours is None else x._replace(colours=_linear(x.colours)) for name, x in pieces.items()}
    return trimesh.exchange.gltf.export_glb(_scene(linear, material), tree_postprocessor=finish)


def _linear(colours: np.ndarray) -> np.ndarray:
    """As glTF's vertex colours are."""
    return np.where(colours < 0.04045, colours / 12.92, ((colours + 0.055) / 1.055) ** 2.4)


def _obj(pieces: Mapping[str, Piece], image: Image.Image | None, path: Path) -> dict[str, bytes]:
    # Many readers end a file's name at a space.
    stem = re.sub(r"[\s%#]", lambda found: urllib.parse.quote(found[0]), path.stem)
    name = stem + TEXTURE_SUFFIX.removesuffix(".png")
    material = image and trimesh.visual.material.SimpleMaterial(image, (255,) * 4, specular=(0, 0, 0, 255), name=name)
    scene = _scene({" ".join(part.split()): piece for part, piece in pieces.items()}, material)
    text, files = trimesh.exchange.obj.export_obj(scene, return_texture=True, mtl_name=f"{stem}.mtl", header=_NOTE)
    return {path.name: text.encode(), **files}


def _ply(pieces: Mapping[str, Piece]) -> bytes:
    mesh: Any = trimesh.util.concatenate(list(_scene(pieces, None).geometry.values()))
    mesh.face_attributes["part"] = np.arange(len(pieces), dtype=np.int32).repeat(
        [len(x.faces) for x in pieces.values()]
    )
    comments = f"\ncomment {_NOTE}\ncomment parts {json.dumps(list(pieces))}\nelement"
    return trimesh.exchange.ply.export_ply(mesh).replace(b"\nelement", comments.encode(), 1)
