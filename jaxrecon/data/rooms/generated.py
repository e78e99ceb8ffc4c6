"""Rooms that are furnished at random and drawn, with all the truth that 3D-FRONT has."""

import colorsys
import functools
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import trimesh

from jaxrecon.data.rooms import furniture
from jaxrecon.data.rooms.builder import RoomSource
from jaxrecon.data.rooms.priors import STAND_IN, stand_in
from jaxrecon.data.source import LabelledMesh, generator_for
from jaxrecon.data.views import paint_at
from jaxrecon.geometry.boxes import FILL, Box
from jaxrecon.geometry.cameras import Camera, look_at
from jaxrecon.geometry.meshes import pad_rows
from jaxrecon.observation import ObjectTruth, Observation, ObservedObject, Room, projected_region, region_of
from jaxrecon.render import Mesh, render_geometry

_ASPECT, _FIELD_OF_VIEW = 484 / 648, 45.0  # 3D-FRONT's.
_LEAST_VISIBLE, _LEAST_AREA = 0.25, 0.002  # Shares of the object and of the picture, for an object to be listed.
_HALF_ROOM = np.array([4.5, 1.5, 4.5])


class _Placed(NamedTuple):
    shape: str
    mesh: LabelledMesh
    box: Box


def rooms(folder: Path | None = None, count: int = 256, up: str = "y", front: str | None = None) -> RoomSource:
    """`count` rooms for training and an eighth as many each to hold out, with the meshes of `folder` or made ones."""
    counts = {"train": count, "val": max(count // 8, 1), "test": max(count // 8, 1)}
    catalogue = furniture.users_catalogue(folder, up, front) if folder else furniture.procedural_catalogue(counts)
    return RoomSource(
        kind="rooms",
        categories=catalogue.categories,
        ids={x: [f"room-{x}-{index:05d}" for index in range(counts[x])] for x in counts if catalogue.names.get(x)},
        room=functools.partial(_room, catalogue),
        grid=lambda shape: furniture.grid_of(catalogue.mesh(shape)),
        prior=STAND_IN,
        usual_side=324,
    )


def _room(catalogue: furniture.Catalogue, split: str, name: str, side: int) -> Room:
    rng = generator_for(name)
    while True:  # Until an object shows well.
        eye = np.array([rng.uniform(-1, 1), rng.uniform(1.1, 1.7), 4.0])
        target = np.array([0, rng.uniform(0.3, 0.7), 0.5])
        camera = jax.device_get(_look_at(eye, target, size=(round(side * _ASPECT), side), field_of_view=_FIELD_OF_VIEW))
        room = _drawn(_furnish(catalogue, split, camera, rng), camera, rng)
        if room.truths:
            return room


_look_at = jax.jit(look_at, static_argnames="size")


def _furnish(catalogue: furniture.Catalogue, split: str, camera: Camera, rng: np.random.Generator) -> list[_Placed]:
    placed: list[_Placed] = []
    for shape in map(str, rng.choice(catalogue.names[split], 6)):
        mesh = catalogue.mesh(shape)
        size = furniture.size_in_metres(shape.partition("/")[0], mesh) * rng.uniform(0.85, 1.15)
        for _ in range(10):
            box = Box.around((rng.uniform(-2, 2), size[1] / 2, rng.uniform(-1.5, 2)), size, rng.normal(0, 70))
            left, top, right, bottom = projected_region(box, camera)
            whole = min(left, top, camera.size[1] - right, camera.size[0] - bottom) > 0
            if (whole or rng.random() < 0.05) and not any(_touch(box, other.box) for other in placed):
                placed.append(_Placed(shape, mesh, box))
                break
    return placed


def _touch(first: Box, second: Box) -> bool:
    """Upright boxes are apart only if one of their own axes separates them."""
    axes = np.hstack([first.rotation, second.rotation]).T
    reach = sum(np.abs(axes @ box.rotation) @ (FILL * box.scale) for box in (first, second))
    return bool((np.abs(axes @ (first.centre - second.centre)) < reach).all())


def _colours(count: int, rng: np.random.Generator, saturation: float) -> np.ndarray:
    hsv = rng.uniform((0, 0, 0.3), (1, saturation, 0.95), (count, 3))
    return np.array([colorsys.hsv_to_rgb(*row) for row in hsv])


def _drawn(placed: list[_Placed], camera: Camera, rng: np.random.Generator) -> Room:
    shell = trimesh.creation.box(2 * _HALF_ROOM).apply_translation((0, _HALF_ROOM[1] - 0.001, 0))
    walls = LabelledMesh(vertices=shell.vertices, faces=shell.faces, labels=np.int32(shell.face_normals[:, 1] + 1))
    meshes = [(x.mesh, x.box.to_world(FILL * x.mesh.vertices / furniture.half_size_of(x.mesh))) for x in placed]
    meshes.append((walls, walls.vertices))
    layers = [
        jax.device_get(render_geometry(Mesh(pad_rows(vertices), pad_rows(np.asarray(mesh.faces))), camera, near=0.05))
        for mesh, vertices in meshes
    ]
    nearest = np.argmin([np.where(layer.face_index >= 0, layer.depth, np.inf) for layer in layers], axis=0)
    depth, normals, albedo = np.zeros(camera.size), np.zeros((*camera.size, 3)), np.zeros((*camera.size, 3))
    for index, ((mesh, _), layer) in enumerate(zip(meshes, layers, strict=True)):
        own = (nearest == index) & (layer.face_index >= 0)
        depth[own], normals[own], faces = layer.depth[own], layer.normals[own], layer.face_index[own]
        palette = _colours(1 if rng.random() < 0.5 and mesh is not walls else 4, rng, 0.35 if mesh is walls else 0.7)
        albedo[own] = (
            paint_at(mesh.paint, faces, layer.barycentrics[own])
            if mesh.paint
            else palette[mesh.labels[faces] % len(palette)]
        )
    light = np.asarray(camera.rotation) @ (rng.uniform(-1, 1), 1.2, rng.uniform(0, 1))
    lit = albedo * (0.65 + 0.35 * normals @ (light / np.linalg.norm(light)))[..., None]
    image = np.round(255 * (lit + rng.normal(0, 0.004, lit.shape)).clip(0, 1)).astype(np.uint8)

    objects, truths = [], []
    for index, ((shape, _, box), layer) in enumerate(zip(placed, layers, strict=False)):
        amodal, visible, category = layer.face_index >= 0, nearest == index, shape.partition("/")[0]
        if visible.sum() > max(_LEAST_VISIBLE * amodal.sum(), _LEAST_AREA * amodal.size):
            objects.append(ObservedObject(category, box, region_of(amodal), f"{category}_{index}"))
            truths.append(ObjectTruth(shape, FILL * np.asarray(box.scale), amodal, visible))
    observation = Observation(image=image, camera=camera, objects=tuple(objects), prior=stand_in(depth, rng))
    return Room(observation, tuple(truths), depth, normals)
