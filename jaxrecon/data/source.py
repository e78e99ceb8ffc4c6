"""What every kind of data hands to the builder."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8

from jaxrecon.geometry.cameras import Camera
from jaxrecon.geometry.points import (
    LabelledPoints,
    from_unit_cube,
    interpolate,
    sample_surface,
    surface_through,
    to_unit_cube,
)

SPLITS = ("train", "val", "test")
MOST_PARTS = 64


class Paint(NamedTuple):
    """A surface's own colours."""

    corners: Float[np.ndarray, "f 3 5"]  # A colour, which multiplies the texture, and then the UV.
    texture_of: Int[np.ndarray, " f"]  # An index of `textures`, or -1.
    textures: Sequence[UInt8[np.ndarray, "height width 3"]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelledMesh:
    """The surface that is drawn. Labels count from 0, or are `UNLABELLED`."""

    vertices: Float[np.ndarray, "v 3"]
    faces: Int[np.ndarray, "f 3"]
    labels: Int[np.ndarray, " f"]
    paint: Paint | None = None
    to_source: Float[np.ndarray, "4 4"] = dataclasses.field(default_factory=lambda: np.eye(4))  # To its file's frame.

    def normalised(self, turn: Float[np.ndarray, "3 3"] | None = None) -> "LabelledMesh":
        """Turned, and then put in the unit cube, in a way that `to_source` undoes."""
        back = np.eye(4)
        back[:3, :3] = np.eye(3) if turn is None else turn.T
        turned = self.vertices @ back[:3, :3]
        to_source = self.to_source @ back @ from_unit_cube(turned)
        return dataclasses.replace(self, vertices=to_unit_cube(turned), to_source=to_source)

    def sample(self, count: int, rng: np.random.Generator) -> LabelledPoints:
        """Uniformly by area."""
        face, barycentrics = sample_surface(self.vertices, self.faces, count, rng)
        return LabelledPoints(interpolate(self.vertices[self.faces[face]], barycentrics), self.labels[face])


def surface_of(cloud: LabelledPoints) -> LabelledMesh:
    """Triangles between a cloud's own points, each with the label that most of its corners have."""
    # A repeated point would make the gap between points look smaller than it is.
    vertices, kept = np.unique(cloud.points, axis=0, return_index=True)
    faces = surface_through(vertices)
    return LabelledMesh(vertices=vertices, faces=faces, labels=commonest(cloud.labels[kept][faces]))


def commonest(corner_labels: Int[np.ndarray, "f 3"]) -> Int[np.ndarray, " f"]:
    """The first, if all three differ."""
    a, b, c = corner_labels.T
    return np.where(b == c, b, a)


class Views(NamedTuple):
    """The pictures of one object."""

    images: UInt8[np.ndarray, "views size size 3"]  # On white.
    masks: UInt8[np.ndarray, "views size size"]  # Coverage, from 0 to 255.
    parts: UInt8[np.ndarray, "views size size"]  # 1 + the commonest label. 0 off the mask, and where it is not known.
    cameras: Camera | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Source:
    """One category of objects, read or made one at a time. Shapes are y-up, face +x and fill the unit cube."""

    kind: str
    category: str
    part_names: tuple[str, ...]
    ids: Mapping[str, Sequence[str]]  # By split.
    surface: Callable[[str], LabelledMesh] | None = None
    views: Callable[[str, int], Views] | None = None  # At a given size. By default the surface, from the ring.
    truth: Callable[[str], LabelledPoints | None] | None = None  # By default points on the surface, if there is one.
    on_ring: bool = True


def generator_for(name: str) -> np.random.Generator:
    """Random numbers that depend only on `name`, so that an object is the same in every data set."""
    return np.random.default_rng(list(name.encode()))
