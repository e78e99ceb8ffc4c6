"""The protocol of SSR (Chen et al. 2024), for meshes whose truth is about 2 long."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import trimesh
from jaxtyping import Float, Int
from scipy.spatial.distance import cdist

from jaxrecon.evaluation.metrics import Gaps, gaps_between
from jaxrecon.evaluation.protocol import Scores, has_area, summarise
from jaxrecon.geometry.points import Points, interpolate, nearest, sample_surface

SSR = "ssr"
F_SCORE_THRESHOLD = 0.002**0.5
HIDDEN_BINS = (0, 10, 30, 50, 100)  # Percent of the object's silhouette.
_POINTS, _NORMAL_POINTS, _ALIGNMENT_POINTS, _MOST_ITERATIONS = 10_000, 100_000, 256, 128
_SIGNED_AXES = np.array(
    [
        np.eye(3)[list(order)] * signs
        for order in itertools.permutations(range(3))
        for signs in itertools.product((1, -1), repeat=3)
    ]
)


class Surface(NamedTuple):
    """A mesh without labels."""

    vertices: Float[np.ndarray, "v 3"]
    faces: Int[np.ndarray, "f 3"]

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Points, Points]:
        """Points, uniformly by area, and the normals of their faces."""
        face, barycentrics = sample_surface(np.float64(self.vertices), self.faces, count, rng)
        corners = self.vertices[self.faces[face]]
        return interpolate(corners, barycentrics), trimesh.util.unitize(trimesh.triangles.cross(corners))


def _moments(points: Points) -> tuple[Points, float, Float[np.ndarray, "3 3"]]:
    """The centre, the mean radius, and the principal axes as columns."""
    offsets = points - points.mean(axis=0)
    return points.mean(axis=0), np.linalg.norm(offsets, axis=1).mean(), np.linalg.eigh(offsets.T @ offsets)[1]


def align_similarity(points: Points, truth: Points) -> Points:
    """`points`, turned, scaled and shifted onto `truth`, by the method of GAPS's mshalign (Funkhouser).

    ICP on the first 256 of both starts from each of the 24 ways to match their principal axes, and the best is kept.
    """
    (centre, radius, axes), (true_centre, true_radius, true_axes) = _moments(points), _moments(truth)
    source, target = points[:_ALIGNMENT_POINTS], truth[:_ALIGNMENT_POINTS]
    starts = [turn * true_radius / radius for turn in axes @ _SIGNED_AXES @ true_axes.T if np.linalg.det(turn) > 0]
    _, matrix, shift = min((_icp(source, target, x, true_centre - centre @ x) for x in starts), key=lambda fit: fit[0])
    return points @ matrix + shift


def _icp(source: Points, target: Points, matrix: np.ndarray, shift: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    pairs = None
    for _ in range(_MOST_ITERATIONS):
        gaps = cdist(source @ matrix + shift, target, "sqeuclidean")
        found = np.concatenate([gaps.argmin(axis=0), gaps.argmin(axis=1)])
        if np.array_equal(found, pairs):  # type: ignore[arg-type]
            break
        pairs = found
        a, b = np.vstack([source[pairs[: len(target)]], source]), np.vstack([target, target[pairs[len(target) :]]])
        offsets = a - a.mean(axis=0), b - b.mean(axis=0)
        left, _, right = np.linalg.svd(offsets[0].T @ offsets[1])
        turn = left * (1, 1, np.linalg.det(left @ right)) @ right
        matrix = turn * np.linalg.norm(offsets[1], axis=1).mean() / np.linalg.norm(offsets[0], axis=1).mean()
        shift = b.mean(axis=0) - a.mean(axis=0) @ matrix
    return gaps.min(axis=0).mean() + gaps.min(axis=1).mean(), matrix, shift


def _scores(gaps: Gaps, suffix: str) -> Scores:
    chamfer = 1000 * float(sum((one_way**2).mean() for one_way in gaps))
    return {f"chamfer{suffix}": chamfer, f"f_score{suffix}": 100 * gaps.f_score(F_SCORE_THRESHOLD)}


def score_surface(mesh: Surface | None, truth: Surface, rng: np.random.Generator) -> Scores:
    """A failure is scored as one point at the centre, with no consistency."""
    true_points, true_normals = truth.sample(_NORMAL_POINTS, rng)
    if mesh is None or not has_area(*mesh):
        gaps = gaps_between(np.zeros((1, 3)), true_points[:_POINTS])
        return {"failed": True, **_scores(gaps, ""), **_scores(gaps, "_unaligned"), "normal_consistency": 0.0}
    points, normals = mesh.sample(_NORMAL_POINTS, rng)
    cosines = [
        (normals * true_normals[nearest(points, true_points)[1]]).sum(axis=1),
        (true_normals * normals[nearest(true_points, points)[1]]).sum(axis=1),
    ]
    points, true_points = points[:_POINTS], true_points[:_POINTS]
    return {
        "failed": False,
        **_scores(gaps_between(align_similarity(points, true_points), true_points), ""),
        **_scores(gaps_between(points, true_points), "_unaligned"),
        "normal_consistency": float(np.abs(cosines).mean()),
    }


def score_render(seen: Any, depth: np.ndarray, normals: np.ndarray, metric: bool) -> Scores:
    """Of a `Volume` at pixels where the object is visible. The errors are over those that it covers."""
    covered = seen.opacity > 0.5
    if not covered.any():
        return {"coverage": 0.0}
    cosines = (trimesh.util.unitize(seen.normals[covered]) * trimesh.util.unitize(normals[covered])).sum(axis=1)
    scores = {
        "coverage": float(covered.mean()),
        "normal_error": float(np.degrees(np.arccos(cosines.clip(-1, 1))).mean()),
    }
    return scores | ({"depth_error": float(np.abs(seen.depth - depth)[covered].mean())} if metric else {})


def summarise_rooms(rows: Sequence[Scores]) -> Scores:
    """Over all objects, and again for each category and each range of the share that is hidden."""

    def means(group: Sequence[Scores]) -> Scores:
        return summarise([{name: x for name, x in row.items() if name != "category"} for row in group])

    categories = {
        name: [row for row in rows if row["category"] == name] for name in sorted({x["category"] for x in rows})
    }
    bins = np.digitize([100 * row["hidden"] for row in rows], HIDDEN_BINS[1:-1])
    hidden = {
        f"{low}-{high}%": [row for row, found in zip(rows, bins, strict=True) if found == index]
        for index, (low, high) in enumerate(itertools.pairwise(HIDDEN_BINS))
    }
    groups = {"by_category": categories, "by_hidden": hidden}
    return means(rows) | {title: {name: means(x) for name, x in found.items() if x} for title, found in groups.items()}
