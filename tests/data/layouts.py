"""Writes small folders in the layouts that others publish, and checks what is made of them."""

import json
import tarfile

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

from jaxrecon.data.procedural import procedural
from jaxrecon.data.views import render_views, ring_of_cameras

SPLITS = ("train", "val", "test")
MUG = "03797390"
MUGS = procedural("mug", 1)
QUARTER = np.array([[0.0, 0, -1], [0, 1, 0], [1, 0, 0]])  # (x, y, z) to (-z, y, x), for columns.
PALETTE = np.uint8([(255, 255, 255), (255, 0, 0), (0, 0, 255), (0, 255, 0), (128, 0, 128)])
BIRD_PALETTE = np.uint8([(0, 0, 0), (0, 0, 255), (0, 255, 0), (255, 0, 0), (200, 0, 255), (0, 255, 255), (255, 255, 0)])
# Places in the bird's box, and the part that each of CUB70's masks is merged into.
BIRD_REGIONS = {
    "head": (1, (0.7, 0.05, 0.88, 0.3)),
    "beak": (1, (0.89, 0.12, 1.0, 0.22)),
    "body": (2, (0.2, 0.46, 0.8, 0.75)),
    "left_wing": (3, (0.25, 0.25, 0.6, 0.45)),
    "tail": (4, (0.0, 0.5, 0.19, 0.65)),
    "neck": (5, (0.65, 0.31, 0.85, 0.45)),
    "left_leg": (6, (0.3, 0.76, 0.42, 1.0)),
    "right_leg": (6, (0.55, 0.76, 0.67, 1.0)),
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    elif path.suffix in (".pts", ".seg", ".txt"):
        np.savetxt(path, content, fmt="%g")
    elif path.suffix == ".json":
        path.write_text(json.dumps(content, indent=1))
    elif path.suffix == ".npz":
        np.savez(path, **content)
    else:
        (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path)
    return path


def unpack(references, name, folder):
    with tarfile.open(references / "data" / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / name


def resave_on_windows(folder):
    """With a byte-order mark, CRLF, blank lines and stray spaces."""
    for path in folder.rglob("*"):
        if path.suffix in (".txt", ".lst", ".json", ".yaml", ".pts", ".seg"):
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n"))


def shapenetpart_release(root, category="Mug", synset=MUG, first_global_label=None):
    write(root / "synsetoffset2category.txt", f"{category}\t{synset}\nKnife\t03624134\n")
    for split in SPLITS:
        points, labels = (array[:2500] for array in MUGS.truth(split))
        if first_global_label is None:
            write(root / synset / "points" / f"{split}.pts", points * 0.6 + 0.1)
            write(root / synset / "points_label" / f"{split}.seg", labels + 1)
        else:
            rows = np.column_stack([points * 0.6 + 0.1, points, labels + first_global_label])
            write(root / synset / f"{split}.txt", rows)
        listing = [f"shape_data/{synset}/{split}", "shape_data/00000000/other"]
        write(root / "train_test_split" / f"shuffled_{split}_file_list.json", listing)
    return root


def authors_archive(root, partnet, key=MUG, aliases="cup,mug"):
    """Three mugs. In PartNet's archive they have the labels 0 and 3, and their points lie a quarter turn away."""
    cameras, labels_as = ring_of_cameras(32), np.array([0, 3] if partnet else [0, 1])
    write(root / "metadata.yaml", f"{key}:\n  id: '{key}'\n  name: {aliases}\n")
    matrices = np.tile(np.eye(4), (24, 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = cameras.rotation @ QUARTER, cameras.translation
    write(root / "cameras.npz", {f"world_mat_{index}": matrix for index, matrix in enumerate(matrices)})
    for split in SPLITS:
        name, (points, labels) = f"in_{split}", MUGS.truth(split)
        write(root / "category" / key / (f"{split}.txt" if partnet else f"new_{split}.lst"), f"{name}\n")
        views = render_views(MUGS.surface(split), split, cameras)
        for index, (image, mask, parts) in enumerate(zip(*views[:3], strict=True)):
            coloured = PALETTE[np.append(0, labels_as + 1)[parts]]
            for kind, pixels in (("images", image), ("mask" if partnet else "masks", mask), ("part", coloured)):
                write(root / kind / key / name / f"{index:04d}.png", pixels)
        stored = points @ QUARTER
        if not partnet:
            write(root / "ground" / key / name / "pointcloud.npz", {"points": stored, "labels": labels})
        elif split != "train":
            _partnet_points(root / "ground" / key / split / name / "point_cloud", 2 * stored, labels_as[labels])
    return root


def _partnet_points(folder, points, labels):
    rows = np.column_stack([points, points, np.ones((len(points), 4))])
    write(folder / "sample-points-all-pts-nor-rgba-10000.txt", rows)
    write(folder / "sample-points-all-label-10000.txt", labels)


def partnet_stats(root, category="Mug"):
    """A label list and splits in the form of PartNet's repository."""
    write(root / "after_merging_label_ids" / f"{category}-level-1.txt", "2 mug/body leaf\n3 mug/handle subcomponents\n")
    for number, split in enumerate(SPLITS):
        write(
            root / "train_val_test_split" / f"{category}.{split}.json", [{"anno_id": f"8{number}", "model_id": split}]
        )
    return root


def partnet_release(root, stats, category):
    """A mug for the first id of each split. Its handle lies two levels below the first path of the category's list,
    and its body is the second path."""
    lines = (stats / "after_merging_label_ids" / f"{category}-level-1.txt").read_text().splitlines()
    (*parents, first), (*_, second) = (line.split()[1].split("/") for line in lines[:2])
    leaf = {"name": "piece", "id": 12, "objs": ["new-0"]}
    tree = [
        {"name": first, "id": 10, "children": [{"name": "inner", "id": 11, "children": [leaf]}]},
        {"name": second, "id": 13, "objs": ["new-1"]},
    ]
    for depth, name in enumerate(reversed(parents)):
        tree = [{"name": name, "id": depth, "children": tree}]
    for split in SPLITS:
        listed = json.loads((stats / "train_val_test_split" / f"{category}.{split}.json").read_text())
        folder, (points, labels), mesh = root / listed[0]["anno_id"], MUGS.truth(split), MUGS.surface(split)
        write(folder / "result.json", tree)
        write(folder / "result_after_merging.json", tree)
        _partnet_points(folder / "point_sample", 1.7 * points @ QUARTER, labels + 12)
        for label in (0, 1) if split != "val" else ():
            lines = [f"v {x} {y} {z}" for x, y, z in 1.7 * mesh.vertices @ QUARTER]
            lines += [f"f {a} {b} {c}" for a, b, c in mesh.faces[mesh.labels == label] + 1]
            write(folder / "objs" / f"new-{label}.obj", "\n".join(lines))
    return root


def bird_masks(size, box):
    """Rectangles in the box (x, y, width, height), by the names of CUB70's masks."""
    masks = {name: Image.new("L", size) for name in BIRD_REGIONS}
    for name, (_, place) in BIRD_REGIONS.items():
        corners = np.reshape(place, (2, 2)) * box[2:] + box[:2]
        ImageDraw.Draw(masks[name]).rectangle(corners.ravel().tolist(), fill=255)
    return masks


def bird_codes(size, box):
    masks = bird_masks(size, box)
    return np.max([(np.asarray(masks[name]) > 0) * code for name, (code, _) in BIRD_REGIONS.items()], axis=0)


def cub_release(root, count=4):
    names = [f"012.Some_Bird/Some_Bird_{index:04d}.jpg" for index in range(count)]
    write(root / "images.txt", "".join(f"{number} {name}\n" for number, name in enumerate(names, 1)))
    write(root / "bounding_boxes.txt", [(number, 30 + number, 20, 160, 120) for number in range(1, count + 1)])
    write(root / "train_test_split.txt", [(number, number < count) for number in range(1, count + 1)])
    for name in names:
        write(root / "images" / name, np.random.default_rng(0).integers(0, 200, (180, 260, 3), np.uint8))
    return root


def add_cub70_masks(root):
    boxes = np.loadtxt(root / "bounding_boxes.txt")
    for line, box in zip((root / "images.txt").read_text().splitlines(), boxes[:, 1:], strict=True):
        path = root / "images" / line.split()[1]
        with Image.open(path) as image:
            masks = bird_masks(image.size, box)
        for part, mask in masks.items():
            folder = root.parent / "AnnotationMasksPerclass" / str(int(path.parent.name[:3]))
            write(folder / f"{path.stem}_{part}.png", mask)
    return root.parent


def assert_views_show_their_objects(dataset, split, least_agreement=0.75):
    views = dataset.views(split)
    for record in dataset.objects(split):
        assert np.ptp(record["points"], axis=0).max() == pytest.approx(1, abs=0.02)
        agreeing = []
        for view in (views[int(index)] for index in record["views"]):
            assert view["object_ids"] == [record["id"]]
            mask, parts = view["mask"][..., 0], view["parts"][..., 0]
            assert (view["image"][mask == 0] == 255).all()
            np.testing.assert_array_equal(parts > 0, mask > 0)
            seen = (record["points"] @ view["rotation"].T + view["translation"]) @ view["intrinsics"].T
            column, row = (seen[:, :2] / seen[:, 2:]).astype(int).clip(0, len(mask) - 1).T
            assert ndimage.binary_dilation(mask > 0)[row, column].mean() > 0.97
            nearest_label = np.zeros_like(parts)
            far_to_near = np.argsort(-seen[:, 2])
            nearest_label[row[far_to_near], column[far_to_near]] = record["labels"][far_to_near] + 1
            agreeing.append((nearest_label == parts)[(parts > 0) & (nearest_label > 0)].mean())
        assert np.mean(agreeing) > least_agreement
