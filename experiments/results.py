"""Regenerates the tables and pictures of docs/results.md, from ShapeNetPart's release to Markdown.

Run it again to continue where it stopped. Data, runs and scores that exist are kept.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from tables import markdown

import jaxrecon
from jaxrecon.data.dataset import DESCRIPTION, Dataset
from jaxrecon.export.pictures import picture_sheet
from jaxrecon.runtime import split_cpu_into_devices

# Steps of the small presets. The full ones take their own.
CATEGORY_STEPS = {"airplane": 4000, "car": 4000, "chair": 4000, "lamp": 8000, "table": 4000}
PARTFIELD_STEPS = {"chair": 6000, "table": 4000, "mug": 6000}
COMPARED_STEPS, BIRD_STEPS = 1500, 3000
MODELS = ("unicorn", "ast", "base", "deform", "partonomic")
SUPERVISION = ("pictures", "masks", "parts", "3d")
SCORES = {
    "chamfer_l1": ("Chamfer-L1", 3),
    "chamfer_l1_no_icp": ("Without ICP", 3),
    "f_score": ("F-score", 3),
    "part_chamfer_l1": ("Part Chamfer-L1", 3),
    "released_part_chamfer_l1": ("Released formula", 3),
    "part_accuracy": ("Part accuracy", 3),
    "part_miou": ("Part mIoU", 3),
    "azimuth_error_median": ("Azimuth error", 1),
}
POSES = {f"{x}_error_median": (f"{x.title()} error", 1) for x in ("azimuth", "elevation", "roll")}


class Run(NamedTuple):
    """A row of a table."""

    category: str
    preset: str = "partonomic"
    supervision: str = "parts"
    steps: int = COMPARED_STEPS

    @property
    def name(self) -> str:
        return "-".join(str(field) for field in self if field)


CATEGORIES = {category: Run(category, steps=steps) for category, steps in CATEGORY_STEPS.items()}
SOLIDS = {category: Run(category, "partfield", steps=steps) for category, steps in PARTFIELD_STEPS.items()}
BOTH_METHODS = [CATEGORIES["chair"], SOLIDS["chair"], CATEGORIES["table"], SOLIDS["table"], SOLIDS["mug"]]
TABLES = {
    "categories": CATEGORIES,
    "models": {model: Run("chair", model) for model in MODELS},
    "supervision": {kind: Run("chair", supervision=kind) for kind in SUPERVISION},
    "partfield": {f"{run.category}, {run.preset}": run for run in BOTH_METHODS},
    "chairs": {run.preset: run for run in BOTH_METHODS[:2]},
    "birds": {"bird": Run("bird", steps=BIRD_STEPS)},
}


class Study(NamedTuple):
    """Where everything lies, and at which size it is trained."""

    source: Path
    out: Path
    full: bool
    minutes: float = 0.0

    def data(self, category: str) -> Path:
        folder = self.out / "data" / category
        if not (folder / DESCRIPTION).exists():
            kind, source = ("procedural", None) if category == "bird" else ("shapenetpart", self.source)
            jaxrecon.prepare_data(kind, folder, source=source, category=category)
        return folder

    def folder(self, run: Run) -> Path:
        return self.out / "full" / run._replace(steps=0).name if self.full else self.out / "small" / run.name

    def train(self, run: Run) -> Path:
        changes: dict[str, Any] = {"minutes": self.minutes} if self.full else {"steps": run.steps}
        if run.supervision != "parts":
            changes["method.supervision"] = run.supervision
        preset = run.preset if self.full else f"{run.preset}-small"
        return jaxrecon.train(
            jaxrecon.preset(preset, data=self.data(run.category), out=self.folder(run), changes=changes)
        )

    def scores(self, run: Run, constant: bool = False) -> dict[str, Any]:
        path = self.out / "constant" / f"{run.category}.json" if constant else self.folder(run) / "scores.json"
        if not path.exists():
            jaxrecon.evaluate(self.train(run), constant=constant).save(path)
        return json.loads(path.read_bytes())

    def table(self, runs: dict[str, Run]) -> str:
        """With the constant shape's row for each category, and for the five categories their means."""
        columns, rows = SCORES | (POSES if "bird" in runs else {}), {}
        own = {label: self.scores(run)["summary"] for label, run in runs.items()}
        constants = {run.category: self.scores(run, constant=True)["summary"] for run in runs.values()}
        for category, constant in constants.items():
            rows |= {label: own[label] for label, run in runs.items() if run.category == category}
            rows[f"{category}, *constant*" if len(constants) > 1 else "*constant*"] = constant
        if runs is CATEGORIES:
            rows |= {"**mean**": _mean(own), "**mean**, *constant*": _mean(constants)}
        return markdown(columns, rows)

    def picture(self, runs: dict[str, Run], count: int = 5) -> Image.Image:
        """A column for each run, with the first test objects: the input, its parts, and its parts from elsewhere."""
        columns = []
        for run in runs.values():
            views = Dataset(self.data(run.category)).views("test")
            pictures = [views[row["view"]]["image"] for row in self.scores(run)["objects"][:count]]
            sheet = picture_sheet(pictures, jaxrecon.load(self.folder(run)).reconstruct_prepared(pictures))
            image, _, parts, _, other = np.hsplit(np.asarray(sheet)[16:-16], 5)
            columns.append(np.pad(np.hstack([image, parts, other]), ((24, 0), (0, 24), (0, 0)), constant_values=255))
        picture = Image.fromarray(np.hstack(columns))
        for index, label in enumerate(runs):
            ImageDraw.Draw(picture).text(
                ((index + 0.5) * columns[0].shape[1], 2), label, "black", anchor="ma", font_size=20
            )
        return picture


def _mean(summaries: dict[str, dict[str, Any]]) -> dict[str, float]:
    return {key: statistics.fmean(x[key] for x in summaries.values()) for key in SCORES if key not in POSES}


def main() -> None:
    runs = {run.name: run for table in TABLES.values() for run in table.values()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the unpacked ShapeNetPart release")
    parser.add_argument("out", type=Path, help="gets the data, the runs, and <size>/<table>.md and .png")
    parser.add_argument("--size", choices=("small", "full"), default="small", help="full needs an accelerator")
    parser.add_argument("--minutes", type=float, default=0.0, help="at full size: compress each run to so many")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--only", choices=runs, help="train and score one run, to spread the work over machines")
    options = parser.parse_args()
    study = Study(options.source, options.out, options.size == "full", options.minutes)

    split_cpu_into_devices()
    if options.only:
        print(study.scores(runs[options.only])["summary"])
        return
    for name in options.tables:
        print(table := study.table(TABLES[name]))
        (options.out / options.size / f"{name}.md").write_text(table, encoding="utf-8")
        study.picture(TABLES[name]).save(options.out / options.size / f"{name}.png")


if __name__ == "__main__":
    main()
