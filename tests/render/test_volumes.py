import jax
import jax.numpy as jnp
import numpy as np
import pytest
import trimesh

from jaxrecon.geometry.boxes import Box, Rays, camera_rays, pixel_centres, read_grid
from jaxrecon.geometry.cameras import from_opencv, look_at
from jaxrecon.geometry.meshes import safe_norm
from jaxrecon.render import BoxBound, Mesh, Solid, laplace_density, render_geometry, render_rays, render_solids
from jaxrecon.render.volumes import composite

pytestmark = pytest.mark.usefixtures("quick_compilation")
QUICK = BoxBound(per_round=32, rounds=3, final=32, extra=8)
UNIT = Box(np.eye(3), np.zeros(3), np.ones(3))


def _ball(radius, colour, points, directions):
    return safe_norm(points) - radius, colour + 0 * directions


def ball(radius=0.7, colour=(1.0, 0.5, 0.0)):
    return jax.tree_util.Partial(_ball, radius, jnp.array(colour))


def test_the_sampler_and_the_weights_match_ssr_for_each_ray_by_itself(peer):
    case = peer("boxbound")
    with jax.enable_x64():
        rays, near, far = Rays(case["origins"], case["directions"]), *(np.full(6, case[x]) for x in ("near", "far"))

        @jax.jit
        def render(shape, beta):
            def distance(t):
                points = rays.at(t)
                q = jnp.abs(points) - case["box_half_size"]
                box = jnp.linalg.norm(jnp.maximum(q, 0), axis=-1) + jnp.minimum(q.max(-1), 0)
                return jnp.where(shape, box, jnp.linalg.norm(points, axis=-1) - case["sphere_radius"])

            t, rounds = BoxBound().sample(distance, near, far, beta)
            alpha = -jnp.expm1(-jnp.diff(t, append=t[:, -1:]) * laplace_density(distance(t), beta))
            one_hot = jnp.broadcast_to(jnp.eye(98, 101, 3), (6, 98, 101))
            return t, rounds, composite(t, alpha, one_hot)

        for shape, index in np.ndindex(2, 3):
            t, rounds, seen = render(shape, case["betas"][index])
            theirs = {name: case[name][shape, index] for name in ("t", "rounds", "weights", "opacity", "depth")}
            np.testing.assert_array_equal(rounds, theirs["rounds"])
            np.testing.assert_allclose(t, theirs["t"], atol=1e-8)
            np.testing.assert_allclose(seen.channels[:, :-1], theirs["weights"][:, :-1], atol=1e-8)
            np.testing.assert_allclose(seen.opacity, theirs["opacity"], atol=1e-10)
            # SSR's last sample stands for all space beyond it, and ours for none. The depth is compared with it.
            beyond = theirs["weights"][:, -1]
            depth = (seen.depth * seen.opacity + beyond * far) / (seen.opacity + beyond + 1e-8)
            np.testing.assert_allclose(*(x[theirs["opacity"] > 0.5] for x in (depth, theirs["depth"])), atol=1e-6)


def test_rays_projection_and_the_mesh_renderer_agree_for_an_uneven_camera():
    pose = look_at(np.array([2.0, 1.5, 4.0]), size=(375, 1242))
    lens = np.array([[700.0, 0, 500], [0, 560, 210], [0, 0, 1]])
    camera, box = from_opencv(pose.rotation, pose.translation, lens, pose.size), Box.around((0, 0, 0), (3, 1, 2), 25)
    pixels = pixel_centres(camera.size).reshape(*camera.size, 2)[3::9, 4::9]
    rays = camera_rays(camera, pixels.reshape(-1, 2))
    back = camera.project(rays.at(jnp.full((len(rays.origins), 1), 3.0))[:, 0])
    assert np.abs(back[:, :2] - pixels.reshape(-1, 2)).max() < 0.005

    sphere = trimesh.creation.icosphere(5, 0.7)
    mesh = render_geometry(Mesh(box.to_world(sphere.vertices), sphere.faces), camera)
    depth, normals = np.asarray(mesh.depth)[3::9, 4::9], np.asarray(mesh.normals)[3::9, 4::9]
    seen = render_solids([Solid(ball(), box)], camera, 1e-4, pixels=pixels)
    assert ((seen.opacity > 0.5) != (depth > 0)).sum() <= 3 and (depth > 0).sum() > 400
    both = (seen.opacity > 0.99) & (depth > 0)
    # The shift, in pixels, that best explains the difference between the two depth maps.
    slopes = np.stack(np.gradient(np.asarray(mesh.depth)), axis=-1)[3::9, 4::9]
    gentle = both & (np.abs(slopes).max(-1) < 0.015)
    shift = np.linalg.lstsq(np.c_[slopes[gentle], np.ones(gentle.sum())], (seen.depth - depth)[gentle])[0]
    assert np.abs(shift[:2]).max() < 0.05 and abs(shift[2]) < 0.002
    assert np.median((seen.normals * normals).sum(-1)[both]) > np.cos(np.radians(1.5))
    np.testing.assert_allclose(seen.channels[both], np.tile([1, 0.5, 0], (both.sum(), 1)), atol=0.01)


