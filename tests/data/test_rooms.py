import gzip
import json
import os
import pickle
import shutil
import tarfile

import numpy as np
import onnx
import pytest
import tensorflow_datasets as tfds
import trimesh
from PIL import Image
from scipy import ndimage, stats

import jaxrecon
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.rooms import furniture
from jaxrecon.data.rooms.photographs import observe
from jaxrecon.data.rooms.priors import Estimator, read_prior
from jaxrecon.data.rooms.split import RoomSplit
from jaxrecon.data.rooms.ssr_layout import front3d
from jaxrecon.data.source import LabelledMesh
from jaxrecon.errors import InputError
from jaxrecon.geometry.boxes import CUBE_CORNERS, FILL
from jaxrecon.observation import projected_region

NODES = np.stack(np.meshgrid(*[np.linspace(-1, 1, 64)] * 3, indexing="ij"), axis=-1)


def items_of(folder, split):
    found = RoomSplit(Dataset(folder), split)
    return dict(found.item(row) for row in range(found.item_count))


def surface_residuals(item):
    """At the visible pixels: the grid's values, and the angles between its gradient and the normal map."""
    (seen, truths, depth, normals), box = item.room, item.room.observation.objects[item.place].box
    rows, columns = np.nonzero(truths[item.place].visible)
    rays = np.linalg.solve(seen.camera.intrinsics, np.stack([columns + 0.5, rows + 0.5, np.ones(len(rows))])).T
    points = box.to_cube((rays * depth[rows, columns, None] - seen.camera.translation) @ seen.camera.rotation)

    def read(points):
        return ndimage.map_coordinates(np.float32(item.grid.values), (points.T + 1) * 31.5, order=1, mode="nearest")

    gradient = np.stack([read(points + step) - read(points - step) for step in 0.016 * np.eye(3)], axis=1)
    predicted = trimesh.util.unitize(box.turn(gradient / box.scale) @ seen.camera.rotation.T)
    cosines = (predicted * trimesh.util.unitize(np.float32(normals[rows, columns]))).sum(axis=1)
    return read(points), np.degrees(np.arccos(cosines.clip(-1, 1)))


