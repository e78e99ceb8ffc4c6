"""Regenerates the tables and pictures on rooms in docs/results.md.

Run it again to continue where it stopped. Data, runs and scores that exist are kept.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from tables import markdown

import jaxrecon
from jaxrecon.data.dataset import DESCRIPTION, Dataset
from jaxrecon.data.rooms.split import RoomSplit
from jaxrecon.runtime import split_cpu_into_devices

ROOMS, STEPS, OBJECTS, RESOLUTION = 600, 2000, 100, 128
FITTED_ROOM = "003848"
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "ssr": ("ssr", {}),
    "dual-s3d": ("dual-s3d", {}),
    "without-depth": ("dual-s3d", {"method.encoder.features": "colour"}),
    "without-scan": ("dual-s3d", {"method.encoder.scan": False}),
}
SCORES = {
    "chamfer": ("Chamfer", 2),
    "f_score": ("F-score", 1),
    "chamfer_unaligned": ("Chamfer, unaligned", 2),
    "f_score_unaligned": ("F-score, unaligned", 1),
    "normal_consistency": ("Normal consistency", 3),
    "depth_error": ("Depth error", 3),
    "normal_error": ("Normal error", 1),
    "failed": ("Failed", 0),
}


def prepared(folder: Path, kind: str, **options: Any) -> Path:
    if not (folder / DESCRIPTION).exists():
        jaxrecon.prepare_data(kind, folder, **options)
    return folder


def trained(model: str, data: Path, out: Path, size: str) -> Path:
    preset, changes = MODELS[model]
    if size == "small":
        preset, changes = f"{preset}-small", changes | {"steps": STEPS}
    return jaxrecon.train(jaxrecon.preset(preset, data=data, out=out / size / f"{data.name}-{model}", changes=changes))


def summary(run: Path, constant: bool = False, **options: Any) -> dict[str, Any]:
    path = run / ("constant.json" if constant else "scores.json")
    if not path.exists():
        jaxrecon.evaluate(run, constant=constant, **options).save(path)
    return json.loads(path.read_bytes())["summary"]


def save_views(run: Path, data: Path, name: str, path: Path) -> None:
    """Of the first test room with `name` in its name."""
    rooms = RoomSplit(Dataset(data), "test")
    _, room = rooms.room(next(row for row, own in enumerate(rooms.room_names()) if name in own))
    jaxrecon.load(run).reconstruct(room.observation).sheet(side=256).save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="gets the data, the runs, and <size>/<data>.md and .png")
    parser.add_argument("--front3d", type=Path, help="train dual-s3d on this 3D-FRONT folder, and not on made rooms")
    parser.add_argument("--size", choices=("small", "full"), default="small", help="full needs an accelerator")
    parser.add_argument("--only", choices=MODELS, help="train and score one model, to spread the work over machines")
    options = parser.parse_args()
    out, size = options.out, options.size

    split_cpu_into_devices()
    if options.front3d:
        data = prepared(out / "data/front3d", "front3d", source=options.front3d)
        models, scoring, shown = ["dual-s3d"], {}, FITTED_ROOM
    else:
        data = prepared(out / "data/rooms", "rooms", count=ROOMS)
        models, scoring, shown = list(MODELS), {"limit": OBJECTS, "resolution": RESOLUTION}, ""
    runs = {model: trained(model, data, out, size) for model in ([options.only] if options.only else models)}
    rows = {model: summary(run, **scoring) for model, run in runs.items()}
    if options.only:
        print(rows)
        return
    rows["*mean shape*"] = summary(runs["dual-s3d"], constant=True, **scoring)
    tables = [markdown(SCORES, rows)]
    for grouping in ("by_category", "by_hidden"):
        columns = {name: (f"{name} ({x['count']})", 2) for name, x in rows["dual-s3d"][grouping].items()}
        tables.append(
            markdown(columns, {x: {k: v["chamfer"] for k, v in row[grouping].items()} for x, row in rows.items()})
        )
    print(text := "\n".join(tables))
    (out / size / f"{data.name}.md").write_text(text, encoding="utf-8")
    save_views(runs["dual-s3d"], data, shown, out / size / f"{data.name}.png")


if __name__ == "__main__":
    main()
