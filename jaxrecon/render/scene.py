"""Draws a mesh in the world through a camera: clipping, projection, lighting and anti-aliasing."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxrecon.geometry.cameras import Camera
from jaxrecon.geometry.meshes import normalize, triangle_normals
from jaxrecon.render.blends import LAYERED, Blend
from jaxrecon.render.clipping import clip_near
from jaxrecon.render.inputs import Inputs, checked, existing_faces
from jaxrecon.render.rasterizer import Picture, rasterize, visible_faces
from jaxrecon.render.textures import Texture


class Mesh(NamedTuple):
    """Triangles in the world. Leading batch axes broadcast, with each other and with the camera's."""

    vertices: Float[ArrayLike, "... v 3"]
    faces: Int[ArrayLike, "... f 3"]
    attributes: Float[ArrayLike, "... v c"] | None = None  # Such as vertex colours.
    texture: Texture | None = None
    normals: Float[ArrayLike, "... v 3"] | None = None  # For smooth shading. None: each face's own.


class Lambert(NamedTuple):
    """Diffuse light from far away, on whichever side of a face the camera sees."""

    direction: Float[ArrayLike, "... 3"] | None = None  # Towards the light, in the world. None: from the camera.
    ambient: ArrayLike = 0.4
    diffuse: ArrayLike = 0.6


class GeometryMaps(NamedTuple):
    """What each pixel's centre sees. On the background the normal is zero and the rest is -1."""

    face_index: Int[Array, "... height width"]
    depth: Float[Array, "... height width"]  # Along the camera's axis.
    barycentrics: Float[Array, "... height width 3"]
    normals: Float[Array, "... height width 3"]  # Unit vectors in the camera's frame, on the side that it sees.


def render_mesh(
    mesh: Mesh,
    camera: Camera,
    *,
    sigma: float = 1e-4,
    blend: Blend = LAYERED,
    light: Lambert | None = None,
    shader: Callable[[Array], Array] | None = None,
    background: Float[ArrayLike, "..."] | None = None,
    near: ArrayLike = 0.0,
    supersample: int = 1,
) -> Picture:
    """Renders with perspective-correct interpolation, cutting away what is nearer than the depth `near`.

    `light` multiplies every channel, or gives one grey channel if the mesh has none; `shader` comes after it.
    Each pixel is the mean of `supersample` squared samples. The other arguments are those of `rasterize`.
    """
    if supersample < 1:
        raise ValueError(f"supersample must be at least 1, got {supersample}.")
    # A shader may close over arrays that change between calls, so it must not be a key of `jit`'s cache.
    draw = _render_mesh if shader else _compiled_render_mesh
    image, weight, alpha = draw(_inputs(mesh, camera), camera, light, near, float(sigma), blend, shader, supersample)
    return Picture(image if background is None else image + (1 - weight) * jnp.asarray(background), alpha)


def render_geometry(mesh: Mesh, camera: Camera, *, near: ArrayLike = 0.0) -> GeometryMaps:
    """Face indices, depths, barycentrics and normals of the nearest surface beyond the depth `near`."""
    return _render_geometry(_inputs(mesh, camera), camera, near)


def _inputs(mesh: Mesh, camera: Camera) -> Inputs:
    arrays = {"points": mesh.vertices, "faces": mesh.faces, "attributes": mesh.attributes, "normals": mesh.normals}
    return checked(camera.size, mesh.texture, **arrays)


@functools.partial(jnp.vectorize, signature="(v,c),(f,k)->(f,k,c)")
def _per_corner(table: Array, faces: Array) -> Array:
    return jnp.take(table, faces, axis=0, mode="clip") if faces.size else jnp.zeros((0, 3, table.shape[1]))


def _corners_and_normals(inputs: Inputs, camera: Camera) -> tuple[Float[Array, "... f 3 3"], Float[Array, "... f 3 3"]]:
    """Both in the camera's frame. A face with a corner that is not finite is shrunk to a point."""
    finite = jnp.isfinite(inputs["points"]).all(-1, keepdims=True)
    faces = existing_faces(inputs)
    faces = jnp.where(_per_corner(finite, faces).all(axis=-2), faces, 0)
    corners = _per_corner(camera.to_camera(jnp.where(finite, inputs["points"], 0)), faces)
    flat = triangle_normals(corners)[..., None, :]
    sight = jnp.array([0.0, 0.0, 1.0]) if camera.orthographic else corners[..., :1, :]
    flat = jnp.where((flat * sight).sum(-1, keepdims=True) > 0, -flat, flat)
    if "normals" not in inputs:
        return corners, jnp.broadcast_to(flat, corners.shape)
    smooth = _per_corner(normalize(camera.turn(inputs["normals"])), faces)
    return corners, jnp.where((smooth * flat).sum(-1, keepdims=True) < 0, -smooth, smooth)


