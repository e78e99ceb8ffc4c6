"""The assumption that an object is in one piece. Pictures from above hide many gaps, and cannot close them."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxrecon.geometry.prisms import Prisms

_OVERLAP = 0.01
_APART = 10.0


def gaps_to_close(prisms: Prisms, probes: Float[Array, "k p 3"], used: Bool[Array, " k"]) -> Float[Array, ""]:
    """The least total distance that would join all used prisms. One touches another if a probe of it lies within."""
    count = len(used)
    gaps = prisms.distances(probes.reshape(-1, 3)).reshape(count, count, -1).min(axis=-1)
    pairs = used & used[:, None] & ~jnp.eye(count, dtype=bool)
    gaps = jnp.where(pairs, jnp.minimum(gaps, gaps.T), _APART)
    # A pair is in the minimum spanning tree if no path between them has only smaller gaps. Mirror images tie,
    # and all count.
    widest = own = jax.lax.stop_gradient(gaps)
    for _ in range((count - 1).bit_length()):
        widest = jnp.minimum(widest, jnp.maximum(widest[:, :, None], widest[None]).min(axis=1))
    return jnp.where(pairs & (own <= widest), jax.nn.relu(gaps + _OVERLAP), 0).sum() / 2
