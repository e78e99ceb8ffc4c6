"""Where along rays to look: the error-bounded sampler of VolSDF (Yariv et al. 2021), which Dual-S3D calls BoxBound."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key

from jaxrecon.errors import InputError

type Along = Float[Array, "rays n"]


def laplace_density(distance: Float[Array, "..."], beta: ArrayLike) -> Float[Array, "..."]:
    """1 / beta deep inside a surface, half that on it, and falling exponentially outside."""
    tail = jnp.exp(-jnp.abs(distance) / beta) / 2
    return jnp.where(distance >= 0, tail, 1 - tail) / beta


class Samples(NamedTuple):
    """Sorted distances along each ray, and the rounds that the ray took."""

    t: Along
    rounds: Int[Array, " rays"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxBound:
    """Adds points until the error of a ray's opacity is bounded, and then draws `final + extra + 2` samples."""

    per_round: int = 128
    rounds: int = 5
    final: int = 64
    """Samples drawn by their weight."""
    extra: int = 32
    """Samples taken from the rounds' points, which also cover empty space."""
    tolerance: float = 0.1
    bisections: int = 10

    def __post_init__(self) -> None:
        if min(self.per_round - 1, self.rounds, self.final, self.bisections, self.tolerance) <= 0:
            raise InputError("A sampler needs at least 2 points a round, and its other settings must be positive.")
        if not 0 <= self.extra <= self.per_round:
            raise InputError(f"A sampler's extra must be from 0 to per_round, got {self.extra}.")

    def sample(
        self,
        distance_at: Callable[[Along], Along],
        near: Float[Array, " rays"],
        far: Float[Array, " rays"],
        beta: ArrayLike,
        key: Key[Array, ""] | None = None,
        axis_name: Hashable | None = None,
    ) -> Samples:
        """Without a gradient, and at random if there is a `key`. No ray's samples depend on another ray.

        Rounds stop when all rays have converged. Under `vmap`, that needs its `axis_name`.
        """
        near, far, beta = jax.lax.stop_gradient((near[:, None], far[:, None], jnp.asarray(beta)))
        keys = [None] * 3 if key is None else jax.random.split(key, 3)

        def refine(t: Along, s: Along, upper: Array, kept: Samples, done: Bool[Array, " rays"]) -> Samples:
            error = functools.partial(_error_bound, t, s, _least_distance(t, s))
            upper = self._least_beta(error, beta, upper)
            drawn = jnp.sort(jnp.hstack([near, far, *self._draw(t, s, upper, *keys[1:])]))
            kept = Samples(jnp.where(done[:, None], kept.t, drawn), kept.rounds + ~done)
            done |= upper[:, 0] <= beta
            if t.shape[1] == self.rounds * self.per_round:
                return kept

            def go_on() -> Samples:
                new = _inverse_cdf(t, error(upper) + 1e-6, jnp.linspace(0, 1, self.per_round))
                merged = jnp.hstack([t, new]), jnp.hstack([s, jax.lax.stop_gradient(distance_at(new))])
                ordered = jax.lax.sort(merged, num_keys=1)
                return refine(ordered[0], ordered[1], upper, kept, done)

            waiting = (~done).sum() if axis_name is None else jax.lax.psum((~done).sum(), axis_name)
            return jax.lax.cond(waiting > 0, go_on, lambda: kept)

        t = near + (far - near) * _spread(len(near), self.per_round, keys[0])
        upper = jnp.sqrt((jnp.diff(t) ** 2).sum(axis=1, keepdims=True) / (4 * math.log1p(self.tolerance)))
        nothing = Samples(jnp.zeros((len(t), self.final + self.extra + 2), t.dtype), jnp.zeros(len(t), jnp.int32))
        return refine(t, jax.lax.stop_gradient(distance_at(t)), upper, nothing, jnp.zeros(len(t), bool))

    def _least_beta(self, error: Callable[[Array], Along], beta: Array, upper: Array) -> Float[Array, "rays 1"]:
        """From `beta` up, at which the points so far bound the error."""

        def bounded(candidate: Array) -> Array:
            return error(candidate).max(axis=1, keepdims=True) <= self.tolerance

        def bisect(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            good = bounded(middle := (ends[0] + ends[1]) / 2)
            return jnp.where(good, ends[0], middle), jnp.where(good, middle, ends[1])

        ends = jnp.full_like(upper, beta), jnp.where(bounded(beta), beta, upper)
        return jax.lax.fori_loop(0, self.bisections, bisect, ends)[1]

    def _draw(
        self, t: Along, s: Along, beta: Array, key: Array | None = None, extra_key: Array | None = None
    ) -> tuple[Along, Along]:
        thickness, count = _thickness(t, s, beta), t.shape[1]
        weights = -jnp.expm1(-thickness) * _transmittance(thickness)
        if key is None or extra_key is None:
            levels, extra = (
                jnp.linspace(0, 1, self.final),
                np.arange(self.extra) * (count - 1) // max(self.extra - 1, 1),
            )
            return _inverse_cdf(t, weights + 1e-5, levels), t[:, extra]
        levels = jax.random.uniform(key, (len(t), self.final))
        return _inverse_cdf(t, weights + 1e-5, levels), t[:, jax.random.permutation(extra_key, count)[: self.extra]]


def _spread(rays: int, count: int, key: Array | None) -> Array:
    """From 0 to 1: evenly, or anywhere between the midpoints to the neighbours."""
    even, half = jnp.linspace(0, 1, count), 0.5 / (count - 1)
    if key is None:
        return even
    return jax.random.uniform(
        key, (rays, count), minval=jnp.maximum(even - half, 0), maxval=jnp.minimum(even + half, 1)
    )


def _thickness(t: Along, s: Along, beta: Array) -> Along:
    return jnp.diff(t) * laplace_density(s[:, :-1], beta)


def _transmittance(thickness: Along) -> Along:
    """At the start of each interval."""
    return jnp.exp(-jnp.cumsum(jnp.pad(thickness[:, :-1], ((0, 0), (1, 0))), axis=1))


def _least_distance(t: Along, s: Along) -> Along:
    """How near each interval can come to the surface, which lies outside the empty balls round its two ends."""
    a, b, c = jnp.diff(t), jnp.abs(s[:, :-1]), jnp.abs(s[:, 1:])
    half = (a + b + c) / 2
    height = 2 * jnp.sqrt(jnp.maximum(half * (half - a) * (half - b) * (half - c), 0)) / jnp.where(a > 0, a, 1)
    cases = [s[:, :-1] * s[:, 1:] <= 0, a**2 + c**2 <= b**2, a**2 + b**2 <= c**2, b + c > a]
    return jnp.select(cases, [0 * a, c, b, height])


def _error_bound(t: Along, s: Along, least: Along, beta: Array) -> Along:
    """On the opacity at the end of each interval."""
    growth = jnp.cumsum((jnp.diff(t) / (2 * beta)) ** 2 * jnp.exp(-least / beta), axis=1)
    return jnp.expm1(jnp.minimum(growth, math.log(1e6))) * _transmittance(_thickness(t, s, beta))


def _inverse_cdf(t: Along, masses: Along, levels: Float[Array, "*rays m"]) -> Along:
    cdf = jnp.pad(jnp.cumsum(masses / masses.sum(axis=1, keepdims=True), axis=1), ((0, 0), (1, 0)))
    below = (cdf[:, None, :] <= levels[..., None]).sum(axis=-1) - 1
    ends = below, jnp.minimum(below + 1, t.shape[1] - 1)
    (start, end), (low, high) = ([jnp.take_along_axis(x, index, axis=1) for index in ends] for x in (t, cdf))
    inside = start + (end - start) * (levels - low) / jnp.where(high - low < 1e-5, 1, high - low)
    return jnp.where(levels < 1, inside, t[:, -1:])  # Whichever way the last sum was rounded.
