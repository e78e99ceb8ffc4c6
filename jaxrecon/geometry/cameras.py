"""Cameras, in one convention: x right, y down, z forward, and pixel centres at +0.5. Angles are in degrees."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

# The view that ShapeNet renderings have used since Kato et al. 2018: a unit cube fills the picture.
ORBIT_DISTANCE = 2.732
ORBIT_ELEVATION = 30.0
ORBIT_FIELD_OF_VIEW = 30.0

_HALF_TURN_ABOUT_Z = (-1.0, -1.0, 1.0)  # From x left and y up.
_HALF_TURN_ABOUT_X = (1.0, -1.0, -1.0)  # From y up and z backward.


def _matmul(a: ArrayLike, b: ArrayLike) -> Array:
    # The default precision on GPUs and TPUs moves a vertex by a visible part of a pixel.
    return jnp.matmul(jnp.asarray(a), jnp.asarray(b), precision="highest")


def _matrix(*rows: tuple[ArrayLike, ...]) -> Array:
    """A matrix whose entries broadcast into its batch axes."""
    entries = jnp.broadcast_arrays(*(jnp.asarray(entry, jnp.float32) for row in rows for entry in row))
    return jnp.stack(entries, axis=-1).reshape(*entries[0].shape, len(rows), -1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Camera:
    """Sees the world point x at `rotation @ x + translation`. A pytree, whose arrays may have batch axes."""

    rotation: Float[Array, "... 3 3"]
    translation: Float[Array, "... 3"]
    intrinsics: Float[Array, "... 3 3"]  # In pixels, or in pixels a world unit when orthographic.
    size: tuple[int, int] = dataclasses.field(metadata={"static": True})  # (Height, width).
    orthographic: bool = dataclasses.field(default=False, metadata={"static": True})

    def turn(self, vectors: Float[ArrayLike, "... n 3"]) -> Float[Array, "... n 3"]:
        """World directions in the camera's frame."""
        return _matmul(vectors, jnp.swapaxes(self.rotation, -1, -2))

    def to_camera(self, points: Float[ArrayLike, "... n 3"]) -> Float[Array, "... n 3"]:
        """World points in the camera's frame."""
        return self.turn(points) + self.translation[..., None, :]

    def to_world(self, points: Float[ArrayLike, "... n 3"]) -> Float[Array, "... n 3"]:
        """The inverse of `to_camera`."""
        return _matmul(points - self.translation[..., None, :], self.rotation)

    def to_pixels(self, points: Float[Array, "... n 3"]) -> Float[Array, "... n 3"]:
        """Column, row and depth of points in the camera's frame."""
        plane, depth = points[..., :2], points[..., 2:]
        if not self.orthographic:
            plane = plane / jnp.where(depth == 0, 1, depth)
        pixels = _matmul(plane, jnp.swapaxes(self.intrinsics[..., :2, :2], -1, -2)) + self.intrinsics[..., None, :2, 2]
        return jnp.concatenate([pixels, jnp.broadcast_to(depth, (*pixels.shape[:-1], 1))], axis=-1)

    def project(self, points: Float[ArrayLike, "... n 3"]) -> Float[Array, "... n 3"]:
        """Column, row and depth of world points, as `rasterize` takes them."""
        return self.to_pixels(self.to_camera(points))

    def crop(self, top: ArrayLike, left: ArrayLike, size: tuple[int, int]) -> "Camera":
        """The camera of `picture[top:, left:]` cut to `size`. The box may reach outside the picture."""
        shift = _matrix((1, 0, jnp.negative(left)), (0, 1, jnp.negative(top)), (0, 0, 1))
        return dataclasses.replace(self, intrinsics=_matmul(shift, self.intrinsics), size=_static(size))

    def resize(self, size: tuple[int, int]) -> "Camera":
        """The camera of the picture scaled to `size`."""
        zoom = _matrix((size[1] / self.size[1], 0, 0), (0, size[0] / self.size[0], 0), (0, 0, 1))
        return dataclasses.replace(self, intrinsics=_matmul(zoom, self.intrinsics), size=_static(size))

    def circled(self, pivot: Float[ArrayLike, " 3"], angle: float) -> "Camera":
        """One camera, moved to its left round the line through `pivot` that is parallel to its own y axis."""
        cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        turn, seen = _matrix((cos, 0, -sin), (0, 1, 0), (sin, 0, cos)), self.to_camera(jnp.asarray(pivot)[None])[0]
        translation = seen + _matmul(turn, self.translation - seen)
        return dataclasses.replace(self, rotation=_matmul(turn, self.rotation), translation=translation)


