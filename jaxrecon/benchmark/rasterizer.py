"""The rasterizer's speed, and its agreement with brute force."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrecon.benchmark.reference import dense_render, random_scene
from jaxrecon.benchmark.timing import Timing, timed_with_memory
from jaxrecon.geometry.cameras import orbit
from jaxrecon.geometry.meshes import icosphere, sphere_uv
from jaxrecon.render import Texture, rasterize, visible_faces

type Scene = dict[str, np.ndarray]


def scene_of(vertices: np.ndarray, faces: np.ndarray, size: int) -> Scene:
    """Points [B, V, 3], faces [F, 3], uv [V, 2], texture [B, 64, 64, 3], parts [B, V, 4] and size."""
    rng, batch = np.random.default_rng(0), len(vertices)
    return {
        "points": np.asarray(orbit(rng.uniform(0, 360, batch), size=(size, size)).project(vertices)),
        "faces": faces,
        "uv": sphere_uv(vertices[0] + 1e-9).astype(np.float32),
        "texture": rng.random((batch, 64, 64, 3), np.float32),
        "parts": rng.dirichlet(np.ones(4), vertices.shape[:2]).astype(np.float32),
        "size": np.array(size),
    }


def lumpy_spheres(batch: int, level: int, size: int) -> Scene:
    """Icospheres of that level, at `size` pixels a side."""
    sphere, faces = icosphere(level)
    waves = np.sin(sphere @ np.random.default_rng(0).normal(0, 3, (batch, 3, 4))).sum(-1, keepdims=True)
    return scene_of((0.4 + 0.08 * waves) * sphere, faces, size)


def time_passes(scene: Scene) -> tuple[Timing, Timing, float]:
    """The soft pass with its gradient, the hard pass, and the soft pass's loss."""
    size = (int(scene["size"]), int(scene["size"]))

    def error(points: jax.Array, image: jax.Array, parts: jax.Array) -> jax.Array:
        picture = rasterize(points, scene["faces"], parts, size, perspective=False, texture=Texture(image, scene["uv"]))
        return ((jnp.concatenate([picture.image, picture.alpha[..., None]], -1) - 0.3) ** 2).mean()

    leaves = jax.device_put(tuple(scene[name] for name in ("points", "texture", "parts")))
    soft = jax.jit(jax.value_and_grad(error, (0, 1, 2)))
    hard = jax.jit(lambda points: visible_faces(points, scene["faces"], size))
    name = f"{len(leaves[0])} x {len(scene['faces'])} faces at {size[0]} px"
    return (
        timed_with_memory(f"rasterizer, soft with gradient: {name}", soft, leaves, lambda: soft(*leaves)),
        timed_with_memory(f"rasterizer, hard: {name}", hard, leaves[:1], lambda: hard(leaves[0])),
        float(soft(*leaves)[0]),
    )


def rasterizer_error() -> float:
    """The largest difference from brute force, over a picture's channels and alpha."""
    size = (24, 32)
    scene = random_scene(0, size)
    picture, (image, alpha) = rasterize(*scene, size), dense_render(*scene, size)
    return float(max(np.abs(picture.image - image).max(), np.abs(picture.alpha - alpha).max()))
