import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import trimesh
from scipy import ndimage

from jaxrecon.benchmark.reference import dense_render, random_scene
from jaxrecon.render import Hard, Layered, Softmax, Texture, layout, rasterize, visible_faces
from jaxrecon.render.candidates import running_total

SIZE, SIGMA = (18, 25), 2e-3
BLENDS = {"layered": Layered(), "softmax": Softmax(gamma=0.01), "hard": Hard()}
SQUARE = np.array([[0, 1, 2], [0, 2, 3]])


def assert_matches_dense(picture, *scene, atol=3e-4, **options):
    image, alpha = dense_render(*scene, **options)
    np.testing.assert_allclose(picture.image, image, atol=atol)
    np.testing.assert_allclose(picture.alpha, alpha, atol=atol)


@functools.cache
def value_and_pullback(blend):
    @jax.jit
    def run(points, faces, attributes, cotangent):
        picture, pull = jax.vjp(
            lambda p, a: rasterize(p, faces, a, SIZE, SIGMA, blend=BLENDS[blend]), points, attributes
        )
        return picture, pull(type(picture)(cotangent[..., :-1], cotangent[..., -1]))

    return run


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("blend", BLENDS)
def test_random_scenes_match_brute_force_and_its_finite_differences(blend, seed):
    points, faces, attributes = random_scene(seed, SIZE)
    rng = np.random.default_rng(seed)
    cotangent = rng.normal(size=(*SIZE, 4)).astype(np.float32)
    picture, gradients = value_and_pullback(blend)(points, faces, attributes, cotangent)
    options = {"size": SIZE, "sigma": SIGMA, "blend": blend, "gamma": 0.01}
    assert_matches_dense(picture, points, faces, attributes, **options)

    for which, gradient in enumerate(gradients):
        direction = rng.normal(size=gradient.shape)

        def objective(step, which=which, direction=direction):
            moved = [
                x.astype(float) + step * direction * (index == which) for index, x in enumerate((points, attributes))
            ]
            return (np.dstack(dense_render(moved[0], faces, moved[1], **options)) * cotangent).sum()

        slope = (objective(1e-7) - objective(-1e-7)) / 2e-7
        assert (gradient * direction).sum() == pytest.approx(slope, abs=1e-3 * float(np.linalg.norm(gradient)))


def test_broken_faces_draw_nothing_and_keep_gradients_finite():
    points, faces, attributes = random_scene(0, SIZE)
    points[0:3] = points[0]  # A point.
    points[3:6, :2] = [[2.5, 2.5], [6.5, 6.5], [12.5, 12.5]]  # Edge-on, through pixel centres.
    faces[2] = [6, 7, 7]
    points[9, 0], points[12, 1], points[15, 2] = np.nan, np.inf, -1
    faces[6] = [18, 19, 10_000]  # Cannot be checked under jit.
    for blend in BLENDS:
        picture, gradients = value_and_pullback(blend)(points, faces, attributes, np.ones((*SIZE, 4), np.float32))
        assert_matches_dense(picture, points, faces[7:], attributes, SIZE, SIGMA, blend=blend, gamma=0.01)
        for gradient in gradients:
            assert np.isfinite(gradient).all()
            assert not gradient[:21].any()


def test_slivers_keep_values_and_gradients_finite():
    points, faces, attributes = random_scene(1, SIZE)
    corners = points.reshape(-1, 3, 3)
    offsets = np.logspace(-7, -1, len(corners))[:, None]
    corners[:, 2, :2] = (corners[:, 0, :2] + corners[:, 1, :2]) / 2 + offsets
    corners[::2, 2, :2] = corners[::2, 1, :2] + offsets[::2]
    for blend in BLENDS:
        picture, gradients = value_and_pullback(blend)(points, faces, attributes, np.ones((*SIZE, 4), np.float32))
        assert all(np.isfinite(x).all() for x in gradients)
        assert 0 <= picture.image.min() <= picture.image.max() <= 1 + 1e-5


@pytest.mark.parametrize("pictures", [1, 3])
def test_buffers_that_overflow_and_groups_of_pictures_change_nothing(monkeypatch, pictures):
    points, faces, attributes = (np.stack(x) for x in zip(*(random_scene(s, SIZE) for s in range(3)), strict=True))
    points[2, :, :2] = points[2, :, :2] / 12 + 9  # Dozens of layers in a few pixels.
    textures = np.random.default_rng(0).random((3, 4, 5, 2), np.float32)

    def run():
        def objective(points, attributes, textures):
            texture = Texture(textures, attributes[..., :2])
            picture = rasterize(points, faces, attributes, SIZE, SIGMA, texture=texture)
            return jnp.sin(3 * picture.image).sum() + (picture.alpha**2).sum(), picture

        return jax.jit(jax.grad(objective, (0, 1, 2), has_aux=True))(points, attributes, textures)

    roomy, plan = run(), layout.plan
    cramped = {"pictures": pictures, "candidate_chunk": 50, "capacity": 90, "fragment_chunk": 60}
    monkeypatch.setattr(layout, "plan", lambda *arguments: dataclasses.replace(plan(*arguments), **cramped))
    for found, expected in zip(jax.tree.leaves(run()), jax.tree.leaves(roomy), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())


