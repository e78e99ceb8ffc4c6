"""What `eval` and `score` share."""

import json
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tqdm

from jaxrecon.evaluation.protocol import Scores
from jaxrecon.files import PathLike, absolute
from jaxrecon.parallel import map_in_threads


class Evaluation(NamedTuple):
    """A split's scores."""

    summary: dict[str, Any]
    objects: list[dict[str, Any]]

    def save(self, path: PathLike) -> None:
        """As one JSON object."""
        path = absolute(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(self._asdict(), indent=2) + "\n", encoding="utf-8")


def score_each(names: Sequence[str], score: Callable[[int], Scores]) -> list[Scores]:
    """On all cores, with a progress bar."""
    scores = map_in_threads(score, range(len(names)))
    scores = tqdm.tqdm(scores, "scoring", len(names), unit=" objects", file=sys.stderr, mininterval=2)
    return [{"id": name, **row} for row, name in zip(scores, names, strict=True)]


def file_stem(name: str) -> str:
    """Of an object's mesh. An id may be a path."""
    return name.replace("/", "__").replace("\\", "__")


def derangement(count: int) -> list[int]:
    """A seeded permutation in one cycle, so that nothing keeps its place."""
    cycle = np.random.default_rng(0).permutation(count)
    return np.roll(cycle, 1)[np.argsort(cycle)].tolist()
