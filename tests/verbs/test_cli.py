import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
import trimesh
from PIL import Image

import jaxrecon
from jaxrecon.cli import main
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.photographs import Framings
from jaxrecon.render import Mesh, render_mesh
from tests.tiny import TINY, as_arguments, contents


def command(*arguments):
    try:
        return main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code


@pytest.fixture
def photographs(data, tmp_path):
    views = Dataset(data).views("test")
    for index, name in enumerate(["a/chair.png", "b/chair.png", "b/other.JPG"]):
        for folder, pixels in (("photos", views[9 * index]["image"]), ("masks", views[9 * index]["mask"][..., 0])):
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / folder / name)
    (tmp_path / "photos" / "b" / ".DS_Store").touch()
    return tmp_path / "photos"


def test_data_prints_its_counts(tmp_path, capsys):
    assert (
        command("data", "procedural", "--out", tmp_path / "mugs", "--category", "mug", "--count", 2, "--size", 32) == 0
    )
    assert "train: 2 objects, 48 views" in capsys.readouterr().out
    assert Dataset(tmp_path / "mugs").info.part_names == ("handle", "body")


def test_train_resumes_a_run_across_a_stage_change_to_the_same_weights(run, data, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    shutil.rmtree(copy / "checkpoints" / "8")
    assert jaxrecon.load(copy).step == 6
    # Left out, the number of steps is the run's own.
    settings = as_arguments({name: value for name, value in TINY.items() if name != "steps"})
    assert command("train", "partonomic-small", "--data", data, "--out", copy, *settings) == 0
    np.testing.assert_equal(*(jax.tree.leaves(jax.device_get(jaxrecon.load(folder).weights)) for folder in (copy, run)))


def test_eval_prints_one_json_object_and_repeats_itself(run, tmp_path, capsys):
    assert command("eval", run, "--json", "--out", tmp_path / "scores.json") == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["count"], summary["failed"], summary["split"]) == (2, 0, "test")
    assert 0.2 < summary["chamfer_l1"] < summary["chamfer_l1_no_icp"] < 2
    objects = json.loads((tmp_path / "scores.json").read_text())["objects"]
    assert jaxrecon.evaluate(run, limit=1).objects[0]["chamfer_l1"] == objects[0]["chamfer_l1"]
    shuffled = jaxrecon.evaluate(run, shuffle=True).objects
    assert all(a["chamfer_l1_no_icp"] != b["chamfer_l1_no_icp"] for a, b in zip(shuffled, objects, strict=True))


def test_reconstruct_writes_a_glb_for_every_picture_even_of_one_stem(run, photographs, tmp_path):
    assert (
        command("reconstruct", run, photographs / "a" / "chair.png", photographs / "b", "--out", tmp_path / "out") == 0
    )
    assert sorted(path.name for path in (tmp_path / "out").glob("*.glb")) == ["chair-2.glb", "chair.glb", "other.glb"]
    result = jaxrecon.load(run).reconstruct(photographs / "b" / "chair.png")
    scene = trimesh.load_scene(tmp_path / "out" / "chair-2.glb")
    assert set(scene.graph.nodes_geometry) == {result.part_names[label] for label in result.face_labels}
    np.testing.assert_allclose(scene.bounds, [result.vertices.min(0), result.vertices.max(0)], atol=1e-6)
    assert len(result.labels) == len(result.colours) == len(result.vertices)
    np.testing.assert_array_equal(Image.open(tmp_path / "out" / "chair-2.sheet.png"), result.sheet())


def test_the_framing_that_the_model_explains_best_is_chosen(run, data):
    model, pictures = jaxrecon.load(run), [Dataset(data).views("test")[index]["image"] for index in (0, 9, 30)]
    second = model.reconstruct_prepared(pictures)[1]
    outline = 255 * render_mesh(Mesh(second.vertices, second.faces), second.camera).alpha
    masks = np.uint8([np.roll(outline, 5, 0), outline, np.roll(outline, 5, 1)])
    np.testing.assert_array_equal(model.reconstruct_best(Framings(np.stack(pictures), masks)).picture, pictures[1])


