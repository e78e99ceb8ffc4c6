import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import trimesh

from jaxrecon.geometry.cameras import from_opencv, look_at, orbit
from jaxrecon.geometry.meshes import icosphere, laplacian_smoothness
from jaxrecon.render import Hard, Lambert, Layered, Mesh, Softmax, Texture, rasterize, render_geometry, render_mesh

BOX = trimesh.creation.box((4.0, 3.0, 5.0))
ROOM = Mesh(np.asarray(BOX.vertices), np.asarray(BOX.faces), np.asarray(BOX.vertices))


def rays_of(camera):
    """World directions of unit depth through the pixels' centres."""
    columns, rows = np.meshgrid(np.arange(camera.size[1]) + 0.5, np.arange(camera.size[0]) + 0.5)
    return (
        np.dstack([columns, rows, np.ones_like(rows)])
        @ np.linalg.inv(camera.intrinsics).T
        @ np.asarray(camera.rotation)
    )


def inside_room(seed, size=(30, 40)):
    """A camera, and the depth and the point at which each of its rays leaves the room."""
    rng = np.random.default_rng(seed)
    eye = rng.uniform(-1.3, 1.3, 3)
    camera = look_at(eye, eye + rng.normal(size=3), size=size, field_of_view=100)
    rays = rays_of(camera)
    depth = ((np.sign(rays) * BOX.extents / 2 - eye) / rays).min(-1)
    return camera, depth, eye + depth[..., None] * rays


@pytest.mark.parametrize("seed", range(8))
def test_a_camera_inside_a_room_sees_every_wall(seed):
    camera, depth, hits = inside_room(seed)
    maps = render_geometry(ROOM, camera)
    np.testing.assert_allclose(maps.depth, depth, rtol=1e-4)
    corners = ROOM.vertices[ROOM.faces[maps.face_index]]
    np.testing.assert_allclose(np.einsum("hwk,hwkc->hwc", maps.barycentrics, corners), hits, atol=1e-3)
    np.testing.assert_allclose(maps.normals, -BOX.face_normals[maps.face_index] @ camera.rotation.T, atol=1e-5)
    soft = render_mesh(ROOM, camera, sigma=1e-7)
    np.testing.assert_allclose(soft.alpha, 1, atol=1e-5)
    np.testing.assert_allclose(soft.image, hits, atol=0.03)


def test_clipped_faces_have_the_gradient_of_the_planes_that_they_lie_in():
    camera, depth, _ = inside_room(0)
    eye = np.asarray(camera.to_world(np.zeros((1, 3))))

    def total_depth(scale):
        return render_geometry(Mesh(eye + scale * (ROOM.vertices - eye), ROOM.faces), camera).depth.sum()

    assert jax.jit(jax.grad(total_depth))(1.0) == pytest.approx(depth.sum(), rel=1e-3)
    soft = jax.jit(jax.grad(lambda v: (render_mesh(ROOM._replace(vertices=v), camera).image ** 2).mean()))(
        ROOM.vertices
    )
    assert 0 < np.abs(soft).max() < 100


def test_the_near_plane_cuts_away_exactly_what_is_nearer():
    camera, depth, _ = inside_room(1)
    near = float(np.median(depth))
    np.testing.assert_allclose(
        render_geometry(ROOM, camera, near=near).depth, np.where(depth > near, depth, -1), rtol=1e-4
    )


@pytest.mark.parametrize("eye", [(0.3, 0.2, 1.0), (6.0, 7.0, 9.0)])
def test_the_picture_does_not_depend_on_the_scenes_scale(eye):
    def picture(scale):
        camera = look_at(np.array(eye) * scale, size=(30, 40), field_of_view=50)
        return np.dstack(render_mesh(ROOM._replace(vertices=ROOM.vertices * scale), camera, light=Lambert()))

    for scale in (1e-3, 1e3):
        np.testing.assert_allclose(picture(scale), picture(1), atol=2e-3)


def test_render_rays_and_projection_agree_for_a_wide_off_centre_camera():
    rotation = trimesh.transformations.euler_matrix(0.1, -0.4, 0.05)[:3, :3]
    intrinsics = np.array([[721.5, 0, 500.2], [0, 655.0, 140.7], [0, 0, 1]])
    camera = from_opencv(rotation, np.array([0.2, 0.1, 0.3]), intrinsics, (375, 1242))
    seen = np.asarray(render_mesh(ROOM, camera, blend=Hard()).image, float)
    pixels = np.dstack(np.meshgrid(np.arange(1242), np.arange(375)))
    opencv = (seen @ rotation.T + (0.2, 0.1, 0.3)) @ intrinsics.T
    assert np.abs(opencv[..., :2] / opencv[..., 2:] - pixels).max() < 0.05
    assert np.abs(camera.project(seen)[..., :2] - (pixels + 0.5)).max() < 0.05


def test_an_orthographic_picture_has_the_true_area_and_antialiased_edges():
    camera = look_at(np.array([0, 0, 9.0]), size=(20, 20), extent=8.0)
    picture = render_mesh(ROOM._replace(attributes=None), camera, blend=Hard(), supersample=8)
    assert picture.alpha.sum() * 0.4**2 == pytest.approx(4 * 3)
    assert picture.alpha[6, 10] == pytest.approx(0.75)
    assert render_geometry(ROOM, camera).depth[10, 10] == pytest.approx(6.5)


