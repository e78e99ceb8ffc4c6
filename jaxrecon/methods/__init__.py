"""The families of method, and the interface through which everything else uses them."""

from jaxrecon.methods.interface import DEVICE_AXIS, Method, Outcome, Step, Weights
from jaxrecon.methods.partonomic import presets as _partonomic
from jaxrecon.methods.registry import METHODS, PRESETS, name_of, register

register("partonomic", _partonomic.PartonomicConfig, _partonomic.PRESETS)

__all__ = ["DEVICE_AXIS", "METHODS", "PRESETS", "Method", "Outcome", "Step", "Weights", "name_of", "register"]
