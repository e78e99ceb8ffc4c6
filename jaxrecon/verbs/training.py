"""`jaxrecon train`."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jaxrecon.config import TrainConfig, changed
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
    """A preset's settings for `data`. If `out` holds a run, `steps` and `minutes` are that run's.

    `changes` replaces settings by their dotted names: `{"steps": 500, "method.losses.mask": 0.1}`.
    """
    info = Dataset(data).info
    config = find_preset(name)(info.category, os.fspath(data), os.fspath(out))
    config = dataclasses.replace(config, method=config.method.fitted_to(info))
    kept = run_folder.kept_settings(absolute(out)) if run_folder.is_run(absolute(out)) else {}
    return changed(config, {**kept, **(changes or {})})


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
