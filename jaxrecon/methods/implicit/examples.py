"""On the host: the arrays that the networks read of an object, and the truth that is drawn for one step."""

import math

import numpy as np
from jaxtyping import Int
from PIL import Image

from jaxrecon.methods.implicit.settings import EncoderConfig, LossConfig
from jaxrecon.observation import Item, Observation, Region

_CROP_MARGIN = 1.2
_RAY_MARGIN = 10 / 648  # Of the picture's longer side.
_JITTER = 0.0025  # Metres.

type Arrays = dict[str, np.ndarray]


def window_of(observation: Observation, place: int, config: EncoderConfig) -> Region:
    """The part of the picture that the encoder reads, in the encoder's shape. It may reach outside the picture."""
    whole = (0, 0, *observation.image.shape[1::-1])
    low, high = np.reshape(observation.objects[place].region if config.crop else whole, (2, 2))
    shape = np.array(config.picture[::-1])
    half = shape * ((high - low) / shape).max() * (_CROP_MARGIN if config.crop else 1) / 2
    left, top, right, bottom = np.ravel([(low + high) / 2 - half, (low + high) / 2 + half]).tolist()
    return left, top, right, bottom


def _cut(pixels: np.ndarray, window: Region, size: tuple[int, int]) -> np.ndarray:
    """Beyond the picture, its border is repeated."""
    left, top, right, bottom = window
    x, y = math.floor(left), math.floor(top)
    piece = pixels.take(range(y, math.ceil(bottom)), 0, mode="clip").take(range(x, math.ceil(right)), 1, mode="clip")
    image = Image.fromarray(piece if piece.ndim == 3 else piece.astype(np.float32))
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR, (left - x, top - y, right - x, bottom - y)))


def picture_arrays(observation: Observation, window: Region, config: EncoderConfig) -> Arrays:
    """The prior is stretched from 0 to 1 within the window."""
    arrays = {"image": _cut(observation.image, window, config.picture)}
    if config.reads_prior:
        assert observation.prior is not None
        prior = _cut(observation.prior, window, config.picture)
        arrays["prior"] = (prior - prior.min()) / max(np.ptp(prior), np.float32(1))
    return arrays


def object_arrays(observation: Observation, place: int, window: Region, categories: tuple[str, ...]) -> Arrays:
    """`region` is in shares of the window, and `lens` projects to such shares."""
    camera, observed, (low, high) = observation.camera, observation.objects[place], np.reshape(window, (2, 2))
    to_window = np.vstack([np.column_stack([np.eye(2), -low]) / (high - low)[:, None], (0, 0, 1)])
    arrays = {
        "category": np.array(categories) == observed.category,
        "region": ((np.reshape(observed.region, (2, 2)) - low) / (high - low)).ravel(),
        "camera_rotation": camera.rotation,
        "camera_translation": camera.translation,
        "lens": to_window @ np.asarray(camera.intrinsics),
        **observed.box._asdict(),
    }
    return {name: np.asarray(values, np.float32) for name, values in arrays.items()}


def truth_arrays(item: Item, window: Region, config: LossConfig, rng: np.random.Generator) -> Arrays:
    """Pixels round the object with what they show, and points of its cube with the grid to read them from."""
    (observation, truths, depth, normals), grid = item.room, item.grid
    assert depth is not None and normals is not None
    observed, truth, size = observation.objects[item.place], truths[item.place], np.array(depth.shape[::-1])
    grown = np.reshape(observed.region, (2, 2)) + _RAY_MARGIN * size.max() * np.array([[-1], [1]])
    low, high = np.round(grown).clip(0, size).astype(int)
    row, column = np.divmod(_distinct((high - low).prod(), config.rays, rng), high[0] - low[0])
    pixels = row + low[1], column + low[0]

    near = grid.near_surface if len(grid.near_surface) else np.arange(grid.values.size)
    nodes = np.stack(np.unravel_index(near[_distinct(len(near), config.surface_points, rng)], grid.values.shape), 1)
    points = nodes * (2 / (len(grid.values) - 1)) - 1 + rng.normal(0, _JITTER, nodes.shape) / observed.box.scale
    arrays = {
        "places": (np.stack(pixels[::-1], axis=1) + 0.5 - window[:2]) / np.subtract(window[2:], window[:2]),
        "colour": observation.image[pixels] / 255,
        "depth": depth[pixels],
        "normals": normals[pixels],
        "visible": truth.visible[pixels],
        "amodal": truth.amodal[pixels],
        "points": np.vstack([points, rng.uniform(-1, 1, (config.cube_points, 3))]),
    }
    return {name: values.astype(np.float32) for name, values in arrays.items()} | {"grid": grid.values}


def _distinct(among: int, count: int, rng: np.random.Generator) -> Int[np.ndarray, " count"]:
    """Repeated only if there are too few."""
    return np.resize(rng.choice(among, min(among, count), replace=False), count)
