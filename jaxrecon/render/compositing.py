"""Soft compositing of one group of pictures, with its gradient.

The number of fragments is only known at run time, so they are visited in `while_loop`s, which JAX cannot
differentiate in reverse. Pixels are independent, though: the gradient is a sum over the same chunks.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrecon.render.blends import CUT_OFF, SoftBlend
from jaxrecon.render.layout import Layout
from jaxrecon.render.search import Fragments, Window, before_first_window, fold_fragments, nearest_faces, window_finder
from jaxrecon.render.shading import Shader, Surface, shade


@dataclasses.dataclass(frozen=True, kw_only=True)
class Compositor:
    """The static half of a soft render."""

    layout: Layout
    blend: SoftBlend
    shader: Shader | None
    sigma: float  # In squared pixels.
    perspective: bool

    def cover(self, surface: Surface) -> tuple[Array, Array]:
        """The z-buffer behind which fragments do not count."""
        if self.blend.occludes:
            return nearest_faces(surface.corners, self.layout, self.perspective)
        return jnp.full(1, -1, jnp.int32), jnp.full(1, jnp.inf, jnp.float32)

    def finder(self, surface: Surface, cover: tuple[Array, Array]) -> Callable[[Window], Window]:
        return window_finder(surface.corners, cover, math.sqrt(CUT_OFF * self.sigma), self.layout, self.perspective)

    def contributions(self, surface: Surface, fragments: Fragments) -> Float[Array, "n channels+2"]:
        """What each fragment adds to its pixel's colour, to that colour's total weight and to its alpha."""
        real = fragments.pixel < self.layout.pixels
        hit, colour = shade(surface, fragments, real, self.shader, self.layout, self.perspective)
        share, alpha = self.blend.shares(hit, fragments.pixel, self.sigma, self.layout.faces)
        return jnp.concatenate([share[:, None] * colour, share[:, None], alpha[:, None]], axis=1)


def _render(compositor: Compositor, surface: Surface) -> tuple[Array, tuple[Array, Array], Window]:
    """The pixels, the z-buffer and the first window, which is usually the only one."""
    layout = compositor.layout
    cover = compositor.cover(surface)
    next_window = compositor.finder(surface, cover)

    def add(pixels: Array, fragments: Fragments) -> Array:
        contributions = compositor.contributions(surface, fragments)
        return pixels.at[fragments.pixel].add(contributions, mode="drop", indices_are_sorted=True)

    def visit(state: tuple[Window, Window, Array]) -> tuple[Window, Window, Array]:
        window, first, pixels = state
        window = next_window(window)
        first = jax.tree.map(functools.partial(jnp.where, window.start == 0), window, first)
        return window, first, fold_fragments(add, pixels, window, layout)

    start = before_first_window(layout)
    channels = jax.eval_shape(compositor.contributions, surface, start.fragments).shape[1]
    blank = jnp.zeros((layout.pixels, channels), jnp.float32)
    _, first, pixels = jax.lax.while_loop(lambda state: state[0].stop < layout.pixels, visit, (start, start, blank))
    return pixels, cover, first


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def composite(compositor: Compositor, surface: Surface) -> Float[Array, "pixels channels+2"]:
    """Sums `Compositor.contributions` over every visible fragment."""
    return _render(compositor, surface)[0]


def _forward(compositor: Compositor, primals: Any) -> tuple[Array, Any]:
    surface = jax.custom_derivatives.custom_vjp_primal_tree_values(primals)
    # Only what varies gets a gradient: fitting a pose should not pay for a texture's. The flags travel as the
    # lengths of empty arrays, since jax 0.11.2 keeps one structure of residuals for all uses of a trace.
    flags = [jnp.zeros((int(primal.perturbed), 0)) for primal in jax.tree.leaves(primals)]
    pixels, cover, first = _render(compositor, surface)
    return pixels, (surface, flags, cover, first)


def _backward(compositor: Compositor, residuals: Any, cotangent: Array) -> tuple[Surface]:
    surface, flags, cover, first = residuals
    layout = compositor.layout
    leaves, structure = jax.tree.flatten(surface)
    varying = [leaf if len(flag) else None for leaf, flag in zip(leaves, flags, strict=True)]
    next_window = compositor.finder(surface, cover)

    def add(total: list[Array | None], fragments: Fragments) -> list[Array | None]:
        def contributions(varying: list[Array | None]) -> Array:
            merged = [fixed if leaf is None else leaf for leaf, fixed in zip(varying, leaves, strict=True)]
            return compositor.contributions(jax.tree.unflatten(structure, merged), fragments)

        (gradient,) = jax.vjp(contributions, varying)[1](cotangent.at[fragments.pixel].get(mode="fill", fill_value=0))
        return jax.tree.map(jnp.add, total, gradient)

    def visit(state: tuple[Window, list[Array | None]]) -> tuple[Window, list[Array | None]]:
        window, total = state
        # Later windows are found again, so that memory stays bounded.
        window = jax.lax.cond(window.stop == 0, lambda _: first, next_window, window)
        return window, fold_fragments(add, total, window, layout)

    start = before_first_window(layout), jax.tree.map(jnp.zeros_like, varying)
    _, total = jax.lax.while_loop(lambda state: state[0].stop < layout.pixels, visit, start)
    return (jax.tree.unflatten(structure, total),)


composite.defvjp(_forward, _backward, symbolic_zeros=True)
