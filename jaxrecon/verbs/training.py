"""`jaxrecon train`."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jaxrecon.config import TrainConfig
from jaxrecon.data.dataset import Dataset
from jaxrecon.errors import InputError
from jaxrecon.files import PathLike, absolute
from jaxrecon.methods import PRESETS
from jaxrecon.methods.registry import Preset
from jaxrecon.parallel import usable_cores
from jaxrecon.training import loop, run_folder

_MOST_CPU_DEVICES = 4  # Each repeats the optimiser's work.


def find_preset(name: str) -> Preset:
    """The function that makes a preset's settings."""
    if name not in PRESETS:
        raise InputError(f"Unknown preset {name!r}. Choose one of: {', '.join(PRESETS)}.")
    return PRESETS[name]


def preset(name: str, *, data: PathLike, out: PathLike, changes: Mapping[str, Any] | None = None) -> TrainConfig:
    """A preset's settings for the category of `data`. If `out` holds a run, `steps` is that run's.

    `changes` replaces settings by their dotted names: `{"steps": 500, "method.losses.mask": 0.1}`.
    """
    config = find_preset(name)(Dataset(data).info.category, os.fspath(data), os.fspath(out))
    if run_folder.is_run(absolute(out)):
        config = dataclasses.replace(config, steps=run_folder.describe(absolute(out)).config.steps)
    for setting, value in (changes or {}).items():
        config = _replace(config, setting.split("."), value, setting)
    return config


def _replace(settings: Any, path: list[str], value: Any, setting: str) -> Any:
    names = [field.name for field in dataclasses.fields(settings)] if dataclasses.is_dataclass(settings) else []
    if path[0] not in names:
        raise InputError(
            f"Unknown setting {setting!r}. In place of {path[0]!r} there is: {', '.join(names) or 'nothing'}."
        )
    inner = _replace(getattr(settings, path[0]), path[1:], value, setting) if path[1:] else value
    return dataclasses.replace(settings, **{path[0]: inner})


def train(config: TrainConfig) -> Path:
    """Trains, or continues the run in `config.out`, and returns its folder."""
    split_cpu_into_devices()
    return loop.train(config)


def split_cpu_into_devices() -> None:
    """Asks JAX for a CPU device a core, unless the user has chosen a number or JAX has started.

    One device rasterizes its pictures in turn, which leaves the other cores idle.
    """
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", min(usable_cores(), _MOST_CPU_DEVICES))