@pytest.fixture(scope="module")
def real(references, tmp_path_factory):
    folder = tmp_path_factory.mktemp("front3d")
    with tarfile.open(references / "data" / "front3d.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "front3d"


def test_real_3d_front_rooms_have_the_measured_residuals(real, tmp_path, caplog):
    info = jaxrecon.prepare_data("front3d", tmp_path / "data", source=real)
    assert info.objects["test"] == 14 and "measure a fit" in caplog.text
    measured = {
        "000643_rgb_003267/sofa_0": (57716, -0.0403, 0.0402, 5.9),
        "000654_rgb_003335/chair_6": (20423, -0.0237, 0.0223, 2.5),
        "000751_rgb_003848/chair_2": (1802, -0.0169, 0.0148, 11.0),
        "000751_rgb_003848/table_7": (5793, -0.0288, 0.0241, 1.5),
        "001228_rgb_006282/night_stand_0": (6947, -0.0351, 0.0350, 2.7),
        "001511_rgb_007790/bed_1": (83488, -0.0225, 0.0248, 4.5),
    }
    items = items_of(tmp_path / "data", "test")
    assert measured.keys() < items.keys()
    for name, item in items.items():
        (values, angles), (seen, truths, depth, _) = surface_residuals(item), item.room
        found = len(values), np.median(values), np.abs(values).mean(), np.median(angles)
        assert -0.045 < found[1] < -0.015 and found[2] < 0.045 and found[3] < 12
        assert (np.abs(np.subtract(found, measured.get(name, found))) <= (0, 3e-4, 3e-4, 0.3)).all(), name

        observed, truth = seen.objects[item.place], truths[item.place]
        assert (truth.visible & truth.amodal).sum() >= 0.973 * truth.visible.sum()
        assert np.abs(truth.half_size / observed.box.scale - 0.82).max() < 0.02
        assert stats.pearsonr(seen.prior[depth > 0].astype(float), 1 / depth[depth > 0]).statistic > 0.82
        assert (
            observed.box.rotation[1, 1] == pytest.approx(1) and abs(observed.box.centre[1] - truth.half_size[1]) < 0.01
        )

        room, _, key = name.replace("_rgb_", "_annotation_").partition("/")
        notes = json.loads((real / f"FRONT3D/test/annotation/{room}.json").read_bytes())["obj_dict"][key.split("_")[-1]]
        corners = np.array(notes["bbox3d_world"]).T[:, [0, 2, 1]] * (1, 1, -1)
        np.testing.assert_allclose(seen.camera.project(corners)[:, :2] - 0.5, notes["bbox_2d_from_3d"], atol=0.01)
        np.testing.assert_allclose(observed.box.to_cube(corners), 0.82 * CUBE_CORNERS, atol=0.02)


def test_reduced_rooms_stay_consistent_and_a_missing_prior_is_an_error(real, tmp_path):
    jaxrecon.prepare_data("front3d", tmp_path / "data", source=real, size=200, count=1)
    item = items_of(tmp_path / "data", "test")["001228_rgb_006282/night_stand_0"]
    assert item.room.observation.prior.shape == item.room.depth.shape == (149, 200)
    assert np.median(surface_residuals(item)[0]) == pytest.approx(-0.035, abs=0.005)
    (shutil.copytree(real / "depth_anything", tmp_path / "priors") / "000751_rgb_003848_pred.npy").unlink()
    with pytest.raises(InputError, match="000751_rgb_003848_pred"):
        front3d(real, priors=tmp_path / "priors")


def test_generated_rooms_agree_with_their_grids_and_hold_out_their_furniture(rooms):
    info, items = Dataset(rooms).info, items_of(rooms, "train")
    assert "stand-in" in info.rooms.prior and len(items) >= 8
    for item in items.values():
        values, angles = surface_residuals(item)
        assert np.median(values) == pytest.approx(-furniture.THICKENING, abs=0.012) and np.median(angles) < 15
        seen, truth = item.room.observation, item.room.truths[item.place]
        assert not (truth.visible & ~truth.amodal).any()
        outline = projected_region(seen.objects[item.place].box, seen.camera)
        assert (np.subtract(seen.objects[item.place].region, outline) * (1, 1, -1, -1) > -1).all()
        assert stats.spearmanr(seen.prior.ravel(), item.room.depth.ravel()).statistic < -0.9
    assert any((x.amodal & ~x.visible).any() for item in items.values() for x in item.room.truths)
    shapes = [{x["id"] for x in tfds.data_source("shapes", data_dir=rooms, split=split)} for split in ("train", "test")]
    assert all(shapes) and not shapes[0] & shapes[1]


@pytest.mark.parametrize("fault", ["none", "open", "flipped", "half flipped", "nested"])
def test_a_grids_sign_is_right_away_from_a_meshs_fault(fault):
    ball = trimesh.creation.icosphere(3, 0.5)
    vertices, faces = ball.vertices, np.array(ball.faces)
    if fault == "open":
        faces = faces[ball.triangles_center[:, 1] < 0.45]
    elif fault == "nested":
        vertices, faces = np.vstack([vertices, vertices / 2]), np.vstack([faces, faces + len(vertices)])
    elif fault != "none":
        faces[:: 1 + (fault != "flipped")] = faces[:: 1 + (fault != "flipped"), ::-1]
    grid = furniture.grid_of(LabelledMesh(vertices=vertices, faces=faces, labels=np.zeros(len(faces), int)))
    true = np.linalg.norm(NODES, axis=-1) - FILL - furniture.THICKENING
    away = (NODES[..., 1] < 0.5) & (np.abs(true) > 0.01)
    np.testing.assert_array_equal(grid[away] < 0, true[away] < 0)
    np.testing.assert_allclose(grid[away & (true > 0)], true[away & (true > 0)], atol=0.01)


def test_rooms_are_furnished_with_the_users_meshes(tmp_path):
    (tmp_path / "mine/crate").mkdir(parents=True)
    for index in range(3):
        trimesh.creation.box((800, 400, 200 + 100 * index)).export(tmp_path / f"mine/crate/{index}.obj")
    info = jaxrecon.prepare_data("rooms", tmp_path / "data", source=tmp_path / "mine", count=1, size=64, up="z")
    width, height, depth = info.rooms.usual_sizes["crate"]
    assert info.rooms.categories == ("crate",) and depth == pytest.approx(2 * width, rel=0.01) and height < 0.6 * depth


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".gz":
        with gzip.open(path, "wb") as file:
            np.save(file, content)
    elif path.suffix == ".json":
        path.write_text(json.dumps(content, default=np.ndarray.tolist))
    elif path.suffix == ".pkl":
        path.write_bytes(pickle.dumps(content, protocol=2))
    else:
        Image.fromarray(content).save(path)


def test_a_pix3d_ball_projects_into_its_mask(tmp_path):
    rows, columns = np.indices((60, 80))
    rays = trimesh.util.unitize(np.c_[(columns.ravel() - 39.5) / 90, -(rows.ravel() - 29.5) / 90, -np.ones(4800)])
    centre = np.array([0.3, 0.2, -3])  # As the camera sees it, in OpenGL's axes.
    mask = (np.linalg.norm(np.cross(rays, centre), axis=1) < 0.5).reshape(60, 80)
    turn = trimesh.transformations.rotation_matrix(0.7, (1, 2, 3))[:3, :3]
    ball = {"obj_rot": np.eye(3), "obj_tran": [1, 0, 0], "half_length": [0.5] * 3, "model_file_name": "m"}
    notes = {
        "camera_extrinsics": np.c_[turn, centre - turn @ (1, 0.1, 0)],
        "camera_intrinsics": [[90, 0, 40], [0, 90, 30], [0, 0, 1]],
        "img_res": [60, 80],
        "obj_dict": {"255": ball},
    }
    source = tmp_path / "Pix3D"
    for n in range(11):
        save(source / f"img/misc/{n}.jpg", np.full((60, 80, 3), 90, np.uint8))
        save(source / f"mask/misc/{n}.png", np.uint8(255 * mask))
        save(source / f"depth/misc/{n}.npy.gz", np.full((48, 48), 0.75, np.float32))
        save(source / f"normal/misc/{n}.npy.gz", np.full((48, 48, 3), (0.5, 0.5, 0), np.float32))
        save(source / f"annotation/misc/{n}.json", notes)
    save(source / "gt-sdf/misc/m/voxels.npy.gz", np.linalg.norm(NODES, axis=-1) - 0.85)
    save(source / "gt-sdf/misc/m/spacing_centroid.json", {"centroid": [0, 0.1, 0], "none_equal_scale": [1.7] * 3})
    for split, numbers in (("train", range(10)), ("val", [10]), ("test", [10])):
        save(source / f"split/{split}/all.json", [[f"img/misc/{n}.jpg", "255", "misc"] for n in numbers])

    info = jaxrecon.prepare_data("pix3d", tmp_path / "data", source=tmp_path)
    assert info.objects == {"train": 9, "val": 1, "test": 1} and not info.rooms.metric_depth
    assert "misc_10/misc_255" not in items_of(tmp_path / "data", "val")
    (seen, (truth,), depth, normals), _, _ = items_of(tmp_path / "data", "test")["misc_10/misc_255"]
    pixels = np.asarray(seen.camera.project(seen.objects[0].box.to_world(trimesh.creation.icosphere(3, 0.85).vertices)))
    np.testing.assert_allclose([*pixels.min(0)[:2], *pixels.max(0)[:2]], seen.objects[0].region, atol=0.7)
    np.testing.assert_array_equal(truth.visible, mask)
    np.testing.assert_allclose([depth[0, 0], *normals[0, 0]], [13, 0, 0, -1], atol=0.01)
    with pytest.raises(InputError, match="needs a depth prior"):
        jaxrecon.train(jaxrecon.preset("dual-s3d-small", data=tmp_path / "data", out=tmp_path / "run"))


def test_a_sun_rgbd_box_projects_onto_its_2d_box_and_a_pickle_cannot_run_code(tmp_path):
    def about(axis, degrees):
        return trimesh.transformations.rotation_matrix(np.radians(degrees), np.eye(3)["xyz".index(axis)])[:3, :3]

    lens, centre, half = np.array([[100.0, 0, 64], [0, 100, 48], [0, 0, 1]]), np.array([0.4, 0.3, 3]), [0.3, 0.5, 0.2]
    to_opengl = np.diag([-1, 1, -1]) @ about("z", -4) @ about("x", -12) @ about("y", 60 * (4 - 2.5 + 0.25) - 90)
    corners = (CUBE_CORNERS * half @ to_opengl.T * (1, -1, -1) + centre) @ lens.T
    corners = corners[:, :2] / corners[:, 2:]
    low, high, distance = corners.min(0), corners.max(0), np.linalg.norm(centre)
    boxes = {
        "bdb2D_pos": [*low, *high],
        "delta_2D": ((low + high) / 2 - (lens @ centre)[:2] / 3) / (high - low),
        **{"size_cls": 5, "size_reg": [0, 0.25, 0], "ori_cls": 4, "ori_reg": 0.25},
        **{"centroid_cls": 3, "centroid_reg": distance - 3.5},
    }
    sample = {
        "rgb_img": np.zeros((96, 128, 3), np.uint8),
        "camera": {"K": lens, "pitch_cls": 1, "pitch_reg": np.float64(-0.3), "roll_cls": 1, "roll_reg": -0.3},
        "boxes": {name: np.array([np.zeros_like(value), value]) for name, value in boxes.items()},
    }
    save(tmp_path / "sun/raw_data/7.pkl", sample)
    save(tmp_path / "sun/preprocessed/size_avg_category.pkl", {5: np.array([0.3, 0.4, 0.2])})
    save(tmp_path / "sun/SUNRGBD/scene_7.json", [["7.pkl", 1, "chair"]])
    info = jaxrecon.prepare_data("sunrgbd", tmp_path / "data", source=tmp_path / "sun")
    seen = RoomSplit(Dataset(tmp_path / "data"), "test").room(0)[1].observation
    pixels = seen.camera.project(seen.objects[0].box.to_world(FILL * CUBE_CORNERS))[:, :2]
    np.testing.assert_allclose(pixels - 0.5, corners, atol=0.01)
    assert info.splits_without_truth == ("test",) and seen.objects[0].region == pytest.approx((*low, *high + 1))

    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    save(tmp_path / "sun/raw_data/7.pkl", sample | {"extra": Maker()})
    with pytest.raises(InputError, match="only numbers, text and arrays"):
        jaxrecon.prepare_data("sunrgbd", tmp_path / "again", source=tmp_path / "sun")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("kind", ["front3d", "pix3d", "sunrgbd", "rooms"])
def test_an_unknown_layout_says_what_was_expected(kind, tmp_path):
    with pytest.raises(InputError, match=r"Expected|such as"):
        jaxrecon.prepare_data(kind, tmp_path / "data", source=tmp_path)


def test_a_tiny_random_depth_model_gets_normalised_pictures_and_makes_the_priors(tmp_path):
    kernel = np.random.default_rng(0).normal(size=(1, 3, 1, 1)).astype(np.float32)
    ends = [[onnx.helper.make_tensor_value_info(x, 1, [1, n, "h", "w"])] for x, n in (("in", 3), ("out", 1))]
    nodes = [onnx.helper.make_node("Conv", ["in", "kernel"], ["sum"]), onnx.helper.make_node("Tanh", ["sum"], ["out"])]
    graph = onnx.helper.make_graph(nodes, "depth", *ends, [onnx.numpy_helper.from_array(kernel, "kernel")])
    onnx.save(
        onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]),
        path := tmp_path / "d.onnx",
    )
    image = np.uint8(np.indices((40, 60, 3)).transpose(1, 2, 3, 0) @ [2, 2, 25])
    expected = np.tanh((image / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225) @ kernel.ravel())
    np.testing.assert_allclose(
        Estimator(str(path))(image), 255 * (expected - expected.min()) / np.ptp(expected), atol=4
    )

    info = jaxrecon.prepare_data("rooms", tmp_path / "data", count=1, size=96, depth_model=str(path))
    seen = RoomSplit(Dataset(tmp_path / "data"), "train").room(0)[1].observation
    np.testing.assert_array_equal(seen.prior, Estimator(str(path))(seen.image))
    assert "d.onnx" in info.rooms.prior
    with pytest.raises(InputError, match="Cannot load the depth model"):
        Estimator(str(tmp_path / "none.onnx"))


