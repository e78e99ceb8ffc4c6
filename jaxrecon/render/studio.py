"""The light that shapes are drawn under."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrecon.geometry.cameras import Camera


def studio_light(normals: Float[Array, "... n 3"], camera: Camera) -> Float[Array, "... n"]:
    """Ambient, from above and from the camera, on both sides of a surface: none that would give the azimuth away."""
    return 0.3 + 0.4 * jnp.abs(normals[..., 1]) + 0.45 * jnp.abs((normals * camera.rotation[..., 2:, :]).sum(-1))
