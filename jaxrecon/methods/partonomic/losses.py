"""The losses on pictures, poses and 3D truth, unweighted and unreduced. Leading axes broadcast."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from jaxrecon.geometry.meshes import safe_norm


def colour_loss(first: Float[Array, "... h w 3"], second: Float[Array, "... h w 3"]) -> Float[Array, "..."]:
    """The mean squared difference."""
    return ((first - second) ** 2).mean((-1, -2, -3))


def mask_loss(alpha: Float[Array, "... h w"], mask: Float[Array, "... h w"]) -> Float[Array, "..."]:
    """1 - the soft intersection over union."""
    intersection = (alpha * mask).sum((-1, -2))
    return 1 - intersection / (alpha.sum((-1, -2)) + mask.sum((-1, -2)) - intersection + 1e-6)


def outline_loss(alpha: Float[Array, "... h w"], mask: Float[Array, "... h w"]) -> Float[Array, "..."]:
    """AST's: the binary cross-entropy, plus 1 - an intersection over union with 1 added to both."""
    entropy = -(mask * jnp.log(alpha + 1e-4) + (1 - mask) * jnp.log(1 - alpha + 1e-4)).mean((-1, -2))
    intersection = (alpha * mask).sum((-1, -2))
    return entropy + 1 - (intersection + 1) / ((alpha + mask).sum((-1, -2)) - intersection + 1)


def part_loss(rendered: Float[Array, "... h w parts"], true: Float[Array, "... h w parts"]) -> Float[Array, "..."]:
    """Cross-entropy in bits, averaged over all pixels and parts. The background, where `true` is 0, costs nothing."""
    return -(true * jnp.log2(rendered + 1e-3)).mean((-1, -2, -3))


def balance_parts(true: Float[Array, "... h w parts"], power: float) -> Float[Array, "... h w parts"]:
    """Divides each part by its area to the `power`, and keeps the picture's total."""
    areas = true.mean((-2, -3), keepdims=True)
    weights = (areas + 0.002) ** -power  # The offset keeps a few stray pixels from taking over.
    return true * weights * areas.sum(-1, keepdims=True) / ((areas * weights).sum(-1, keepdims=True) + 1e-12)


def shading_loss(
    first: Float[Array, "... h w"], second: Float[Array, "... h w"], where: Float[Array, "... h w"]
) -> Float[Array, "..."]:
    """The mean absolute difference of two brightnesses, each over its own mean, so that the colour cancels."""

    def mean(values: Array) -> Array:
        return (where * values).sum((-1, -2), keepdims=True) / (where.sum((-1, -2), keepdims=True) + 1e-3)

    return mean(jnp.abs(first / (mean(first) + 1e-3) - second / (mean(second) + 1e-3)))[..., 0, 0]


@functools.partial(jnp.vectorize, signature="(v,c),(h,w),(h,w)->()")
def reach_loss(points: Float[Array, "v 3"], alpha: Float[Array, "h w"], mask: Float[Array, "h w"]) -> Float[Array, ""]:
    """The mean, over the mask, of the distance from an uncovered pixel to the nearest point, in picture sides."""
    count, side = 64, mask.shape[1]
    running = jnp.cumsum(mask * (1 - jax.lax.stop_gradient(alpha)))
    chosen = jnp.searchsorted(running, (jnp.arange(count) + 0.5) / count * running[-1], method="scan_unrolled")
    pixels = jnp.stack([chosen % side, chosen // side], axis=1) + 0.5
    closest = sum((pixels[:, None, k] - jax.lax.stop_gradient(points)[:, k]) ** 2 for k in range(2))
    distances = safe_norm(points[jnp.argmin(closest, axis=1), :2] - pixels) / side
    return distances.mean() * running[-1] / (mask.sum() + 1e-6)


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


def surface_losses(
    corners: Float[Array, "f 3 3+parts"], truth: Float[Array, "n 3"], labels: Int[Array, " n"], key: Key[Array, ""]
) -> dict[str, Float[Array, ""]]:
    """The two-way squared Chamfer distance, and the cross-entropy in nats against the nearest true label.

    `corners` has positions and then part weights. As many points are drawn on it, by area, as the truth has.
    """
    face_key, place_key = jax.random.split(key)
    a, b, c = jnp.unstack(jax.lax.stop_gradient(corners[..., :3]), axis=1)
    areas = jnp.linalg.norm(jnp.cross(b - a, c - a), axis=1)
    faces = jax.random.choice(face_key, len(corners), (len(truth),), p=areas / areas.sum())
    shares = jax.random.exponential(place_key, (len(truth), 3, 1))
    points, weights = jnp.split((shares * corners[faces]).sum(axis=1) / shares.sum(axis=1), [3], axis=1)
    distances = sum((jax.lax.stop_gradient(points)[:, None, k] - truth[:, k]) ** 2 for k in range(3))
    to_truth, to_points = jnp.argmin(distances, axis=1), jnp.argmin(distances, axis=0)
    gaps = jnp.concatenate([points - truth[to_truth], truth - points[to_points]])
    wanted = jax.nn.one_hot(labels[to_truth], weights.shape[1])  # All zeros for an unlabelled point.
    return {"chamfer": (gaps**2).sum() / len(truth), "part": -(wanted * jnp.log(weights + 1e-3)).sum(axis=1).mean()}
