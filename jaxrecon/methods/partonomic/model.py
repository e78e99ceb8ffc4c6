"""The networks: one from a picture to an object, one from a picture to candidate poses."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from jaxrecon.geometry.meshes import subdivide_values
from jaxrecon.methods.interface import DEVICE_AXIS
from jaxrecon.methods.multiplex import Poses, predict_poses
from jaxrecon.methods.partonomic.settings import NetworkConfig, PoseConfig, ShapeConfig, StageConfig
from jaxrecon.methods.partonomic.template import template_for
from jaxrecon.nn.attention import QueryDecoder
from jaxrecon.nn.encoders import AstEncoder, Encoding, PlainEncoder, ResNet, UNet, Upsample, mean_colour_logits
from jaxrecon.nn.fields import ConditionalField, Mlp, keep_first, several
from jaxrecon.nn.generator import Generator
from jaxrecon.nn.initialisers import TORCH_DEFAULT
from jaxrecon.nn.pretrained import like_imagenet

type Decode = Callable[[int, str, bool], Array]  # Queries, the name, and whether they are the texture's.

_conv = functools.partial(nn.Conv, kernel_size=(3, 3), kernel_init=TORCH_DEFAULT)


class Object(NamedTuple):
    """A batch of predicted objects, in the category's own frame."""

    unscaled: Float[Array, "b v 3"]
    scale: Float[Array, "b 1 3"]
    part_weights: Float[Array, "b v parts"]
    texture: Float[Array, "b height width 3"]
    shape_code: Float[Array, "b c"]
    texture_code: Float[Array, "b tokens*c"]
    unrefined: Float[Array, "b v 3"]  # Also unscaled.
    saliency: Float[Array, "b h w"] | None
    feature: Float[Array, "b c"]

    @property
    def vertices(self) -> Float[Array, "b v 3"]:
        return self.unscaled * self.scale


def _encode(config: NetworkConfig, name: str, images: Array, train: bool) -> Encoding:
    encoder = {"plain": PlainEncoder, "resnet18": ResNet}[config.encoder](config.encoder_width, DEVICE_AXIS, name=name)
    return encoder(like_imagenet(images) if config.pretrained else images, train)


