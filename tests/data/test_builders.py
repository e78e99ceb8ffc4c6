import signal
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

import jaxrecon
from jaxrecon import parallel
from jaxrecon.data import batches
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.procedural import procedural
from jaxrecon.errors import InputError
from tests.data.layouts import assert_views_show_their_objects
from tests.tiny import contents


def test_procedural_views_agree_with_their_truth_and_open_in_tfds(data):
    dataset = Dataset(data)
    assert dataset.info.views == {"train": 16 * 24, "val": 48, "test": 48}
    assert_views_show_their_objects(dataset, "test")
    source = tfds.data_source("views", data_dir=data, split="test")
    np.testing.assert_array_equal(source[30]["image"], dataset.views("test")[30]["image"])
    assert np.asarray(Image.open(data / "contact_sheet.png")).std() > 20


@pytest.mark.parametrize("category", ["chair", "table", "airplane", "mug", "bird"])
def test_procedural_shapes_vary_are_symmetric_and_use_every_part(category):
    source = procedural(category, 12)
    meshes = [source.surface(name) for name in source.ids["train"]]
    assert set(np.concatenate([mesh.labels for mesh in meshes])) == set(range(len(source.part_names)))
    assert len({tuple(np.ptp(mesh.vertices, axis=0).round(3)) for mesh in meshes}) == 12
    np.testing.assert_allclose([mesh.vertices[:, 2].mean() for mesh in meshes], 0, atol=1e-3)
    np.testing.assert_array_equal(source.surface(source.ids["train"][0]).vertices, meshes[0].vertices)


def test_an_existing_data_set_is_not_overwritten(data):
    before = contents(data)
    with pytest.raises(InputError, match="already exists"):
        jaxrecon.prepare_data("procedural", data, count=1)
    assert contents(data) == before


@pytest.mark.slow
def test_processes_make_the_same_data_as_threads(data, tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "_FEWEST_FOR_PROCESSES", 1)
    monkeypatch.setattr(parallel, "_ITEMS_A_PROCESS", 1)
    assert jaxrecon.prepare_data("procedural", tmp_path, category="chair", count=16, size=32) == Dataset(data).info


@pytest.mark.slow
def test_a_killed_preparation_leaves_nothing_and_can_be_repeated(tmp_path):
    line = [sys.executable, "-m", "jaxrecon", "data", "procedural", "--out", tmp_path, "--count", "5000"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        assert any("preparing" in shown and " 0/" not in shown for shown in process.stderr)
        process.send_signal(signal.SIGKILL)
    assert not list(tmp_path.iterdir())
    assert jaxrecon.prepare_data("procedural", tmp_path, count=1, size=32).objects["train"] == 1


def test_batches_cover_every_view_once_an_epoch_and_depend_only_on_their_index(data):
    first, again = (Dataset(data).batches(["image"], 48, seed=3) for _ in range(2))
    epoch = np.concatenate([first[index]["image"] for index in range(8)])
    assert sorted(x.tobytes() for x in epoch) == sorted(
        view["image"].tobytes() for view in Dataset(data).views("train")
    )
    np.testing.assert_array_equal(again[100]["image"], first[100]["image"])
    assert (first[8]["image"] != first[0]["image"]).any()


def test_data_too_large_for_memory_streams_the_same_batches(data, monkeypatch):
    keys = ["image", "parts", "points", "other_mask"]
    kept = Dataset(data).batches(keys, 8, 0)[5]
    monkeypatch.setattr(batches, "CACHE_BYTES", 1000)
    np.testing.assert_equal(Dataset(data).batches(keys, 8, 0)[5], kept)


def test_flips_and_pairs_keep_picture_masks_camera_and_truth_together(data):
    fields = ["image", "mask", "parts", "rotation", "translation", "intrinsics"]
    keys = [*fields, *(f"other_{field}" for field in fields), "points"]
    plain, batch = (Dataset(data).batches(keys, 16, 0, flip)[0] for flip in (False, True))
    mirrored = (plain["image"] != batch["image"]).any(axis=(1, 2, 3))
    assert 3 < mirrored.sum() < 13
    for field in fields[:3]:
        np.testing.assert_array_equal(batch[field][mirrored], plain[field][mirrored, :, ::-1])
        np.testing.assert_array_equal(batch[field][~mirrored], plain[field][~mirrored])
    assert (batch["rotation"] != batch["other_rotation"]).any(axis=(1, 2)).all()
    for side in ("", "other_"):
        rotation, translation, intrinsics = (batch[side + field] for field in fields[3:])
        np.testing.assert_allclose(np.linalg.det(rotation), 1, atol=1e-5)
        seen = (batch["points"] @ rotation.mT + translation[:, None]) @ intrinsics.mT
        column, row = np.moveaxis((seen[..., :2] / seen[..., 2:]).astype(int).clip(0, 31), -1, 0)
        assert (batch[side + "mask"][np.arange(16)[:, None], row, column] > 0).mean(axis=1).min() > 0.93
