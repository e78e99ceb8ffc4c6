"""Draws predicted objects and compares them with pictures."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrecon.geometry.cameras import Camera
from jaxrecon.geometry.meshes import laplacian_smoothness, normal_consistency, vertex_normals
from jaxrecon.methods.common import weighted
from jaxrecon.methods.partonomic import losses
from jaxrecon.methods.partonomic.model import Object
from jaxrecon.methods.partonomic.settings import LossConfig
from jaxrecon.methods.partonomic.template import Template
from jaxrecon.nn.vgg import perceptual_distance
from jaxrecon.render import Texture, rasterize
from jaxrecon.render.studio import studio_light

type View = Mapping[str, Array]  # An image and, as far as they are to be used, a mask and parts.
type Terms = dict[str, Float[Array, "... b"]]


def without(view: View, *fields: str) -> View:
    """So that the losses on those fields are left out."""
    return {name: values for name, values in view.items() if name not in fields}


def _reduced(pixels: Array, side: int) -> Array:
    block = (pixels.shape[-2] // side,) * 2
    return nn.avg_pool(pixels, block, block) if block[0] > 1 else pixels


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Every method gives weighted terms."""

    config: LossConfig
    template: Template
    vgg: Any

    def of_own(self, solid: Object, camera: Camera, view: View) -> Terms:
        """Against the picture that `solid` was predicted from."""
        terms = self._rendered(solid, camera, view, own=True)
        if self.config.coarse:
            coarse = self._rendered(solid._replace(unscaled=solid.unrefined), camera, without(view, "parts"), own=True)
            terms["coarse"] = self.config.coarse * jnp.asarray(sum(coarse.values()))
        return terms

    def of_swap(self, solid: Object, camera: Camera, view: View) -> Float[Array, " b"]:
        """Against a neighbour's picture, with no parts and no masking of colour."""
        view = without(view, "parts", *(() if self.config.swap_masks else ("mask",)))
        return jnp.asarray(sum(self._rendered(solid, camera, view, own=False).values()))

    def unrendered(self, solid: Object, view: View) -> Terms:
        """Smoothness, and the saliency map against the mask."""
        terms = self._smoothness(solid.vertices)
        if self.config.coarse:
            coarse = self._smoothness(solid.unrefined * solid.scale)
            terms["coarse_smoothness"] = self.config.coarse * jnp.asarray(sum(coarse.values()))
        if solid.saliency is not None and "mask" in view:
            mask = self._mask(view, solid.saliency.shape[-1])[..., 0]
            terms["saliency"] = self.config.outline * losses.outline_loss(solid.saliency, mask)
        return terms

    def _smoothness(self, vertices: Array) -> Terms:
        faces = self.template.fine.faces
        terms = {"normal": normal_consistency(vertices, faces), "laplacian": laplacian_smoothness(vertices, faces)}
        return weighted(self.config, terms)

    def _mask(self, view: View, side: int) -> Array:
        return _reduced(jnp.float32(view["mask"] > 0) if self.config.solid_masks else view["mask"] / 255, side)

    def _rendered(self, solid: Object, camera: Camera, view: View, own: bool) -> Terms:
        config, side, faces = self.config, camera.size[0], self.template.fine.faces
        points, channels = camera.project(solid.vertices), []
        if shaded := config.shading and "mask" in view:
            channels.append(studio_light(vertex_normals(solid.vertices, faces), camera)[..., None])
        if "parts" in view:
            channels.append(jnp.broadcast_to(solid.part_weights, (*points.shape[:-1], solid.part_weights.shape[-1])))
        attributes = jnp.concatenate(channels, axis=-1) if channels else None
        texture = Texture.from_corners(solid.texture, self.template.uv)
        picture = rasterize(points, faces, attributes, camera.size, config.sigma, perspective=False, texture=texture)
        alpha, terms = picture.alpha[..., None], {}
        plain = masked = picture.image[..., :3] + (1 - alpha), _reduced(view["image"] / 255, side)
        if "mask" in view:
            mask = self._mask(view, side)
            terms["mask"] = losses.mask_loss(picture.alpha, mask[..., 0])
            terms["reach"] = losses.reach_loss(points, picture.alpha, mask[..., 0])
            if shaded:
                # Where neither picture has any background in it.
                inside = jnp.float32((_reduced(view["mask"] / 255, side)[..., 0] > 0.99) & (picture.alpha > 0.99))
                terms["shading"] = losses.shading_loss(picture.image[..., 3], plain[1].mean(-1), inside)
            if own:
                masked = plain[0] * alpha, plain[1] * mask
                terms["outline"] = losses.outline_loss(picture.alpha, mask[..., 0])
        terms["colour"] = losses.colour_loss(*(masked if config.masked_colour else plain))
        if "parts" in view:
            parts = jnp.float32(view["parts"] == jnp.arange(1, solid.part_weights.shape[-1] + 1))
            parts = losses.balance_parts(_reduced(parts, side), config.part_balance)
            terms["part"] = losses.part_loss(
                picture.image[..., 4 if shaded else 3 :] * (alpha if config.masked_parts else 1), parts
            )
        if self.vgg is not None:
            terms["perceptual"] = perceptual_distance(self.vgg, *(masked if config.masked_perceptual else plain))
        return weighted(config, terms)
