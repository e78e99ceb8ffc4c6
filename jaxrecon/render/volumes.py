"""Volume rendering of signed distance functions: along given rays with gradients, or whole pictures of scenes."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Key

from jaxrecon.geometry.boxes import Box, Rays, camera_rays, pixel_centres
from jaxrecon.geometry.cameras import Camera
from jaxrecon.geometry.meshes import normalize
from jaxrecon.render.boxbound import BoxBound, laplace_density

_SAMPLER = BoxBound()
_BAND, _CHUNK = 4096, 256  # Rays whose samples are held at a time, and rays in one call.


class Solid(NamedTuple):
    """A shape in a box.

    `field(points, directions)` takes points [..., 3] of the cube, and the unit directions that they are seen along, in
    the box's axes. It returns the signed distance in cube units [...], and any channels [..., c], such as colour.
    """

    field: Callable[[Array, Array], tuple[Array, Array]]
    box: Box


class Marched(NamedTuple):
    """The samples of rays through one solid."""

    t: Float[Array, "rays n"]
    alpha: Float[Array, "rays n"]
    values: Float[Array, "rays n 3+c"]  # The normal in the world, and then the channels.
    points: Float[Array, "rays n 3"]  # In the cube.
    distance: Float[Array, "rays n"]


class Volume(NamedTuple):
    """What rays see. Normals and channels are multiplied by the opacity, and depth is not."""

    opacity: Float[Any, "..."]
    depth: Float[Any, "..."]  # Along the ray, or for a camera's pixels along its axis.
    normals: Float[Any, "... 3"]  # In the world, or for a camera's pixels in its frame.
    channels: Float[Any, "... c"]

    def seen_by(self, camera: Camera, rays: Rays) -> "Volume":
        """Of a list of rays, in the terms of the camera that they come from."""
        return self._replace(depth=self.depth * camera.turn(rays.directions)[:, 2], normals=camera.turn(self.normals))


def with_gradient(solid: Solid, points: Array, directions: Array) -> tuple[Array, Array, Array]:
    """The signed distance, its gradient in the cube, and the channels."""
    distance, pull_back, channels = jax.vjp(lambda x: solid.field(x, directions), points, has_aux=True)
    return distance, pull_back(jnp.ones_like(distance))[0], channels


def march(
    solid: Solid,
    rays: Rays,
    beta: ArrayLike,
    sampler: BoxBound = _SAMPLER,
    key: Key[Array, ""] | None = None,
    axis_name: Hashable | None = None,
) -> Marched:
    """Samples rays [rays, 3] inside the solid's box. `beta` is the softness of the surface, in world units."""
    box = solid.box
    unit = box.scale.min()  # Which makes a distance in the cube a lower bound on that in the world.

    def arguments(t: Array) -> tuple[Array, Array]:
        # A ray that misses has its samples at its origin, where the field may not be defined.
        points = jnp.clip(box.to_cube(rays.at(t)), -1, 1)
        return points, jnp.broadcast_to(box.turn_back(rays.directions)[:, None], points.shape)

    t = sampler.sample(lambda t: unit * solid.field(*arguments(t))[0], *rays.within(box), beta, key, axis_name).t
    points, directions = arguments(t)
    distance, gradient, channels = with_gradient(solid, points, directions)
    alpha = -jnp.expm1(-jnp.diff(t, append=t[:, -1:]) * laplace_density(unit * distance, beta))
    normals = normalize(box.turn(gradient / box.scale))
    return Marched(t, alpha, jnp.concatenate([normals, channels], axis=-1), points, distance)


def composite(t: Float[Array, "rays n"], alpha: Float[Array, "rays n"], values: Float[Array, "rays n c"]) -> Volume:
    """Front to back, of samples that are sorted by `t`."""
    weights = alpha * jnp.cumprod(jnp.pad(1 - alpha[:, :-1], ((0, 0), (1, 0)), constant_values=1), axis=1)
    opacity, sums = weights.sum(axis=1), (weights[..., None] * values).sum(axis=1)
    return Volume(opacity, (weights * t).sum(axis=1) / (opacity + 1e-8), sums[:, :3], sums[:, 3:])


