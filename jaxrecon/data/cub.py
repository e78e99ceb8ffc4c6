"""CUB-200-2011 (Wah et al. 2011) with part masks (Behzadi-Khormouji and Oramas 2023), or the authors' archive."""

import functools
from pathlib import Path

import numpy as np

from jaxrecon.data.folders import choose_category, find, require_files, seeded_splits, shuffled
from jaxrecon.data.masks import Size, read_parts, read_region
from jaxrecon.data.part_list import coloured
from jaxrecon.data.photographs import cut_out
from jaxrecon.data.source import SPLITS, Source, Views
from jaxrecon.data.text_files import read_lines, read_numbers
from jaxrecon.errors import InputError, warn

_MERGED = {
    "head": ("head", "beak", "left_eye", "right_eye"),
    "body": ("body",),
    "wing": ("left_wing", "right_wing"),
    "tail": ("tail",),
    "neck": ("neck",),
    "leg": ("left_leg", "right_leg"),
}
PARTS = coloured(
    _MERGED, [(0, 0, 255), (0, 255, 0), (255, 0, 0), (200, 0, 255), (0, 255, 255), (255, 255, 0)], (0, 0, 0)
)
_PART_MASKS = "AnnotationMasksPerclass"
_birds = functools.partial(Source, kind="cub", category="bird", part_names=PARTS.names, on_ring=False)


def cub(folder: Path, category: str | None = None) -> Source:
    """Each photograph is an object."""
    choose_category(["bird"], category, folder)
    if pictures := find(folder, "cub_images"):
        return _archive(pictures.parent)
    listing, part_masks = find(folder, "images.txt"), find(folder, _PART_MASKS)
    if listing and part_masks:
        return _release(listing.parent, part_masks, find(folder, "segmentations"))
    raise InputError(
        f"{folder} {'has no part masks' if listing else 'is not a layout of CUB'}. Expected CUB_200_2011 (images/, "
        f"images.txt, bounding_boxes.txt, train_test_split.txt) together with CUB70's {_PART_MASKS}/, or the "
        "Partonomic authors' archive (cub_images/, cub_part/, train.lst, val.lst, test.lst)."
    )


def _archive(root: Path) -> Source:
    lists = {split: root / f"{split}.lst" for split in SPLITS}
    ids = {x: list(dict.fromkeys(read_lines(path))) for x, path in lists.items() if x == "train" or path.exists()}
    require_files(root / kind / name for names in ids.values() for name in names for kind in ("cub_images", "cub_part"))

    def views(name: str, size: int) -> Views:
        parts = functools.partial(read_parts, root / "cub_part" / name, parts=PARTS)
        cutout = cut_out(root / "cub_images" / name, None, parts)
        return cutout.views([cutout.around()], size)

    return _birds(ids=ids, views=views)


def _release(root: Path, part_masks: Path, silhouettes: Path | None) -> Source:
    numbers = {line.split(maxsplit=1)[-1]: line.split()[0] for line in read_lines(root / "images.txt")}
    boxes, in_train = (_by_picture(root, numbers, *file) for file in (("bounding_boxes", 5), ("train_test_split", 2)))

    def part_files(name: str) -> list[tuple[int, Path]]:
        stem = part_masks / name.partition(".")[0].lstrip("0") / Path(name).stem
        files = [(code, Path(f"{stem}_{x}.png")) for code, merged in enumerate(_MERGED.values(), 1) for x in merged]
        return [(code, path) for code, path in files if path.is_file()]

    def silhouette(name: str) -> Path | None:
        path = silhouettes and (silhouettes / name).with_suffix(".png")
        return path if path and path.is_file() else None

    def merged_parts(name: str, size: Size, picture_name: str) -> np.ndarray:
        codes = np.zeros(size[::-1], np.uint8)
        for code, path in part_files(name):
            codes[read_region(path, size, picture_name)] = code
        return codes

    def views(name: str, size: int) -> Views:
        cutout = cut_out(root / "images" / name, silhouette(name), functools.partial(merged_parts, name))
        return cutout.views([cutout.around(boxes[name].tolist())], size)

    labelled = {name for name in numbers if part_files(name)}
    if not labelled:
        raise InputError(f"{part_masks} has no mask of a listed picture. Expected <class number>/<name>_<part>.png.")
    unlabelled = [name for name in numbers if name not in labelled and silhouette(name)]
    if left_out := len(numbers) - len(labelled) - len(unlabelled):
        warn(f"{left_out} of {len(numbers)} photographs have no mask, and are left out.")
    require_files(root / "images" / name for name in (*labelled, *unlabelled))
    if training := shuffled(name for name in labelled if in_train[name].all()):
        held = max(len(training) // 10, len(training) >= 2)
        ids = {"train": training[held:], "val": training[:held], "test": shuffled(labelled - set(training))}
    else:
        ids = seeded_splits(labelled)  # CUB70 covers only the official test pictures.
    ids["train"] += shuffled(name for name in unlabelled if in_train[name].all())
    return _birds(ids=ids, views=views)


def _by_picture(root: Path, numbers: dict[str, str], table: str, columns: int) -> dict[str, np.ndarray]:
    rows = {f"{row[0]:.0f}": row[1:] for row in read_numbers(root / f"{table}.txt", columns)}
    if missing := [number for number in numbers.values() if number not in rows]:
        raise InputError(f"{root / table}.txt has no line for {missing[0]!r} of images.txt.")
    return {name: rows[number] for name, number in numbers.items()}
