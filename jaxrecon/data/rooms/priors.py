"""Depth priors: relative inverse depth, stretched from 0 to 255 in each picture."""

import dataclasses
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image
from scipy import ndimage

from jaxrecon.data.folders import find, require_files
from jaxrecon.data.picture_files import PictureLike, decode, name_of, same_proportions
from jaxrecon.data.rooms.arrays import read_array, resized
from jaxrecon.errors import InputError
from jaxrecon.files import absolute
from jaxrecon.nn.pretrained import like_imagenet

FOLDER = "depth_anything"
STAND_IN = "a stand-in: the true inverse depth, blurred and distorted"
_SHORTER_SIDE, _PATCH = 518, 14  # Depth Anything's.

type Prior = UInt8[np.ndarray, "height width"]


def _stretched(values: Float[np.ndarray, "height width"]) -> Prior:
    return ((values - values.min()) / (np.ptp(values) or 1) * 255).astype(np.uint8)


def prior_file(folder: Path, picture: Path) -> Path:
    """As the Dual-S3D authors name it."""
    return folder / f"{picture.stem}_pred.npy"


def priors_folder(source: Path, given: Path | None, pictures: Iterable[Path]) -> Path | None:
    """The one that is given or found, once it is known to have a file for every picture."""
    if folder := given or find(source, FOLDER):
        require_files(prior_file(folder, picture) for picture in pictures)
    return folder


def read_prior(source: PictureLike, size: tuple[int, ...]) -> Prior:
    """From an array, a `.npy` file or a grey picture of the same shape as one of `size`."""
    name = name_of(source, "The depth prior")
    if name.lower().endswith((".npy", ".npy.gz")):
        values = np.squeeze(read_array(absolute(name)))
    else:
        values = source if isinstance(source, np.ndarray) else np.asarray(decode(source, name))
    if values.ndim == 3 and values.shape[2] >= 3 and not np.ptp(values[..., :3], axis=2).any():
        values = values[..., 0]
    if values.ndim != 2 or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise InputError(f"{name} must hold one finite number a pixel: inverse depth, and not a colour map of it.")
    if not same_proportions(values.shape, size):
        raise InputError(f"{name} is {values.shape[1]}x{values.shape[0]}, which is not the shape of its picture.")
    return _stretched(resized(values, size))


def stand_in(depth: Float[np.ndarray, "height width"], rng: np.random.Generator) -> Prior:
    """With faults like an estimator's: soft edges, a wrong exponent, and slow drifts of scale."""
    nearness = np.where(depth > 0, 1 / np.maximum(depth, 0.1), 0) ** rng.uniform(0.7, 1.3)
    drift = sum(resized(rng.normal(0, spread, (n, n)), depth.shape) for n, spread in ((4, 0.06), (16, 0.015)))
    return _stretched(ndimage.gaussian_filter(nearness * np.exp(drift), max(depth.shape) / 324))


@dataclasses.dataclass(frozen=True)
class Estimator:
    """A depth model in ONNX, with the input and the output of Depth Anything (Yang et al. 2024)."""

    name: str  # A file, or a model on huggingface.co that has onnx/model.onnx.

    def __post_init__(self) -> None:
        _session(self.name)

    def __call__(self, image: UInt8[np.ndarray, "height width 3"]) -> Prior:
        session, size = _session(self.name), image.shape[:2]
        (entry,) = session.get_inputs()
        height, width = (
            fixed if isinstance(fixed, int) else _PATCH * round(side * _SHORTER_SIDE / min(size) / _PATCH)
            for fixed, side in zip(entry.shape[2:], size, strict=True)
        )
        pixels = np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BICUBIC)) / np.float32(255)
        nearness = session.run(None, {entry.name: np.asarray(like_imagenet(pixels)).transpose(2, 0, 1)[None]})[0]
        return read_prior(resized(np.squeeze(nearness), size), size)


@functools.cache
def _session(name: str) -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise InputError('A depth model needs ONNX Runtime: pip install "jaxrecon[depth]".') from None
    try:
        path = (
            absolute(name)
            if name.lower().endswith(".onnx")
            else huggingface_hub.hf_hub_download(name, "onnx/model.onnx")
        )
        session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no common base.
        raise InputError(
            f"Cannot load the depth model {name!r} ({type(error).__name__}). "
            "Name an .onnx file, or a model on huggingface.co that has onnx/model.onnx."
        ) from error
    if [len(entry.shape) for entry in session.get_inputs()] != [4]:
        raise InputError(f"The depth model {name!r} must take one input, of the shape [1, 3, height, width].")
    return session
