"""Distances between labelled clouds, agreement of labels, and errors of pose."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxrecon.geometry.points import LabelledPoints, Points, nearest


def chamfer_l1(first: Points, second: Points) -> float:
    """10 times the mean of the two mean nearest-neighbour distances, which despite the name are Euclidean."""
    return float(5 * (nearest(first, second)[0].mean() + nearest(second, first)[0].mean()))


class PartChamfer(NamedTuple):
    """Chamfer-L1 between the predicted and the true points of each part that the truth has."""

    by_part: dict[int, float]  # A part that was not predicted is compared with the whole prediction.
    missed: list[int]

    @property
    def mean(self) -> float:
        return float(np.mean(list(self.by_part.values())))

    @property
    def released(self) -> float:
        """The Partonomic authors' code: half the mean if no part is missed, and lower still if a hard one is."""
        found = [distance for part, distance in self.by_part.items() if part not in self.missed]
        return sum(found) / (len(self.by_part) + len(found))


def part_chamfer(prediction: LabelledPoints, truth: LabelledPoints) -> PartChamfer:
    """Of clouds that are already aligned."""
    by_part, missed = {}, np.setdiff1d(truth.labels, prediction.labels).tolist()
    for part in np.unique(truth.labels).tolist():
        predicted = prediction.points if part in missed else prediction.points[prediction.labels == part]
        by_part[part] = chamfer_l1(predicted, truth.points[truth.labels == part])
    return PartChamfer(by_part, missed)


def label_agreement(predicted: Int[np.ndarray, " n"], true: Int[np.ndarray, " n"]) -> tuple[float, float]:
    """Accuracy, and the mean IoU over the parts present in either."""
    pairs = [(predicted == part, true == part) for part in np.union1d(predicted, true)]
    return float((predicted == true).mean()), float(np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs]))


def azimuth_errors(predicted: Float[np.ndarray, " n"], true: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Absolute errors in degrees, once the one offset that minimises their sum is removed.

    A model that learns without cameras chooses for itself which way its objects face.
    """

    def errors_after(offset: float) -> np.ndarray:
        return np.abs((predicted - true - offset + 180) % 360 - 180)

    # A median on the circle is one of the samples.
    return errors_after(min(predicted - true, key=lambda offset: errors_after(offset).sum()))
