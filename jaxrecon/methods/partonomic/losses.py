"""The losses on pictures and poses, unweighted and unreduced. Leading axes broadcast."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def colour_loss(first: Float[Array, "... h w 3"], second: Float[Array, "... h w 3"]) -> Float[Array, "..."]:
    """The mean squared difference."""
    return ((first - second) ** 2).mean((-1, -2, -3))


def mask_loss(alpha: Float[Array, "... h w"], mask: Float[Array, "... h w"]) -> Float[Array, "..."]:
    """1 - the soft intersection over union."""
    intersection = (alpha * mask).sum((-1, -2))
    return 1 - intersection / (alpha.sum((-1, -2)) + mask.sum((-1, -2)) - intersection + 1e-6)


def part_loss(rendered: Float[Array, "... h w parts"], labels: Int[Array, "... h w"]) -> Float[Array, "..."]:
    """Cross-entropy in bits, averaged over all pixels and parts. Label 0, the background, costs nothing."""
    parts = rendered.shape[-1]
    share = jnp.where(labels[..., None] == jnp.arange(1, parts + 1), rendered, 0).sum(-1)
    return -jnp.where(labels > 0, jnp.log2(share + 1e-3), 0).mean((-1, -2)) / parts


def pose_prior(usage: Float[Array, " candidates"]) -> Float[Array, ""]:
    """How far the candidates' mean probabilities are from equal."""
    return jnp.abs(usage - 1 / len(usage)).mean()


def camera_loss(errors: Float[Array, "b candidates"], logits: Float[Array, "b candidates"]) -> Float[Array, " b"]:
    """For known cameras: the best candidate's error, plus the surprise that it is the best."""
    best = errors.argmin(-1, keepdims=True)
    return jnp.take_along_axis(errors - 0.1 * jax.nn.log_softmax(logits), best, axis=-1)[:, 0]
