"""SUN RGB-D (Song et al. 2015), in the pickles of Total3D (Nie et al. 2020). It has boxes, but no shapes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from jaxrecon.data.folders import find, require_files
from jaxrecon.data.picture_files import read_rgb
from jaxrecon.data.rooms.arrays import read_pickle
from jaxrecon.data.rooms.builder import RoomSource
from jaxrecon.data.rooms.priors import prior_file, priors_folder, read_prior
from jaxrecon.data.rooms.ssr_layout import read_lists
from jaxrecon.errors import InputError
from jaxrecon.geometry.boxes import Box
from jaxrecon.geometry.cameras import from_opencv
from jaxrecon.observation import FURNITURE, Observation, ObservedObject, Room


def sunrgbd(folder: Path, splits: Path | None = None, priors: Path | None = None) -> RoomSource:
    """All rooms are for testing."""
    raw, sizes, lists = (
        find(folder, "raw_data"),
        find(folder, "size_avg_category.pkl"),
        splits or find(folder, "SUNRGBD"),
    )
    scenes = sorted((lists or folder).rglob("scene_*.json"))
    if not (raw and sizes and scenes):
        raise InputError(
            f"{folder} is not in SSR's layout of SUN RGB-D. Expected raw_data/<n>.pkl, "
            "preprocessed/size_avg_category.pkl and SUNRGBD/scene_<n>.json, whose folder --splits may name."
        )
    listed = {Path(file).stem: objects for file, objects in read_lists(scenes, FURNITURE).items()}
    require_files(raw / f"{name}.pkl" for name in listed)
    half_sizes, priors = read_pickle(sizes), priors_folder(folder, priors, map(Path, listed))

    def room(_: str, name: str, side: int) -> Room:
        path = raw / f"{name}.pkl"
        sample = read_pickle(path)
        try:
            image = read_rgb(sample["rgb_img"])
            prior = read_prior(prior_file(priors, path), image.shape) if priors else None
            return Room(_observation(sample, image, prior, listed[name], half_sizes))
        except (KeyError, IndexError, TypeError) as error:
            raise InputError(f"{path} is not as Total3D writes it ({type(error).__name__}: {error}).") from error

    prior = f"files in {priors.name}" if priors else ""
    return RoomSource(kind="sunrgbd", categories=FURNITURE, ids={"test": list(listed)}, room=room, prior=prior)


def _observation(
    sample: Mapping[str, Any], image: np.ndarray, prior: Any, wanted: Mapping[str, str], half_sizes: Any
) -> Observation:
    def decoded(fields: Mapping[str, Any], name: str) -> np.ndarray:  # A bin, and a share of the bin's width.
        return np.ravel(fields[f"{name}_cls"]) + np.ravel(fields[f"{name}_reg"])

    lens, boxes, size = np.asarray(sample["camera"]["K"], float), sample["boxes"], image.shape[:2]
    pitch, roll = 40 * decoded(sample["camera"], "pitch")[0] - 40, 20 * decoded(sample["camera"], "roll")[0] - 10
    rotation = np.diag([-1, -1, 1]) @ Rotation.from_euler("ZX", [-roll, pitch], degrees=True).as_matrix()
    objects = []
    for key, category in wanted.items():
        index = int(key)
        low, high = np.reshape(boxes["bdb2D_pos"][index], (2, 2)).astype(float)
        ray = np.linalg.solve(lens, [*(low + high) / 2 - np.ravel(boxes["delta_2D"][index]) * (high - low), 1])
        centre = (decoded(boxes, "centroid")[index] + 0.5) * ray / np.linalg.norm(ray)
        half = (1 + np.ravel(boxes["size_reg"][index])) * half_sizes[int(np.ravel(boxes["size_cls"])[index])]
        box = Box.around(rotation.T @ centre, 2 * half, 60 * (decoded(boxes, "ori")[index] - 2.5) - 90)
        left, top, right, bottom = np.clip([low, high + 1], 0, size[::-1]).ravel().tolist()
        objects.append(ObservedObject(category, box, (left, top, right, bottom), f"{category}_{key}"))
    camera = from_opencv(rotation, np.zeros(3), lens, size)
    return Observation(image=image, camera=camera, objects=tuple(objects), prior=prior)
