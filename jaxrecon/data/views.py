"""Pictures, masks and part masks of a labelled shape, from a ring of cameras."""

import colorsys
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from jaxrecon.data.source import LabelledMesh
from jaxrecon.geometry.cameras import Camera, orbit
from jaxrecon.geometry.meshes import pad_rows, triangle_normals
from jaxrecon.render import visible_faces

VIEWS = 24


class Views(NamedTuple):
    """What the ring of cameras sees."""

    images: UInt8[np.ndarray, "views size size 3"]  # On white.
    masks: UInt8[np.ndarray, "views size size"]  # Coverage, from 0 to 255.
    parts: UInt8[np.ndarray, "views size size"]  # 0 where the mask is, else 1 + the commonest label.


@functools.cache
def ring_of_cameras(size: int) -> Camera:
    """Every 15 degrees of azimuth, from 0."""
    return orbit(np.arange(VIEWS) * 360 / VIEWS, size=(size, size))


def render_views(shape: LabelledMesh, size: int, rng: np.random.Generator) -> Views:
    """Draws `shape` in one random colour, so that colour says nothing about parts."""
    colour = np.array(colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.1, 0.8), rng.uniform(0.35, 0.9)), np.float32)
    arrays = (pad_rows(x) for x in (shape.vertices, shape.faces, shape.labels))
    return Views(*jax.device_get(_render(*arrays, colour, ring_of_cameras(size))))


@jax.jit
def _render(
    vertices: Float[Array, "v 3"], faces: Int[Array, "f 3"], labels: Int[Array, " f"], colour: Array, cameras: Camera
) -> tuple[Array, Array, Array]:
    height, width = cameras.size
    normals = triangle_normals(vertices[faces])

    def draw(camera: Camera) -> tuple[Array, Array, Array]:
        fine = camera.resize((2 * height, 2 * width))
        seen = visible_faces(fine.project(vertices), faces, fine.size).face_index
        samples = [seen[row::2, column::2] for row in (0, 1) for column in (0, 1)]
        # Light from above and from the camera: none that would give the azimuth away.
        light = 0.3 + 0.4 * jnp.abs(normals[:, 1]) + 0.45 * jnp.abs((normals * camera.rotation[2]).sum(-1))
        # Index -1, the background, reads the appended entry.
        lit = sum(jnp.append(light, 0)[sample] for sample in samples) / 4
        coverage = sum(sample >= 0 for sample in samples) / 4
        a, b, c, d = (jnp.append(labels + 1, 0)[sample] for sample in samples)
        votes = [jnp.where(x > 0, 256 * sum(x == y for y in (a, b, c, d)) + x, 0) for x in (a, b, c, d)]
        part = functools.reduce(jnp.maximum, votes) % 256
        image = jnp.asarray(lit)[..., None] * colour + (1 - jnp.asarray(coverage))[..., None]
        return _to_bytes(image), _to_bytes(jnp.asarray(coverage)), part.astype(jnp.uint8)

    return jax.lax.map(draw, cameras)


def _to_bytes(values: Array) -> Array:
    return jnp.round(255 * jnp.clip(values, 0, 1)).astype(jnp.uint8)
