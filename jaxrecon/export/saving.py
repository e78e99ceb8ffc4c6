"""Gives a mesh with parts to a file or to a notebook."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from jaxrecon.export.mesh_files import save_pieces
from jaxrecon.export.pictures import to_gif, turntable
from jaxrecon.export.pieces import pieces_of
from jaxrecon.export.plots import viewer
from jaxrecon.part_mesh import PartMesh


def save_mesh(mesh: PartMesh, path: Path, rotation: Float[np.ndarray, "3 3"] | None = None) -> Path:
    """In the format of the path's suffix. A turntable is never turned."""
    if path.suffix.lower() == ".gif":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(to_gif(turntable(mesh)))
        return path
    pieces = {name: x if rotation is None else x.turned(np.asarray(rotation)) for name, x in pieces_of(mesh).items()}
    return save_pieces(pieces, path, mesh.texture)


def notebook_bundle(mesh: PartMesh, still: Image.Image) -> dict[str, Any]:
    """A 3D view as this notebook draws Plotly's, and a picture for readers that run no scripts."""
    still.save(png := io.BytesIO(), "png")
    return {"image/png": png.getvalue(), **viewer(pieces_of(mesh), mesh.part_names)._repr_mimebundle_()}
