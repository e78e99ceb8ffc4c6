"""The named protocols: which there are, the scores of one shape, and the summary over many."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import trimesh
from jaxtyping import Float, Int

from jaxrecon.errors import InputError
from jaxrecon.evaluation import poses
from jaxrecon.evaluation.alignment import fit_icp, transform
from jaxrecon.evaluation.metrics import chamfer_l1, gaps_between, label_agreement, part_chamfer
from jaxrecon.geometry.cameras import Camera
from jaxrecon.geometry.points import UNLABELLED, LabelledPoints, interpolate, nearest, sample_surface, to_unit_cube
from jaxrecon.part_mesh import PartMesh

SCORING_POINTS = 100_000
ICP_POINTS = 3_000
F_SCORE_THRESHOLD = 0.02  # Of the truth's longest side.
WITH_ICP, WITHOUT_ICP, MASKS = "partonomic", "partonomic-no-icp", "cub"

type Scores = dict[str, Any]


class Shape(NamedTuple):
    """A prediction in the truth's frame."""

    vertices: Float[np.ndarray, "v 3"]
    faces: Int[np.ndarray, "f 3"]
    part_weights: Float[np.ndarray, "v parts"]  # A row of zeros has no label.

    @classmethod
    def from_faces(cls, vertices: np.ndarray, faces: np.ndarray, labels: Int[np.ndarray, " f"]) -> "Shape":
        """A vertex is repeated for each label that its faces have."""
        pairs, index = np.unique(np.column_stack([faces.ravel(), labels.repeat(3)]), axis=0, return_inverse=True)
        weights = pairs[:, 1:] == np.arange(max(labels.max(), 0) + 1)
        return cls(vertices[pairs[:, 0]], index.reshape(-1, 3), weights.astype(np.float32))


def check_protocol(name: str, available: Sequence[str], icp_points: int) -> None:
    """Refuses a name that is not among `available`."""
    if name not in available:
        raise InputError(f"The protocol {name!r} cannot be used here. Choose one of: {', '.join(available)}.")
    if icp_points < 1:
        raise InputError("The number of ICP points must be at least 1.")


def is_failure(mesh: Shape | PartMesh | None) -> bool:
    """Whether there is no surface to score."""
    return mesh is None or not (has_area(mesh.vertices, mesh.faces) and np.isfinite(mesh.part_weights).all())


def has_area(vertices: Float[np.ndarray, "v 3"], faces: Int[np.ndarray, "f 3"]) -> bool:
    """Whether a mesh is finite, and points can be drawn on it."""
    return bool(np.isfinite(vertices).all() and trimesh.triangles.area(vertices[faces]).sum() > 1e-12)


def in_true_frame[Mesh: PartMesh](mesh: Mesh, true_camera: Camera) -> Mesh:
    """Moves the mesh to where `true_camera` would see it as its own camera does, unless it was predicted there."""
    vertices = mesh.vertices if mesh.in_data_frame else true_camera.to_world(mesh.camera.to_camera(mesh.vertices))
    moved = np.asarray(vertices, np.float64)
    return dataclasses.replace(mesh, vertices=moved, solids=None, camera=true_camera, in_data_frame=True)


def _likeliest(weights: Float[np.ndarray, "n parts"]) -> Int[np.ndarray, " n"]:
    return np.where(weights.any(axis=1), weights.argmax(axis=1), UNLABELLED)


def score_shape(
    mesh: Shape | PartMesh | None,
    truth: LabelledPoints,
    rng: np.random.Generator,
    icp_points: int = ICP_POINTS,
    parts: bool = True,
) -> Scores:
    """Scores a mesh in the truth's frame. With 0 `icp_points` it is not aligned.

    A failure is scored as one point at the centre, with every label wrong.
    """
    if failed := is_failure(mesh):
        cloud = vertices = LabelledPoints(np.zeros((1, 3)), np.array([UNLABELLED]))
    else:
        assert mesh is not None
        face, barycentrics = sample_surface(mesh.vertices, mesh.faces, SCORING_POINTS, rng)
        corners = mesh.faces[face]
        labels = _likeliest(interpolate(mesh.part_weights[corners], barycentrics))
        cloud = LabelledPoints(interpolate(mesh.vertices[corners], barycentrics), labels)
        vertices = LabelledPoints(mesh.vertices, _likeliest(mesh.part_weights))
    unaligned = {"chamfer_l1_no_icp": chamfer_l1(cloud.points, truth.points)} if icp_points else {}
    if icp_points and not failed:
        centred = to_unit_cube(vertices.points)
        points = interpolate(centred[corners], barycentrics)
        affine = fit_icp(points[:icp_points], truth.points[rng.permutation(len(truth.points))[:icp_points]])
        cloud, vertices = (
            cloud._replace(points=transform(points, affine)),
            vertices._replace(points=transform(centred, affine)),
        )
    gaps = gaps_between(cloud.points, truth.points)
    scores = {"failed": failed, "chamfer_l1": gaps.chamfer_l1, **unaligned, "f_score": gaps.f_score(F_SCORE_THRESHOLD)}
    return scores | (_part_scores(cloud, vertices, truth) if parts and (truth.labels != UNLABELLED).any() else {})


def _part_scores(cloud: LabelledPoints, vertices: LabelledPoints, truth: LabelledPoints) -> Scores:
    parts = part_chamfer(cloud, truth)
    true_labels = truth.labels[nearest(vertices.points, truth.points)[1]]
    known = true_labels != UNLABELLED
    accuracy, iou = label_agreement(vertices.labels[known], true_labels[known]) if known.any() else (0.0, 0.0)
    return {
        "part_chamfer_l1": parts.mean,
        # The formula gives 0 when no part is found at all.
        "released_part_chamfer_l1": parts.released or parts.mean / 2,
        "part_miss_rate": len(parts.missed) / len(parts.by_part),
        "part_accuracy": accuracy,
        "part_miou": iou,
    }


def summarise(rows: Sequence[Scores]) -> Scores:
    """Means over all objects that have a score, failures included. Medians for angles."""
    summary: Scores = {"count": len(rows), "failed": sum(row["failed"] for row in rows)}
    for name in dict.fromkeys(name for row in rows for name in row if name not in ("id", "view", "failed")):
        values = np.array([row[name] for row in rows if name in row])
        summary |= (
            {f"{name}_median": float(np.median(values))} if name in poses.ERRORS else {name: float(values.mean())}
        )
        if name == "azimuth_error":
            summary["azimuth_error_over_30"] = float((values > 30).mean())
    return summary
