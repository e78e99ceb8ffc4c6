"""What the methods for rooms take in: a picture with its objects' boxes and, for training and scoring, their truth."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from jaxrecon.geometry.boxes import CUBE_CORNERS, FILL, Box
from jaxrecon.geometry.cameras import Camera

FURNITURE = ("table", "sofa", "cabinet", "night_stand", "chair", "bookshelf", "bed", "desk", "dresser")  # 3D-FRONT's.
NEAR_SURFACE = 0.1  # In cube units.

type Region = tuple[float, float, float, float]  # Left, top, right and bottom, in pixels from the picture's corner.


class ObservedObject(NamedTuple):
    """One object of a picture."""

    category: str
    box: Box  # In the world. In its own axes the object is y-up and faces +z.
    region: Region  # Of the whole object, hidden parts included, as far as it is inside the picture.
    name: str = ""  # Of its node in a scene. By default its category and its place in the list.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Observation:
    """A picture of a room. The world is y-up and in metres."""

    image: UInt8[np.ndarray, "height width 3"]
    camera: Camera
    objects: tuple[ObservedObject, ...]
    prior: UInt8[np.ndarray, "height width"] | None = None  # Relative inverse depth: larger is nearer.
    assumptions: tuple[str, ...] = ()  # What was estimated, and not given.

    def only(self, place: int) -> "Observation":
        """With one of its objects."""
        return dataclasses.replace(self, objects=(self.objects[place],))

    def __repr__(self) -> str:
        return f"Observation({self.image.shape[1]}x{self.image.shape[0]}, {[x.category for x in self.objects]})"


@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    """An object's true signed distances, negative inside, on nodes that span its cube."""

    values: Float[np.ndarray, "64 64 64"]

    @functools.cached_property
    def near_surface(self) -> Int[np.ndarray, " n"]:
        """Flat indices of nodes."""
        return np.flatnonzero(np.abs(self.values) < NEAR_SURFACE).astype(np.int32)


class ObjectTruth(NamedTuple):
    """What is known of an object beyond its box."""

    shape: str  # The name of its grid, which other objects may share.
    half_size: Float[np.ndarray, " 3"]  # Of its tight box.
    amodal: Bool[np.ndarray, "height width"]
    visible: Bool[np.ndarray, "height width"]


class Room(NamedTuple):
    """An observation with its truth, if it has any."""

    observation: Observation
    truths: tuple[ObjectTruth, ...] = ()
    depth: Float[np.ndarray, "height width"] | None = None  # Along the camera's axis. 0 where it is not known.
    normals: Float[np.ndarray, "height width 3"] | None = None  # In the camera's frame, facing it.


class Item(NamedTuple):
    """One object of one room: the unit of training and of scoring."""

    room: Room
    place: int  # In the room's list of objects.
    grid: Grid


def region_of(mask: Bool[np.ndarray, "height width"]) -> Region:
    """The tight box of a mask that is not empty."""
    columns, rows = np.flatnonzero(mask.any(axis=0)), np.flatnonzero(mask.any(axis=1))
    return float(columns[0]), float(rows[0]), float(columns[-1] + 1), float(rows[-1] + 1)


def projected_region(box: Box, camera: Camera) -> Region:
    """Of the corners of the object's own box, cut to the picture. On the host, since it is called in fits."""
    seen = box.to_world(FILL * CUBE_CORNERS) @ np.transpose(camera.rotation) + np.asarray(camera.translation)
    seen[:, 2] = np.maximum(seen[:, 2], 1e-2)
    pixels = np.clip((seen / seen[:, 2:]) @ np.transpose(camera.intrinsics)[:, :2], 0, camera.size[::-1])
    return (*pixels.min(axis=0).tolist(), *pixels.max(axis=0).tolist())
