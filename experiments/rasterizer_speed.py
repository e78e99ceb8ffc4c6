"""Times the rasterizer's forward and backward pass, and with --peer, PyTorch3D's on the same arrays.

One pass draws a UV texture, four part channels and alpha with layered blending, and differentiates a squared
error with respect to the points, the texture and the parts.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import trimesh

from jaxrecon.geometry.cameras import orbit
from jaxrecon.geometry.meshes import icosphere, sphere_uv
from jaxrecon.geometry.points import to_unit_cube
from jaxrecon.render import Texture, rasterize, visible_faces

# Batch, icosphere level, pixels a side.
CASES = [(32, 3, 64), (192, 3, 64), (32, 4, 128), (8, 5, 256), (4, 5, 512), (1, 6, 512), (1, 6, 1024)]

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
    sphere, faces = icosphere(level)
    waves = np.sin(sphere @ np.random.default_rng(0).normal(0, 3, (batch, 3, 4))).sum(-1, keepdims=True)
    return scene_of((0.4 + 0.08 * waves) * sphere, faces, size)


def read_scene(path: str, size: int) -> Scene:
    if path.endswith(".npz"):
        return dict(np.load(path))
    mesh = trimesh.load_mesh(path, skip_materials=True)
    return scene_of(to_unit_cube(np.asarray(mesh.vertices))[None], np.asarray(mesh.faces), size)


def measure(function: Callable[..., Any], *arguments: Any) -> tuple[float, float, float, Any]:
    """Seconds to compile, the median seconds of a call, megabytes of scratch memory, and the result."""
    start = time.perf_counter()
    compiled = jax.jit(function).lower(*arguments).compile()
    compiling, calls = time.perf_counter() - start, []
    while len(calls) < 2 or (len(calls) < 8 and sum(calls) < 5):
        start = time.perf_counter()
        result = jax.block_until_ready(compiled(*arguments))
        calls.append(time.perf_counter() - start)
    return compiling, statistics.median(calls[1:]), compiled.memory_analysis().temp_size_in_bytes / 1e6, result


def report(scene: Scene, peer: str | None) -> None:
    size = (int(scene["size"]),) * 2

    def error(points: jax.Array, image: jax.Array, parts: jax.Array) -> jax.Array:
        picture = rasterize(points, scene["faces"], parts, size, perspective=False, texture=Texture(image, scene["uv"]))
        return ((jnp.concatenate([picture.image, picture.alpha[..., None]], -1) - 0.3) ** 2).mean()

    leaves = jax.device_put([scene[name] for name in ("points", "texture", "parts")])
    compiling, soft, memory, (loss, _) = measure(jax.value_and_grad(error, (0, 1, 2)), *leaves)
    hard = measure(lambda points: visible_faces(points, scene["faces"], size), leaves[0])[1]
    print(
        f"{len(leaves[0])} x {len(scene['faces'])} faces at {size[0]} px: {1e3 * soft:.1f} ms, {memory:.0f} MB, "
        f"loss {loss:.6f}, compiled in {compiling:.1f} s; hard, forward only: {1e3 * hard:.1f} ms"
    )
    if peer:
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder, "scene.npz"), **scene)
            command = [peer, Path(__file__).with_name("pytorch3d_peer.py"), Path(folder, "scene.npz")]
            seconds, loss = map(float, subprocess.check_output(command).split())
        print(f"  PyTorch3D: {1e3 * seconds:.0f} ms, loss {loss:.6f}: {seconds / soft:.0f} times slower")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "scenes", nargs="*", help="mesh files, or .npz files of the arrays of `scene_of`, to time instead"
    )
    parser.add_argument("--size", type=int, default=512, help="pixels a side, for mesh files")
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter with PyTorch3D, to time on the first scene")
    options = parser.parse_args()
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    scenes = [read_scene(path, options.size) for path in options.scenes] or [lumpy_spheres(*case) for case in CASES]
    for index, scene in enumerate(scenes):
        report(scene, None if index else options.peer)


if __name__ == "__main__":
    main()
