"""Times the rasterizer's forward and backward pass, and with --peer, PyTorch3D's on the same arrays.

One pass draws a UV texture, four part channels and alpha with layered blending, and differentiates a squared
error with respect to the points, the texture and the parts.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
import trimesh

from jaxrecon.benchmark.rasterizer import Scene, lumpy_spheres, scene_of, time_passes
from jaxrecon.geometry.points import to_unit_cube

# Batch, icosphere level, pixels a side.
CASES = [(32, 3, 64), (192, 3, 64), (32, 4, 128), (8, 5, 256), (4, 5, 512), (1, 6, 512), (1, 6, 1024)]


def read_scene(path: str, size: int) -> Scene:
    if path.endswith(".npz"):
        return dict(np.load(path))
    mesh = trimesh.load_mesh(path, skip_materials=True)
    return scene_of(to_unit_cube(np.asarray(mesh.vertices))[None], np.asarray(mesh.faces), size)


def report(scene: Scene, peer: str | None) -> None:
    soft, hard, loss = time_passes(scene)
    print(
        f"{soft.name}: {1e3 * soft.seconds:.1f} ms, {soft.megabytes:.0f} MB, loss {loss:.6f}, "
        f"compiled in {soft.compile_seconds:.1f} s; hard, forward only: {1e3 * hard.seconds:.1f} ms"
    )
    if peer:
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder, "scene.npz"), **scene)
            command = [peer, Path(__file__).with_name("pytorch3d_peer.py"), Path(folder, "scene.npz")]
            seconds, loss = map(float, subprocess.check_output(command).split())
        print(f"  PyTorch3D: {1e3 * seconds:.0f} ms, loss {loss:.6f}: {seconds / soft.seconds:.0f} times slower")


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
