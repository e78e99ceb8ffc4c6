"""The rasterizer by brute force: every face against every pixel, in float64."""

import numpy as np


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of vectors in the plane."""
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def dense_render(
    points: np.ndarray,
    faces: np.ndarray,
    attributes: np.ndarray,
    size: tuple[int, int],
    sigma: float = 1e-4,
    perspective: bool = True,
    blend: str = "layered",
    gamma: float = 1e-4,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the image and alpha."""
    corners, values = np.asarray(points, float)[faces], np.asarray(attributes, float)[faces]
    area = cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    drawn = (np.abs(area) > 1e-12) & (corners[..., 2] > 0).all(1)
    corners, values, area = corners[drawn], values[drawn], area[drawn]
    image, alpha = np.zeros((*size, values.shape[-1])), np.zeros(size)
    for row, column in np.ndindex(*size):
        start = corners[:, [1, 2, 0], :2] - (column + 0.5, row + 0.5)
        side = corners[:, [2, 0, 1], :2] - corners[:, [1, 2, 0], :2]
        weights = cross(start, side) / area[:, None]
        inside = (weights >= 0).all(1)
        foot = start + np.clip(-(start * side).sum(-1) / (side**2).sum(-1), 0, 1)[..., None] * side
        distance = (foot**2).sum(-1).min(1) * (2 / min(size)) ** 2
        weights = weights.clip(0) / (corners[..., 2] if perspective else 1)
        weights /= weights.sum(1, keepdims=True)
        depth = (weights * corners[..., 2]).sum(1)
        near = np.flatnonzero(inside | (distance < (0 if blend == "hard" else sigma * np.log(9999))))
        near = near[np.argsort(depth[near].round(12), kind="stable")]
        signed = np.where(inside, -distance, distance)[near] / sigma
        opacity = (1 - np.tanh(signed / 2)) / 2 if blend == "softmax" else np.exp(-signed.clip(0))
        share = opacity * np.cumprod(np.append(1, 1 - opacity))[:-1]
        if blend == "softmax":
            closeness = np.append((100 - depth[near]) / 99, 0) / gamma
            share = np.append(opacity, 1) * np.exp(closeness - closeness.max())
            share = (share / share.sum())[:-1]
        image[row, column] = np.einsum("f,fk,fkc->c", share, weights[near], values[near])
        alpha[row, column] = 1 - np.prod(1 - opacity)
    return image, alpha


def random_scene(
    seed: int, size: tuple[int, int], faces: int = 60, channels: int = 3
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Triangles of all sizes that cross each other and the border. Returns points, faces and attributes."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(-0.1, 1.1, (faces, 1, 2)) * size[::-1]
    spread = rng.normal(size=(faces, 3, 2)) * np.exp(rng.uniform(-1.5, 2, (faces, 1, 1)))
    points = np.concatenate([centres + spread, rng.uniform(2, 6, (faces, 3, 1))], -1).reshape(-1, 3)
    return points.astype(np.float32), np.arange(3 * faces).reshape(-1, 3), rng.random((3 * faces, channels), np.float32)
