"""ShapeNetCore's textured meshes (Chang et al. 2015), labelled from a cloud of the same object."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import trimesh
from jaxtyping import Float, Int

from jaxrecon.data.folders import find
from jaxrecon.data.mesh_files import read_mesh
from jaxrecon.data.source import LabelledMesh, Paint
from jaxrecon.errors import InputError, warn
from jaxrecon.geometry.points import UNLABELLED, LabelledPoints, Points, quarter_turns, search_tree

# Each release's file, and the quarter turns that make its objects face +x.
_RELEASES = {"models/model_normalized.obj": 1, "model.obj": 0}
_WORST_FIT = 0.03  # The mean distance from a cloud to its mesh, in the unit cube.
_BORDER_EDGE, _LONGEST_EDGE, _SMALLEST_AREA = 0.015, 0.1, 1e-5


def meshes_of(folder: Path, synset: str, models: Mapping[str, str]) -> dict[str, Path]:
    """The mesh of each object that has one. `models` gives the objects' ids in ShapeNet."""
    root = find(folder, synset) or folder
    candidates = ((name, root / model / file) for name, model in models.items() for file in _RELEASES)
    meshes = {name: path for name, path in candidates if path.is_file()}
    if not meshes:
        raise InputError(f"{folder} has none of the objects. Expected {synset}/<id>/{' or '.join(_RELEASES)}.")
    if len(meshes) < len(models):
        warn(f"{len(models) - len(meshes)} of {len(models)} objects have no mesh in {folder}, and are left out.")
    return meshes


def labelled_by(path: Path, cloud: LabelledPoints) -> LabelledMesh:
    """The mesh, subdivided along the borders of its parts, with the label of the nearest point on each face."""
    mesh = read_mesh(path).mesh.normalised(quarter_turns(_RELEASES.get(f"{path.parent.name}/{path.name}", 0)))
    points, gap = aligned(cloud, mesh)
    if gap > _WORST_FIT:
        warn(f"{path} is not the shape of its labelled points, so it is left without labels.")
        return dataclasses.replace(mesh, labels=np.full(len(mesh.faces), UNLABELLED))
    tree = search_tree(points)
    corners = mesh.vertices[mesh.faces]
    # Many surfaces are two faces back to back, in different materials. Each must show on its own side.
    corners += 2e-5 * trimesh.util.unitize(trimesh.triangles.cross(corners))[:, None]
    corners = np.concatenate([corners, mesh.paint.corners], axis=-1) if mesh.paint else corners

    def labels_at(places: np.ndarray) -> np.ndarray:
        return cloud.labels[tree.query(places[..., :3])[1]]

    done, origins, origin = [], [], np.arange(len(corners))
    while len(corners):
        lengths = np.linalg.norm(corners[..., :3] - np.roll(corners[..., :3], -1, axis=1), axis=-1)
        areas, longest = trimesh.triangles.area(corners[..., :3]), lengths.max(axis=1)
        split = (longest > _BORDER_EDGE) & (areas > _SMALLEST_AREA * _BORDER_EDGE / np.maximum(longest, _BORDER_EDGE))
        check = split & ((longest < _LONGEST_EDGE) | (areas < _LONGEST_EDGE**2 / 8))
        probes = np.concatenate([corners[check], corners[check].mean(axis=1, keepdims=True)], axis=1)
        split[check] = np.ptp(labels_at(probes), axis=1) > 0
        done.append(corners[~split])
        origins.append(origin[~split])
        corners, origin = _halved(corners[split], lengths[split].argmax(axis=1)), np.tile(origin[split], 2)
    corners, origin = np.concatenate(done), np.concatenate(origins)
    return dataclasses.replace(
        mesh,
        vertices=corners[..., :3].reshape(-1, 3),
        faces=np.arange(3 * len(corners)).reshape(-1, 3),
        labels=labels_at(corners.mean(axis=1)),
        paint=mesh.paint and Paint(corners[..., 3:], mesh.paint.texture_of[origin], mesh.paint.textures),
    )


def _halved(corners: Float[np.ndarray, "f 3 c"], edge: Int[np.ndarray, " f"]) -> Float[np.ndarray, "2*f 3 c"]:
    """Cut through the middle of one edge each. Splitting in four would shatter ShapeNet's long slivers."""
    a, b, c = (corners[np.arange(len(corners)), (edge + shift) % 3] for shift in range(3))
    return np.concatenate([np.stack([a, (a + b) / 2, c], axis=1), np.stack([(a + b) / 2, b, c], axis=1)])


def aligned(cloud: LabelledPoints, mesh: LabelledMesh) -> tuple[Points, float]:
    """The cloud's points on a mesh in the unit cube, and their mean distance from it."""
    surface = mesh.sample(40_000, np.random.default_rng(0)).points
    tree, stride = search_tree(surface), max(len(cloud.points) // 1000, 1)
    turned = [cloud.normalised(quarter_turns(count)).points for count in range(4)]
    gaps = [tree.query(points[::stride])[0].mean() for points in turned]
    # A symmetric shape fits several ways, and then the cloud's own frame is the right one.
    points = turned[0 if gaps[0] < 1.3 * min(gaps) else int(np.argmin(gaps))]
    for _ in range(8):
        some = points[::stride]
        fit = trimesh.registration.procrustes(some, surface[tree.query(some)[1]], reflection=False, return_cost=False)
        points = trimesh.transform_points(points, fit)
    return points, tree.query(points[::stride])[0].mean()
