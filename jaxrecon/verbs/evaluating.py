"""`jaxrecon eval`."""

import json
import sys
from typing import Any, NamedTuple

import numpy as np
import tqdm

from jaxrecon.data.dataset import Dataset
from jaxrecon.data.source import generator_for
from jaxrecon.errors import InputError
from jaxrecon.evaluation import protocol
from jaxrecon.files import PathLike, absolute
from jaxrecon.geometry.cameras import Camera
from jaxrecon.geometry.points import LabelledPoints
from jaxrecon.parallel import map_in_threads
from jaxrecon.verbs.model import load


class Evaluation(NamedTuple):
    """A split's scores."""

    summary: dict[str, Any]
    objects: list[dict[str, Any]]

    def save(self, path: PathLike) -> None:
        """As one JSON object."""
        path = absolute(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(self._asdict(), indent=2) + "\n", encoding="utf-8")


def evaluate(
    run: PathLike,
    data: PathLike | None = None,
    split: str = "test",
    *,
    shuffle: bool = False,
    limit: int | None = None,
    icp_points: int = protocol.ICP_POINTS,
) -> Evaluation:
    """Scores each object of a split from one view, which its id determines.

    Args:
        data: By default, the data set that the run was trained on.
        shuffle: A control: score each object against the shape predicted for another. Pose errors stay as they are.
        limit: Score only so many objects, from the first.
        icp_points: The points of each cloud that the alignment is fitted to.
    """
    if (limit is not None and limit < 1) or icp_points < 1:
        raise InputError("The limit and the number of ICP points must be at least 1.")
    model = load(run)
    if data is None and not absolute(model.config.data).is_dir():
        raise InputError(f"The run's data is no longer at {model.config.data}. Say where it is with --data.")
    dataset = Dataset(model.config.data if data is None else data)
    for field in ("part_names", "image_size"):
        if (theirs := getattr(dataset.info, field)) != (ours := getattr(model.data, field)):
            raise InputError(f"The run was trained with {field} {ours}, but {dataset.folder} has {theirs}.")

    all_objects, all_views = dataset.objects(split), dataset.views(split)
    objects = [all_objects[index] for index in range(len(all_objects))[:limit]]
    names = [record["id"].decode() for record in objects]
    chosen = [int(generator_for(f"view {name}").choice(x["views"])) for name, x in zip(names, objects, strict=True)]
    views = [all_views[index] for index in chosen]
    meshes = model.reconstruct_prepared([view["image"] for view in views])
    cameras = [Camera(x["rotation"], x["translation"], x["intrinsics"], x["image"].shape[:2]) for x in views]
    placed = [protocol.in_true_frame(mesh, camera) for mesh, camera in zip(meshes, cameras, strict=True)]
    donors = _derangement(len(placed)) if shuffle else range(len(placed))

    def score(index: int) -> protocol.Scores:
        truth = LabelledPoints(objects[index]["points"], objects[index]["labels"].astype(int))
        return protocol.score_shape(placed[donors[index]], truth, generator_for(f"samples {names[index]}"), icp_points)

    shapes = map_in_threads(score, range(len(objects)))
    shapes = tqdm.tqdm(shapes, "scoring", len(objects), unit=" objects", file=sys.stderr, mininterval=2)
    poses = protocol.score_poses(
        *(np.stack([x.rotation for x in some]) for some in ([m.camera for m in meshes], cameras))
    )
    rows = [
        {"id": name, "view": view, **shape, **pose}
        for shape, name, view, pose in zip(shapes, names, chosen, poses, strict=True)
    ]
    setting = {"split": split, "step": model.step, "shuffled": shuffle, "icp_points": icp_points}
    return Evaluation(setting | protocol.summarise(rows), rows)


def _derangement(count: int) -> list[int]:
    """A seeded permutation in one cycle, so that nothing keeps its place."""
    cycle = np.random.default_rng(0).permutation(count)
    return np.roll(cycle, 1)[np.argsort(cycle)].tolist()
