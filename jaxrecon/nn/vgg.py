"""The perceptual distance, on VGG16's relu3_3 features (Simonyan and Zisserman 2015)."""

from pathlib import Path

import flax.linen as nn
import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from jaxtyping import Array, Float

from jaxrecon.errors import InputError
from jaxrecon.geometry.meshes import safe_norm

DEFAULT_WEIGHTS = "timm/vgg16.tv_in1k"
_FILE = "model.safetensors"
_BLOCKS = ((0, 2), (5, 7), (10, 12, 14))  # The convolutions' places in torchvision's `features`.
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

type VggWeights = dict[str, np.ndarray]


def load_vgg(source: str = DEFAULT_WEIGHTS) -> VggWeights:
    """Reads the first seven convolutions from a safetensors file, its folder, or a model's name on huggingface.co."""
    path = Path(source).expanduser()
    if path.is_dir():
        path /= _FILE
    elif not path.is_file():
        try:
            path = Path(huggingface_hub.hf_hub_download(source, _FILE))
        except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
            raise InputError(
                f"The VGG16 weights {source!r} are not a folder, and could not be fetched from huggingface.co "
                f"({type(error).__name__}). Set --method.losses.vgg to a folder that holds {DEFAULT_WEIGHTS}'s {_FILE}."
            ) from error
    names = [f"features.{layer}.{kind}" for block in _BLOCKS for layer in block for kind in ("weight", "bias")]
    try:
        with safetensors.safe_open(path, "numpy") as file:
            weights = {name: file.get_tensor(name).astype(np.float32) for name in names}
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot read VGG16 weights from {path}: {error}") from error
    return {name: array.transpose(2, 3, 1, 0) if array.ndim == 4 else array for name, array in weights.items()}


def vgg_features(weights: VggWeights, images: Float[Array, "... height width 3"]) -> Float[Array, "... h w 256"]:
    """Unit feature vectors of pictures in [0, 1], at a quarter of their size."""
    x = (images.reshape(-1, *images.shape[-3:]) - jnp.array(_MEAN)) / jnp.array(_DEVIATION)
    for index, block in enumerate(_BLOCKS):
        x = nn.max_pool(x, (2, 2), (2, 2)) if index else x
        for layer in block:
            kernel, bias = jnp.asarray(weights[f"features.{layer}.weight"]), weights[f"features.{layer}.bias"]
            x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            x = nn.relu(x + bias)
    return (x / (safe_norm(x)[..., None] + 1e-10)).reshape(*images.shape[:-3], *x.shape[1:])


def perceptual_distance(
    weights: VggWeights, first: Float[Array, "... height width 3"], second: Float[Array, "... height width 3"]
) -> Float[Array, "..."]:
    """The mean squared difference of features. Batch axes broadcast after VGG, so a shared target is encoded once."""
    return ((vgg_features(weights, first) - vgg_features(weights, second)) ** 2).mean((-1, -2, -3))
