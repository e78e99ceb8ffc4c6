import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from jaxrecon.geometry import cameras

POINTS = np.random.default_rng(0).uniform(-0.5, 0.5, (20, 3))


def test_orbit_matches_the_partonomic_authors_poses(peer):
    case = peer("cameras")
    translation = case["pose_translation"] * (-1, -1, 1)  # They have x left and y up.
    camera = cameras.orbit(*case["pose_angles"].T, size=tuple(case["pose_size"]), translation=translation)
    np.testing.assert_allclose(camera.project(case["world"]), case["pose_points"], atol=5e-5)
    np.testing.assert_allclose(camera.to_camera(case["world"]) * np.array([-1, -1, 1]), case["pose_camera"], atol=2e-6)
    np.testing.assert_allclose(camera.rotation.swapaxes(1, 2) * np.array([-1, -1, 1]), case["pose_rotation"], atol=2e-6)


def test_conversions_and_look_at_match_pytorch3d(peer):
    case = peer("cameras")
    for index, size in enumerate(case["opencv_size"]):
        rotation, translation, intrinsics = (
            case[f"opencv_{x}"][index] for x in ("rotation", "translation", "intrinsics")
        )
        on_integers = intrinsics - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]
        camera = cameras.from_opencv(rotation, translation, on_integers, tuple(size))
        np.testing.assert_allclose(camera.project(case["world"]), case["opencv_points"][index], atol=2e-4)

    size, fov = tuple(case["lookat_size"]), float(case["lookat_fov"])
    converted = cameras.from_pytorch3d(
        case["lookat_rotation"], case["lookat_translation"], 1 / np.tan(np.radians(fov / 2)), size
    )
    up, around = np.radians(case["lookat_elevation"]), np.radians(case["lookat_azimuth"])
    eye = case["lookat_distance"][:, None] * np.stack(
        [np.cos(up) * np.sin(around), np.sin(up), np.cos(up) * np.cos(around)], 1
    )
    for camera in (converted, cameras.look_at(eye, size=size, field_of_view=fov)):
        np.testing.assert_allclose(camera.project(case["world"]), case["lookat_points"], atol=1e-4)


def test_a_point_worked_by_hand():
    camera = cameras.orbit(90.0, 30.0, 10.0, size=(64, 64))
    np.testing.assert_allclose(camera.project(np.array([[0.1, 0.2, 0.3]])), [[46.681, 24.632, 2.7186]], atol=1e-3)


def test_orbit_is_a_look_at_whose_azimuth_can_be_read_back():
    camera = cameras.orbit(125.0, 20.0, size=(30, 50))
    a, e = np.radians([125, 20])
    eye = 2.732 * np.array([-np.sin(a) * np.cos(e), np.sin(e), -np.cos(a) * np.cos(e)])
    np.testing.assert_allclose(camera.project(POINTS), cameras.look_at(eye, size=(30, 50)).project(POINTS), atol=1e-4)
    np.testing.assert_allclose(camera.to_world(camera.to_camera(POINTS)), POINTS, atol=1e-6)
    assert cameras.azimuth_of(camera.rotation) == pytest.approx(125)


def test_looking_straight_down_gives_a_rotation():
    rotation = np.asarray(cameras.look_at(np.array([0, 3.0, 0]), size=(8, 8)).rotation)
    np.testing.assert_allclose(rotation[2], [0, -1, 0], atol=1e-6)
    assert np.linalg.det(rotation) == pytest.approx(1)


@pytest.mark.parametrize("orthographic", [False, True])
def test_opengl_cameras_follow_the_opengl_pipeline(orthographic):
    left, right, bottom, top, near, far = -0.3, 0.5, -0.2, 0.35, 1.0, 9.0
    width, height = right - left, top - bottom
    projection = np.diag([2 / width, 2 / height, -2 / (far - near), 1.0])
    projection[:3, 3] = -(right + left) / width, -(top + bottom) / height, -(far + near) / (far - near)
    if not orthographic:
        projection[:, 2] = (right + left) / width, (top + bottom) / height, -(far + near) / (far - near), -1
        projection[:, 3] = 0, 0, -2 * far * near / (far - near), 0
    view = np.eye(4)
    view[:3] = np.column_stack([Rotation.random(rng=0).as_matrix(), (0.1, -0.2, -3)])
    clip = np.column_stack([POINTS, np.ones(len(POINTS))]) @ (projection @ view).T
    expected = (1 + clip[:, :2] / clip[:, 3:] * (1, -1)) / 2 * (80, 50)
    found = cameras.from_opengl(view, projection, (50, 80), orthographic=orthographic).project(POINTS)
    np.testing.assert_allclose(found[:, :2], expected, atol=1e-3)
    assert (found[:, 2] > 2).all()


def test_pytorch3d_principal_points_count_left_and_up():
    camera = cameras.from_pytorch3d(
        np.eye(3), np.array([0, 0, 2.0]), np.array([2.0, 4.0]), (40, 60), principal_point=(0.1, 0.2)
    )
    ndc = POINTS[:, :2] * (2, 4) / (POINTS[:, 2:] + 2) + (0.1, 0.2)
    np.testing.assert_allclose(camera.project(POINTS)[:, :2], (30, 20) - 20 * ndc, atol=1e-4)


def test_crop_and_resize_move_points_as_they_move_the_picture():
    camera = cameras.orbit(30.0, size=(60, 90))
    changed = camera.crop(10, 25, (40, 30)).resize((20, 45))
    assert changed.size == (20, 45)
    expected = (np.asarray(camera.project(POINTS)) - (25, 10, 0)) * (1.5, 0.5, 1)
    np.testing.assert_allclose(changed.project(POINTS), expected, atol=1e-4)


def test_angle_between_matches_scipy_and_is_finite_for_equal_rotations():
    first, second = Rotation.random(50, rng=1), Rotation.random(50, rng=2)
    found = cameras.angle_between(first.as_matrix(), second.as_matrix())
    np.testing.assert_allclose(found, np.degrees((first.inv() * second).magnitude()), atol=0.05)
    assert cameras.angle_between(first.as_matrix() * 1.000001, first.as_matrix()).max() == 0
