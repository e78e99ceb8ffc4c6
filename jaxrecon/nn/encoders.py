"""Convolutional encoders of channels-last pictures."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.scipy.special import logit
from jaxtyping import Array, Float

from jaxrecon.nn.initialisers import HE, HE_FAN_OUT, TORCH_DEFAULT
from jaxrecon.nn.precision import product_dtype

RESNET18 = (2, 2, 2, 2)


class Encoding(NamedTuple):
    """What a global encoder makes of a batch."""

    vector: Float[Array, "b c"]
    map: Float[Array, "b height/8 width/8 channels"]
    finer: tuple[Array, ...] = ()  # A ResNet's maps at a half and a quarter of the size.


def batch_norm(x: Array, train: bool, axis_name: str | None, epsilon: float = 1e-5, name: str | None = None) -> Array:
    """With PyTorch's momentum. Batch statistics are shared along `axis_name`."""
    return nn.BatchNorm(not train, momentum=0.9, epsilon=epsilon, dtype=x.dtype, axis_name=axis_name, name=name)(x)


class ResNet(nn.Module):
    """He et al. 2016, with torchvision's padding. Batch statistics are shared along `axis_name`."""

    width: int = 64
    axis_name: str | None = None
    blocks: tuple[int, ...] = RESNET18

    @nn.compact
    def __call__(self, x: Float[Array, "b height width 3"], train: bool) -> Encoding:
        dtype = product_dtype(train)

        def conv(x: Array, features: int, size: int, stride: int = 1) -> Array:
            x = nn.Conv(features, (size, size), stride, size // 2, use_bias=False, dtype=dtype, kernel_init=HE_FAN_OUT)(
                x
            )
            return batch_norm(x, train, self.axis_name)

        maps = [nn.relu(conv(x, self.width, 7, 2))]
        x = nn.max_pool(maps[0], (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, count in enumerate(self.blocks):
            features = self.width * 2**stage
            for stride in (2 if stage else 1, *[1] * (count - 1)):
                branch = conv(nn.relu(conv(x, features, 3, stride)), features, 3)
                x = nn.relu(branch + (x if stride == 1 else conv(x, features, 1, stride)))
            maps.append(x)
        maps = [x.astype(jnp.float32) for x in maps]
        return Encoding(maps[-1].mean((1, 2)), maps[2], tuple(maps[:2]))


class RegionResNet(nn.Module):
    """SSR's variant of a ResNet-18 (Chen et al. 2024), with norms only after the stem and on the shortcuts."""

    width: int
    blocks: tuple[int, ...] = RESNET18
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "b side side c"], train: bool) -> Float[Array, "b 32*width"]:
        layer = functools.partial(nn.Conv, dtype=product_dtype(train), kernel_init=TORCH_DEFAULT)

        def conv(x: Array, features: int, size: int = 3, stride: int = 1, bias: bool = False) -> Array:
            return layer(features, (size, size), stride, size // 2, use_bias=bias)(x)

        x = nn.relu(batch_norm(conv(conv(x, self.width, bias=True), self.width), train, self.axis_name))
        x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, count in enumerate(self.blocks):
            features = self.width * 2**stage
            for stride in (2 if stage in (1, 2) else 1, *[1] * (count - 1)):
                branch = conv(nn.relu(conv(x, features, 3, stride)), features)
                if x.shape[-1] != features:
                    x = batch_norm(conv(x, features, 1, stride), train, self.axis_name)
                x = nn.relu(x + branch)
        return nn.avg_pool(x.astype(jnp.float32), (x.shape[1] - 1,) * 2).reshape(len(x), -1)


class PlainEncoder(nn.Module):
    """Five convolutions and a dense layer: a tenth of a ResNet-18's work."""

    width: int = 32
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "b height width 3"], train: bool) -> Encoding:
        def conv(x: Array, features: int, size: int, stride: int) -> Array:
            x = nn.Conv(features, (size, size), stride, kernel_init=HE)(x)
            return nn.relu(nn.LayerNorm(reduction_axes=(1, 2, 3), use_bias=False)(x))

        x = conv(1 - x, self.width, 4, 4)  # Zero padding then continues the white background.
        x = conv(x, self.width, 3, 1)
        middle = conv(conv(x, 2 * self.width, 3, 2), 2 * self.width, 3, 1)
        x = conv(middle, 4 * self.width, 3, 2)
        # Flattened, not pooled: at this depth, where a feature lies still matters.
        x = nn.Dense(8 * self.width, use_bias=False, kernel_init=HE)(x.reshape(len(x), -1))
        # Pictures of one category are much alike. Batch statistics bring out how they differ.
        return Encoding(nn.relu(batch_norm(x, train, self.axis_name)), middle)


