"""Where an object sits in its picture."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxrecon.dataset_info import Framing


class Placement(NamedTuple):
    """The box round a mask, in pixels."""

    row: float  # Of its centre.
    column: float
    extent: float  # Its longer side.

    def shares_of(self, side: int) -> tuple[float, float]:
        """Its extent, and its offset from the centre, in a square picture."""
        return self.extent / side, max(abs(self.row / side - 0.5), abs(self.column / side - 0.5))


def placement_of(mask: Bool[np.ndarray, "height width"]) -> Placement:
    """Of a mask that is not empty."""
    (top, bottom), (left, right) = (np.flatnonzero(mask.any(axis))[[0, -1]].tolist() for axis in (1, 0))
    return Placement((top + bottom + 1) / 2, (left + right + 1) / 2, max(bottom - top, right - left) + 1)


def framing_of(shares: list[tuple[float, float]]) -> Framing:
    """Sums up `Placement.shares_of` over the training pictures."""
    extents, offsets = np.array(shares).T
    least, usual, most = np.quantile(extents, [0, 0.5, 1]).tolist()
    return Framing(usual_extent=usual, least_extent=least, most_extent=most, most_offset=float(offsets.max()))
