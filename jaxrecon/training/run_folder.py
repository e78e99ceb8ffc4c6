"""A run's folder: its description, which guards against mixing settings, and its lock."""

import contextlib
import dataclasses
import importlib.metadata
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cattrs
import filelock
from flax import traverse_util

from jaxrecon.config import MethodConfig, TrainConfig
from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.errors import InputError
from jaxrecon.files import is_vacant, read_description, write_description
from jaxrecon.methods import METHODS, name_of
from jaxrecon.training import checkpoints

_DESCRIPTION = "run.json"
_FREE_SETTINGS = (
    "data",
    "out",
    "steps",
    "minutes",
    "start_from",
    "reporting",
)  # These may change when a run continues.
_KEPT_SETTINGS = ("steps", "minutes", "start_from")
_LIBRARIES = ("jaxrecon", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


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
    """What a run keeps when a preset continues it: its length and start, and the defaults of newer settings."""
    stored = read_description(folder / _DESCRIPTION, "run", "jaxrecon train", lambda fields: _dotted(fields["config"]))
    settings = _dotted(dataclasses.asdict(describe(folder).config))
    return {key: value for key, value in settings.items() if key in _KEPT_SETTINGS or key not in stored}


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
    if checkpoints.steps_in(folder) and config.start_from and not describe(folder).config.start_from:
        changes.append(f"  start_from: nothing -> {config.start_from}")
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
    versions = {"python": platform.python_version()} | {name: importlib.metadata.version(name) for name in _LIBRARIES}
    write_description(folder / _DESCRIPTION, fields | {"versions": versions})


@contextlib.contextmanager
def claim(folder: Path, config: TrainConfig, data: DatasetInfo) -> Iterator[None]:
    """Keeps other processes out of the folder, and records the settings."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another process is training in {folder}.") from None
    with lock:
        check_can_train(folder, config, data)
        if (done := max(checkpoints.steps_in(folder), default=0)) > config.steps:
            raise InputError(f"{folder} has already taken {done} steps, more than the {config.steps} asked for.")
        record(folder, config, data)
        yield