def _static(size: tuple[int, int]) -> tuple[int, int]:
    height, width = map(int, size)
    return height, width


def _centred_intrinsics(focal: ArrayLike, size: tuple[int, int]) -> Array:
    """`focal` counts halves of the picture's shorter side."""
    pixels = jnp.asarray(focal) * min(size) / 2
    return _matrix((pixels, 0, size[1] / 2), (0, pixels, size[0] / 2), (0, 0, 1))


def _focal(field_of_view: ArrayLike) -> Array:
    return 1 / jnp.tan(jnp.asarray(field_of_view) * (math.pi / 360))


def _reframe(rotation: ArrayLike, translation: ArrayLike, signs: tuple[float, ...]) -> tuple[Array, Array]:
    flip = jnp.array(signs, jnp.float32)
    return flip[:, None] * jnp.asarray(rotation), flip * jnp.asarray(translation)


def look_at(
    eye: Float[ArrayLike, "... 3"],
    target: Float[ArrayLike, "... 3"] | tuple[float, ...] = (0, 0, 0),
    up: Float[ArrayLike, "... 3"] | tuple[float, ...] = (0, 1, 0),
    *,
    size: tuple[int, int],
    field_of_view: ArrayLike = ORBIT_FIELD_OF_VIEW,
    extent: ArrayLike | None = None,
) -> Camera:
    """A camera at `eye` that faces `target`.

    The shorter side of the picture spans `field_of_view`. With `extent`, the camera is orthographic and that side
    spans so many world units. A camera that looks along `up` takes the least aligned world axis instead.
    """
    eye, target, up = jnp.broadcast_arrays(*(jnp.asarray(x, jnp.float32) for x in (eye, target, up)))
    forward = (target - eye) / jnp.linalg.norm(target - eye, axis=-1, keepdims=True)
    right = jnp.cross(forward, up)
    spare = jnp.cross(forward, jax.nn.one_hot(jnp.abs(forward).argmin(-1), 3, dtype=jnp.float32))
    right = jnp.where((right**2).sum(-1, keepdims=True) > 1e-12 * (up**2).sum(-1, keepdims=True), right, spare)
    right /= jnp.linalg.norm(right, axis=-1, keepdims=True)
    rotation = jnp.stack([right, jnp.cross(forward, right), forward], axis=-2)
    focal = _focal(field_of_view) if extent is None else 2 / jnp.asarray(extent)
    translation = -_matmul(rotation, eye[..., None])[..., 0]
    return Camera(rotation, translation, _centred_intrinsics(focal, size), _static(size), extent is not None)


def orbit(
    azimuth: ArrayLike,
    elevation: ArrayLike = ORBIT_ELEVATION,
    roll: ArrayLike = 0.0,
    *,
    size: tuple[int, int],
    translation: Float[ArrayLike, "... 3"] | tuple[float, ...] = (0, 0, ORBIT_DISTANCE),
    field_of_view: ArrayLike = ORBIT_FIELD_OF_VIEW,
) -> Camera:
    """A camera that circles a y-up object, with the angles of Ruan et al. 2025.

    At azimuth 0 it looks from -z, at 90 from -x; at a positive elevation, from above. `translation` is where the
    camera sees the world's origin.
    """
    (ca, sa), (ce, se), (cr, sr) = ((jnp.cos(x), jnp.sin(x)) for x in map(jnp.radians, (azimuth, elevation, roll)))
    turn = _matrix((ca, 0, -sa), (0, 1, 0), (sa, 0, ca))
    tilt = _matrix((1, 0, 0), (0, ce, se), (0, -se, ce))
    spin = _matrix((-cr, sr, 0), (-sr, -cr, 0), (0, 0, 1))  # With the half turn that makes y point down.
    rotation = _matmul(spin, _matmul(tilt, turn))
    intrinsics = _centred_intrinsics(_focal(field_of_view), size)
    return _broadcast(Camera(rotation, jnp.asarray(translation, jnp.float32), intrinsics, _static(size)))