def render_rays(
    solid: Solid, rays: Rays, beta: ArrayLike, sampler: BoxBound = _SAMPLER, key: Key[Array, ""] | None = None
) -> Volume:
    """Differentiable in `beta`, the box and whatever the field closes over."""
    return composite(*march(solid, rays, beta, sampler, key)[:3])


def render_solids(
    solids: Sequence[Solid],
    camera: Camera,
    beta: float,
    sampler: BoxBound = _SAMPLER,
    pixels: Float[np.ndarray, "... 2"] | None = None,
) -> Volume:
    """A picture of solids that may hide and touch each other, or only the given columns and rows of it.

    It runs from the host, in bounded memory and without a gradient. A ray is only sampled in the boxes that it meets.
    Fields that are `jax.tree_util.Partial`s of one function share their compiled code.
    """
    pixels = pixel_centres(camera.size).reshape(*camera.size, 2) if pixels is None else pixels
    solids = [
        x._replace(field=jax.tree_util.Partial(x.field)) if jax.tree.leaves(x.field) == [x.field] else x for x in solids
    ]
    flat = pixels.reshape(-1, 2)
    rays = jax.device_get(_camera_rays(camera, flat))
    hits = np.stack([np.asarray(_meets(rays, solid.box)) for solid in solids])
    channels = jax.eval_shape(solids[0].field, *jnp.zeros((2, 1, 3)))[1].shape[-1]
    picture = Volume(*(np.zeros((len(flat), *shape), np.float32) for shape in ((), (), (3,), (channels,))))
    met = np.flatnonzero(hits.any(axis=0))
    for band in (met[start : start + _BAND] for start in range(0, len(met), _BAND)):
        seen = _render_band(solids, Rays(*(x[band] for x in rays)), hits[:, band], beta, sampler, 5 + channels)
        for whole, part in zip(picture, seen, strict=True):
            whole[band] = part
    return Volume(*(np.asarray(x).reshape(pixels.shape[:-1] + x.shape[1:]) for x in picture.seen_by(camera, rays)))


_camera_rays = jax.jit(camera_rays)


@jax.jit
def _meets(rays: Rays, box: Box) -> Array:
    return jnp.less(*rays.within(box))


@functools.partial(jax.jit, static_argnums=3)
def _sample_rows(solid: Solid, rays: Rays, beta: float, sampler: BoxBound) -> Float[Array, "rays n 5+c"]:
    t, alpha, values, *_ = march(solid, rays, beta, sampler)
    return jnp.concatenate([t[..., None], alpha[..., None], values], axis=-1)


@jax.jit
def _composite_rows(rows: Float[Array, "rays n 5+c"]) -> Volume:
    return composite(rows[..., 0], rows[..., 1], rows[..., 2:])


def _render_band(
    solids: Sequence[Solid], rays: Rays, hits: np.ndarray, beta: float, sampler: BoxBound, columns: int
) -> Volume:
    """Each sample keeps the alpha of its own solid's interval, so another solid's empty space cannot thin it."""
    slots, depth = hits.cumsum(axis=0) - 1, 1 << int(hits.sum(axis=0).max() - 1).bit_length()
    rows = np.zeros((_BAND, depth, sampler.final + sampler.extra + 2, columns), np.float32)
    for solid, hit, slot in zip(solids, hits, slots, strict=True):
        own = np.flatnonzero(hit)
        for start in range(0, len(own), _CHUNK):
            chunk = np.resize(own[start : start + _CHUNK], _CHUNK)
            rows[chunk, slot[chunk]] = _sample_rows(solid, Rays(*(x[chunk] for x in rays)), beta, sampler)
    merged = rows.reshape(_BAND, -1, columns)
    merged = merged[np.arange(_BAND)[:, None], merged[..., 0].argsort(axis=1, kind="stable")]
    return Volume(*(x[: hits.shape[1]] for x in jax.device_get(_composite_rows(merged))))
