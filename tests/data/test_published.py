"""ShapeNetPart, PartNet and CUB, in each of their layouts."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import KDTree

import jaxrecon
from jaxrecon.data import shapenetcore
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.partnet import partnet
from jaxrecon.data.shapenetpart import shapenetpart
from jaxrecon.errors import InputError
from tests.data import layouts
from tests.data.layouts import MUG, MUGS, QUARTER, assert_views_show_their_objects, write


def prepared(kind, source, name="out", **options):
    jaxrecon.prepare_data(kind, source.parent / name, source=source, **{"size": 32} | options)
    return Dataset(source.parent / name)


def cub_archive(root):
    codes = layouts.bird_codes((260, 180), (30, 20, 160, 120))
    for split in layouts.SPLITS:
        name = f"001.Some Bird/{split}.jpg"
        write(root / f"{split}.lst", f"{name}\n")
        write(root / "cub_images" / name, np.random.default_rng(0).integers(0, 200, (180, 260, 3), np.uint8))
        write(root / "cub_part" / name, layouts.BIRD_PALETTE[codes])
    return root


LAYOUTS = {
    "shapenetpart points": lambda root: layouts.shapenetpart_release(root / "wrapper"),
    "shapenetpart normals": lambda root: layouts.shapenetpart_release(root, first_global_label=36),
    "shapenetpart archive": lambda root: layouts.authors_archive(root / "ShapeNetPart", partnet=False),
    "partnet archive": lambda root: layouts.authors_archive(root, partnet=True, key="Mug"),
    "partnet release": lambda root: layouts.partnet_release(
        root / "data_v0", layouts.partnet_stats(root / "stats"), "Mug"
    ),
    "cub release": lambda root: layouts.add_cub70_masks(layouts.cub_release(root / "CUB_200_2011")),
    "cub archive": cub_archive,
}
PARTS = {"shapenetpart": ("handle", "body"), "partnet archive": ("part 0", "part 3"), "partnet": ("body", "handle")}


def assert_shows_the_drawn_bird(view, box):
    """The box, grown by 5% a side and made square, fills the picture."""
    size, side = len(view["mask"]), 1.1 * max(box[2:])
    for name, (code, place) in layouts.BIRD_REGIONS.items():
        column, row = (size * (0.5 + (np.reshape(place, (2, 2)).mean(0) - 0.5) * box[2:] / side)).astype(int)
        assert view["parts"][row, column, 0] == code, name
    assert (view["image"][view["mask"][..., 0] == 0] == 255).all()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_recognised_and_reads_the_same_when_saved_on_windows(layout, tmp_path):
    source, kind = tmp_path / "source", layout.split()[0]
    LAYOUTS[layout](source)
    category = "bird" if kind == "cub" else "Mug"
    dataset = prepared(kind, source, category=category)
    assert set(dataset.info.objects) == set(layouts.SPLITS)
    if kind == "cub":
        assert dataset.info.part_names == ("head", "body", "wing", "tail", "neck", "leg")
        assert (dataset.info.has_cameras, dataset.info.splits_without_truth) == (False, layouts.SPLITS)
        assert_shows_the_drawn_bird(dataset.views("test")[0], (30, 20, 160, 120))
    else:
        assert dataset.info.part_names == PARTS.get(layout, PARTS[kind])
        for split in ("val", "test"):
            assert_views_show_their_objects(dataset, split)
        found, (points, labels) = dataset.objects("test")[0], MUGS.truth("test")
        distances, index = KDTree(points).query(found["points"])
        assert distances.max() < 0.02
        assert (labels[index] == found["labels"]).mean() > 0.98

    layouts.resave_on_windows(source)
    again = prepared(kind, source, "again", category=category)
    assert again.info == dataset.info
    np.testing.assert_equal(dict(again.objects("test")[0]), dict(dataset.objects("test")[0]))


def test_a_jpeg_of_part_colours_invents_no_part(tmp_path):
    source = cub_archive(tmp_path / "source")
    # Where blue meets green, their blend is nearer to the neck's cyan than to either.
    codes = np.zeros((180, 260), int)
    codes[30:150, 41:123], codes[30:150, 123:200] = 1, 2
    write(source / "cub_part" / "001.Some Bird" / "test.jpg", layouts.BIRD_PALETTE[codes])
    assert set(np.unique(prepared("cub", source, size=128).views("test")[0]["parts"])) == {0, 1, 2}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("shapenetpart", "synsetoffset2category.txt.*metadata.yaml"),
        ("partnet", "result.json.*metadata.yaml"),
        ("cub", "AnnotationMasksPerclass.*cub_images"),
        ("images", "Expected images/"),
        ("meshes", "Expected .obj"),
    ],
)
def test_an_unknown_layout_is_told_what_was_expected(kind, expected, tmp_path):
    with pytest.raises(InputError, match=expected):
        prepared(kind, write(tmp_path / "source" / "notes.md", "Nothing").parent)
    assert not (tmp_path / "out").exists()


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
def test_a_bad_file_is_named_and_nothing_is_left_behind(tmp_path, file, change, message):
    path = layouts.shapenetpart_release(tmp_path / "source") / MUG / file
    path.write_text(change(path.read_text()))
    with pytest.raises(InputError, match=message) as error:
        prepared("shapenetpart", tmp_path / "source", category="mug")
    assert str(path) in str(error.value)
    assert not list((tmp_path / "out").glob("*"))


def test_the_category_must_be_chosen_among_those_present(tmp_path):
    for category in (None, "sofa"):
        with pytest.raises(InputError, match="knife, mug"):
            shapenetpart(layouts.shapenetpart_release(tmp_path), category)


def test_partnet_labels_are_carried_over_to_shapenets_mesh(tmp_path):
    source = LAYOUTS["partnet release"](tmp_path / "source").parent
    for split in layouts.SPLITS:
        mesh = MUGS.surface(split)
        lines = [f"v {x} {y} {z}" for x, y, z in mesh.vertices @ QUARTER] + [
            f"f {a} {b} {c}" for a, b, c in mesh.faces + 1
        ]
        write(tmp_path / "core" / MUG / split / "models" / "model_normalized.obj", "\n".join(lines))
    found = partnet(source, "mug", tmp_path / "core").surface("82").sample(20_000, np.random.default_rng(0))
    points, labels = MUGS.truth("test")
    assert (found.labels[KDTree(found.points).query(points)[1]] == labels).mean() > 0.95


@pytest.mark.parametrize(
    ("category", "parts"),
    [
        ("Bottle", ("body", "lid", "handle")),
        ("Bowl", ("container", "containing_things", "bottom")),
        ("Display", ("display_screen", "base")),
        ("Knife", ("handle_side", "blade_side")),
        ("Mug", ("body", "handle", "containing_things")),
    ],
)
def test_partnets_real_lists_lift_labels_to_level_one(references, tmp_path, category, parts):
    stats = layouts.unpack(references, "partnet_meta", tmp_path) / "stats"
    layouts.partnet_release(tmp_path / "data_v0", stats, category)
    source = partnet(tmp_path, category)
    assert source.part_names == parts
    np.testing.assert_array_equal(source.truth(source.ids["test"][0]).labels, MUGS.truth("test").labels)


def test_real_photographs_are_cropped_by_their_boxes(references, tmp_path):
    root = layouts.unpack(references, "CUB_200_2011", tmp_path / "source")
    dataset = prepared("cub", layouts.add_cub70_masks(root), size=64)
    names = [line.split()[1] for line in (root / "images.txt").read_text().splitlines()]
    boxes = dict(zip(names, np.loadtxt(root / "bounding_boxes.txt")[:, 1:], strict=True))
    views = [view for split in layouts.SPLITS for view in dataset.views(split)]
    assert len(views) == 20
    for view in views:
        box = boxes[name := view["object_ids"][0].decode()]
        assert_shows_the_drawn_bird(view, box)
        with Image.open(root / "images" / name) as photograph:
            body = np.asarray(photograph.convert("RGB"))[layouts.bird_codes(photograph.size, box) == 2]
        inner = (view["parts"][..., 0] == 2) & (view["mask"][..., 0] == 255)
        np.testing.assert_allclose(view["image"][inner].mean(0), body.mean(0), atol=10)


def real_release(references, tmp_path, category):
    packs = references / "data" / "shapenetpart"
    subprocess.run([sys.executable, packs / "unpack.py", tmp_path / "release", packs / f"{category}.npz"], check=True)
    return tmp_path / "release"


def test_real_clouds_project_inside_their_masks(references, tmp_path):
    dataset = prepared("shapenetpart", real_release(references, tmp_path, "mug"), count=4)
    assert_views_show_their_objects(dataset, "train")


@pytest.mark.slow
@pytest.mark.parametrize("category", ["mug", "airplane", "car"])
def test_real_meshes_take_their_clouds_labels(references, tmp_path, category):
    release, core = (
        real_release(references, tmp_path, category),
        layouts.unpack(references, "shapenetcore_v2", tmp_path),
    )
    clouds, meshes = shapenetpart(release, category), shapenetpart(release, category, core)
    for name in (name for names in meshes.ids.values() for name in names):
        cloud, mesh = clouds.truth(name), meshes.surface(name)
        dense = mesh.sample(100_000, np.random.default_rng(0))
        nearest = KDTree(dense.points).query(shapenetcore.aligned(cloud, mesh)[0])[1]
        assert (dense.labels[nearest] == cloud.labels).mean() > 0.9, name
    dataset = prepared("shapenetpart", release, shapenet=core, size=64)
    for split in dataset.info.objects:
        assert_views_show_their_objects(dataset, split)
