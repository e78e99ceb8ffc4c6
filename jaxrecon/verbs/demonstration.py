"""`jaxrecon demo`."""

import sys

from jaxrecon.data.dataset import DESCRIPTION, Dataset
from jaxrecon.errors import InputError
from jaxrecon.export.pictures import picture_sheet
from jaxrecon.files import PathLike, absolute, is_vacant
from jaxrecon.runtime import split_cpu_into_devices
from jaxrecon.verbs.evaluating import Evaluation, evaluate
from jaxrecon.verbs.model import load
from jaxrecon.verbs.preparing import prepare_data
from jaxrecon.verbs.reporting import report
from jaxrecon.verbs.training import preset, train

_MARKER = ".jaxrecon-demo"
_TRAINING_CHAIRS = 64
_CHANGES = {
    "method.pose.known": True,
    "method.stages.milestones": (0.1, 0.2, 0.35),
    "method.losses.shape_swap": 0.0,
    "optimiser.learning_rate": 2e-3,
}


def demo(out: PathLike = "jaxrecon-demo", steps: int = 800) -> Evaluation:
    """Makes chairs, trains on them, and writes GLBs, scores and `report.html` for chairs it has not seen."""
    folder = absolute(out)
    data, run = folder / "data", folder / "run"
    if not (is_vacant(folder) or (folder / _MARKER).exists()):
        raise InputError(f"{folder} is not empty, and is not an earlier demo. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    split_cpu_into_devices()
    if not (data / DESCRIPTION).is_file():
        prepare_data("procedural", data, category="chair", count=_TRAINING_CHAIRS)
    print("To finish in minutes, the demo trains with the generator's cameras. `train` learns them.", file=sys.stderr)
    train(preset("partonomic-small", data=data, out=run, changes=_CHANGES | {"steps": steps}))

    scores = evaluate(run)
    scores.save(folder / "scores.json")
    views = Dataset(data).views("test")
    pictures = [views[row["view"]]["image"] for row in scores.objects]
    results = load(run).reconstruct_prepared(pictures)
    for row, result in zip(scores.objects, results, strict=True):
        result.save(folder / "meshes" / f"{row['id']}.glb")
    picture_sheet(pictures, results).save(folder / "sheet.png")
    report(run, out=folder / "report.html")
    return scores
