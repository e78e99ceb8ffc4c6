"""Unicorn's gradient ICP (Monnier et al. 2022), with a scale for each axis."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxrecon.geometry.meshes import normalize
from jaxrecon.geometry.points import Points, nearest, search_tree

STEPS = 100
_CHECK_EVERY = 10
_ADAM = optax.adam(0.01)

type Affine = Float[np.ndarray, "4 3"]  # Maps the row (x, y, z, 1).


def transform(points: Points, affine: Affine) -> Points:
    """Applies what `fit_icp` returns."""
    return points @ affine[:3] + affine[3]


def _affine(params: dict[str, Array]) -> Float[Array, "4 3"]:
    first = normalize(params["axes"][0])
    second = normalize(params["axes"][1] - (first * params["axes"][1]).sum() * first)
    rotation = jnp.stack([first, second, jnp.cross(first, second)])
    return jnp.vstack([params["scale"][:, None] * rotation, params["shift"]])


@jax.jit
def _descend(params: dict[str, Array], adam: Any, gradient: Float[Array, "4 3"]) -> tuple[Any, Any, Array]:
    """One step, from the loss's gradient with respect to the affine map. Clouds of all sizes share this code."""
    updates, adam = _ADAM.update(jax.vjp(_affine, params)[1](gradient)[0], adam)
    params = optax.apply_updates(params, updates)
    return params, adam, _affine(params)


def fit_icp(points: Points, truth: Points) -> Affine:
    """The map x -> (s * x) R + t that Adam finds for the two mean squared nearest-neighbour distances.

    The state is checked after steps 1, 11, ..., 91, and the one with the lowest mean loss since the last check is kept.
    """
    to_truth, rows = search_tree(truth), np.column_stack([points, np.ones(len(points))])
    params: Any = {
        "scale": np.ones(3, np.float32),
        "axes": np.eye(2, 3, dtype=np.float32),
        "shift": np.zeros(3, np.float32),
    }
    adam, affine = _ADAM.init(params), np.eye(4, 3)
    losses, checks = [], []
    # Steps after the last check could not change the result.
    for step in range(STEPS - _CHECK_EVERY + 1):
        moved = rows @ affine
        forward, backward = moved - truth[to_truth.query(moved)[1]], nearest(truth, moved)[1]
        pairs = [(rows, forward), (rows[backward], moved[backward] - truth)]
        losses.append(sum((gap**2).sum() / len(gap) for _, gap in pairs))
        gradient = functools.reduce(np.add, (2 * source.T @ gap / len(gap) for source, gap in pairs))
        params, adam, updated = _descend(params, adam, gradient.astype(np.float32))
        affine = np.asarray(updated, np.float64)
        if step % _CHECK_EVERY == 0:
            checks.append((np.mean(losses), affine))
            losses.clear()
    return min(checks, key=lambda check: check[0])[1]