@pytest.mark.parametrize("flip", [1, -1])
def test_lambert_light_follows_the_cosine_on_either_winding(flip):
    vertices, faces = icosphere(3)
    camera, direction = look_at(np.array([1.0, 2, 5]), size=(32, 32)), np.array([0.6, 0.8, 0])
    mesh = Mesh(vertices, faces[:, ::flip], np.full((len(vertices), 1), 0.5), normals=vertices)
    lit = render_mesh(mesh, camera, blend=Hard(), light=Lambert(direction, 0.2, 0.7), background=1.0)
    normals = render_mesh(mesh._replace(attributes=vertices), camera, blend=Hard()).image
    expected = np.where(lit.alpha, 0.5 * (0.2 + 0.7 * np.maximum(normals @ direction, 0)), 1)
    np.testing.assert_allclose(lit.image[..., 0], expected, atol=0.015)


def test_meshes_and_cameras_broadcast_and_an_empty_mesh_is_blank():
    cameras = orbit(np.array([10.0, 80.0, 200.0]), size=(16, 16))
    small = ROOM._replace(vertices=ROOM.vertices * np.array([0.1, 0.2])[:, None, None, None])
    together = render_geometry(small, cameras)
    alone = render_geometry(ROOM._replace(vertices=ROOM.vertices * 0.2), orbit(80.0, size=(16, 16)))
    for batched, single in zip(together, alone, strict=True):
        np.testing.assert_allclose(batched[1, 1], single, atol=1e-4)
    empty = ROOM._replace(faces=ROOM.faces[:0])
    assert (render_geometry(empty, cameras).face_index == -1).all()
    assert not render_mesh(empty, cameras, blend=Hard()).alpha.any()


def test_the_background_is_weighed_as_rasterize_weighs_it_under_softmax():
    mesh, camera = ROOM._replace(vertices=ROOM.vertices / 7), orbit(20.0, size=(24, 24))
    options = {"sigma": 1e-3, "blend": Softmax(), "background": np.array([1, 0.5, 0])}
    expected = rasterize(camera.project(mesh.vertices), mesh.faces, mesh.attributes, camera.size, **options)
    np.testing.assert_allclose(render_mesh(mesh, camera, **options).image, expected.image, atol=5e-3)


@pytest.mark.parametrize("blend", [Layered(), Hard()])
def test_a_shader_that_is_undefined_at_zero_keeps_finite_gradients_even_if_nothing_is_seen(blend):
    sphere, faces = icosphere(1)

    def total(vertices, light):
        def shader(normals):
            return normals / jnp.linalg.norm(normals, axis=1, keepdims=True) @ light

        return render_mesh(
            Mesh(vertices, faces, sphere), orbit(0.0, size=(16, 16)), shader=shader, blend=blend
        ).image.sum()

    gradient = jax.jit(jax.grad(total, (0, 1)))
    seen, unseen = (gradient(0.4 * sphere + shift, jnp.ones((3, 1))) for shift in (0, 50))
    assert all(0 < np.abs(x).max() < np.inf for x in seen)
    assert not any(x.any() for x in unseen)


def minimise(loss, start, rate, steps):
    adam = optax.adam(optax.cosine_decay_schedule(rate, steps))

    def step(state, _):
        updates, moments = adam.update(jax.grad(loss)(state[0]), state[1])
        return (optax.apply_updates(state[0], updates), moments), None

    return jax.lax.scan(step, (start, adam.init(start)), length=steps)[0][0]


def test_a_pose_is_recovered_from_one_picture():
    mesh = Mesh(ROOM.vertices / 7, ROOM.faces, ROOM.vertices / 5 + 0.5)

    def picture(angles):
        return render_mesh(mesh, orbit(*angles, size=(48, 48)), sigma=1e-3).image

    truth = jnp.array([40.0, 25.0, 10.0])
    target = picture(truth)
    found = minimise(lambda angles: ((picture(angles) - target) ** 2).mean(), jnp.array([15.0, 45.0, -10.0]), 2.0, 120)
    np.testing.assert_allclose(found, truth, atol=0.5)


def test_a_shape_is_recovered_from_silhouettes():
    (sphere, faces), axes = icosphere(2), np.array([0.6, 0.25, 0.4], np.float32)
    cameras = orbit(np.arange(8) * 45.0, np.array([0.0, 60.0] * 4), size=(32, 32))
    target = render_mesh(Mesh(sphere * axes, faces), cameras, sigma=5e-4).alpha

    def loss(vertices):
        alpha = render_mesh(Mesh(vertices, faces), cameras, sigma=5e-4).alpha
        return ((alpha - target) ** 2).mean() + 0.03 * laplacian_smoothness(vertices, faces)

    found = minimise(loss, jnp.asarray(0.4 * sphere), 0.01, 120)
    np.testing.assert_allclose(np.ptp(found, axis=0) / 2, axes, atol=0.03)
    unseen = orbit(np.arange(8) * 45.0 + 20, 25.0, size=(32, 32))
    ours, true = (render_mesh(Mesh(v, faces), unseen, sigma=5e-4).alpha for v in (found, sphere * axes))
    assert np.minimum(ours, true).sum() / np.maximum(ours, true).sum() > 0.9


def test_a_texture_is_recovered_through_perspective():
    vertices = np.array([[-0.5, 0, -0.5], [0.5, 0, -0.5], [0.5, 0, 0.5], [-0.5, 0, 0.5]])
    camera, truth = orbit(30.0, 50.0, size=(40, 40)), np.random.default_rng(0).random((6, 6, 3), np.float32)

    def picture(image):
        return render_mesh(
            Mesh(vertices, np.array([[0, 1, 2], [0, 2, 3]]), texture=Texture(image, vertices[:, ::2] + 0.5)), camera
        ).image

    target = picture(truth)
    found = minimise(lambda image: ((picture(image) - target) ** 2).sum(), jnp.full(truth.shape, 0.5), 0.05, 200)
    np.testing.assert_allclose(found, truth, atol=0.01)
