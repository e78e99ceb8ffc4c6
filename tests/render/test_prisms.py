import jax
import numpy as np
import pytest
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from jaxrecon.geometry.cameras import orbit
from jaxrecon.geometry.prisms import Prisms
from jaxrecon.render.prisms import trace_prisms


def random_prisms(sides, count=30):
    rng = np.random.default_rng(sides)
    axes = Rotation.random(count, rng).as_matrix()
    axes[:10] = np.eye(3)
    numbers = rng.uniform(-0.4, 0.4, (count, 3)), rng.uniform(0.02, 0.4, (count, 3)), axes, rng.random(count)
    return Prisms.of(*map(np.float32, numbers), sides)


@pytest.mark.parametrize("sides", [4, 12])
def test_outlines_are_the_hulls_of_the_corners_and_depths_lie_on_the_front(sides):
    prisms, camera = random_prisms(sides), orbit(0.0, 0.0 if sides == 4 else 30.0, size=(64, 64))
    pixels = np.random.default_rng(0).uniform(0, 64, (2000, 2)).astype(np.float32)
    outside, depth = map(np.asarray, jax.jit(trace_prisms)(prisms, camera, pixels))
    sights = np.c_[pixels, np.ones(2000)] @ np.linalg.inv(camera.intrinsics).T
    for index, corners in enumerate(prisms.corners()):
        lines = ConvexHull(np.asarray(camera.project(corners))[:, :2]).equations
        np.testing.assert_allclose(64 * outside[index], (pixels @ lines[:, :2].T + lines[:, 2]).max(1), atol=0.02)
        planes = ConvexHull(np.asarray(camera.to_camera(corners), float), qhull_options="QJ").equations
        hit = outside[index] < -0.003
        on, before = (
            (sights[hit] * (depth[index, hit, None] - gap)) @ planes[:, :3].T + planes[:, 3] for gap in (0, 0.01)
        )
        assert np.abs(on.max(1)).max(initial=0) < 1e-3 and (before.max(1) > 0).all()


def test_an_accelerator_gets_the_same_traces_and_gradients(monkeypatch, quick_compilation):
    camera, pixels = orbit(10.0, 30.0, size=(64, 64)), np.random.default_rng(0).uniform(0, 64, (200, 2))

    def results():
        def total(prisms):
            traces = trace_prisms(prisms, camera, pixels)
            return (traces.outside * traces.depth).mean(), traces

        return jax.tree.leaves(jax.jit(jax.grad(total, has_aux=True))(random_prisms(12)))

    on_a_cpu = results()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for found, expected in zip(results(), on_a_cpu, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)


def test_distances_are_those_to_the_hulls_planes():
    prisms, points = random_prisms(8), np.random.default_rng(0).uniform(-1, 1, (500, 3)).astype(np.float32)
    for found, corners in zip(prisms.distances(points), prisms.corners(), strict=True):
        planes = ConvexHull(corners).equations
        np.testing.assert_allclose(found, (points @ planes[:, :3].T + planes[:, 3]).max(1), atol=1e-3)