def test_a_prior_saved_another_way_is_the_same(tmp_path):
    prior = np.uint8(np.linspace(0, 255, 30 * 40).reshape(30, 40))
    np.save(tmp_path / "float.npy", 3 + prior[None] / 9)
    Image.fromarray(prior).convert("RGB").save(tmp_path / "rgb.png")
    Image.fromarray(257 * np.uint16(prior)).save(tmp_path / "deep.png")
    for name in ("float.npy", "rgb.png", "deep.png"):
        np.testing.assert_allclose(read_prior(tmp_path / name, (30, 40)), np.int32(prior), atol=1)
    for wrong, message in ((np.dstack([prior, prior // 2, prior]), "colour map"), (prior.T, "not the shape")):
        with pytest.raises(InputError, match=message):
            read_prior(wrong, (30, 40))


def test_boxes_are_estimated_from_a_real_picture_and_its_2d_boxes(real, rooms):
    true = front3d(real).room("test", "000654_rgb_003335", 648).observation
    info = Dataset(rooms).info.rooms
    info.usual_sizes["chair"] = (0.55, 0.85, 0.55)
    found = observe(
        true.image, {"objects": [{"category": "chair", "box": x.region} for x in true.objects]}, info, None, None
    )
    for own, other in zip(found.objects, true.objects, strict=True):
        places = [np.asarray(x.camera.to_camera(y.box.centre[None]))[0] for x, y in ((found, own), (true, other))]
        assert np.linalg.norm(places[0] - places[1]) < 0.3 * places[1][2]
        assert np.abs(np.subtract(projected_region(own.box, found.camera), own.region)).max() < 20
    assert len(found.assumptions) == 3 + 6


def test_what_the_user_knows_is_kept_and_masks_give_boxes(rooms, tmp_path):
    info, image = Dataset(rooms).info.rooms, np.zeros((120, 160, 3), np.uint8)
    chair = {"category": "chair", "box": [60, 40, 100, 100], "size": [0.5, 1, 0.4], "centre": [0, 0.5, -3], "yaw": 90}
    found = observe(image, {"objects": [chair], "field_of_view": 90, "height": 1.5, "pitch": 10}, info, None, None)
    assert not found.assumptions and found.camera.intrinsics[0, 0] == pytest.approx(80)
    np.testing.assert_allclose(found.objects[0].box.to_world(np.array([0, FILL, FILL])), [0.2, 1, -3], atol=1e-6)
    np.testing.assert_allclose(found.camera.project(np.array([[0, 1.5, -9.0]]))[0, :2], [80, 45.894], atol=0.01)

    save(tmp_path / "chair_2.png", np.pad(np.full((30, 20), 255, np.uint8), ((20, 10), (30, 30))))
    assert observe(image, tmp_path, info, None, None).objects[0][::2] == ("chair", (60, 40, 100, 100))
    for wrong, message in (
        ({"category": "piano"}, "not trained on 'piano'"),
        ({"box": [0.1, 0.2, 0.5, 0.6]}, "in pixels"),
        ({"bbox": [1, 2, 30, 40]}, "bbox"),
        ({"size": [1, 0, 1]}, "size"),
        ({"box": None}, "a box or a mask"),
    ):
        with pytest.raises(InputError, match=message):
            observe(image, {"objects": [chair | wrong]}, info, None, None)
