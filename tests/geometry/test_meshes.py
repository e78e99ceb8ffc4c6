import jax
import numpy as np
import pytest
import trimesh

from jaxrecon.geometry import meshes
from jaxrecon.geometry.points import interpolate, nearest, sample_surface, surface_through

LOSSES = {"normal": meshes.normal_consistency, "laplacian": meshes.laplacian_smoothness}


@pytest.mark.parametrize("name", LOSSES)
def test_losses_match_the_authors(peer, name):
    case = peer("mesh_losses")
    values, pull = jax.vjp(lambda vertices: LOSSES[name](vertices, case["faces"]), case["vertices"])
    np.testing.assert_allclose(values, case[name], rtol=1e-5)
    expected = case[f"grad_{name}"]
    np.testing.assert_allclose(pull(np.ones(2, np.float32))[0], expected, atol=1e-4 * np.abs(expected).max())


def test_subdivision_and_uvs_match_the_authors(peer):
    case = peer("mesh_losses")
    np.testing.assert_array_equal(meshes.subdivide_faces(case["coarse_faces"]), case["fine_faces"])
    np.testing.assert_allclose(
        meshes.subdivide_values(case["coarse_vertices"], case["coarse_faces"]), case["fine_vertices"], atol=1e-7
    )
    assert nearest(meshes.icosphere(2)[0], case["icosphere_vertices"])[0].max() < 1e-4
    for level, counts in enumerate(case["subdivision_counts"].tolist()):
        vertices, faces = meshes.icosphere(level)
        assert [len(vertices), len(meshes.edges_of(faces)[0]), len(faces)] == counts
    np.testing.assert_allclose(meshes.sphere_uv(peer("cameras")["world"]), peer("cameras")["sphere_uv"], atol=2e-6)


def test_losses_match_trimesh_on_a_bumpy_sphere():
    vertices, faces = meshes.icosphere(2)
    vertices = vertices + np.random.default_rng(0).normal(0, 0.05, vertices.shape).astype(np.float32)
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    assert meshes.normal_consistency(vertices, faces) == pytest.approx(
        1 - np.cos(mesh.face_adjacency_angles).mean(), rel=1e-4
    )
    pulls = [vertices[ring].mean(0) - vertex for vertex, ring in zip(vertices, mesh.vertex_neighbors, strict=True)]
    assert meshes.laplacian_smoothness(vertices, faces) == pytest.approx(np.linalg.norm(pulls, axis=1).mean(), rel=1e-4)


@pytest.mark.parametrize("name", LOSSES)
def test_a_collapsed_mesh_has_finite_gradients(name):
    vertices, faces = meshes.icosphere(1)
    assert np.isfinite(jax.grad(LOSSES[name])(0 * vertices, faces)).all()


def test_subdivision_keeps_the_solid():
    vertices, faces = meshes.icosphere(1)
    fine = trimesh.Trimesh(meshes.subdivide_values(vertices, faces), meshes.subdivide_faces(faces), process=False)
    assert fine.is_volume
    assert fine.volume == pytest.approx(trimesh.Trimesh(vertices, faces).volume)


def test_surface_samples_are_uniform_by_area():
    vertices = np.array([[0, 0, 0], [4, 0, 0], [4, 1, 0], [3, 1, 0], [0, 1, 0.0]])
    faces = np.array([[0, 1, 2], [0, 2, 3], [0, 3, 4]])
    face, barycentrics = sample_surface(vertices, faces, 80_000, np.random.default_rng(0))
    counts = np.histogram2d(*interpolate(vertices[faces[face]], barycentrics)[:, :2].T, bins=4)[0]
    np.testing.assert_allclose(counts, 5000, rtol=0.06)


def test_a_cloud_of_a_ring_gets_its_surface_and_keeps_its_hole():
    ring = trimesh.creation.torus(0.4, 0.08)
    points = trimesh.sample.sample_surface_even(ring, 2500, seed=0)[0]
    surface = trimesh.Trimesh(points, surface_through(points), process=False)
    drawn = trimesh.sample.sample_surface(surface, 100_000, seed=0)[0]
    assert nearest(trimesh.sample.sample_surface(ring, 2000, seed=1)[0], drawn)[0].max() < 0.015
    from_core = np.hypot(np.hypot(drawn[:, 0], drawn[:, 1]) - 0.4, drawn[:, 2])
    assert from_core.max() < 0.085  # Nothing overhangs, or spans the hole.
