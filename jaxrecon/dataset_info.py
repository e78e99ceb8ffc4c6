"""What a data set says about itself. Methods are sized from it, and runs keep a copy."""

import dataclasses

WHOLE = ("object",)  # The part names of data, or of a model, without labels.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Framing:
    """How the training pictures frame their objects, in shares of the picture's side."""

    usual_centre: tuple[float, float]  # The mean row and column of the centre of the mask's box.
    most_offset: float  # Of that centre from the picture's, along either axis.
    usual_extents: tuple[float, float]  # The range of the box's longer side in 95% of the pictures.
    all_extents: tuple[float, float]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RoomsInfo:
    """What only a data set of rooms has."""

    categories: tuple[str, ...]
    usual_sizes: dict[str, tuple[float, ...]]  # Width, height and depth in metres, of each category that is trained on.
    prior: str  # Where the depth prior comes from. Empty if there is none.
    metric_depth: bool  # Otherwise the true depth has an unknown scale and shift.


@dataclasses.dataclass(frozen=True, kw_only=True)
class DatasetInfo:
    """Stored as `dataset.json`."""

    kind: str
    category: str
    part_names: tuple[str, ...]  # Part k is label k in 3D, and k + 1 in a part mask.
    image_size: int  # Of rooms: the most that the longer side has.
    objects: dict[str, int]  # Counts, by split.
    views: dict[str, int]
    framing: Framing = Framing(usual_centre=(0.5, 0.5), most_offset=0, usual_extents=(1, 1), all_extents=(1, 1))
    fingerprint: str  # A hash of the views, which tells data sets apart wherever they lie.
    has_cameras: bool = True
    on_ring: bool = True  # Whether every picture is known to be seen from 30 degrees above, without roll.
    plain_colours: bool = True  # Whether every object was drawn in one colour, under `studio_light`.
    splits_without_truth: tuple[str, ...] = ()
    rooms: RoomsInfo | None = None
