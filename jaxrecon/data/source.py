"""What every kind of data hands to the builders."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxrecon.geometry.points import LabelledPoints

SPLITS = ("train", "val", "test")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelledMesh:
    """The surface that is drawn. Labels count from 0."""

    vertices: Float[np.ndarray, "v 3"]
    faces: Int[np.ndarray, "f 3"]
    labels: Int[np.ndarray, " f"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Source:
    """One category of y-up objects in the unit cube, read or made one at a time."""

    kind: str
    category: str
    part_names: tuple[str, ...]
    ids: Mapping[str, Sequence[str]]  # By split.
    truth: Callable[[str], LabelledPoints]
    surface: Callable[[str], LabelledMesh]


def generator_for(name: str) -> np.random.Generator:
    """Random numbers that depend only on `name`, so that an object is the same in every data set."""
    return np.random.default_rng(list(name.encode()))
