"""Estimates a camera's pitch and upright 3D boxes on the floor from 2D boxes alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import least_squares

from jaxrecon.geometry.boxes import Box
from jaxrecon.geometry.cameras import Camera
from jaxrecon.observation import Region, projected_region

# How far each may be from what is expected, at equal cost.
_EDGE_SPREAD, _PITCH_SPREAD, _SCALE_SPREAD, _STRETCH_SPREAD = 0.01, 10.0, 0.15, 0.2
_USUAL_PITCH = 8.0


class Sighting(NamedTuple):
    """What is known of an object. None stands for what is to be estimated."""

    region: Region
    usual_size: Sequence[float]
    size: Sequence[float] | None
    centre: Sequence[float] | None
    yaw: float | None


def standing_camera(lens: Float[np.ndarray, "3 3"], size: tuple[int, int], height: float, pitch: float) -> Camera:
    """Above the origin, looking along -z and `pitch` degrees down."""
    cos, sin = np.cos(np.radians(pitch)), np.sin(np.radians(pitch))
    rotation = np.array([[1, 0, 0], [0, -cos, sin], [0, -sin, -cos]])
    return Camera(rotation, -rotation @ (0, height, 0), lens, size)  # type: ignore[arg-type]


def fit_layout(
    sightings: Sequence[Sighting], lens: np.ndarray, size: tuple[int, int], height: float, pitch: float | None
) -> tuple[float, list[Box]]:
    """The pitch and the boxes whose outlines match the regions, with sizes near the usual. Objects face the camera."""

    def box_of(known: Sighting, unknown: np.ndarray) -> Box:
        bearing, log_distance, log_scale = unknown[:3]
        sides = np.multiply(known.usual_size, np.exp(log_scale + unknown[3:])) if known.size is None else known.size
        ground = np.exp(log_distance) * np.array([np.sin(bearing), 0, -np.cos(bearing)])
        centre = ground + np.array([0, sides[1] / 2, 0]) if known.centre is None else np.array(known.centre)
        yaw = np.degrees(np.arctan2(-centre[0], -centre[2])) if known.yaw is None else known.yaw
        return Box.around(centre, tuple(sides), yaw)

    def decoded(values: np.ndarray) -> tuple[float, list[Box]]:
        boxes = [box_of(*pair) for pair in zip(sightings, values[1:].reshape(-1, 6), strict=True)]
        return float(values[0]) if pitch is None else pitch, boxes

    def residuals(values: np.ndarray) -> np.ndarray:
        angle, boxes = decoded(values)
        camera, unknowns = standing_camera(lens, size, height, angle), values[1:].reshape(-1, 6)
        edges = np.subtract([projected_region(box, camera) for box in boxes], [x.region for x in sightings]) / max(size)
        costs = edges / _EDGE_SPREAD, unknowns[:, 2:3] / _SCALE_SPREAD, unknowns[:, 3:] / _STRETCH_SPREAD
        return np.append(np.hstack(costs), (values[0] - _USUAL_PITCH) / _PITCH_SPREAD)

    def first_guess(known: Sighting) -> list[float]:
        left, top, right, bottom = known.region
        distance = 1.2 * lens[1, 1] * (known.size or known.usual_size)[1] / (bottom - top)
        return [np.arctan(((left + right) / 2 - lens[0, 2]) / lens[0, 0]), np.log(distance), 0, 0, 0, 0]

    start = np.array([_USUAL_PITCH, *(value for known in sightings for value in first_guess(known))])
    # An object's eight costs depend only on the pitch and on its own six unknowns.
    pattern = np.pad(np.kron(np.eye(len(sightings)), np.ones((8, 6))), ((0, 1), (1, 0)))
    pattern[:, 0] = 1
    return decoded(least_squares(residuals, start, x_scale="jac", max_nfev=100, jac_sparsity=pattern).x)
