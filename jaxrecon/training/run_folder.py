"""A run's folder: its description, which guards against mixing settings, and its checkpoints."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cattrs
import filelock
import jax
import orbax.checkpoint as ocp
from flax import traverse_util

from jaxrecon.config import MethodConfig, TrainConfig
from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.errors import InputError
from jaxrecon.files import is_vacant, read_description, write_description
from jaxrecon.methods import METHODS, Weights, name_of
from jaxrecon.training.step import TrainState

_DESCRIPTION = "run.json"
_FREE_SETTINGS = ("data", "out", "steps", "minutes", "reporting")  # These may change when a run continues.


class Description(NamedTuple):
    """What `run.json` holds."""

    config: TrainConfig
    data: DatasetInfo


def is_run(folder: Path) -> bool:
    """Whether training has started in `folder`."""
    return (folder / _DESCRIPTION).is_file()


def describe(folder: Path) -> Description:
    """Reads a run's settings."""

    def parse(fields: dict[str, Any]) -> Description:
        if fields["method"] not in METHODS:
            raise InputError(f"{folder} needs the method {fields['method']!r}. Import the module that registers it.")
        config = _typed(fields["config"] | {"out": str(folder)}, METHODS[fields["method"]])
        return Description(config, cattrs.structure(fields["data"], DatasetInfo))

    return read_description(folder / _DESCRIPTION, "run", "jaxrecon train", parse)


def kept_settings(folder: Path) -> dict[str, Any]:
    """What a run keeps when a preset continues it: its length, and the defaults of settings that are newer than it."""
    stored = read_description(folder / _DESCRIPTION, "run", "jaxrecon train", lambda fields: _dotted(fields["config"]))
    settings = _dotted(dataclasses.asdict(describe(folder).config))
    return {key: value for key, value in settings.items() if key in ("steps", "minutes") or key not in stored}


def _dotted(settings: dict[str, Any]) -> dict[str, Any]:
    return traverse_util.flatten_dict(settings, sep=".")


def as_stored(config: TrainConfig) -> TrainConfig:
    """The settings as they will read back from `run.json`. Refuses any that would not."""
    try:
        return _typed(dataclasses.asdict(config), type(config.method))
    except cattrs.BaseValidationError as error:
        raise InputError(f"A setting is not of its kind: {'; '.join(cattrs.transform_error(error))}.") from error


def _typed(settings: dict[str, Any], method: type[MethodConfig]) -> TrainConfig:
    converter = cattrs.Converter(forbid_extra_keys=True)
    converter.register_structure_hook_func(
        lambda kind: kind is MethodConfig, lambda x, _: converter.structure(x, method)
    )
    return converter.structure(settings, TrainConfig)


def check_can_train(folder: Path, config: TrainConfig, data: DatasetInfo) -> None:
    """Refuses a folder that holds anything but a run with the same settings and data."""
    if is_vacant(folder):
        return
    if not is_run(folder):
        raise InputError(f"{folder} is not empty and is not a run. Choose another --out.")
    old, new = _identity(*describe(folder)), _identity(config, data)
    changes = [f"  {key}: {old.get(key)} -> {new.get(key)}" for key in old | new if old.get(key) != new.get(key)]
    if changes:
        raise InputError(
            f"{folder} holds a run with other settings. Restore them, or choose another --out.\n" + "\n".join(changes)
        )


def _identity(config: TrainConfig, data: DatasetInfo) -> dict[str, Any]:
    settings = {key: value for key, value in dataclasses.asdict(config).items() if key not in _FREE_SETTINGS}
    return _dotted(settings) | {"method": name_of(config.method), "the data's fingerprint": data.fingerprint}


def record(folder: Path, config: TrainConfig, data: DatasetInfo) -> None:
    """Writes `run.json`."""
    fields = {"method": name_of(config.method), "config": dataclasses.asdict(config), "data": dataclasses.asdict(data)}
    write_description(folder / _DESCRIPTION, fields)


@contextlib.contextmanager
def claim(folder: Path, config: TrainConfig, data: DatasetInfo) -> Iterator[ocp.CheckpointManager]:
    """Keeps other processes out of the folder, records the settings, and yields the checkpoints."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another process is training in {folder}.") from None
    with lock:
        check_can_train(folder, config, data)
        if (done := last_step(folder) or 0) > config.steps:
            raise InputError(f"{folder} has already taken {done} steps, more than the {config.steps} asked for.")
        record(folder, config, data)
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2, cleanup_tmp_directories=True, enable_async_checkpointing=False
        )
        with ocp.CheckpointManager(folder / "checkpoints", options=options) as checkpoints:
            yield checkpoints


def last_step(folder: Path) -> int | None:
    """Of the newest whole checkpoint. Orbax gives one its number as a name only when it is whole."""
    return max((int(path.name) for path in folder.glob("checkpoints/*") if path.name.isdecimal()), default=None)


def _items(state: TrainState) -> dict[str, Any]:
    # Apart, so that reconstruction reads only the first.
    training = {"optimiser": state.optimiser, "memory": state.memory, "step": state.step}
    return {"weights": state.weights._asdict(), "training": training}


def save(checkpoints: ocp.CheckpointManager, state: TrainState) -> None:
    """As NumPy arrays, which load on any devices."""
    items = {name: ocp.args.StandardSave(tree) for name, tree in _items(jax.device_get(state)).items()}
    checkpoints.save(int(state.step), args=ocp.args.Composite(**items))


def restore(checkpoints: ocp.CheckpointManager, like: TrainState) -> TrainState:
    """The newest checkpoint. `like` holds a `ShapeDtypeStruct`, with a sharding, for each array."""
    items = {name: ocp.args.StandardRestore(tree) for name, tree in _items(like).items()}
    step = checkpoints.latest_step()
    with _reading(checkpoints.directory / str(step)):
        restored = checkpoints.restore(step, args=ocp.args.Composite(**items))
    return TrainState(Weights(**restored["weights"]), **restored["training"])


def load_weights(folder: Path) -> tuple[Weights, int]:
    """The newest weights and their step. Changes nothing in the folder, which may be training."""
    step = last_step(folder)
    if step is None:
        raise InputError(f"{folder} has no checkpoint yet.")
    path = folder / "checkpoints" / str(step)
    with _reading(path), ocp.PyTreeCheckpointer() as checkpointer:
        return Weights(**checkpointer.restore(path / "weights")), step


@contextlib.contextmanager
def _reading(checkpoint: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax raises a plain Exception for a damaged array.
        cause = str(error).partition("\n")[0][:200]
        raise InputError(
            f"Cannot read {checkpoint} ({cause}). Move it away to use the checkpoint before it."
        ) from error
