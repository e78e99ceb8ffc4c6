"""Oriented boxes, rays, and signed distance grids that fill a box."""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, ArrayLike, Float

from jaxrecon.geometry.cameras import Camera
from jaxrecon.geometry.meshes import normalize, safe_norm

FILL = 0.825  # An object's own box spans so much of its cube, as in SSR's 3D-FRONT data.
CUBE_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))

type Numbers = Array | np.ndarray


class Box(NamedTuple):
    """Places the cube [-1, 1]³ in the world, at `rotation @ (scale * q) + centre`. Works on NumPy and JAX arrays."""

    rotation: Float[Numbers, "3 3"]
    centre: Float[Numbers, " 3"]
    scale: Float[Numbers, " 3"]

    @classmethod
    def around(cls, centre: ArrayLike | tuple, size: ArrayLike | tuple, yaw: float = 0.0) -> "Box":
        """With a margin, for an upright object of that width, height and depth. At `yaw` 0 it faces +z, at 90 +x."""
        cos, sin = np.cos(np.radians(yaw)), np.sin(np.radians(yaw))
        rotation = np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
        return cls(rotation, np.asarray(centre, float), np.asarray(size, float) / (2 * FILL))

    # Sums of products, since a matrix product's default precision on accelerators is too low.
    def turn[Vectors: Numbers](self, vectors: Vectors) -> Vectors:
        """From the box's axes to the world's."""
        return (vectors[..., None, :] * self.rotation).sum(-1)  # type: ignore[return-value]

    def turn_back[Vectors: Numbers](self, vectors: Vectors) -> Vectors:
        """From the world's axes to the box's."""
        return (vectors[..., :, None] * self.rotation).sum(-2)  # type: ignore[return-value]

    def to_world[Points: Numbers](self, points: Points) -> Points:
        """Of points in the cube."""
        return self.turn(points * self.scale) + self.centre  # type: ignore[return-value]

    def to_cube[Points: Numbers](self, points: Points) -> Points:
        """Of points in the world."""
        return self.turn_back(points - self.centre) / self.scale  # type: ignore[return-value]


class Rays(NamedTuple):
    """In the world, with directions of length 1."""

    origins: Float[Array, "... 3"]
    directions: Float[Array, "... 3"]

    def at(self, t: Float[Array, "... n"]) -> Float[Array, "... n 3"]:
        """The points at these distances along each ray."""
        return self.origins[..., None, :] + t[..., None] * self.directions[..., None, :]

    def within(self, box: Box) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
        """The distances at which each ray enters and leaves the box. Both are 0 if it misses."""
        start, heading = box.to_cube(self.origins), box.turn_back(self.directions) / box.scale
        heading = jnp.where(jnp.abs(heading) < 1e-12, 1e-12, heading)
        low, high = (-1 - start) / heading, (1 - start) / heading
        near, far = jnp.maximum(jnp.minimum(low, high).max(-1), 0), jnp.maximum(low, high).min(-1)
        return jnp.where(near < far, near, 0), jnp.where(near < far, far, 0)


def pixel_centres(size: tuple[int, int]) -> Float[np.ndarray, "height*width 2"]:
    """Columns and rows, row by row."""
    return np.indices(size, np.float32)[::-1].reshape(2, -1).T + np.float32(0.5)


def camera_rays(camera: Camera, pixels: Float[ArrayLike, "n 2"]) -> Rays:
    """Through the given columns and rows of one camera."""
    lens, offsets = camera.intrinsics, jnp.asarray(pixels) - camera.intrinsics[:2, 2]
    y = offsets[:, 1] / lens[1, 1]
    x = (offsets[:, 0] - lens[0, 1] * y) / lens[0, 0]
    plane, forward = jnp.stack([x, y, jnp.zeros_like(x)], axis=1), jnp.array([0.0, 0.0, 1.0])
    origins, directions = (plane, 0 * plane + forward) if camera.orthographic else (0 * plane, plane + forward)
    return Rays(camera.to_world(origins), normalize(jnp.matmul(directions, camera.rotation, precision="highest")))


def read_grid(grid: Float[ArrayLike, "x y z"], points: Float[Array, "... 3"]) -> Float[Array, "..."]:
    """Trilinear, with the outer nodes on the cube's faces. Outside, the distance to the cube is added."""
    inside = jnp.clip(points, -1, 1)
    places = (inside + 1) * (np.array(np.shape(grid)) - 1) / 2
    values = map_coordinates(jnp.asarray(grid, jnp.float32), list(jnp.moveaxis(places, -1, 0)), order=1, mode="nearest")
    return values + safe_norm(points - inside)
