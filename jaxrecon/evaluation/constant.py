"""The baseline that ignores the picture: the training example that is most like the others."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from jaxrecon.geometry.points import Points, nearest, some_of
from jaxrecon.parallel import map_in_threads

CANDIDATES = 200
_TARGETS, _QUERIES = 2048, 256


def candidates_among(count: int) -> list[int]:
    """A seeded sample."""
    return some_of(count, CANDIDATES)


def medoid_cloud(clouds: Sequence[Points]) -> int:
    """The index of the cloud with the least mean Chamfer distance to the others."""
    rng = np.random.default_rng(0)
    thinned = [rng.permutation(cloud)[:_TARGETS] for cloud in clouds]
    queries = np.concatenate([np.resize(cloud, (_QUERIES, 3)) for cloud in thinned])
    one_way = np.stack(list(map_in_threads(lambda x: nearest(queries, x)[0].reshape(len(clouds), -1).mean(1), thinned)))
    return int((one_way + one_way.T).sum(axis=1).argmin())


def medoid_mask(masks: Bool[np.ndarray, "n height width"]) -> int:
    """The index of the mask with the highest mean intersection over union with the others."""
    rows = masks.reshape(len(masks), -1).astype(np.float32)
    intersections, areas = rows @ rows.T, rows.sum(axis=1)
    return int((intersections / np.maximum(areas + areas[:, None] - intersections, 1)).sum(axis=1).argmax())
