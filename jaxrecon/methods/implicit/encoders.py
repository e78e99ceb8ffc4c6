"""The two encoders, each in two halves: one reads a picture, and one an object's region of its features."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrecon.methods.implicit.settings import EncoderConfig
from jaxrecon.methods.interface import DEVICE_AXIS
from jaxrecon.nn.encoders import RegionResNet, ResNet
from jaxrecon.nn.initialisers import TORCH_DEFAULT
from jaxrecon.nn.mamba_vision import ConvolutionStages, Keys, TokenStages
from jaxrecon.nn.maps import read_points, read_region
from jaxrecon.nn.pretrained import like_imagenet


class Features(NamedTuple):
    """Each map at its own size: enlarging them all to the finest would only repeat what bilinear reads do."""

    colour: tuple[Float[Array, "*b h w c"], ...]  # Their channels follow each other.
    depth: Float[Array, "*b h w channels"] | None
    depth_share: Float[Array, "*b"]
    detail: Float[Array, "*b height width c"] | None = None

    def at(self, places: Float[Array, "... 2"]) -> Float[Array, "... channels"]:
        """Of one picture."""
        colour = jnp.concatenate([read_points(x, places) for x in self.colour], axis=-1)
        if self.depth is not None:
            colour += self.depth_share * (read_points(self.depth, places) - colour)
        return colour if self.detail is None else jnp.concatenate([colour, read_points(self.detail, places)], axis=-1)


def _drop_rates(config: EncoderConfig) -> list[tuple[float, ...]]:
    """For each block of each of the four stages."""
    counts = [*config.blocks, *config.region_blocks]
    return [tuple(x.tolist()) for x in np.split(np.linspace(0, config.drop_rate, sum(counts)), np.cumsum(counts)[:-1])]


class PictureEncoder(nn.Module):
    """It is in training mode when it is given `keys`."""

    config: EncoderConfig

    @nn.compact
    def __call__(self, image: Float[Array, "b h w 3"], prior: Float[Array, "b h w"] | None, keys: Keys) -> Features:
        image = like_imagenet(image)
        features = self._maps(image, prior, keys)
        return features._replace(detail=self._detail(image, prior)) if self.config.detail else features

    @nn.nowrap
    def _detail(self, image: Array, prior: Array | None) -> Array:
        """Each pixel is compared with the middle of the window, which most often shows the object."""
        x = image if prior is None else jnp.concatenate([image, 4 * prior[..., None] - 2], axis=-1)
        rows, columns = (slice(3 * side // 8, 5 * side // 8) for side in x.shape[1:3])
        gap = x - x[:, rows, columns].mean((1, 2), keepdims=True)
        x = nn.relu(nn.Conv(self.config.detail, (3, 3), name="detail_in")(jnp.concatenate([gap, jnp.abs(gap)], -1)))
        x = nn.Conv(self.config.detail, (3, 3), kernel_dilation=2, name="detail_out")(x)
        return jnp.concatenate([image, x], axis=-1)

    @nn.nowrap
    def _maps(self, image: Array, prior: Array | None, keys: Keys) -> Features:
        config, share = self.config, jnp.ones(len(image))
        if config.kind == "resnet":
            encoding = ResNet(config.width, DEVICE_AXIS, config.blocks, name="trunk")(image, keys is not None)
            return Features((*encoding.finer, encoding.map), None, 0 * share)
        colour = ConvolutionStages(config.width, tuple(_drop_rates(config)[:2]), DEVICE_AXIS, name="trunk")(image, keys)
        if prior is None:
            return Features((colour,), None, 0 * share)
        # No ReLU between them: with one channel, half of all first weights would leave the path dead.
        depth = nn.Conv(config.depth_width, (3, 3), 2, 1, name="depth_in")(prior[..., None])
        depth = nn.relu(nn.Conv(colour.shape[-1], (3, 3), 1, 1, name="depth_out")(depth))
        if config.features == "both":
            share *= self.param("depth_share", nn.initializers.constant(0.5), ())
        return Features((colour,), depth, share)


class RegionEncoder(nn.Module):
    """Gives an object's code. Regions are in shares of the picture's sides."""

    config: EncoderConfig

    @nn.compact
    def __call__(self, features: Features, regions: Float[Array, "b 4"], keys: Keys) -> Float[Array, "b code_size"]:
        config, read = self.config, jax.vmap(read_region, (0, 0, None))
        x = jnp.concatenate([read(maps, regions, config.region) for maps in features.colour], axis=-1)

        def dense(x: Array, times: int) -> Array:
            return nn.Dense(times * config.code_size, kernel_init=TORCH_DEFAULT)(x)

        if config.kind == "resnet":
            x = RegionResNet(config.width, config.region_blocks, DEVICE_AXIS, name="trunk")(x, keys is not None)
            return dense(nn.relu(dense(nn.relu(dense(x, 4)), 2)), 1)
        rates = tuple(_drop_rates(config)[2:])
        x = TokenStages(rates, config.windows, config.heads, config.layer_scale, config.scan, name="trunk")(x, keys)
        return nn.relu(dense(nn.relu(dense(x.mean((1, 2)), 2)), 1))
