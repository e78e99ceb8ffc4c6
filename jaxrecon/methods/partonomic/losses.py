"""The losses on pictures and poses, unweighted and unreduced. Leading axes broadcast."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def colour_loss(first: Float[Array, "... h w 3"], second: Float[Array, "... h w 3"]) -> Float[Array, "..."]:
    """The mean squared difference."""
    return ((first - second) ** 2).mean((-1, -2, -3))


def mask_loss(alpha: Float[Array, "... h w"], mask: Float[Array, "... h w"]) -> Float[Array, "..."]:
    """1 - the soft intersection over union."""
    intersection = (alpha * mask).sum((-1, -2))
    return 1 - intersection / (alpha.sum((-1, -2)) + mask.sum((-1, -2)) - intersection + 1e-6)


def part_loss(rendered: Float[Array, "... h w parts"], true: Float[Array, "... h w parts"]) -> Float[Array, "..."]:
    """Cross-entropy in bits, averaged over all pixels and parts. The background, where `true` is 0, costs nothing."""
    return -(true * jnp.log2(rendered + 1e-3)).mean((-1, -2, -3))


def balance_parts(true: Float[Array, "... h w parts"], power: float) -> Float[Array, "... h w parts"]:
    """Divides each part by its area to the `power`, and keeps the picture's total."""
    areas = true.mean((-2, -3), keepdims=True)
    weights = (areas + 0.002) ** -power  # The offset keeps a few stray pixels from taking over.
    return true * weights * areas.sum(-1, keepdims=True) / ((areas * weights).sum(-1, keepdims=True) + 1e-12)


def pose_prior(usage: Float[Array, " candidates"]) -> Float[Array, ""]:
    """How far the candidates' mean probabilities are from equal."""
    return jnp.abs(usage - 1 / len(usage)).mean()


def confidence(logits: Float[Array, "... candidates"]) -> Float[Array, "..."]:
    """The divergence of the candidates' probabilities from equal ones, in nats."""
    return (jax.nn.softmax(logits) * jax.nn.log_softmax(logits)).sum(-1) + jnp.log(logits.shape[-1])


def camera_loss(errors: Float[Array, "b candidates"], logits: Float[Array, "b candidates"]) -> Float[Array, " b"]:
    """For known cameras: the best candidate's error, plus the surprise that it is the best."""
    best = errors.argmin(-1, keepdims=True)
    return jnp.take_along_axis(errors - 0.1 * jax.nn.log_softmax(logits), best, axis=-1)[:, 0]
