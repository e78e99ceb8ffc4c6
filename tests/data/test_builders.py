import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from scipy import ndimage

import jaxrecon
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.procedural import procedural
from jaxrecon.data.shapenetpart import shapenetpart
from jaxrecon.errors import InputError
from tests.tiny import contents

SYNSET = "03797390"


@pytest.fixture
def release(tmp_path):
    """Three mugs in ShapeNetPart's layout."""
    root, mugs = tmp_path / "release", procedural("mug", 1)
    for folder in (f"{SYNSET}/points", f"{SYNSET}/points_label", "train_test_split"):
        (root / folder).mkdir(parents=True)
    (root / "synsetoffset2category.txt").write_text(f"Mug\t{SYNSET}\nChair\t03001627\n")
    for split in ("train", "val", "test"):
        points, labels = mugs.truth(split)
        np.savetxt(root / SYNSET / "points" / f"{split}.pts", points[:2500] * 0.6 + 0.1, fmt="%.5f")
        np.savetxt(root / SYNSET / "points_label" / f"{split}.seg", labels[:2500] + 1, fmt="%d")
        listing = json.dumps([f"shape_data/{SYNSET}/{split}", "shape_data/02691156/other"])
        (root / "train_test_split" / f"shuffled_{split}_file_list.json").write_text(listing)
    return root


def assert_views_show_their_objects(dataset, split):
    views = dataset.views(split)
    for record in dataset.objects(split):
        assert np.ptp(record["points"], axis=0).max() == pytest.approx(1, abs=0.02)
        inside, agreeing = [], []
        for view in (views[int(index)] for index in record["views"]):
            assert view["object_ids"] == [record["id"]]
            mask, parts = view["mask"][..., 0], view["parts"][..., 0]
            assert (view["image"][mask == 0] == 255).all()
            np.testing.assert_array_equal(parts > 0, mask > 0)
            seen = (record["points"] @ view["rotation"].T + view["translation"]) @ view["intrinsics"].T
            column, row = (seen[:, :2] / seen[:, 2:]).astype(int).clip(0, len(mask) - 1).T
            inside.append(ndimage.binary_dilation(mask > 0)[row, column].mean())
            nearest_label = np.zeros_like(parts)
            far_to_near = np.argsort(-seen[:, 2])
            nearest_label[row[far_to_near], column[far_to_near]] = record["labels"][far_to_near] + 1
            agreeing.append((nearest_label == parts)[(parts > 0) & (nearest_label > 0)].mean())
        assert np.mean(inside) > 0.97
        assert np.mean(agreeing) > 0.75


def test_procedural_views_agree_with_their_truth_and_open_in_tfds(data):
    dataset = Dataset(data)
    assert dataset.info.views == {"train": 16 * 24, "val": 48, "test": 48}
    assert_views_show_their_objects(dataset, "test")
    source = tfds.data_source("views", data_dir=data, split="test")
    np.testing.assert_array_equal(source[30]["image"], dataset.views("test")[30]["image"])


@pytest.mark.parametrize("category", ["chair", "table", "airplane", "mug"])
def test_procedural_shapes_vary_are_symmetric_and_use_every_part(category):
    source = procedural(category, 12)
    meshes = [source.surface(name) for name in source.ids["train"]]
    assert set(np.concatenate([mesh.labels for mesh in meshes])) == set(range(len(source.part_names)))
    assert len({tuple(np.ptp(mesh.vertices, axis=0).round(3)) for mesh in meshes}) == 12
    np.testing.assert_allclose([mesh.vertices[:, 2].mean() for mesh in meshes], 0, atol=1e-3)
    np.testing.assert_array_equal(source.surface(source.ids["train"][0]).vertices, meshes[0].vertices)


def test_batches_cover_every_view_once_an_epoch_and_depend_only_on_their_index(data):
    batches, again = (Dataset(data).batches(["image"], 48, seed=3) for _ in range(2))
    epoch = np.concatenate([batches[index]["image"] for index in range(8)])
    assert sorted(x.tobytes() for x in epoch) == sorted(
        view["image"].tobytes() for view in Dataset(data).views("train")
    )
    np.testing.assert_array_equal(again[100]["image"], batches[100]["image"])
    assert (batches[8]["image"] != batches[0]["image"]).any()


def test_a_release_becomes_a_data_set(release, tmp_path):
    info = jaxrecon.prepare_data("shapenetpart", tmp_path / "out", source=release.parent, category="Mug", size=32)
    assert (info.part_names, info.objects) == (("handle", "body"), {"train": 1, "val": 1, "test": 1})
    assert_views_show_their_objects(Dataset(tmp_path / "out"), "train")


def test_files_saved_on_windows_give_the_same_cloud(release):
    clean = shapenetpart(release, "mug").truth("train")
    for path in filter(lambda path: path.is_file(), release.rglob("*")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n"))
    np.testing.assert_equal(shapenetpart(release, "mug").truth("train"), clean)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("points_label/test.seg", lambda text: "7" + text[1:], "has the label 7"),
        ("points_label/test.seg", lambda text: text[2:], "has 2499 labels"),
        ("points/test.pts", lambda text: "", "at least 16 lines"),
        ("points/test.pts", lambda text: "nan 0 0\n" + text, "finite numbers"),
        ("points/test.pts", lambda text: "x y z\n" + text, "Cannot read"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_left_behind(release, tmp_path, file, change, message):
    path = release / SYNSET / file
    path.write_text(change(path.read_text()))
    with pytest.raises(InputError, match=message) as error:
        jaxrecon.prepare_data("shapenetpart", tmp_path / "out", source=release, category="mug", size=32)
    assert str(path) in str(error.value)
    assert not list((tmp_path / "out").glob("*"))


def test_the_category_must_be_chosen_among_those_present(release):
    for category in (None, "sofa"):
        with pytest.raises(InputError, match="chair, mug"):
            shapenetpart(release, category)


def test_an_existing_data_set_is_not_overwritten(data):
    before = contents(data)
    with pytest.raises(InputError, match="already exists"):
        jaxrecon.prepare_data("procedural", data, count=1)
    assert contents(data) == before


def test_real_mugs_project_inside_their_masks(references, tmp_path):
    packs = references / "data" / "shapenetpart"
    subprocess.run([sys.executable, packs / "unpack.py", tmp_path / "release", packs / "mug.npz"], check=True)
    jaxrecon.prepare_data("shapenetpart", tmp_path / "out", source=tmp_path / "release", count=4, size=32)
    assert_views_show_their_objects(Dataset(tmp_path / "out"), "train")
