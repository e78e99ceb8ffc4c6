"""The settings of a run that every method shares."""

import abc
import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any, Literal, Self

from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.errors import InputError


def require(settings: Any, names: str, least: float, most: float = math.inf) -> None:
    """Refuses any of the space-separated settings that is, or holds, a number outside the closed range."""
    for name in names.split():
        value = getattr(settings, name)
        entries = value if isinstance(value, tuple | list) else [value]
        if not all(isinstance(x, numbers.Real) and least <= float(x) <= most and math.isfinite(x) for x in entries):
            allowed = f"at least {least}" if most == math.inf else f"from {least} to {most}"
            raise InputError(f"The setting {name} must be {allowed}, got {value!r}.")


def changed[Settings](settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """With settings replaced by their dotted names: `{"steps": 500, "method.losses.mask": 0.1}`."""
    for setting, value in changes.items():
        settings = _replace(settings, setting.split("."), value, setting)
    return settings


def _replace(settings: Any, path: list[str], value: Any, setting: str) -> Any:
    names = [field.name for field in dataclasses.fields(settings)] if dataclasses.is_dataclass(settings) else []
    if path[0] not in names:
        raise InputError(
            f"Unknown setting {setting!r}. In place of {path[0]!r} there is: {', '.join(names) or 'nothing'}."
        )
    inner = _replace(getattr(settings, path[0]), path[1:], value, setting) if path[1:] else value
    return dataclasses.replace(settings, **{path[0]: inner})


@dataclasses.dataclass(frozen=True, kw_only=True)
class MethodConfig(abc.ABC):
    """The base of every method's settings."""

    @abc.abstractmethod
    def build(self, data: DatasetInfo) -> Any:
        """The `jaxrecon.methods.Method` with these settings, sized for `data`."""

    def fitted_to(self, data: DatasetInfo) -> Self:
        """A preset's settings, less any assumption that `data` does not meet."""
        return self


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimiserConfig:
    """Adam and its learning rate. Moments in a run are shares of its steps."""

    learning_rate: float = 1e-4
    warm_up: float = 0.0
    """The share of the run over which the rate rises from zero."""
    decay: Literal["drop", "cosine"] = "drop"
    """Whether the rate falls at `drop_at`, or smoothly over the run."""
    drop_at: float = 1.0
    final_factor: float = 0.2
    """What the rate has been multiplied by in the end."""
    drop_again_at: float = 1.0
    """When it is multiplied by that once more."""
    accumulate: int = 1
    """Steps whose gradients are averaged into one update."""
    clip_norm: float = 0.0
    """The largest norm of a gradient. 0 for no limit."""

    def __post_init__(self) -> None:
        require(self, "learning_rate clip_norm drop_at drop_again_at", 0)
        require(self, "accumulate", 1)
        require(self, "warm_up final_factor", 0, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReportingConfig:
    """How often a run writes. These never change what it learns."""

    log_every: int = 50
    """Steps averaged into a line of the logs."""
    picture_every: int = 1000
    """Steps between picture sheets."""
    save_every: int = 1000
    """Steps between checkpoints."""
    keep: int = 2
    """How many of the last checkpoints stay, besides the best."""
    profile_at: int = 0
    """The step after which ten are traced for a profiler. 0 for none."""

    def __post_init__(self) -> None:
        require(self, "log_every picture_every save_every keep", 1)
        require(self, "profile_at", 0)


FOR_FAST_STEPS = ReportingConfig(picture_every=5000, save_every=5000)  # On an accelerator, about a minute.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """Everything that defines a run. Start from `jaxrecon.preset`."""

    data: str
    """A folder made by `jaxrecon data`."""
    out: str
    """The run's folder. If it holds a run with the same settings, that run continues."""
    method: MethodConfig
    steps: int
    """Of all phases together. Stages and the learning rate stretch to fit."""
    minutes: float = 0.0
    """If the steps would take longer, not counting compilation, the run is compressed to fit. 0 for no limit."""
    start_from: str = ""
    """For fine-tuning: a run whose weights, and whose stage, this one starts with."""
    batch_size: int = 32
    """Over all devices together."""
    flip: bool = False
    """Whether half the pictures are mirrored, along with their masks, cameras and truth."""
    seed: int = 0
    optimiser: OptimiserConfig = OptimiserConfig()
    reporting: ReportingConfig = ReportingConfig()

    def __post_init__(self) -> None:
        require(self, "steps batch_size", 1, 2**31 - 1)
        require(self, "minutes", 0)
        require(self, "seed", 0, 2**31 - 1)
        if self.start_from and self.minutes:
            raise InputError("A run that starts from another has no stages left to compress. Give it --steps only.")
