"""The Partonomic paper's protocol for one object, and the summary over many."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import trimesh

from jaxrecon.evaluation.alignment import fit_icp, transform
from jaxrecon.evaluation.metrics import azimuth_errors, chamfer_l1, label_agreement, part_chamfer
from jaxrecon.geometry.cameras import Camera, azimuth_of
from jaxrecon.geometry.points import LabelledPoints, interpolate, nearest, sample_surface, to_unit_cube
from jaxrecon.part_mesh import PartMesh

SCORING_POINTS = 100_000
ICP_POINTS = 3_000

type Scores = dict[str, Any]


def is_failure(mesh: PartMesh) -> bool:
    """Whether there is no surface to score."""
    finite = all(np.isfinite(x).all() for x in (mesh.vertices, mesh.part_weights, *jax.tree.leaves(mesh.camera)))
    return not (finite and trimesh.triangles.area(mesh.vertices[mesh.faces]).sum() > 1e-12)


def in_true_frame(mesh: PartMesh, true_camera: Camera) -> PartMesh:
    """Moves the mesh to where `true_camera` would see it as its own camera does."""
    vertices = np.asarray(true_camera.to_world(mesh.camera.to_camera(mesh.vertices)), np.float64)
    return dataclasses.replace(mesh, vertices=vertices, camera=true_camera)


def score_shape(
    mesh: PartMesh, truth: LabelledPoints, rng: np.random.Generator, icp_points: int = ICP_POINTS
) -> Scores:
    """Scores a mesh in the truth's frame. A failure is scored as one point at the centre, with every label wrong."""
    if is_failure(mesh):
        nothing = LabelledPoints(np.zeros((1, 3)), np.array([-1]))
        return {
            "failed": True,
            **_scores(nothing, nothing, truth),
            "chamfer_l1_no_icp": chamfer_l1(nothing.points, truth.points),
        }
    face, barycentrics = sample_surface(mesh.vertices, mesh.faces, SCORING_POINTS, rng)
    corners = mesh.faces[face]
    unaligned = chamfer_l1(interpolate(mesh.vertices[corners], barycentrics), truth.points)
    vertices = to_unit_cube(mesh.vertices)
    points = interpolate(vertices[corners], barycentrics)
    some_truth = truth.points[rng.permutation(len(truth.points))[:icp_points]]
    affine = fit_icp(points[:icp_points], some_truth)
    labels = interpolate(mesh.part_weights[corners], barycentrics).argmax(axis=1)
    cloud = LabelledPoints(transform(points, affine), labels)
    scores = _scores(cloud, LabelledPoints(transform(vertices, affine), mesh.labels), truth)
    return {"failed": False, **scores, "chamfer_l1_no_icp": unaligned}


def _scores(cloud: LabelledPoints, vertices: LabelledPoints, truth: LabelledPoints) -> Scores:
    parts = part_chamfer(cloud, truth)
    accuracy, iou = label_agreement(vertices.labels, truth.labels[nearest(vertices.points, truth.points)[1]])
    return {
        "chamfer_l1": chamfer_l1(cloud.points, truth.points),
        "part_chamfer_l1": parts.mean,
        # The formula gives 0 when no part is found at all.
        "released_part_chamfer_l1": parts.released or parts.mean / 2,
        "part_miss_rate": len(parts.missed) / len(parts.by_part),
        "part_accuracy": accuracy,
        "part_miou": iou,
    }


def score_poses(predicted: np.ndarray, true: np.ndarray) -> list[Scores]:
    """Errors in degrees of rotations `[n, 3, 3]`, after one turn about the up axis for all. 180 if not finite."""
    finite = np.isfinite(predicted).all(axis=(1, 2))
    errors = np.full(len(true), 180.0)
    if finite.any():
        errors[finite] = azimuth_errors(np.asarray(azimuth_of(predicted[finite])), np.asarray(azimuth_of(true[finite])))
    return [{"azimuth_error": error} for error in errors.tolist()]


def summarise(rows: Sequence[Scores]) -> Scores:
    """Means over all objects, failures included."""
    azimuths = np.array([row["azimuth_error"] for row in rows])
    averaged = [name for name in rows[0] if name not in ("id", "view", "failed", "azimuth_error")]
    return {
        "count": len(rows),
        "failed": sum(row["failed"] for row in rows),
        **{name: float(np.mean([row[name] for row in rows])) for name in averaged},
        "azimuth_error_median": float(np.median(azimuths)),
        "azimuth_error_over_30": float((azimuths > 30).mean()),
    }
