import json

import numpy as np
import pytest
import trimesh
from PIL import Image

import jaxrecon
from jaxrecon.cli import main
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.rooms.split import RoomSplit
from jaxrecon.errors import InputError

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("rooms")]
QUICK = ["--resolution", "32"]


@pytest.fixture(scope="module")
def trained(rooms, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "rooms"
    arguments = "--steps 250 --batch-size 4 --method.losses.ramp 0 0.2"
    assert main(["train", "dual-s3d-small", "--data", str(rooms), "--out", str(out), *arguments.split()]) == 0
    return out


def test_a_short_fit_beats_its_shuffled_control_and_is_called_a_fit(trained, capsys, tmp_path):
    def scores(*options):
        assert main(["eval", str(trained), "--split", "train", "--limit", "6", "--json", *QUICK, *options]) == 0
        return json.loads(capsys.readouterr().out)

    own, shuffled, constant = scores("--meshes", str(tmp_path)), scores("--shuffle"), scores("--constant")
    assert own["chamfer_unaligned"] < 0.5 * shuffled["chamfer_unaligned"] and constant["failed"] == 0
    assert own["also_in_training"] == own["count"] == len(list(tmp_path.glob("*.glb"))) == 6
    assert own["coverage"] > 0.8 and own["depth_error"] < 0.2 and own["normal_error"] < 45


def test_a_room_becomes_one_glb_with_a_node_in_each_box(trained, rooms, tmp_path):
    arguments = ["--split", "train", "--room", "00001", "--view-size", "32", "--out", str(tmp_path), *QUICK]
    assert main(["reconstruct", str(trained), str(rooms), *arguments]) == 0
    seen = RoomSplit(Dataset(rooms), "train").room(1)[1].observation
    scene = trimesh.load_scene(tmp_path / "room-train-00001.glb")
    assert sorted(scene.graph.nodes_geometry) == sorted(x.name for x in seen.objects)
    for observed in seen.objects:
        mesh = scene.geometry[observed.name]
        assert 0.6 < np.abs(observed.box.to_cube(mesh.vertices)).max() < 1.001
    assert Image.open(tmp_path / "room-train-00001.sheet.png").size == (6 * 32, 16 + 3 * 24)


def test_a_scene_is_seen_as_its_picture_shows_it_and_objects_do_not_depend_on_each_other(trained, rooms, tmp_path):
    model, (seen, truths, depth, _) = jaxrecon.load(trained), RoomSplit(Dataset(rooms), "train").room(0)[1]
    scene = model.reconstruct(seen, resolution=32)
    view, visible = scene.view(), np.any([x.visible for x in truths], axis=0)
    assert (view.opacity[visible] > 0.5).mean() > 0.8 and np.median(np.abs(view.depth - depth)[visible]) < 0.15
    assert np.median(np.abs(view.channels - seen.image / 255)[visible]) < 0.12
    pivot = np.mean([x.box.centre for x in seen.objects], axis=0)
    eye = seen.camera.to_camera(seen.camera.circled(pivot, 45).to_world(np.zeros((1, 3))))
    assert eye[0, 0] < -1 and abs(eye[0, 1]) < 1e-5

    (alone,) = model.reconstruct(seen.only(1), resolution=32, coloured=False).objects
    np.testing.assert_array_equal(alone.vertices, scene.objects[1].vertices)
    saved = trimesh.load_mesh(scene.objects[1].save(tmp_path / "one.ply"), process=False)
    np.testing.assert_allclose(saved.visual.vertex_colors[:, :3] / 255, scene.objects[1].colours, atol=0.003)
    assert alone.colours is None and saved.volume > 0


def test_a_photograph_with_2d_boxes_prints_what_was_assumed(trained, rooms, tmp_path, capsys):
    seen = RoomSplit(Dataset(rooms), "train").room(0)[1].observation
    Image.fromarray(seen.image).save(tmp_path / "room.jpg")
    np.save(tmp_path / "prior.npy", seen.prior)
    objects = [{"category": x.category, "box": x.region, "name": "<same>"} for x in seen.objects[:2]]
    (tmp_path / "room.json").write_text(json.dumps({"objects": objects}), encoding="utf-8-sig")
    command = ["reconstruct", str(trained), str(tmp_path / "room.jpg"), "--out", str(tmp_path / "out"), *QUICK]
    for options, message in (([], "--objects"), (["--objects", str(tmp_path / "room.json")], "needs a depth prior")):
        assert main(command + options) == 1 and message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    assert main([*command, *options, "--prior", str(tmp_path / "prior.npy"), "--view-size", "16"]) == 0
    assert "Assumed: The camera's pitch" in capsys.readouterr().err
    assert sorted(trimesh.load_scene(tmp_path / "out/room.glb").graph.nodes_geometry) == ["<same>", "<same>-2"]


def test_rooms_and_single_objects_are_not_mixed(trained, rooms, data, tmp_path):
    for preset, folder, message in (
        ("ssr-small", data, "learns from rooms"),
        ("partonomic-small", rooms, "is of rooms"),
    ):
        with pytest.raises(InputError, match=message):
            jaxrecon.train(jaxrecon.preset(preset, data=folder, out=tmp_path / "run"))
    with pytest.raises(InputError, match="is of rooms"):
        jaxrecon.evaluate(trained, data)
    with pytest.raises(InputError, match="observe"):
        jaxrecon.load(trained).reconstruct(np.zeros((8, 8, 3)))
