"""The networks: one from a picture to an object, one from a picture to candidate poses."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key

from jaxrecon.geometry.cameras import ORBIT_DISTANCE, Camera, orbit
from jaxrecon.geometry.meshes import subdivide_values
from jaxrecon.methods.interface import DEVICE_AXIS
from jaxrecon.methods.partonomic.settings import NetworkConfig, PoseConfig, ShapeConfig, StageConfig
from jaxrecon.methods.partonomic.template import template_for
from jaxrecon.nn.attention import QueryDecoder
from jaxrecon.nn.encoders import PlainEncoder, ResNet18, UNet, Upsample
from jaxrecon.nn.fields import ConditionalField, Mlp, keep_first
from jaxrecon.nn.initialisers import TORCH_DEFAULT

_REACH = 0.52  # Of an angle's span, each way. A little over half, so that neighbouring candidates overlap.


class Object(NamedTuple):
    """A batch of predicted objects, in the category's own frame."""

    unscaled: Float[Array, "b v 3"]
    scale: Float[Array, "b 1 3"]
    part_weights: Float[Array, "b v parts"]
    texture: Float[Array, "b height width 3"]
    shape_code: Float[Array, "b c"]
    texture_code: Float[Array, "b tokens*c"]

    @property
    def vertices(self) -> Float[Array, "b v 3"]:
        return self.unscaled * self.scale


class Poses(NamedTuple):
    """Each picture's candidate cameras."""

    cameras: Camera  # With the batch axes [b, candidates].
    logits: Float[Array, "b candidates"]

    def chosen(self) -> Camera:
        """Each picture's most probable camera."""
        index = self.logits.argmax(-1)
        return jax.tree.map(lambda x: x[jnp.arange(len(x)), index], self.cameras)


def _encoder(config: NetworkConfig, name: str) -> nn.Module:
    return {"plain": PlainEncoder, "resnet18": ResNet18}[config.encoder](config.encoder_width, DEVICE_AXIS, name=name)


def _mean_colour(images: Float[Array, "b height width 3"]) -> Float[Array, "b 1 1 3"]:
    """Of what is not white, kept short of 0 and 1."""
    weight = (1 - images.min(axis=-1, keepdims=True)) ** 2 + 1e-6
    total = functools.partial(jnp.sum, axis=(1, 2), keepdims=True)
    return jnp.clip(total(weight * images) / total(weight), 0.02, 0.98)


def _several(module: type[nn.Module], count: int, in_axes: Any) -> Any:
    """`count` copies of a module, each with its own weights, evaluated together along axis 1."""
    return nn.vmap(module, {"params": 0}, {"params": True}, in_axes=in_axes, out_axes=1, axis_size=count)


