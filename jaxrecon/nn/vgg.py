"""The perceptual distance, on VGG16's relu3_3 features (Simonyan and Zisserman 2015)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrecon.geometry.meshes import safe_norm
from jaxrecon.nn.encoders import halved
from jaxrecon.nn.precision import product_dtype
from jaxrecon.nn.pretrained import like_imagenet, read_weights

DEFAULT_WEIGHTS = "timm/vgg16.tv_in1k"
_BLOCKS = ((0, 2), (5, 7), (10, 12, 14))  # The convolutions' places in torchvision's `features`.

type VggWeights = dict[str, np.ndarray]


def load_vgg(source: str = DEFAULT_WEIGHTS) -> VggWeights:
    """Reads the first seven convolutions from a safetensors file, its folder, or a model's name on huggingface.co."""
    names = [f"features.{layer}.{kind}" for block in _BLOCKS for layer in block for kind in ("weight", "bias")]
    return read_weights(source, names, "VGG16", "--method.losses.vgg")


def random_vgg(width: int = 64) -> VggWeights:
    """Untrained, in the layout of a weights file. At the default width it costs what VGG16 does."""
    rng, weights, before = np.random.default_rng(0), {}, 3
    for layer, after in ((layer, width << index) for index, block in enumerate(_BLOCKS) for layer in block):
        weights[f"features.{layer}.weight"] = np.float32(rng.normal(0, (2 / 9 / before) ** 0.5, (after, before, 3, 3)))
        weights[f"features.{layer}.bias"], before = np.full(after, 0.1, np.float32), after
    return weights  # type: ignore[return-value]


def vgg_features(weights: VggWeights, images: Float[Array, "... height width 3"]) -> Float[Array, "... h w 256"]:
    """Unit feature vectors of pictures in [0, 1], at a quarter of their size."""
    x = like_imagenet(images.reshape(-1, *images.shape[-3:])).astype(product_dtype(train=True))
    for index, block in enumerate(_BLOCKS):
        x = halved(x) if index else x
        for layer in block:
            kernel, bias = (jnp.asarray(weights[f"features.{layer}.{kind}"], x.dtype) for kind in ("weight", "bias"))
            x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            x = nn.relu(x + bias)
    x = x.astype(jnp.float32)
    return (x / (safe_norm(x)[..., None] + 1e-10)).reshape(*images.shape[:-3], *x.shape[1:])


def perceptual_distance(
    weights: VggWeights, first: Float[Array, "... height width 3"], second: Float[Array, "... height width 3"]
) -> Float[Array, "..."]:
    """The mean squared difference of features. Batch axes broadcast after VGG, so a shared target is encoded once."""
    return ((vgg_features(weights, first) - vgg_features(weights, second)) ** 2).mean((-1, -2, -3))
