"""Where an object sits in its picture."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxrecon.dataset_info import Framing


class Placement(NamedTuple):
    """The box round a mask, in shares of the picture's height."""

    row: float  # Of its centre.
    column: float
    extent: float  # Its longer side.

    @property
    def offset(self) -> float:
        """From the centre of a square picture, along either axis."""
        return max(abs(self.row - 0.5), abs(self.column - 0.5))

    def is_within(self, framing: Framing) -> bool:
        """Whether a training picture could have been framed so."""
        return framing.all_extents[0] <= self.extent <= framing.all_extents[1] and self.offset <= framing.most_offset


def placement_of(mask: Bool[np.ndarray, "height width"]) -> Placement:
    """Of a mask that is not empty."""
    (top, bottom), (left, right) = (np.flatnonzero(mask.any(axis))[[0, -1]].tolist() for axis in (1, 0))
    in_pixels = (top + bottom + 1) / 2, (left + right + 1) / 2, max(bottom - top, right - left) + 1
    return Placement(*(length / len(mask) for length in in_pixels))


def framing_of(placements: Float[np.ndarray, "n 3"]) -> Framing:
    """Sums up the training pictures, from a `Placement` a row."""
    rows, columns, extents = placements.T
    least, low, high, most = np.quantile(extents, [0, 0.025, 0.975, 1]).tolist()
    return Framing(
        usual_centre=(float(rows.mean()), float(columns.mean())),
        most_offset=max(Placement(*row).offset for row in map(np.ndarray.tolist, placements)),
        usual_extents=(low, high),
        all_extents=(least, most),
    )