class ObjectNetwork(nn.Module):
    """Shape, parts and texture."""

    network: NetworkConfig
    shape: ShapeConfig
    stages: StageConfig
    parts: int

    @nn.compact
    def __call__(
        self, images: Float[Array, "b height width 3"], progress: Float[Array, ""], keys: Key[Array, " b"] | None
    ) -> Object:
        """Runs in training mode when it is given `keys`, one an example."""
        network, train = self.network, keys is not None
        encoding = _encoder(network, "shape_encoder")(images, train)
        if network.shared_encoder:
            scale_feature = encoding.vector
            # Such shallow features know nothing of the whole object, so each also gets the global one.
            pixels = nn.Dense(network.transformer_width, name="pixel_features")(encoding.map)
            pixels += nn.Dense(network.transformer_width, name="pixel_context")(encoding.vector)[:, None, None]
        else:
            scale_feature = _encoder(network, "scale_encoder")(images, train).vector
            pixels = UNet(network.transformer_width, axis_name=DEVICE_AXIS, name="pixel_features")(images, train)

        def decode(queries: int, name: str, salt: int) -> Array:
            decoder = QueryDecoder(queries, network.transformer_heads, network.dropout, name=name)
            return decoder(pixels, None if keys is None else jax.vmap(jax.random.fold_in, (0, None))(keys, salt))

        stage = (progress >= jnp.array(self.stages.milestones)).sum()
        part_features = decode(self.parts, "part_transformer", 0)
        vertices, weights, shape_code = self._geometry(encoding.vector, part_features, stage)
        texture, texture_code = self._texture(decode(network.texture_grid**2, "texture_transformer", 1), stage)
        if network.texture_from_mean_colour:
            texture += jax.scipy.special.logit(_mean_colour(images))
        stretch = jnp.tanh(Mlp(3, network.head_width, zero_init=True, name="scale")(scale_feature))
        scale = 1 + jnp.where(progress >= self.stages.scale_from, self.shape.scale_range, 0) * stretch[:, None]
        return Object(vertices, scale, weights, nn.sigmoid(texture), shape_code, texture_code)

    @nn.nowrap
    def _geometry(self, feature: Array, part_features: Array, stage: Array) -> tuple[Array, Array, Array]:
        network, sizes = self.network, self.stages.shape_code_sizes
        coarse, fine, _ = template_for(self.shape)
        active = jnp.array(sizes)[stage]
        code: dict[str, Any] = {
            "code_size": max(*sizes, 1),
            "code_width": network.head_width,
            "octaves": network.field_octaves,
        }

        # The conditional shape template.
        field = functools.partial(ConditionalField, width=network.template_field_width, **code)
        points = jnp.asarray(coarse.vertices[coarse.free])
        offsets, shape_code = field(features=3, zero_init=True, name="template_shape")(points, feature, active)
        logits, _ = field(features=self.parts, zero_init=network.uniform_initial_parts, name="template_parts")(
            points, feature, active
        )
        vertices = subdivide_values(coarse.vertices + coarse.spread_offsets(offsets), coarse.faces)
        weights = subdivide_values(coarse.spread(nn.softmax(logits)), coarse.faces)

        # Every part proposes an offset for every vertex, which takes their mean under its part weights.
        part_fields = _several(ConditionalField, self.parts, (None, 1, None))
        proposals, _ = part_fields(3, network.part_field_width, zero_init=True, name="part_fields", **code)(
            vertices[:, fine.free], part_features, active
        )
        offsets = (weights[:, fine.free].swapaxes(1, 2)[..., None] * proposals).sum(axis=1)
        return vertices + fine.spread_offsets(offsets), weights, shape_code

    @nn.nowrap
    def _texture(self, tokens: Array, stage: Array) -> tuple[Array, Array]:
        """The map's logits, and its code."""
        grid, sizes = self.network.texture_grid, self.stages.texture_code_sizes
        code = Mlp(max(sizes), self.network.head_width, zero_init=True, name="texture_code")(tokens)
        code = keep_first(code, jnp.array(sizes)[stage])
        conv = functools.partial(nn.Conv, kernel_size=(3, 3), kernel_init=TORCH_DEFAULT)
        x = Upsample(32, name="texture_upsample")(code.reshape(len(code), grid, grid, -1))
        # With a zero code, a zero bias would hold the ReLU at the one input where it passes no gradient.
        x = nn.relu(conv(16, bias_init=nn.initializers.uniform(0.06), name="texture_hidden")(x))
        return conv(3, name="texture_colour")(x), code.reshape(len(code), -1)


class PoseNetwork(nn.Module):
    """The camera multiplex: candidates that share the circle of azimuths, and a probability for each."""

    network: NetworkConfig
    pose: PoseConfig
    stages: StageConfig

    @nn.compact
    def __call__(self, images: Float[Array, "b height width 3"], progress: Float[Array, ""], train: bool) -> Poses:
        count, width = self.pose.candidates, self.network.head_width
        feature = _encoder(self.network, "encoder")(images, train).vector
        turn, shift = (
            (progress >= self.stages.pose_heads_from)
            * jnp.tanh(_several(Mlp, count, None)(3, width, zero_init=True, name=name)(feature))
            for name in ("rotations", "translations")
        )
        azimuth = 360 / count * (jnp.arange(count) + _REACH * turn[..., 0])
        elevation, roll = (
            np.mean(limits) + _REACH * np.ptp(limits) * turn[..., axis]
            for axis, limits in ((1, self.pose.elevation), (2, self.pose.roll))
        )
        translation = jnp.array([0, 0, ORBIT_DISTANCE]) + jnp.array(self.pose.translation_range) * shift
        cameras = orbit(azimuth, elevation, roll, size=(images.shape[1], images.shape[2]), translation=translation)
        return Poses(cameras, Mlp(count, width, name="probabilities")(feature))
