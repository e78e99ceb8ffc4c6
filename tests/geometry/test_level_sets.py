import numpy as np
import pytest
import trimesh
from skimage.measure import marching_cubes

from jaxrecon.errors import InputError
from jaxrecon.geometry.level_sets import zero_level


def slab(points, centre, half):
    q = np.abs(points - np.float32(centre)) - np.float32(half)
    return np.linalg.norm(np.maximum(q, 0), axis=-1) + np.minimum(q.max(-1), 0)


def table(points):
    """Its legs are two nodes thick at 256, and a quarter of one on the coarsest level. A crumb lies apart."""
    legs = slab(np.abs(points), (0.7, 0, 0.7), (0.008, 0.8, 0.008))
    return np.minimum.reduce([legs, slab(points, (0, 0.78, 0), (0.82, 0.04, 0.82)), slab(points, (0.1, 0, 0.2), 0.006)])


def dense(distance, resolution):
    axis = np.linspace(-1, 1, resolution).astype(np.float32)
    planes = (np.stack(np.meshgrid(x, axis, axis, indexing="ij"), axis=-1)[0] for x in axis)
    vertices, faces, *_ = marching_cubes(np.stack([distance(plane) for plane in planes]), 0)
    return vertices * 2 / (resolution - 1) - 1, faces


def test_under_a_tenth_of_the_nodes_give_the_dense_grids_mesh_with_its_thin_legs():
    found, (vertices, faces) = zero_level(table, 256), dense(table, 256)
    np.testing.assert_array_equal(found.faces, faces)
    np.testing.assert_allclose(found.vertices, vertices, atol=1e-5)
    assert found.evaluations < 0.1 * 256**3
    mesh = trimesh.Trimesh(found.vertices, found.faces, process=False)
    assert mesh.is_watertight and mesh.volume == pytest.approx(1.64**2 * 0.08, rel=0.02) and mesh.bounds[0, 1] < -0.79


def test_a_field_that_is_steeper_than_a_distance_is_followed():
    def steep(points):
        return 20 * (np.linalg.norm(points * np.float32([1, 2, 3]), axis=-1) - 0.8)

    np.testing.assert_allclose(zero_level(steep, 64).vertices, dense(steep, 64)[0], atol=1e-5)


@pytest.mark.parametrize("value", [1.0, -1.0, np.nan])
def test_a_field_without_a_surface_gives_no_faces(value):
    assert len(zero_level(lambda points: np.full(len(points), value), 32).faces) == 0


def test_other_resolutions_are_refused():
    with pytest.raises(InputError, match="32, 64, 128, 256, 512"):
        zero_level(table, 100)
