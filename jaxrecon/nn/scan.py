"""The selective scan of Mamba (Gu and Dao 2023)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def selective_scan(
    x: Float[Array, "b length d"],
    step: Float[Array, "b length d"],
    decay: Float[Array, "d n"],
    into_state: Float[Array, "b length n"],
    from_state: Float[Array, "b length n"],
    skip: Float[Array, " d"],
) -> Float[Array, "b length d"]:
    """y = C h + D x, where h becomes exp(step A) h + step B x at each token. In parallel over the tokens."""

    def then(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
        return first[0] * second[0], second[0] * first[1] + second[1]

    # The short state axis comes before the channels, which then fill the vector registers.
    kept, added = jnp.exp(step[:, :, None] * decay.T), (step * x)[:, :, None] * into_state[..., None]
    states = jax.lax.associative_scan(then, (kept, added), axis=1)[1]
    return (states * from_state[..., None]).sum(axis=2) + skip * x