class ObjectNetwork(nn.Module):
    """Shape, parts and texture."""

    network: NetworkConfig
    shape: ShapeConfig
    stages: StageConfig
    parts: int
    with_saliency: bool = False

    @nn.compact
    def __call__(
        self, images: Float[Array, "b height width 3"], progress: Float[Array, ""], keys: Key[Array, " b"] | None
    ) -> Object:
        """Runs in training mode when it is given `keys`, one an example."""
        network, train = self.network, keys is not None
        encoding = _encode(network, "shape_encoder", images, train)
        feature = (
            nn.Dense(network.feature_width, name="feature")(encoding.vector)
            if network.feature_width
            else encoding.vector
        )
        pixels = functools.cache(functools.partial(self._pixels, images, encoding, train))

        def decode(queries: int, name: str, for_texture: bool) -> Array:
            ast = network.attention == "ast"
            decoder = QueryDecoder(
                queries,
                network.transformer_heads,
                network.dropout,
                1 if ast else 4,
                ast,
                ast and for_texture,
                name=name,
            )
            own_keys = None if keys is None else jax.vmap(jax.random.fold_in, (0, None))(keys, int(for_texture))
            return decoder(pixels(ast and for_texture and not network.shared_encoder), own_keys)

        stage = (progress >= jnp.array(self.stages.milestones)).sum()
        coarse, refined, weights, shape_code = self._geometry(
            feature, decode, stage, progress >= self.stages.shape_from
        )
        texture, texture_code = self._texture(feature, decode, stage)
        if network.texture_from_mean_colour:
            texture += mean_colour_logits(images)
        own_encoder = not (network.shared_encoder or network.one_encoder)
        scale_feature = _encode(network, "scale_encoder", images, train).vector if own_encoder else feature
        stretch = jnp.tanh(Mlp(3, network.head_width, zero_init=True, name="scale")(scale_feature))
        if self.shape.is_mirrored_in("diagonals"):
            stretch = (stretch + stretch[:, ::-1]) / 2
        scale = 1 + jnp.where(progress >= self.stages.scale_from, self.shape.scale_range, 0) * stretch[:, None]
        saliency = self._saliency(pixels(False)) if self.with_saliency else None
        return Object(refined, scale, weights, nn.sigmoid(texture), shape_code, texture_code, coarse, saliency, feature)

    @nn.nowrap
    def _pixels(self, images: Array, encoding: Encoding, train: bool, texture_only: bool) -> Array:
        """The features that transformers read."""
        width = self.network.transformer_width
        if self.network.shared_encoder:
            # Such shallow features know nothing of the whole object, so each also gets the global one.
            context = nn.Dense(width, name="pixel_context")(encoding.vector)
            return nn.Dense(width, name="pixel_features")(encoding.map) + context[:, None, None]
        if texture_only:
            return AstEncoder(width, ups=1, name="texture_features")(images)
        if self.network.attention == "ast":
            return AstEncoder(width, name="pixel_features")(images)
        return UNet(width, axis_name=DEVICE_AXIS, name="pixel_features")(images, train)

    @nn.nowrap
    def _geometry(self, feature: Array, decode: Decode, stage: Array, free: Array) -> tuple[Array, Array, Array, Array]:
        """The vertices before and after refinement, their part weights, and the shape's code."""
        network, sizes = self.network, self.stages.shape_code_sizes
        coarse, fine, _ = template_for(self.shape)
        active = jnp.array(sizes)[stage]
        code: dict[str, Any] = {
            "code_size": max(*sizes, 1),
            "code_width": network.head_width,
            "octaves": network.field_octaves,
        }
        field = functools.partial(ConditionalField, width=network.template_field_width, **code)
        part_field = field(features=self.parts, zero_init=network.uniform_initial_parts, name="template_parts")

        def lifted(values: Array) -> Array:
            return values if coarse is fine else subdivide_values(values, coarse.faces)

        # The conditional shape template.
        points = coarse.folded(coarse.vertices[coarse.free])
        offsets, shape_code = field(features=3, zero_init=True, name="template_shape")(points, feature, active)
        vertices = lifted(coarse.vertices + free * coarse.spread_offsets(offsets))

        moved = fine.folded(vertices[:, fine.free])
        if network.refinement == "vertex_transformer":
            tokens = decode(len(fine.free), "vertex_transformer", False)
            weights = fine.spread(nn.softmax(part_field(fine.folded(fine.vertices[fine.free]), tokens, active)[0]))
            refine = field(features=3, width=network.part_field_width, zero_init=True, name="vertex_field")
            offsets, _ = refine(moved, tokens, active)
        else:
            weights = lifted(coarse.spread(nn.softmax(part_field(points, feature, active)[0])))
            if network.refinement == "none":
                return vertices, vertices, weights, shape_code
            # Every part proposes an offset for every vertex, which takes their mean under its part weights.
            by_part = network.refinement == "part_transformer"
            part_fields = several(ConditionalField, self.parts, (None, 1 if by_part else None, None))
            proposals, _ = part_fields(3, network.part_field_width, zero_init=True, name="part_fields", **code)(
                moved, decode(self.parts, "part_transformer", False) if by_part else feature, active
            )
            offsets = (weights[:, fine.free].swapaxes(1, 2)[..., None] * proposals).sum(axis=1)
        return vertices, vertices + free * fine.spread_offsets(offsets), weights, shape_code

    @nn.nowrap
    def _texture(self, feature: Array, decode: Decode, stage: Array) -> tuple[Array, Array]:
        """The map's logits, and its code."""
        grid, sizes = self.network.texture_grid, self.stages.texture_code_sizes
        generated = self.network.texture == "generator"
        tokens = feature if generated else decode(grid**2, "texture_transformer", True)
        code = Mlp(max(sizes), self.network.head_width, zero_init=True, name="texture_code")(tokens)
        code = keep_first(code, jnp.array(sizes)[stage])
        if generated:
            return Generator(grid.bit_length(), name="texture_generator")(code), code
        x = Upsample(32, name="texture_upsample")(code.reshape(len(code), grid, grid, -1))
        # With a zero code, a zero bias would hold the ReLU at the one input where it passes no gradient.
        x = nn.relu(_conv(16, bias_init=nn.initializers.uniform(0.06), name="texture_hidden")(x))
        return _conv(3, name="texture_colour")(x), code.reshape(len(code), -1)

    @nn.nowrap
    def _saliency(self, pixels: Array) -> Array:
        for index, features in enumerate((pixels.shape[-1], 32)):
            pixels = nn.relu(_conv(features, name=f"saliency_{index}")(pixels))
        return nn.sigmoid(_conv(1, kernel_size=(1, 1), name="saliency")(pixels))[..., 0]


class PoseNetwork(nn.Module):
    """The camera multiplex, with its own encoder."""

    network: NetworkConfig
    pose: PoseConfig
    stages: StageConfig

    @nn.compact
    def __call__(
        self,
        images: Float[Array, "b height width 3"],
        feature: Float[Array, "b c"],
        progress: Float[Array, ""],
        train: bool,
    ) -> Poses:
        """`feature` is the shape encoder's, which is read only if there is one encoder."""
        if not self.network.one_encoder:
            feature = _encode(self.network, "encoder", images, train).vector
        moves, shifts = progress >= self.stages.pose_heads_from, progress >= self.stages.translation_from
        return predict_poses(self.pose, feature, self.network.head_width, images.shape[1:3], moves, shifts)
