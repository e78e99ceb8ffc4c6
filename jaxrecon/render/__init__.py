"""Differentiable rendering of meshes and of signed distance functions, in plain `jax.numpy`."""

from jaxrecon.render.blends import Hard, Layered, Softmax
from jaxrecon.render.boxbound import BoxBound, laplace_density
from jaxrecon.render.rasterizer import Picture, VisibleFaces, rasterize, visible_faces
from jaxrecon.render.scene import GeometryMaps, Lambert, Mesh, render_geometry, render_mesh
from jaxrecon.render.textures import Texture
from jaxrecon.render.volumes import Solid, Volume, render_rays, render_solids

__all__ = [
    "BoxBound",
    "GeometryMaps",
    "Hard",
    "Lambert",
    "Layered",
    "Mesh",
    "Picture",
    "Softmax",
    "Solid",
    "Texture",
    "VisibleFaces",
    "Volume",
    "laplace_density",
    "rasterize",
    "render_geometry",
    "render_mesh",
    "render_rays",
    "render_solids",
    "visible_faces",
]
