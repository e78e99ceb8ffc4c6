"""Distances between labelled clouds, and agreement of labels."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxrecon.geometry.points import UNLABELLED, LabelledPoints, Points, nearest


class Gaps(NamedTuple):
    """From each point of either cloud to the nearest of the other."""

    forward: Float[np.ndarray, " n"]
    backward: Float[np.ndarray, " m"]

    @property
    def chamfer_l1(self) -> float:
        return float(5 * (self.forward.mean() + self.backward.mean()))

    def f_score(self, threshold: float) -> float:
        """The harmonic mean of the shares of both clouds that are within `threshold` of the other."""
        precision, recall = (float((gaps < threshold).mean()) for gaps in self)
        return 2 * precision * recall / (precision + recall or 1)


def gaps_between(first: Points, second: Points) -> Gaps:
    """Euclidean."""
    return Gaps(nearest(first, second)[0], nearest(second, first)[0])


def chamfer_l1(first: Points, second: Points) -> float:
    """10 times the mean of the two mean nearest-neighbour distances, which despite the name are Euclidean."""
    return gaps_between(first, second).chamfer_l1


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
    parts = np.setdiff1d(truth.labels, UNLABELLED)
    by_part, missed = {}, np.setdiff1d(parts, prediction.labels).tolist()
    for part in parts.tolist():
        predicted = prediction.points if part in missed else prediction.points[prediction.labels == part]
        by_part[part] = chamfer_l1(predicted, truth.points[truth.labels == part])
    return PartChamfer(by_part, missed)


def label_agreement(predicted: Int[np.ndarray, " n"], true: Int[np.ndarray, " n"]) -> tuple[float, float]:
    """Accuracy, and the mean IoU over the parts present in either."""
    pairs = [(predicted == part, true == part) for part in np.setdiff1d(np.union1d(predicted, true), UNLABELLED)]
    return float((predicted == true).mean()), float(np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs]))
