"""Pictures, masks and part masks of a labelled shape."""

import colorsys
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrecon.data.source import LabelledMesh, Paint, Views, generator_for
from jaxrecon.geometry.cameras import Camera, orbit
from jaxrecon.geometry.meshes import pad_rows, triangle_normals
from jaxrecon.geometry.points import interpolate
from jaxrecon.render import visible_faces
from jaxrecon.render.studio import studio_light

VIEWS = 24
_BRIGHTEST = 0.9  # So that a white surface stands out from the background.


@functools.cache
def ring_of_cameras(size: int) -> Camera:
    """Every 15 degrees of azimuth, from 0."""
    return orbit(np.arange(VIEWS) * 360 / VIEWS, size=(size, size))


def render_views(shape: LabelledMesh, name: str, cameras: Camera) -> Views:
    """Draws `shape` in its own paint, or else in one colour, which depends only on `name` and not on the parts."""
    rng = generator_for(f"colour {name}")
    colour = np.array(colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.1, 0.8), rng.uniform(0.35, 0.9)), np.float32)
    arrays = (pad_rows(x) for x in (shape.vertices, shape.faces, shape.labels))
    images, masks, parts, samples = jax.device_get(_render(*arrays, colour, cameras, shape.paint is not None))
    if shape.paint is not None:
        # On the host, where any number and size of textures needs no compilation.
        images = np.stack([_painted(shape.paint, *view) for view in zip(*samples, strict=True)])
    return Views(images, masks, parts, jax.device_get(cameras))


def paint_at(paint: Paint, faces: Int[np.ndarray, " n"], barycentrics: Float[np.ndarray, "n 3"]) -> np.ndarray:
    """The colours of points on a painted surface."""
    colours, uv = np.split(interpolate(paint.corners[faces], barycentrics), [3], axis=1)
    for index in np.setdiff1d(paint.texture_of[faces], -1):
        texture, rows = paint.textures[index], paint.texture_of[faces] == index
        row, column = ((uv[rows, ::-1] * (-1, 1) % 1 * texture.shape[:2]).astype(int) % texture.shape[:2]).T
        colours[rows] *= texture[row, column] / 255
    return colours


def _painted(paint: Paint, seen: np.ndarray, barycentrics: np.ndarray, light: np.ndarray) -> np.ndarray:
    image, on = np.ones((*seen.shape, 3), np.float32), seen >= 0
    image[on] = _BRIGHTEST * paint_at(paint, seen[on], barycentrics[on]) * light[on][:, None]
    image = (image[::2, ::2] + image[::2, 1::2] + image[1::2, ::2] + image[1::2, 1::2]) / 4
    return np.round(255 * image.clip(0, 1)).astype(np.uint8)


@functools.partial(jax.jit, static_argnums=5)
def _render(
    vertices: Float[Array, "v 3"],
    faces: Int[Array, "f 3"],
    labels: Int[Array, " f"],
    colour: Array,
    cameras: Camera,
    with_samples: bool,
) -> tuple[Array, Array, Array, tuple[Array, ...]]:
    """Images, masks and parts, from four samples a pixel. If asked, also each sample's face, place and light."""
    height, width = cameras.size
    normals = triangle_normals(vertices[faces])

    def draw(camera: Camera) -> tuple[Array, Array, Array, tuple[Array, ...]]:
        fine = camera.resize((2 * height, 2 * width))
        visible = visible_faces(fine.project(vertices), faces, fine.size)
        seen = visible.face_index
        samples = [seen[row::2, column::2] for row in (0, 1) for column in (0, 1)]
        light = studio_light(normals, camera)
        # Index -1, the background, reads the appended entry.
        lit = sum(jnp.append(light, 0)[sample] for sample in samples) / 4
        coverage = sum(sample >= 0 for sample in samples) / 4
        a, b, c, d = (jnp.append(labels + 1, 0)[sample] for sample in samples)
        votes = [jnp.where(x > 0, 256 * sum(x == y for y in (a, b, c, d)) + x, 0) for x in (a, b, c, d)]
        part = functools.reduce(jnp.maximum, votes) % 256
        image = jnp.asarray(lit)[..., None] * colour + (1 - jnp.asarray(coverage))[..., None]
        extras = (seen, visible.barycentrics, light[seen]) if with_samples else ()
        return _to_bytes(image), _to_bytes(jnp.asarray(coverage)), part.astype(jnp.uint8), extras

    return jax.lax.map(draw, cameras)


def _to_bytes(values: Array) -> Array:
    return jnp.round(255 * jnp.clip(values, 0, 1)).astype(jnp.uint8)
