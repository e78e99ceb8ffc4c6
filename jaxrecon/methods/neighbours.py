"""The bank of recent pictures, and the search in it for a similar object seen from elsewhere."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from jaxrecon.geometry.cameras import angle_between

BINS = 5


class Bank(NamedTuple):
    """A first-in, first-out store of a pytree of rows."""

    entries: Any
    head: Int[Array, ""]  # The slot that is written next.
    filled: Int[Array, ""]


def empty_bank(example: Any, size: int) -> Bank:
    """With room for `size` rows like those of the batch `example`."""
    entries = jax.tree.map(lambda x: jnp.zeros((size, *x.shape[1:]), x.dtype), example)
    return Bank(entries, jnp.int32(0), jnp.int32(0))


def append(bank: Bank, batch: Any) -> Bank:
    """Overwrites the oldest rows."""
    size = len(jax.tree.leaves(bank.entries)[0])
    count = min(len(jax.tree.leaves(batch)[0]), size)
    slots = (bank.head + jnp.arange(count)) % size
    entries = jax.tree.map(lambda stored, new: stored.at[slots].set(new[-count:]), bank.entries, batch)
    return Bank(entries, (bank.head + count) % size, jnp.minimum(bank.filled + count, size))


def eligible(
    stored: Float[Array, "size 3 3"],
    filled: Int[Array, ""],
    rotations: Float[Array, "b 3 3"],
    keys: Key[Array, " b"],
    least_angle: float,
) -> Bool[Array, "b size"]:
    """The entries whose change of viewpoint falls in each example's random bin; if none does, in any bin."""
    angles = angle_between(rotations[:, None], stored[None])
    far_enough = (angles >= least_angle) & (jnp.arange(len(stored)) < filled)
    bins = jnp.minimum((angles - least_angle) / (180 - least_angle) * BINS, BINS - 1).astype(jnp.int32)
    drawn = jax.vmap(lambda key: jax.random.randint(key, (1,), 0, BINS))(keys)
    in_bin = far_enough & (bins == drawn)
    return jnp.where(in_bin.any(axis=1, keepdims=True), in_bin, far_enough)


def nearest_code(stored: Float[Array, "size c"], codes: Float[Array, "b c"], allowed: Bool[Array, "b size"]) -> Array:
    """The slot of each code's nearest allowed entry, by a matrix product: texture codes are long."""
    distances = (stored**2).sum(axis=1) - 2 * jnp.matmul(codes, stored.T, precision="highest")
    return jnp.where(allowed, distances, jnp.inf).argmin(axis=1)
