"""`jaxrecon train`."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrecon.config import TrainConfig, changed
from jaxrecon.data.dataset import Dataset
from jaxrecon.errors import InputError
from jaxrecon.files import PathLike, absolute
from jaxrecon.methods import PRESETS
from jaxrecon.methods.registry import Preset
from jaxrecon.runtime import keep_compiled_code, keep_scratch_memory, split_cpu_into_devices
from jaxrecon.training import loop, run_folder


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
    keep_compiled_code()
    keep_scratch_memory()
    return loop.train(config)