def test_80000_faces_in_8x8_pixels_match_brute_force():
    sphere = trimesh.creation.icosphere(6).apply_transform(trimesh.transformations.euler_matrix(0.3, 0.5, 0.7))
    points = (sphere.vertices * (4, 4, 1) + (6.1, 5.8, 3)).astype(np.float32)
    scene = points, np.asarray(sphere.faces), sphere.vertices / 2 + 0.5, (12, 12), 2e-3
    assert len(sphere.faces) > 80_000
    assert_matches_dense(rasterize(*scene), *scene, atol=2e-3)  # Thousands of layers, in rounding's order.


def test_two_faces_fill_a_large_picture_with_exact_interpolation():
    points = np.array([[-1, -1, 2], [700, -1, 2], [700, 301, 2], [-1, 301, 2]], np.float32)
    picture = rasterize(points, SQUARE, points[:, :2], (300, 699), sigma=1e-9)
    np.testing.assert_allclose(picture.alpha, 1, atol=1e-6)
    np.testing.assert_allclose(picture.image, np.dstack(np.meshgrid(np.arange(699), np.arange(300))) + 0.5, atol=0.02)


def test_more_candidates_than_an_int32_holds_are_counted_without_wrapping():
    totals = np.asarray(running_total(np.append([3, 5], np.full(5000, 2**20))))
    assert totals[:3].tolist() == [3, 8, 8 + 2**20]
    assert totals[17:].min() >= 2**24


@pytest.mark.parametrize("seed", range(5))
def test_shared_edges_through_pixel_centres_have_no_cracks_and_count_once(seed):
    rng = np.random.default_rng(seed)
    rays = np.array([[1, 0], [3, 1], [1, 1], [1, 2], [0, 1], [-1, 1], [-1, 0], [-2, -1], [-1, -1], [0, -1], [1, -3]])
    fan = np.vstack([[0, 0], rays * rng.uniform(30, 90, (len(rays), 1))]) + 12.5
    points = np.column_stack([fan, rng.uniform(1, 3, len(fan))])
    faces = np.array([[0, 1 + k, 1 + (k + 1) % len(rays)][:: rng.choice([1, -1])] for k in range(len(rays))])
    picture = rasterize(points, faces, np.ones((len(points), 1)), (25, 25), blend=Hard())
    np.testing.assert_array_equal(picture.alpha, 1)
    np.testing.assert_array_equal(picture.image, 1)


def test_of_equally_near_faces_the_first_is_seen():
    points = np.array([[-5, -5, 2], [40, -5, 2], [-5, 40, 2]], np.float32)
    assert not visible_faces(points, np.tile([[0, 1, 2]], (300, 1)), (16, 16)).face_index.any()


@pytest.mark.parametrize("faces", [0, 1])
def test_meshes_of_no_face_or_one_render(faces):
    points, indices, attributes = random_scene(3, SIZE)
    points[:3, :2] = [[2, 2], [20, 3], [8, 15]]
    scene = points, indices[:faces], attributes, SIZE, SIGMA
    assert_matches_dense(rasterize(*scene), *scene)


def test_padded_batches_vmap_and_pmap_equal_single_renders():
    scenes = [random_scene(seed, SIZE) for seed in range(2)]
    points, faces, attributes = (np.stack(x) for x in zip(*scenes, strict=True))
    faces[1, 20:] = 0

    def objective(points, faces, attributes):
        picture = rasterize(points, faces, attributes, SIZE, SIGMA)
        return picture.image.sum() + picture.alpha.sum(), picture

    gradient = jax.grad(objective, has_aux=True)
    expected = [
        value_and_pullback("layered")(*x, np.ones((*SIZE, 4), np.float32))[1][0]
        for x in zip(points, faces, attributes, strict=True)
    ]
    for batched in (jax.jit(gradient), jax.jit(jax.vmap(gradient)), jax.pmap(gradient)):
        gradients, picture = jax.device_get(batched(points, faces, attributes))
        np.testing.assert_allclose(gradients, expected, atol=1e-3)
        np.testing.assert_allclose(
            picture.image[1], dense_render(points[1], faces[1, :20], attributes[1], SIZE, SIGMA)[0], atol=3e-4
        )


