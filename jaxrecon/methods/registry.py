"""Finds methods and presets by name."""

from collections.abc import Callable

from jaxrecon.config import MethodConfig, TrainConfig
from jaxrecon.errors import InputError

type Preset = Callable[[str, str, str], TrainConfig]  # From the data's category, its folder and the run's.

METHODS: dict[str, type[MethodConfig]] = {}
PRESETS: dict[str, Preset] = {}


def register(name: str, settings: type[MethodConfig], presets: dict[str, Preset] | None = None) -> None:
    """Makes a method known under the name that its runs will record."""
    METHODS[name] = settings
    PRESETS.update(presets or {})


def name_of(settings: MethodConfig) -> str:
    """The name that a method's settings were registered under."""
    for name, kind in METHODS.items():
        if type(settings) is kind:
            return name
    raise InputError(f"{type(settings).__name__} is not a known method. Call jaxrecon.methods.register first.")
