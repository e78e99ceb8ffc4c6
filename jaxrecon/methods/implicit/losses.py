"""The losses on what rays render."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrecon.geometry.meshes import normalize
from jaxrecon.methods.interface import DEVICE_AXIS
from jaxrecon.render import Volume

_FARTHEST = 10.0  # Metres.

type PerRay = Float[Array, "b rays"]


def mean_where(values: Array, counted: Array) -> Float[Array, ""]:
    """Its mean over the devices is the mean over all counted entries of the whole batch, or 0 if there are none."""
    return (values * counted).sum() / jnp.maximum(jax.lax.pmean(counted.sum(), DEVICE_AXIS), 1e-6)


def rendered_losses(seen: Volume, truth: Mapping[str, Array], metric_depth: bool) -> dict[str, Array]:
    """All but the silhouette are taken where the object is visible."""
    visible, measured = truth["visible"], truth["visible"] * (truth["depth"] > 0)
    normals, true_normals = normalize(seen.normals), normalize(truth["normals"])
    turned = jnp.abs(normals - true_normals).sum(-1) + 1 - (normals * true_normals).sum(-1)
    terms = {
        "colour": mean_where(jnp.abs(seen.channels - truth["colour"]).sum(-1), visible),
        "normal": mean_where(turned, measured),
        "silhouette": ((seen.opacity - truth["amodal"]) ** 2).mean(),
    }
    if metric_depth:
        return terms | {"depth": mean_where(jnp.abs(seen.depth - jnp.minimum(truth["depth"], _FARTHEST)), measured)}
    return terms | {
        "relative_depth": mean_where(affine_residuals(seen.depth, truth["depth"], measured) ** 2, measured) / 2
    }


def affine_residuals(predicted: PerRay, target: PerRay, counted: PerRay) -> PerRay:
    """What is left after the scale and the shift that fit each object's counted rays best."""

    def mean(values: PerRay) -> Array:
        return (values * counted).sum(-1, keepdims=True) / jnp.maximum(counted.sum(-1, keepdims=True), 1)

    x, y = predicted - mean(predicted), target - mean(target)
    return x * mean(x * y) / (mean(x * x) + 1e-8) - y
