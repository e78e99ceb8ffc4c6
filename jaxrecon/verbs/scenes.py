"""What a model of rooms returns."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from PIL import Image

from jaxrecon.dataset_info import RoomsInfo
from jaxrecon.errors import InputError, warn
from jaxrecon.export.mesh_files import save_pieces
from jaxrecon.export.pieces import Piece, smooth_normals
from jaxrecon.export.room_pictures import reduced_size, views_sheet
from jaxrecon.export.saving import notebook_bundle, save_mesh
from jaxrecon.files import PathLike, absolute, distinct_names
from jaxrecon.geometry.cameras import Camera, azimuth_of, orbit
from jaxrecon.geometry.level_sets import LevelSet, in_chunks, zero_level
from jaxrecon.geometry.meshes import normalize
from jaxrecon.geometry.points import to_unit_cube
from jaxrecon.methods import RoomMethod, Solids, Weights
from jaxrecon.observation import Observation
from jaxrecon.part_mesh import PartMesh
from jaxrecon.render import Solid, Volume

ANGLES = (-90, -45, 0, 45, 90)
RESOLUTION, SHEET_SIDE = 256, 324


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class SceneObject:
    """One object's mesh, in the room's frame. It has no faces if its field has no surface."""

    name: str
    category: str
    vertices: Float[np.ndarray, "v 3"] = dataclasses.field(repr=False)
    faces: Int[np.ndarray, "f 3"] = dataclasses.field(repr=False)
    colours: Float[np.ndarray, "v 3"] | None = dataclasses.field(repr=False)
    camera: Camera = dataclasses.field(repr=False)

    @property
    def part_names(self) -> tuple[str, ...]:
        return (self.category,)

    @property
    def labels(self) -> Int[np.ndarray, " v"]:
        return np.zeros(len(self.vertices), int)

    def save(self, path: PathLike) -> Path:
        """As `.glb`, `.obj` or `.ply`."""
        return _save([self], path)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Scene:
    """A room's objects, y-up and in metres. Walls and floor are not reconstructed."""

    observation: Observation
    fields: Solids = dataclasses.field(repr=False)
    resolution: int
    coloured: bool

    @functools.cached_property
    def objects(self) -> tuple[SceneObject, ...]:
        """Their meshes, which are extracted on first use."""
        seen, objects = self.observation, []
        names = distinct_names([x.name or f"{x.category}_{index}" for index, x in enumerate(seen.objects, start=1)])
        for name, observed, solid in zip(names, seen.objects, self.fields.solids, strict=True):
            vertices, faces, _ = surface_of(solid, self.resolution)
            if not len(faces):
                warn(f"The field of {name} has no surface.")
            colours = in_chunks(functools.partial(_colour, solid, seen.camera), vertices) if self.coloured else None
            placed = observed.box.to_world(vertices)
            objects.append(
                SceneObject(
                    name=name,
                    category=observed.category,
                    vertices=placed,
                    faces=faces,
                    colours=colours,
                    camera=seen.camera,
                )
            )
        return tuple(objects)

    def save(self, path: PathLike) -> Path:
        """As `.glb` or `.obj` with a named mesh for each object, as `.ply`, or as a turntable in `.gif`."""
        return (
            save_mesh(self.joined(), absolute(path))
            if Path(path).suffix.lower() == ".gif"
            else _save(self.objects, path)
        )

    def joined(self) -> PartMesh:
        """One mesh, 1 across, whose parts are the objects."""
        objects = self.objects
        sizes = [len(x.vertices) for x in objects]
        vertices = np.concatenate([x.vertices for x in objects])
        return PartMesh(
            vertices=to_unit_cube(vertices) if len(vertices) else vertices,
            faces=np.concatenate([x.faces + sum(sizes[:index]) for index, x in enumerate(objects)]),
            part_weights=np.eye(len(objects), dtype=np.float32).repeat(sizes, axis=0),
            part_names=tuple(x.name for x in objects),
            colours=np.concatenate(
                [np.full_like(x.vertices, 0.7) if x.colours is None else x.colours for x in objects]
            ),
            camera=orbit(azimuth_of(self.observation.camera.rotation), size=(1, 1)),
        )

    def view(self, angle: float = 0.0, side: int | None = None) -> Volume:
        """Volume-rendered from `angle` degrees to the left of the picture's camera, round the middle of the objects.

        `side` is the longer side in pixels, by default the picture's. The channels are the colour.
        """
        camera, pivot = self.observation.camera, np.mean([x.box.centre for x in self.observation.objects], axis=0)
        camera = camera.resize(reduced_size(camera.size, side)) if side else camera
        return self.fields.render(camera.circled(pivot, angle))

    def sheet(self, angles: Sequence[float] = ANGLES, side: int = SHEET_SIDE) -> Image.Image:
        """The picture with its boxes, and the views in colour, depth and normals."""
        return views_sheet(self.observation, {angle: self.view(angle, side) for angle in angles})

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        return notebook_bundle(self.joined(), self.sheet([0.0]))


def check_observation(method: RoomMethod, data: RoomsInfo, observation: Observation) -> None:
    """Refuses one that the model cannot reconstruct."""
    if not isinstance(observation, Observation) or not observation.objects:
        raise InputError(
            "A model of rooms needs to be told of the objects: reconstruct `model.observe(picture, objects)`."
        )
    if unknown := [x.category for x in observation.objects if x.category not in data.categories]:
        raise InputError(f"The run does not know the category {unknown[0]!r}, only {', '.join(data.categories)}.")
    if method.reads_prior and observation.prior is None:
        raise InputError(
            "This run needs a depth prior. Give one with --prior, or name an estimator with --depth-model."
        )
    size = observation.camera.size
    if (observation.image.shape, observation.image.dtype) != ((*size, 3), np.uint8):
        raise InputError(f"The observation's image must be uint8 of the shape {(*size, 3)}, like its camera.")
    if observation.prior is not None and observation.prior.shape != size:
        raise InputError(f"The observation's prior must have the shape {size}, like its camera.")


def compose(
    method: RoomMethod, weights: Weights, data: RoomsInfo, observation: Observation, resolution: int, coloured: bool
) -> Scene:
    """Each object is reconstructed by itself, and placed by its box."""
    check_observation(method, data, observation)
    for category in {x.category for x in observation.objects} - data.usual_sizes.keys():
        warn(f"The run's training data has no {category}.")
    fields = method.solids(weights, observation)
    return Scene(observation=observation, fields=fields, resolution=resolution, coloured=coloured)


def surface_of(solid: Solid, resolution: int) -> LevelSet:
    """In its cube."""
    return zero_level(functools.partial(_distance, solid), resolution)


@jax.jit
def _distance(solid: Solid, points: Array) -> Array:
    return solid.field(points, points)[0]


@jax.jit
def _colour(solid: Solid, camera: Camera, points: Array) -> Array:
    """As the picture's camera would see each point."""
    sight = solid.box.to_world(points) - camera.to_world(np.zeros((1, 3)))
    return solid.field(points, normalize(solid.box.turn_back(sight)))[1]


def _save(objects: Sequence[SceneObject], path: PathLike) -> Path:
    pieces = {
        x.name: Piece(x.vertices, x.faces, x.colours, normals=smooth_normals(x.vertices, x.faces)) for x in objects
    }
    return save_pieces(pieces, absolute(path))
