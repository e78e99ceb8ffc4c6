"""Single-image 3D reconstruction with named parts, in JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrecon.benchmark.suite import bench as bench
    from jaxrecon.config import TrainConfig as TrainConfig
    from jaxrecon.editing import interpolate as interpolate
    from jaxrecon.editing import resize_part as resize_part
    from jaxrecon.editing import take_part as take_part
    from jaxrecon.errors import InputError as InputError
    from jaxrecon.errors import TrainingError as TrainingError
    from jaxrecon.observation import Observation as Observation
    from jaxrecon.observation import ObservedObject as ObservedObject
    from jaxrecon.verbs.demonstration import demo as demo
    from jaxrecon.verbs.evaluating import evaluate as evaluate
    from jaxrecon.verbs.model import Model as Model
    from jaxrecon.verbs.model import Reconstruction as Reconstruction
    from jaxrecon.verbs.model import load as load
    from jaxrecon.verbs.preparing import prepare_data as prepare_data
    from jaxrecon.verbs.reconstructing import reconstruct as reconstruct
    from jaxrecon.verbs.reporting import report as report
    from jaxrecon.verbs.scenes import Scene as Scene
    from jaxrecon.verbs.scoring import score as score
    from jaxrecon.verbs.training import preset as preset
    from jaxrecon.verbs.training import train as train

# Imported on first use, so that `--help` and the renderer do not wait for tfds and orbax.
_HOMES = {
    "InputError": "errors",
    "Model": "verbs.model",
    "Observation": "observation",
    "ObservedObject": "observation",
    "Reconstruction": "verbs.model",
    "Scene": "verbs.scenes",
    "TrainConfig": "config",
    "TrainingError": "errors",
    "bench": "benchmark.suite",
    "demo": "verbs.demonstration",
    "evaluate": "verbs.evaluating",
    "interpolate": "editing",
    "load": "verbs.model",
    "prepare_data": "verbs.preparing",
    "preset": "verbs.training",
    "reconstruct": "verbs.reconstructing",
    "report": "verbs.reporting",
    "resize_part": "editing",
    "score": "verbs.scoring",
    "take_part": "editing",
    "train": "verbs.training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("geometry", "methods", "render"):
        return importlib.import_module(f"jaxrecon.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxrecon' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxrecon.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
