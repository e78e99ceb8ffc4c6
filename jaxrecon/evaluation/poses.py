"""Errors of cameras, in degrees."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from jaxrecon.geometry.cameras import angle_between, azimuth_of, elevation_of, roll_of

type Rotations = Float[np.ndarray, "n 3 3"]
ERRORS = ("azimuth_error", "elevation_error", "roll_error", "rotation_error")


def azimuth_errors(predicted: Float[np.ndarray, " n"], true: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Absolute errors in degrees, once the one offset that minimises their sum is removed.

    A model that learns without cameras chooses for itself which way its objects face.
    """

    def errors_after(offset: float) -> np.ndarray:
        return np.abs((predicted - true - offset + 180) % 360 - 180)

    # A median on the circle is one of the samples.
    return errors_after(min(predicted - true, key=lambda offset: errors_after(offset).sum()))


def _in_true_frame(predicted: Rotations, true: Rotations) -> Rotations:
    """After the one turn of the world that is the median of those which the pictures ask for."""
    turns = Rotation.from_matrix(predicted.swapaxes(1, 2) @ true)
    median = turns.mean()
    for _ in range(30):
        median = turns.mean(1 / np.maximum((turns * median.inv()).magnitude(), 1e-3))
    return predicted @ median.as_matrix()


def score_poses(predicted: Rotations, true: Rotations) -> list[dict[str, float]]:
    """`ERRORS` for each picture. They are 180 for a camera that is not finite."""
    finite = np.isfinite(predicted).all(axis=(1, 2))
    errors = np.full((len(ERRORS), len(true)), 180.0)
    if finite.any():
        predicted, true = predicted[finite], true[finite]
        turned = _in_true_frame(predicted, true)
        errors[:, finite] = [
            azimuth_errors(np.asarray(azimuth_of(predicted)), np.asarray(azimuth_of(true))),
            *(np.abs((angle(turned) - angle(true) + 180) % 360 - 180) for angle in (elevation_of, roll_of)),
            angle_between(turned, true),
        ]
    return [dict(zip(ERRORS, row, strict=True)) for row in errors.T.tolist()]