def _broadcast(camera: Camera) -> Camera:
    """Gives all three arrays the same batch axes, so that the camera can be indexed or mapped over."""
    batch = jnp.broadcast_shapes(
        camera.rotation.shape[:-2], camera.translation.shape[:-1], camera.intrinsics.shape[:-2]
    )
    return dataclasses.replace(
        camera,
        rotation=jnp.broadcast_to(camera.rotation, (*batch, 3, 3)),
        translation=jnp.broadcast_to(camera.translation, (*batch, 3)),
        intrinsics=jnp.broadcast_to(camera.intrinsics, (*batch, 3, 3)),
    )


def azimuth_of(rotation: Float[ArrayLike, "... 3 3"]) -> Float[Array, "..."]:
    """The azimuth that `orbit` would need to look along the same direction, from -180 to 180."""
    forward = jnp.asarray(rotation)[..., 2, :]
    return jnp.degrees(jnp.arctan2(forward[..., 0], forward[..., 2]))


def elevation_of(rotation: Float[ArrayLike, "... 3 3"]) -> Float[Array, "..."]:
    """The elevation that `orbit` would need."""
    return jnp.degrees(jnp.arcsin(jnp.clip(-jnp.asarray(rotation)[..., 2, 1], -1, 1)))


def roll_of(rotation: Float[ArrayLike, "... 3 3"]) -> Float[Array, "..."]:
    """The roll that `orbit` would need."""
    up = jnp.asarray(rotation)[..., 1]
    return jnp.degrees(jnp.arctan2(up[..., 0], -up[..., 1]))


def angle_between(first: Float[ArrayLike, "... 3 3"], second: Float[ArrayLike, "... 3 3"]) -> Float[Array, "..."]:
    """The angle of the rotation that takes one orientation to the other."""
    return jnp.degrees(jnp.arccos(jnp.clip((jnp.multiply(first, second).sum((-1, -2)) - 1) / 2, -1, 1)))


def from_opencv(
    rotation: Float[ArrayLike, "... 3 3"],
    translation: Float[ArrayLike, "... 3"],
    intrinsics: Float[ArrayLike, "... 3 3"],
    size: tuple[int, int],
) -> Camera:
    """From an OpenCV calibration, which puts pixel centres on integers."""
    camera = Camera(jnp.asarray(rotation), jnp.asarray(translation), jnp.asarray(intrinsics), _static(size))
    return _broadcast(camera.crop(-0.5, -0.5, size))


def from_opengl(
    view: Float[ArrayLike, "... 4 4"],
    projection: Float[ArrayLike, "... 4 4"],
    size: tuple[int, int],
    *,
    orthographic: bool = False,
) -> Camera:
    """From OpenGL's world-to-eye and projection matrices, for column vectors. Row 0 is the picture's top."""
    view, p = jnp.asarray(view), jnp.asarray(projection)
    centre = p[..., :2, 3] if orthographic else -p[..., :2, 2]
    half_height, half_width = size[0] / 2, size[1] / 2
    intrinsics = _matrix(
        (p[..., 0, 0] * half_width, -p[..., 0, 1] * half_width, (1 + centre[..., 0]) * half_width),
        (0, p[..., 1, 1] * half_height, (1 - centre[..., 1]) * half_height),
        (0, 0, 1),
    )
    pose = _reframe(view[..., :3, :3], view[..., :3, 3], _HALF_TURN_ABOUT_X)
    return _broadcast(Camera(*pose, intrinsics, _static(size), orthographic))


def from_pytorch3d(
    rotation: Float[ArrayLike, "... 3 3"],
    translation: Float[ArrayLike, "... 3"],
    focal_length: Float[ArrayLike, "... 2"] | float,
    size: tuple[int, int],
    *,
    principal_point: Float[ArrayLike, "... 2"] | tuple[float, float] = (0, 0),
    orthographic: bool = False,
) -> Camera:
    """From the `R`, `T`, `focal_length` and `principal_point` of a PyTorch3D camera in NDC.

    `focal_length` is a number, or has a last axis of 1 or of 2 (x, y).
    """
    unit = min(size) / 2
    focal, centre = jnp.asarray(focal_length) * jnp.full(2, unit), jnp.asarray(principal_point) * unit
    intrinsics = _matrix(
        (focal[..., 0], 0, size[1] / 2 - centre[..., 0]), (0, focal[..., 1], size[0] / 2 - centre[..., 1]), (0, 0, 1)
    )
    pose = _reframe(jnp.swapaxes(jnp.asarray(rotation), -1, -2), translation, _HALF_TURN_ABOUT_Z)
    return _broadcast(Camera(*pose, intrinsics, _static(size), orthographic))