def test_masks_are_matched_by_stem(run, photographs, tmp_path, capsys):
    arguments = "reconstruct", run, photographs / "b", "--out", tmp_path / "out", "--masks"
    assert command(*arguments, tmp_path / "masks" / "a") == 1
    assert "one mask with the stem 'other'" in capsys.readouterr().err
    assert command(*arguments, tmp_path / "masks" / "b") == 0


MISTAKES = {
    "data shapenetpart --source {tmp}/nowhere --out {tmp}/new": "There is no folder",
    "data shapenetpart --source {tmp} --out {tmp}/new": "synsetoffset2category.txt",
    "data procedural --category sofa --out {tmp}/new": "Unknown category 'sofa'",
    "data lidar --out {tmp}/new": "Unknown kind",
    "train partonomic-small --data {tmp}/nowhere --out {run}": "There is no folder",
    "train partonomic-smal --data {data} --out {run}": "partonomic, partonomic-small",
    "train partonomic-small --data {data} --out {run} --method.losses.maks 2": "--method.losses.mask",
    "train partonomic-small --data {data} --out {run} --batch-size 0": "batch_size must be",
    "train partonomic-small --data {data} --out {run}": "batch_size: 4 -> 16",
    "train partonomic --data {data} --out {tmp}/new --method.losses.vgg {tmp}/no/vgg": "VGG16 weights",
    "eval {tmp}/nowhere": "There is no folder",
    "eval {data}": "is not a run",
    "eval {run} --split tset": "no split 'tset'",
    "reconstruct {run} {tmp}/photos/a {tmp}/broken.png --out {tmp}/new": "broken.png is not a picture",
    "demo --out {run}": "not an earlier demo",
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_gets_one_message_and_changes_nothing(line, run, data, photographs, tmp_path, capsys):
    (tmp_path / "broken.png").write_text("not a picture")
    before = contents(run)
    assert command(*(word.format(tmp=tmp_path, run=run, data=data) for word in line.split())) not in (0, None)
    printed = capsys.readouterr()
    assert MISTAKES[line] in printed.err
    assert not printed.out
    assert contents(run) == before
    assert not (tmp_path / "new").exists()


def test_a_misspelt_setting_is_refused_in_python_too(data):
    with pytest.raises(jaxrecon.InputError, match=r"'method\.loses\.mask'.*losses"):
        jaxrecon.preset("partonomic", data=data, out="unused", changes={"method.loses.mask": 1})


def test_a_run_from_two_devices_loads_on_one_from_a_relative_path(run):
    script = "import jax, jaxrecon, sys; print(jaxrecon.load(sys.argv[1]).step, jax.device_count())"
    result = subprocess.run([sys.executable, "-c", script, run.name], cwd=run.parent, capture_output=True, text=True)
    assert result.stdout.split() == ["8", "1"], result.stderr


@pytest.mark.slow
def test_the_demo_learns_chairs(tmp_path):
    subprocess.run([sys.executable, "-m", "jaxrecon", "demo", "--out", tmp_path], check=True)
    summary = json.loads((tmp_path / "scores.json").read_text())["summary"]
    assert summary["chamfer_l1"] < 0.4
    assert summary["part_accuracy"] > 0.7
    assert summary["azimuth_error_median"] < 10
    assert f"{summary['chamfer_l1']:.3f}" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert Image.open(tmp_path / "sheet.png").height > 1000
    scenes = [trimesh.load_scene(path) for path in (tmp_path / "meshes").glob("*.glb")]
    assert len(scenes) == summary["count"] == 8
    for scene in scenes:
        heights = [scene.geometry[part].centroid[1] for part in ("leg", "seat", "back")]
        assert heights == sorted(heights)
