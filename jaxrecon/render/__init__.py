"""Differentiable mesh rendering in plain `jax.numpy`."""

from jaxrecon.render.blends import Hard, Layered, Softmax
from jaxrecon.render.rasterizer import Picture, VisibleFaces, rasterize, visible_faces
from jaxrecon.render.scene import GeometryMaps, Lambert, Mesh, render_geometry, render_mesh
from jaxrecon.render.textures import Texture

__all__ = [
    "GeometryMaps",
    "Hard",
    "Lambert",
    "Layered",
    "Mesh",
    "Picture",
    "Softmax",
    "Texture",
    "VisibleFaces",
    "rasterize",
    "render_geometry",
    "render_mesh",
    "visible_faces",
]