class UNet(nn.Module):
    """Ronneberger et al. 2015, with one convolution a block. Sides must be multiples of 16."""

    features: int
    width: int = 32
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "b height width 3"], train: bool) -> Float[Array, "b height width features"]:
        conv = functools.partial(nn.Conv, dtype=product_dtype(train), kernel_init=TORCH_DEFAULT)

        def block(x: Array, features: int) -> Array:
            return nn.relu(batch_norm(conv(features, (3, 3), use_bias=False)(x), train, self.axis_name))

        skips = []
        for level in range(4):
            skips.append(block(x, self.width * 2**level))
            x = halved(skips[-1])
        x = block(x, 16 * self.width)
        for skip in reversed(skips):
            x = block(jnp.concatenate([skip, Upsample(skip.shape[-1])(x)], axis=-1), skip.shape[-1])
        return nn.sigmoid(conv(self.features, (1, 1))(x).astype(jnp.float32))


class AstEncoder(nn.Module):
    """The local encoder of Jia et al. 2024. Sides must be multiples of 8."""

    features: int
    ups: int = 3  # With fewer, the map is smaller than the picture.

    @nn.compact
    def __call__(self, x: Float[Array, "b height width 3"]) -> Float[Array, "b h w features"]:
        conv = functools.partial(nn.Conv, kernel_size=(3, 3), kernel_init=TORCH_DEFAULT)
        x, skips = nn.leaky_relu(conv(16)(x)), []
        for features in (16, 32, 64):
            skips.append(nn.leaky_relu(conv(features)(x)))
            x = halved(skips[-1])
        x = nn.leaky_relu(conv(256)(nn.leaky_relu(conv(128)(x))))
        for skip in skips[::-1][: self.ups]:
            twice = conv(x.shape[-1] - skip.shape[-1])  # With the skip, its output is as wide as its input.
            x = nn.leaky_relu(twice(jnp.concatenate([twice(doubled(x)), skip], axis=-1)))
        return conv(self.features, kernel_size=(1, 1))(x)


def mean_colour_logits(images: Float[Array, "b height width 3"]) -> Float[Array, "b 1 1 3"]:
    """Of what is not white."""
    weight = (1 - images.min(axis=-1, keepdims=True)) ** 2 + 1e-6
    total = functools.partial(jnp.sum, axis=(1, 2), keepdims=True)
    return logit(jnp.clip(total(weight * images) / total(weight), 0.02, 0.98))


def halved(x: Float[Array, "b height width c"]) -> Float[Array, "b height/2 width/2 c"]:
    """The largest of each 2x2 pixels. Unlike that of `nn.max_pool`, its gradient needs no scatter."""
    batch, height, width, channels = x.shape
    whole = x[:, : height // 2 * 2, : width // 2 * 2]
    return whole.reshape(batch, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))


def doubled(x: Float[Array, "b height width c"]) -> Float[Array, "b 2*height 2*width c"]:
    """By repeating each pixel."""
    return x.repeat(2, axis=1).repeat(2, axis=2)


class Upsample(nn.Module):
    """A 2x2 transposed convolution of stride 2, as the one matrix product that it is."""

    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "b height width c"]) -> Float[Array, "b 2*height 2*width features"]:
        batch, height, width, _ = x.shape
        x = nn.DenseGeneral((2, 2, self.features), use_bias=False, dtype=x.dtype, kernel_init=TORCH_DEFAULT)(x)
        x = x.swapaxes(2, 3).reshape(batch, 2 * height, 2 * width, self.features)
        return x + self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
