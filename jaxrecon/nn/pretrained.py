"""Weights that were trained on ImageNet, in torchvision's layout."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import huggingface_hub
import jax.numpy as jnp
import numpy as np
import safetensors
from flax import traverse_util
from jaxtyping import Array, Float

from jaxrecon.errors import InputError

_FILE = "model.safetensors"
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def like_imagenet(images: Float[Array, "... 3"]) -> Float[Array, "... 3"]:
    """Pictures in [0, 1], as these networks take them."""
    return (images - jnp.array(_MEAN)) / jnp.array(_DEVIATION)


def read_weights(source: str, names: Iterable[str], network: str, setting: str) -> dict[str, np.ndarray]:
    """From a safetensors file, its folder, or a model's name on huggingface.co. Kernels come channels-last."""
    path = Path(source).expanduser()
    if path.is_dir():
        path /= _FILE
    elif not path.is_file():
        try:
            path = Path(huggingface_hub.hf_hub_download(source, _FILE))
        except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
            raise InputError(
                f"The {network} weights {source!r} are not a folder, and could not be fetched from huggingface.co "
                f"({type(error).__name__}). Set {setting} to a folder that holds the model's {_FILE}."
            ) from error
    try:
        with safetensors.safe_open(path, "numpy") as file:
            weights = {name: file.get_tensor(name).astype(np.float32) for name in names}
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot read {network} weights from {path}: {error}") from error
    return {name: array.transpose(2, 3, 1, 0) if array.ndim == 4 else array for name, array in weights.items()}


def resnet_variables(source: str, blocks: tuple[int, ...], setting: str) -> dict[str, Any]:
    """The params and batch statistics of a `ResNet` with so many `blocks`."""
    layers = [("conv1", "bn1")]
    for stage, count in enumerate(blocks, start=1):
        for block in (f"layer{stage}.{index}" for index in range(count)):
            layers += [(f"{block}.conv{k}", f"{block}.bn{k}") for k in (1, 2)]
            layers += [(f"{block}.downsample.0", f"{block}.downsample.1")] if stage > 1 and block.endswith(".0") else []
    places = {}
    for index, (conv, norm) in enumerate(layers):
        places[f"{conv}.weight"] = "params", f"Conv_{index}", "kernel"
        places |= {
            f"{norm}.{a}": ("params", f"BatchNorm_{index}", b) for a, b in (("weight", "scale"), ("bias", "bias"))
        }
        places |= {f"{norm}.running_{x}": ("batch_stats", f"BatchNorm_{index}", x) for x in ("mean", "var")}
    weights = read_weights(source, places, "ResNet", setting)
    return traverse_util.unflatten_dict({places[name]: array for name, array in weights.items()})