def test_rays_that_miss_start_inside_or_run_along_an_axis_have_finite_values_and_gradients():
    origins = jnp.array([[0, 5, 5], [0, 0, 0], [0, 0, 0.9], [0, 0, 4], [1, 0, 4], [0, 0, -4.0]])
    rays = Rays(origins, jnp.tile(jnp.array([0, 0, -1.0]), (6, 1)))

    def total(radius, beta, box):
        seen = render_rays(Solid(ball(radius), box), rays, beta, QUICK, jax.random.key(0))
        return sum(x.sum() for x in seen), seen

    differentiate = jax.jit(jax.grad(total, (0, 1, 2), has_aux=True))
    for beta in (0.1, 1e-3, 1e-6):
        gradients, seen = differentiate(0.7, beta, UNIT)
        assert all(np.isfinite(x).all() for x in jax.tree.leaves((gradients, seen)))
    np.testing.assert_allclose(seen.opacity, [0, 1, 1, 1, 0, 0], atol=1e-4)
    np.testing.assert_allclose(seen.depth[1:4], [0, 0.2, 3.3], atol=0.02)


def test_the_gradient_of_depth_moves_the_surface():
    rays = Rays(jnp.array([[0, 0, 4.0]]), jnp.array([[0, 0, -1.0]]))
    slope = jax.jit(jax.grad(lambda radius: render_rays(Solid(ball(radius), UNIT), rays, 0.02).depth[0]))(0.7)
    assert slope == pytest.approx(-1, abs=0.1)


def test_a_solid_hides_another_and_is_not_thinned_by_the_others_empty_box():
    camera = look_at(np.array([0, 0, 6.0]), size=(24, 32))
    red, blue = (1.0, 0, 0), (0, 0, 1.0)
    front, behind = Solid(ball(0.5, red), UNIT), Solid(ball(0.9, blue), UNIT._replace(centre=np.array([0, 0, -2.0])))
    alone = render_solids([front], camera, 0.01, QUICK)
    with_empty = render_solids([Solid(ball(-1.0), UNIT), front], camera, 0.01, QUICK)
    np.testing.assert_allclose(with_empty.opacity, alone.opacity, atol=1e-5)
    both, back = (render_solids(solids, camera, 0.01, QUICK) for solids in ([behind, front], [behind]))
    expected = alone.channels + (1 - alone.opacity[..., None]) * back.channels
    np.testing.assert_allclose(both.channels, expected, atol=1e-4)
    assert both.channels[12, 16, 0] > 0.99 and both.channels[..., 2].max() > 0.9


def test_rays_that_miss_every_box_are_never_sampled():
    calls = []

    def field(points, directions):
        jax.debug.callback(lambda x: calls.append(len(x)), jax.lax.stop_gradient(points))
        return _ball(0.7, jnp.ones(3), points, directions)

    camera = look_at(np.array([0, 0, 200.0]), size=(484, 648))
    seen = render_solids([Solid(field, UNIT)], camera, 0.1, BoxBound(per_round=16, rounds=1, final=8, extra=0))
    assert 20 < (seen.opacity > 0.5).sum() < sum(calls) <= 2 * 256


def test_a_grid_is_read_trilinearly_and_continued_as_a_distance():
    nodes = np.stack(np.meshgrid(*[np.linspace(-1, 1, 5)] * 3, indexing="ij"), axis=-1)
    points = np.random.default_rng(0).uniform(-1, 1, (50, 3))
    grid = nodes @ [1.0, 2.0, 3.0]
    np.testing.assert_allclose(read_grid(grid, points), points @ [1, 2, 3], atol=1e-5)
    assert read_grid(grid, jnp.array([1.5, 0, 0])) == pytest.approx(1.5)
