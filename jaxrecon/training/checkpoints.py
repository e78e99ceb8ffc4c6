"""A run's orbax checkpoints. They hold NumPy arrays, which load on any devices."""

import contextlib
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from jaxrecon.errors import InputError, warn
from jaxrecon.methods import Weights
from jaxrecon.training.step import TrainState

type Choice = Literal["newest", "best"] | int

_FOLDER = "checkpoints"


def steps_in(run: Path) -> list[int]:
    """Newest first. Orbax gives a checkpoint its number as a name only when it is whole."""
    return sorted((int(path.name) for path in run.glob(f"{_FOLDER}/*") if path.name.isdecimal()), reverse=True)


def load_weights(run: Path, choice: Choice = "newest") -> tuple[Weights, int]:
    """With their step. Changes nothing in the folder, which may be training."""
    steps = steps_in(run)
    if not steps:
        raise InputError(f"{run} has no checkpoint yet.")
    if choice == "best":
        options = ocp.CheckpointManagerOptions(read_only=True, best_fn=_score, multiprocessing_options=_alone())
        with ocp.CheckpointManager(run / _FOLDER, options=options) as manager:
            steps = [manager.best_step() or steps[0]]
    elif choice != "newest":
        if choice not in steps:
            raise InputError(f"{run} has no checkpoint {choice}. Choose newest, best, or one of the steps {steps}.")
        steps = [choice]
    return _first_readable(run, steps, lambda path: Weights(**_read(path / "weights")))


def restore(run: Path, like: TrainState) -> TrainState:
    """The newest state that can be read. Any newer ones are moved to `damaged/`, to make way."""
    blank = _items(jax.tree.map(lambda x: np.empty(x.shape, x.dtype), like))
    items, step = _first_readable(run, steps_in(run), lambda path: {x: _read(path / x, blank[x]) for x in blank})
    for newer in (x for x in steps_in(run) if x > step):
        (run / "damaged").mkdir(exist_ok=True)
        (run / _FOLDER / str(newer)).rename(Path(tempfile.mkdtemp(dir=run / "damaged"), str(newer)))
    return TrainState(Weights(**items["weights"]), **items["training"])


@contextlib.contextmanager
def saver(run: Path, keep: int) -> Iterator[Callable[[TrainState, float | None], None]]:
    """Yields `save(state, validation score)`, which writes in the background. Keeps the best and the last `keep`."""
    best = policies.BestN(get_metric_fn=_score, n=1, keep_checkpoints_without_metrics=False)
    options = ocp.CheckpointManagerOptions(
        best_fn=_score,
        preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(keep), best]),
        multiprocessing_options=_alone(),
        # These are renamed before they are deleted, so that a kill leaves no half of a checkpoint under its number.
        todelete_subdir=".old",
        create=False,
    )
    folder = run / _FOLDER
    folder.mkdir(exist_ok=True)
    _sweep(folder, "*.orbax-checkpoint-tmp*")
    manager = ocp.CheckpointManager(folder, options=options)

    def save(state: TrainState, score: float | None) -> None:
        items = {name: ocp.args.StandardSave(tree) for name, tree in _items(state).items()}
        with _writing(run):
            manager.wait_until_finished()
            _sweep(folder, ".old")
            metrics = {} if score is None else {"validation": score}
            manager.save(int(state.step), args=ocp.args.Composite(**items), metrics=metrics, force=True)

    try:
        yield save
    finally:
        with _writing(run):
            manager.close()
        _sweep(folder, ".old")


def _sweep(folder: Path, pattern: str) -> None:
    for path in folder.glob(pattern):
        shutil.rmtree(path)


def _alone() -> Any:
    """Orbax would otherwise wait for the other processes."""
    own = jax.process_index()
    return ocp.options.MultiprocessingOptions(own, {own}, f"process-{own}")


def _score(metrics: Any) -> float:
    return metrics.get("validation", -math.inf)


def _items(state: TrainState) -> dict[str, Any]:
    # Apart, so that reconstruction reads only the first.
    training = {"optimiser": state.optimiser, "memory": state.memory, "step": state.step}
    return {"weights": state.weights._asdict(), "training": training}


def _read(path: Path, like: Any = None) -> Any:
    with ocp.Checkpointer(ocp.StandardCheckpointHandler(), multiprocessing_options=_alone()) as reader:
        return reader.restore(path, like)


def _first_readable[Content](run: Path, steps: list[int], read: Callable[[Path], Content]) -> tuple[Content, int]:
    complaints = []
    for step in steps:
        try:
            content = read(run / _FOLDER / str(step))
        except Exception as error:  # Orbax raises a plain Exception for a damaged array.
            complaints.append(f"Cannot read {run / _FOLDER / str(step)} ({_cause(error)}).")
        else:
            if complaints:
                warn(" ".join([*complaints, f"Using step {step}."]))
            return content, step
    raise InputError(" ".join(complaints))


@contextlib.contextmanager
def _writing(run: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # TensorStore reports a full disk as a ValueError.
        raise OSError(f"Cannot save a checkpoint in {run} ({_cause(error)}). The earlier ones are kept.") from error


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(" [source locations")[0][-300:]
