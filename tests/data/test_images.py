"""A user's folder of pictures, and part masks as people save them."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageFilter

import jaxrecon
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.masks import UNSURE, read_parts
from jaxrecon.data.part_list import read_part_list
from jaxrecon.data.views import render_views, ring_of_cameras
from jaxrecon.errors import InputError
from tests.data.layouts import MUGS, resave_on_windows, write

NAMES = "red\ngreen\nolive\n"
COLOURS = "red #ff0000\ngreen #00ff00\nolive 128 128 0\n"  # Olive is the blend of the other two.
PALETTE = np.uint8([(0, 0, 0), (255, 0, 0), (0, 255, 0), (128, 128, 0)])
IDS = np.zeros((90, 120), np.uint8)
IDS[10:50, 21:59], IDS[10:50, 59:100], IDS[60:80, 30:90] = 1, 2, 3


def with_palette(ids, colours):
    image = Image.fromarray(ids)
    image.putpalette(colours.ravel().tolist())
    return image


def parts_in(tmp_path, name, image, listing):
    parts = read_part_list(write(tmp_path / "parts.txt", listing))
    return read_parts(write(tmp_path / name, image), (120, 90), "the picture", parts)


EXACT = {
    "grey.png": (IDS, NAMES),
    "deep.png": (IDS.astype(np.uint16), NAMES),
    "ids_as_rgb.png": (np.dstack([IDS] * 3), NAMES),
    "palette.png": (with_palette(IDS, PALETTE), NAMES),
    "larger.png": (IDS.repeat(3, 0).repeat(3, 1), NAMES),
    "own_ids.png": (IDS * 50, "0 background\n50 red\n100 green\n150 olive\n"),
    "colours.png": (PALETTE[IDS], COLOURS),
    "on_white.png": (np.where(IDS[..., None] > 0, PALETTE[IDS], np.uint8(255)), COLOURS),
    "transparent.png": (np.dstack([PALETTE[np.maximum(IDS, 1)], np.uint8(255) * (IDS > 0)]), COLOURS),
}


@pytest.mark.parametrize("name", EXACT)
def test_part_masks_as_people_save_them_give_the_same_ids(tmp_path, name):
    np.testing.assert_array_equal(parts_in(tmp_path, name, *EXACT[name]), IDS)


@pytest.mark.parametrize("name", ["blurred.png", "lossy.jpg"])
def test_a_blend_of_two_colours_is_not_taken_for_a_third_part(tmp_path, name):
    image = Image.fromarray(PALETTE[IDS])
    found = parts_in(tmp_path, name, image.filter(ImageFilter.BoxBlur(1)) if "blurred" in name else image, COLOURS)
    assert not (found[:55] == 3).any()
    sure = (found != UNSURE) & (found > 0)
    assert (found == IDS)[sure].mean() > 0.99
    assert sure.sum() > 0.8 * (IDS > 0).sum()


@pytest.mark.parametrize(
    ("name", "image", "listing", "message"),
    [
        ("a.png", IDS * 2, NAMES, "has the id 4"),
        ("a.png", PALETTE[IDS], NAMES, "Give each part's colour"),
        ("a.png", PALETTE[IDS][..., ::-1].copy(), COLOURS, "#0000ff"),
        ("a.jpg", IDS, NAMES, "does not keep ids"),
        ("a.png", IDS[:, :90], NAMES, "not the shape"),
        ("a.png", IDS, "red\nRed\nolive\n", "each once"),
        ("a.png", IDS, "1 red\ngreen\n", "either every part"),
    ],
)
def test_part_masks_that_cannot_be_understood_are_refused(tmp_path, name, image, listing, message):
    with pytest.raises(InputError, match=message):
        parts_in(tmp_path, name, image, listing)


@pytest.fixture
def folder(tmp_path):
    """Three views of each of three mugs, off centre in cluttered pictures. Only the first views have parts."""
    root, ring, cameras, objects = tmp_path / "mine", ring_of_cameras(96), {}, {}
    for mug in ("a", "b", "c"):
        views = render_views(MUGS.surface(mug), mug, ring)
        for index in (0, 7, 15):
            name, padding = f"{mug}/{index}", ((5, 19), (60, 4))
            mask, parts = (np.pad(x[index], padding) for x in (views.masks, views.parts))
            noise = np.random.default_rng(0).integers(0, 256, (*mask.shape, 3), np.uint8)
            image = np.where(mask[..., None] > 0, np.pad(views.images[index], (*padding, (0, 0))), noise)
            write(root / "images" / f"{name}.JPG", image)
            write(root / "masks" / f"{name}.png", mask)
            if index == 0:
                write(root / "parts" / f"{name}.png", parts)
            intrinsics = np.array(ring.intrinsics[index]) + np.array([[0, 0, 59.5], [0, 0, 4.5], [0, 0, 0]])
            camera = {
                "rotation": ring.rotation[index],
                "translation": ring.translation[index],
                "intrinsics": intrinsics,
            }
            cameras[f"{name}.JPG"] = {field: values.tolist() for field, values in camera.items()}
            objects.setdefault(mug, []).append(name)
    for name, content in {"parts.txt": "handle\nbody\n", "cameras.json": cameras, "objects.json": objects}.items():
        write(root / name, content)
    write(root / "test.txt", "c\n")
    write(root / "images" / ".DS_Store", "")
    return root


def prepared(folder, name="out", **options):
    jaxrecon.prepare_data("images", folder.parent / name, source=folder, size=48, **options)
    return Dataset(folder.parent / name)


@pytest.mark.parametrize("crop", [True, False])
def test_one_crop_moves_picture_masks_and_camera(folder, crop):
    dataset, (points, labels) = prepared(folder, crop=crop), MUGS.truth("c")
    assert (dataset.info.objects, dataset.info.views) == ({"train": 2, "test": 1}, {"train": 6, "test": 3})
    for index, view in enumerate(dataset.views("test")):
        seen = (points @ view["rotation"].T + view["translation"]) @ view["intrinsics"].T
        pixels, (rows, columns) = seen[:, :2] / seen[:, 2:], np.nonzero(view["mask"][..., 0] > 127)
        box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose([*pixels.min(0), *pixels.max(0)], box, atol=1.3)
        assert (max(np.ptp(rows), np.ptp(columns)) > 40) == crop
        assert (view["image"][view["mask"][..., 0] == 0] > 240).all()
        assert view["parts"].any() == (index == 0)
        if index == 0:
            handle = np.argwhere(view["parts"][..., 0] == 1).mean(0)[::-1] + 0.5
            np.testing.assert_allclose(handle, pixels[labels == 0].mean(0), atol=2)


def test_lists_saved_on_windows_give_the_same_data(folder):
    clean = prepared(folder)
    resave_on_windows(folder)
    assert prepared(folder, "again").info == clean.info


def test_without_parts_or_cameras_the_presets_learn_from_masks_with_free_cameras(folder):
    shutil.rmtree(folder / "parts")
    (folder / "cameras.json").unlink()
    dataset = prepared(folder, category="table")
    assert (dataset.info.part_names, dataset.info.has_cameras) == (("object",), False)
    config = jaxrecon.preset("partonomic-small", data=dataset.folder, out=folder.parent / "run")
    assert (config.method.supervision, config.method.losses.shading) == ("masks", 0)
    assert np.ptp(config.method.pose.elevation) > 0


def cut_short(path):
    path.write_bytes(path.read_bytes()[:2000])


def in_millimetres(path):
    path.write_text(path.read_text().replace("2.732", "2732."))


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("images/b/7.JPG", cut_short, "7.JPG"),
        ("masks/b/7.png", lambda path: path.unlink(), "7.JPG has no plain background"),
        ("masks/b/7.png", lambda path: write(path, np.zeros((120, 160), np.uint8)), "7.png is empty"),
        ("images/b/7.png", lambda path: path.touch(), "differ only in their suffix"),
        ("parts.txt", lambda path: path.unlink(), "no parts.txt"),
        ("test.txt", lambda path: write(path, "d\n"), "names 'd'"),
        ("val.txt", lambda path: write(path, "c\n"), "two of the split lists"),
        ("cameras.json", lambda path: write(path, {}), "no camera for 9 pictures"),
        ("cameras.json", in_millimetres, "about 1 across"),
    ],
)
def test_a_fault_is_named_while_the_data_is_prepared(folder, file, damage, message):
    damage(folder / file)
    with pytest.raises(InputError, match=message):
        prepared(folder)
    assert not list((folder.parent / "out").glob("*"))
