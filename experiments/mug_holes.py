"""Counts the pictures of mugs whose handle comes out with its hole in the right place.

A picture counts if its mask encloses at least four pixels of background that touch the handle. The reconstruction is
drawn from its own camera, so each pixel is the ray through the same place of the true mug. It passes if most rays
through the true hole miss it, most rays through the true handle hit it, and its outline is closed round that hole.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import ndimage

import jaxrecon
from jaxrecon.data.dataset import Dataset
from jaxrecon.evaluation.masks import drawn_parts
from jaxrecon.export.pictures import picture_sheet

LEAST_PIXELS = 4


def hole_in(mask: np.ndarray, handle: np.ndarray) -> np.ndarray:
    """The largest enclosed patch of background that touches the handle. Empty if none does."""
    patches, count = ndimage.label(ndimage.binary_fill_holes(mask) & ~mask)
    touching = (patches == x for x in range(1, count + 1) if (ndimage.binary_dilation(handle) & (patches == x)).any())
    return max(touching, key=np.sum, default=np.zeros_like(mask))


def count_holes(run: Path, split: str = "test", sheet: Path | None = None) -> dict[str, float]:
    model, found = jaxrecon.load(run), []
    for view in Dataset(model.config.data).views(split):
        mask = view["mask"][..., 0] > 127
        handle = mask & (view["parts"][..., 0] == 1 + model.data.part_names.index("handle"))
        if (hole := hole_in(mask, handle)).sum() >= LEAST_PIXELS:
            found.append((view, handle, hole))
    pictures = [view["image"] for view, _, _ in found]
    meshes, by_mug = model.reconstruct_prepared(pictures), {}
    for (view, handle, hole), mesh in zip(found, meshes, strict=True):
        drawn = drawn_parts(mesh, len(hole))
        hit = np.zeros_like(hole) if drawn is None else drawn > 0
        through = ndimage.binary_fill_holes(hit) & ~hit
        passes = through[hole].mean() > 0.5 and hit[handle].mean() > 0.5
        by_mug.setdefault(view["object_ids"][0], []).append(passes)
    if sheet:
        picture_sheet(pictures[:: len(found) // 8][:8], meshes[:: len(found) // 8][:8]).save(sheet)
    return {
        "pictures": len(found),
        "share of pictures": float(np.concatenate(list(by_mug.values())).mean()),
        "mugs": len(by_mug),
        "share of mugs, in most of their pictures": float(np.mean([np.mean(x) > 0.5 for x in by_mug.values()])),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="trained on mugs")
    parser.add_argument("--split", default="test")
    parser.add_argument("--sheet", type=Path, help="gets a picture of eight of them")
    print(count_holes(**vars(parser.parse_args())))