def _clipped(corners: Array, values: list[Array], camera: Camera, near: ArrayLike) -> tuple[Array, Array, Array]:
    """Projected points, faces and values of the clipped mesh, whose faces share no vertices."""
    shape = jnp.broadcast_shapes(*(x.shape[:-1] for x in (corners, *values)))
    rows = clip_near(
        jnp.concatenate([jnp.broadcast_to(x, (*shape, x.shape[-1])) for x in (corners, *values)], -1), near
    )
    rows = rows.reshape(*shape[:-2], 6 * shape[-2], rows.shape[-1])
    return camera.to_pixels(rows[..., :3]), jnp.arange(rows.shape[-2]).reshape(-1, 3), rows[..., 3:]


def _brightness(light: Lambert, normals: Float[Array, "... f 3 3"], camera: Camera) -> Float[Array, "... f 3 1"]:
    towards = jnp.array([[0.0, 0.0, -1.0]])
    if light.direction is not None:
        towards = normalize(camera.turn(jnp.asarray(light.direction, jnp.float32)[..., None, :]))
    ambient, diffuse = (jnp.asarray(x)[..., None, None, None] for x in (light.ambient, light.diffuse))
    return ambient + diffuse * jax.nn.relu((normals * towards[..., None, :]).sum(-1, keepdims=True))


def _render_mesh(
    inputs: Inputs,
    camera: Camera,
    light: Lambert | None,
    near: ArrayLike,
    sigma: float,
    blend: Blend,
    shader: Callable[[Array], Array] | None,
    supersample: int,
) -> tuple[Array, Array, Array]:
    """The colour, its total weight (which under `Softmax` is not alpha) and alpha."""
    (height, width), textured = camera.size, "texture" in inputs
    camera = camera.resize((height * supersample, width * supersample))
    corners, normals = _corners_and_normals(inputs, camera)
    tables = (("uv", "uv_faces"), ("attributes", "faces"))
    values = [_per_corner(inputs[table], inputs[faces]) for table, faces in tables if table in inputs]
    if light is not None:
        values.append(_brightness(light, normals, camera))
    points, faces, rows = _clipped(corners, values, camera, near)

    def lit(channels: Array) -> Array:
        if light is not None and channels.shape[1] > 1:
            channels = channels[:, :-1] * channels[:, -1:]
        return jnp.pad(shader(channels) if shader else channels, ((0, 0), (0, 1)), constant_values=1)

    texture = Texture(inputs["texture"], rows[..., :2]) if textured else None
    attributes = rows[..., 2 * textured :]
    image, alpha = rasterize(
        points,
        faces,
        attributes if attributes.shape[-1] else None,
        camera.size,
        sigma,
        not camera.orthographic,
        texture=texture,
        shader=lit,
        blend=blend,
    )
    blocks = (*alpha.shape[:-2], height, supersample, width, supersample)
    image = image.reshape(*blocks, image.shape[-1]).mean((-2, -4))
    return image[..., :-1], image[..., -1:], alpha.reshape(blocks).mean((-1, -3))


_compiled_render_mesh = jax.jit(_render_mesh, static_argnums=(4, 5, 6, 7))


@jax.jit
def _render_geometry(inputs: Inputs, camera: Camera, near: ArrayLike) -> GeometryMaps:
    corners, normals = _corners_and_normals(inputs, camera)
    points, faces, rows = _clipped(corners, [jnp.eye(3), normals], camera, near)
    seen = visible_faces(points, faces, camera.size, not camera.orthographic)
    batch, covered = seen.depth.shape[:-2], seen.face_index[..., None] >= 0
    seen_corners = 3 * seen.face_index.reshape(*batch, -1, 1) + jnp.arange(3)
    rows = jnp.pad(rows, [(0, 0)] * len(batch) + [(0, 1), (0, 0)])  # The background reads a row even of an empty mesh.
    values = _per_corner(rows, seen_corners).reshape(*seen.barycentrics.shape, 6)
    values = (seen.barycentrics[..., None] * values).sum(axis=-2)
    return GeometryMaps(
        seen.face_index // 2, seen.depth, jnp.where(covered, values[..., :3], -1), normalize(values[..., 3:]) * covered
    )
