"""Small things that several methods do alike."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.errors import InputError

_INFERENCE_BATCH = 8


def refuse_rooms(data: DatasetInfo) -> None:
    """For a method of single objects."""
    if data.rooms:
        raise InputError("This data is of rooms, which the presets dual-s3d and ssr learn from.")


def weighted(weights: Any, terms: Mapping[str, Array]) -> dict[str, Array]:
    """Each term times the setting of its name, without those of weight 0, which the compiler then drops."""
    return {name: weight * term for name, term in terms.items() if (weight := getattr(weights, name))}


def usage(group: str, names: Iterable[Any], scores: Float[Array, "... choices"]) -> dict[str, Array]:
    """How often each choice has the highest score."""
    return {f"{group}/{name}": (scores.argmax(-1) == index).mean() for index, name in enumerate(names)}


def each_picture(infer: Callable[[np.ndarray], Any], images: np.ndarray) -> Iterator[Any]:
    """Each picture's rows of what `infer` gives for a batch. Batches are padded, so that one compilation serves all."""
    for start in range(0, len(images), _INFERENCE_BATCH):
        chunk = images[start : start + _INFERENCE_BATCH]
        outputs = jax.device_get(infer(np.resize(chunk, (_INFERENCE_BATCH, *chunk.shape[1:]))))
        for index in range(len(chunk)):
            yield jax.tree.map(functools.partial(np.take, indices=index, axis=0), outputs)
