"""Differentiable mesh rendering in plain `jax.numpy`."""

from jaxrecon.render.blends import Hard, Layered, Softmax
from jaxrecon.render.rasterizer import Picture, VisibleFaces, rasterize, visible_faces
from jaxrecon.render.textures import Texture

__all__ = ["Hard", "Layered", "Picture", "Softmax", "Texture", "VisibleFaces", "rasterize", "visible_faces"]
