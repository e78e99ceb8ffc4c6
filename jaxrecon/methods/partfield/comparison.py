"""Draws predicted objects at a few pixels, and compares them with pictures."""

from collections.abc import Mapping
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from jaxrecon.geometry.cameras import Camera
from jaxrecon.methods.partfield.model import Assembly
from jaxrecon.methods.partfield.settings import LossConfig
from jaxrecon.render.prisms import trace_prisms

_DEPTH_SOFTNESS = 2.0  # Depth in the object's units, for each picture width of an outline's softness.
_DOUBT = 0.02  # Added to a probability, so that no pixel costs without bound.
_FAR = 10.0


class Samples(NamedTuple):
    """Pixels of pictures."""

    pixels: Float[Array, "... n 2"]
    mask: Float[Array, "... n"]
    parts: Int[Array, "... n"]  # 1 + the part, or 0 where it is not known.
    colours: Float[Array, "... n 3"] | None


def sample_pixels(view: Mapping[str, Array], count: int, emphasis: float, key: Key[Array, ""]) -> Samples:
    """Of one picture: densely along the borders of its parts, and `emphasis` times as densely on what is thin.

    A thin leg whose place is a pixel in doubt would otherwise be cheaper to leave out than to draw.
    """
    mask, parts, width = view["mask"][..., 0], view["parts"][..., 0], view["mask"].shape[1]
    codes, inside, radius = jnp.where(mask > 0, 1.0 + parts, 0), jnp.float32(mask > 0), max(width // 32, 1)
    thin = inside > _widened(-_widened(-inside, radius), radius + 1)
    border = _widened(codes, 1) > -_widened(-codes, 1)
    running = jnp.cumsum(jnp.where(thin, 10 * emphasis, 1 + 3 * _widened(inside, 2 * radius) + 6 * border))
    coverage = jnp.minimum(mask / 255 * (1 + thin), 1)
    spots = (jnp.arange(count) + jax.random.uniform(key, (count,))) / count * running[-1]
    chosen = jnp.minimum(jnp.searchsorted(running, spots, method="scan_unrolled"), mask.size - 1)
    colours = view["image"].reshape(-1, 3)[chosen] / 255 if "image" in view else None
    pixels = jnp.stack([chosen % width, chosen // width], axis=1) + 0.5
    return Samples(pixels, coverage.ravel()[chosen], parts.ravel()[chosen], colours)


def parts_seen(labels: Int[Array, "... height width 1"], parts: int) -> Bool[Array, "... parts"]:
    """Which parts have a pixel."""
    return (labels == jnp.arange(1, parts + 1)).any((-2, -3))


def _widened(values: Array, radius: int) -> Array:
    for window in ((2 * radius + 1, 1), (1, 2 * radius + 1)):
        values = nn.max_pool(values[..., None], window, padding="SAME")[..., 0]
    return values


def picture_losses(
    solid: Assembly, camera: Camera, samples: Samples, parts: int, softness: Array, config: LossConfig
) -> dict[str, Float[Array, "... b"]]:
    """Unweighted means over the samples. Leading axes of the camera broadcast."""
    traces = trace_prisms(solid.prisms, camera, samples.pixels)
    alpha = solid.opacity[..., None] * nn.sigmoid(-traces.outside / softness)
    outside, depth, own = (x.reshape(*x.shape[:-2], parts, -1, x.shape[-1]) for x in (*traces, alpha))
    # The object's pixels count only the best prism, so that two soft edges cannot pass for a closed gap.
    covers, clear, fixed = own.max(-2), jnp.exp(jnp.log1p(-0.999 * alpha).sum(-2)), jax.lax.stop_gradient(own)
    # A part's depth is that of the nearest among the prisms that cover the pixel about as well as any.
    depth = jnp.where(fixed >= fixed.max(-2, keepdims=True) / 2, depth, _FAR)
    shares = _visible_shares(covers, depth.min(-2), _DEPTH_SOFTNESS * softness)

    mask, wanted = samples.mask, samples.parts[..., None, :] == jnp.arange(1, parts + 1)[:, None]
    known = samples.parts > 0
    detours = nn.relu(outside) + config.detour * (1 - solid.opacity.reshape(-1, parts, outside.shape[-2], 1))
    gap = jnp.where(wanted | ~known[..., None, :], detours.min(-2), _FAR).min(-2)
    losses = {
        "mask": -mask * jnp.log(covers.max(-2) + _DOUBT) - (1 - mask) * jnp.log(clear + _DOUBT),
        "part": -mask * (wanted * jnp.log(shares + _DOUBT)).sum(-2),
        "reach": mask * gap,
    }
    if samples.colours is not None:
        # Colour does not move the shape: one colour a prism could not explain light and shade.
        weights = (fixed * (depth == depth.min(-2, keepdims=True)) * shares[..., None, :]).reshape(alpha.shape)
        weights = jax.lax.stop_gradient(weights / (weights.sum(-2, keepdims=True) + 1e-6))
        drawn = jnp.einsum("...kn,...kc->...nc", weights, solid.colours)
        losses["colour"] = (mask > 0.99) * jnp.abs(drawn - samples.colours).mean(-1)
    return {name: values.mean(-1) for name, values in losses.items()}


def _visible_shares(covers: Float[Array, "... parts n"], depth: Float[Array, "... parts n"], softness: Array) -> Array:
    """Each part's share of what a pixel shows."""
    behind = nn.sigmoid((depth[..., :, None, :] - depth[..., None, :, :]) / softness)
    hidden = behind * covers[..., None, :, :] * (1 - jnp.eye(covers.shape[-2]))[..., None]
    seen = covers * jnp.exp(jnp.log1p(-0.999 * hidden).sum(-2)) + 1e-4
    return seen / seen.sum(-2, keepdims=True)
