"""`jaxrecon data`."""

from jaxrecon.data.builders import build
from jaxrecon.data.procedural import procedural
from jaxrecon.data.shapenetpart import shapenetpart
from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.errors import InputError
from jaxrecon.files import PathLike, absolute


def prepare_data(
    kind: str,
    out: PathLike,
    *,
    source: PathLike | None = None,
    category: str | None = None,
    size: int = 64,
    count: int | None = None,
) -> DatasetInfo:
    """Renders 24 views of every object of one category into a new data set at `out`.

    Args:
        kind: `shapenetpart`, which reads the official point clouds in `source`, or `procedural`.
        size: The pictures' side, in pixels.
        count: The number of training objects: by default all of ShapeNetPart's, or 256 procedural ones.
    """
    if count is not None and count < 1:
        raise InputError(f"The count must be at least 1, got {count}.")
    if kind == "procedural":
        if source is not None:
            raise InputError("Procedural data is made on the spot, and takes no --source.")
        shapes = procedural(category, count or 256)
    elif kind == "shapenetpart":
        if source is None:
            raise InputError("--source must name the unpacked ShapeNetPart release.")
        shapes = shapenetpart(absolute(source), category, count)
    else:
        raise InputError(f"Unknown kind of data {kind!r}. Choose shapenetpart or procedural.")
    return build(shapes, absolute(out), size)