def test_two_renders_of_one_shape_can_be_differentiated_for_different_inputs():
    points, faces, attributes = random_scene(0, SIZE)

    def total(moving, colours):
        renders = rasterize(moving, faces, attributes, SIZE, SIGMA), rasterize(points, faces, colours, SIZE, SIGMA)
        return sum(picture.image.sum() + picture.alpha.sum() for picture in renders)

    _, expected = value_and_pullback("layered")(points, faces, attributes, np.ones((*SIZE, 4), np.float32))
    for found, wanted in zip(jax.jit(jax.grad(total, (0, 1)))(points, attributes), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_batch_axes_broadcast():
    points, faces, attributes = random_scene(0, SIZE)
    shifted, scaled = np.stack([points, points + 1])[:, None], attributes * np.float32([1, 2, 3])[:, None, None]
    picture = rasterize(shifted, faces, scaled, SIZE, SIGMA)
    assert picture.image.shape == (2, 3, *SIZE, 3)
    np.testing.assert_allclose(
        picture.image[1, 2], dense_render(points + 1, faces, 3 * attributes, SIZE, SIGMA)[0], atol=1e-3
    )


def test_textures_are_bilinear_with_v_up_and_uvs_may_differ_by_corner():
    points = np.array([[0, 0, 1], [16, 0, 1], [16, 16, 1], [0, 16, 1]], np.float32)
    rng = np.random.default_rng(0)
    image, uv = rng.random((5, 7, 2)), rng.uniform(-0.2, 1.2, (2, 3, 2))
    picture = rasterize(points, SQUARE, size=(16, 16), texture=Texture.from_corners(image, uv), blend=Hard())
    seen = dense_render(points[SQUARE.ravel()], np.arange(6).reshape(2, 3), uv.reshape(6, 2), (16, 16), blend="hard")[0]
    where = [(1 - seen[..., 1]) * 4, seen[..., 0] * 6]
    expected = np.dstack([ndimage.map_coordinates(image[..., c], where, order=1, mode="nearest") for c in range(2)])
    np.testing.assert_allclose(picture.image, expected, atol=1e-5)


def test_a_shader_gets_gradients_for_what_it_closes_over():
    points, faces, attributes = random_scene(0, SIZE)
    plain = dense_render(points, faces, attributes, SIZE, SIGMA)[0].sum((0, 1))

    @jax.jit
    @jax.grad
    def gradient(matrix, order):
        return rasterize(points, faces, attributes, SIZE, SIGMA, shader=lambda x: x[:, order] @ matrix).image.sum()

    np.testing.assert_allclose(
        gradient(jnp.ones((3, 2)), jnp.array([2, 0, 1])), np.tile(plain[[2, 0, 1], None], 2), rtol=1e-4
    )


def test_forward_mode_works_for_hard_renders_and_is_refused_for_soft_ones():
    points, faces, attributes = random_scene(0, SIZE)

    def derivative(blend):
        return jax.jvp(lambda a: rasterize(points, faces, a, SIZE, blend=blend).image, (attributes,), (attributes,))

    np.testing.assert_allclose(*derivative(Hard()), atol=1e-6)
    with pytest.raises(TypeError, match="forward-mode"):
        derivative(Layered())


def test_second_derivatives_work_for_hard_renders_and_are_refused_for_soft_ones():
    points, faces, attributes = random_scene(0, SIZE)

    def curvature(blend):
        def total(scale):
            return (rasterize(points, faces, scale * attributes, SIZE, blend=blend).image ** 2).sum()

        return jax.jit(jax.grad(jax.grad(total)))(1.0)

    expected = 2 * (dense_render(points, faces, attributes, SIZE, blend="hard")[0] ** 2).sum()
    assert curvature(Hard()) == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ValueError, match="Reverse-mode"):
        curvature(Layered())


def test_64_bit_mode_changes_nothing():
    scene = *random_scene(0, SIZE), SIZE, SIGMA
    with jax.enable_x64():
        assert_matches_dense(rasterize(*scene), *scene)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"faces": np.array([[1, 2, 180]])}, "indices from 1 to 180"),
        ({"faces": np.zeros((4, 4), int)}, "faces must have the shape"),
        ({"faces": np.zeros((4, 3))}, "must hold integers"),
        ({"attributes": np.zeros((5, 3))}, "attributes has 5 rows"),
        ({"sigma": 0}, "sigma must be positive"),
        ({"size": (10_000, 10_000)}, "size must be"),
        ({"shader": lambda x: x.sum(1)}, "A shader must"),
    ],
)
def test_wrong_arguments_are_named(change, message):
    arguments = dict(zip(("points", "faces", "attributes"), random_scene(0, SIZE), strict=True))
    with pytest.raises(ValueError, match=message):
        rasterize(**arguments | change)
