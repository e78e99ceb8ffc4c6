import jax
import numpy as np
import pytest
import trimesh

import jaxrecon
from jaxrecon.data.dataset import Dataset
from jaxrecon.geometry.prisms import Prisms
from jaxrecon.methods.partfield.comparison import Samples, picture_losses, sample_pixels
from jaxrecon.methods.partfield.joints import gaps_to_close
from jaxrecon.methods.partfield.model import Assembly
from jaxrecon.methods.partfield.settings import LossConfig
from jaxrecon.render import Hard, Mesh, render_mesh
from tests.tiny import TINY_PARTFIELD, table_of_prisms


def test_the_losses_are_least_for_the_shape_that_the_rasterizer_drew():
    table = table_of_prisms(shelf=True)
    picture = render_mesh(Mesh(table.vertices, table.faces, table.part_weights), table.camera, blend=Hard())
    mask = np.uint8(255 * picture.alpha)[..., None]
    view = {"mask": mask, "parts": (1 + picture.image.argmax(-1, keepdims=True)) * (mask > 0)}
    samples = sample_pixels(view, 2000, 3.0, jax.random.key(0))
    assert 2 * picture.alpha.mean() < samples.mask.mean() < 0.6

    @jax.jit
    def losses(prisms, order):
        solid = Assembly(jax.tree.map(lambda x: x[order][None], prisms), np.ones((1, 6)), *[None] * 6)
        batch = Samples(*(x[None] for x in samples[:3]), None)
        return picture_losses(solid, table.camera, batch, 3, 0.002, LossConfig())

    right, prisms = np.array([0, 0, 1, 2, 3, 3]), table.solids.prisms
    true = losses(prisms, right)
    assert true["reach"] < 1e-4 and true["part"] < 0.01
    for other in (table_of_prisms(leg=0.05), table_of_prisms(leg=0.15), table_of_prisms(width=0.7)):
        assert losses(other.solids.prisms, right)["mask"] > true["mask"] + 0.03
    assert losses(prisms, right[::-1])["part"] > 0.5


def test_the_gaps_are_those_of_a_minimum_spanning_tree():
    places = np.float32([(0, 0, 0), (0.3, 0, 0), (0.9, 0, 0), (0.6, 0, 0), (0.3, 0.12, 0)])
    half = np.float32([0.1, 0.1, 0.1, 0.1, 0.06])[:, None].repeat(3, axis=1)
    cubes = Prisms.of(places, half, np.tile(np.eye(3), (5, 1, 1)), np.zeros(5), 4)
    probes = places[:, None] + half[:, None] * np.vstack([np.eye(3), -np.eye(3)])
    # The fourth is not used, and the fifth overlaps the second. Each gap counts 0.01 more, to make an overlap.
    assert gaps_to_close(cubes, probes, np.arange(5) != 3) == pytest.approx(0.11 + 0.41, abs=1e-5)


@pytest.mark.parametrize("mirrors", ["z", "xz"])
def test_any_weights_give_a_mirrored_object_that_depends_on_its_own_picture(mirrors, data, quick_compilation):
    changes = TINY_PARTFIELD | {"method.shape.mirrors": mirrors, "method.shape.mirrored": 3}
    method = jaxrecon.preset("partfield-small", data=data, out="unused", changes=changes).method.build(
        Dataset(data).info
    )
    rng, shapes = np.random.default_rng(0), jax.eval_shape(method.initialise, jax.random.key(0))
    params = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.15, x.shape)), shapes[0])
    weights = jaxrecon.methods.Weights(params, jax.tree.map(lambda x: np.ones(x.shape), shapes[1]), np.float32(1))
    images = np.stack([Dataset(data).views("test")[index]["image"] for index in (0, 30)])
    solids, alone = method.reconstruct(weights, images)[1].solids, method.reconstruct(weights, images[1:])[0].solids
    np.testing.assert_allclose(solids.prisms.slabs, alone.prisms.slabs, atol=1e-4)
    points = rng.uniform(-0.6, 0.6, (500, 3))
    for axis in "xyz":
        mirrored = solids.distance(points * [-1 if x == axis else 1 for x in "xyz"])
        assert np.allclose(mirrored, solids.distance(points), atol=1e-5) == (axis in mirrors)


@pytest.mark.slow
def test_it_learns_chairs_without_cameras_through_the_usual_verbs(data, tmp_path):
    changes = {"steps": 600, "batch_size": 8, "method.losses.bank_size": 256, "method.stages.rare_search_from": 1.0}
    run = jaxrecon.train(jaxrecon.preset("partfield-small", data=data, out=tmp_path / "run", changes=changes))
    summary = jaxrecon.evaluate(run, split="train", limit=8).summary
    assert summary["failed"] == 0 and summary["chamfer_l1"] < 0.55 and summary["part_accuracy"] > 0.6

    picture = np.pad(Dataset(data).views("test")[0]["image"], ((9, 0), (0, 20), (0, 0)), constant_values=255)
    parts = trimesh.load_scene(
        jaxrecon.load(run).reconstruct(picture).save(tmp_path / "chair.glb"), process=False
    ).geometry
    heights = [parts[name].centroid[1] for name in ("leg", "seat", "back")]
    assert heights == sorted(heights) and all(part.is_watertight for part in parts.values())
