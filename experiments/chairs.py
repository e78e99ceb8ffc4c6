"""The results page: `partonomic-small` on ShapeNetPart's chairs, from the release to scores and a picture sheet.

Run it again to continue where it stopped.
"""

import argparse
from pathlib import Path

import jaxrecon
from jaxrecon.data.dataset import Dataset
from jaxrecon.export.pictures import picture_sheet
from jaxrecon.verbs.training import split_cpu_into_devices


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="the unpacked ShapeNetPart release")
    parser.add_argument("out", type=Path, help="gets data/, run/, the scores and sheet.png")
    options = parser.parse_args()
    data, run = options.out / "data", options.out / "run"

    split_cpu_into_devices()
    if not (data / "dataset.json").exists():
        jaxrecon.prepare_data("shapenetpart", data, source=options.source, category="chair")
    jaxrecon.train(jaxrecon.preset("partonomic-small", data=data, out=run))

    for name, shuffle in (("shuffled", True), ("scores", False)):
        scores = jaxrecon.evaluate(run, shuffle=shuffle)
        scores.save(options.out / f"{name}.json")
        print(scores.summary)
    views = Dataset(data).views("test")
    pictures = [views[row["view"]]["image"] for row in scores.objects[:12]]
    picture_sheet(pictures, jaxrecon.load(run).reconstruct_prepared(pictures)).save(options.out / "sheet.png")


if __name__ == "__main__":
    main()
