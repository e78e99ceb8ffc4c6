"""The families of method, and the interface through which everything else uses them."""

from jaxrecon.methods.implicit import presets as _implicit
from jaxrecon.methods.interface import DEVICE_AXIS, Method, Outcome, RoomMethod, Solids, Step, Trainable, Weights
from jaxrecon.methods.partfield import presets as _partfield
from jaxrecon.methods.partonomic import presets as _partonomic
from jaxrecon.methods.registry import METHODS, PRESETS, name_of, register

register("partonomic", _partonomic.PartonomicConfig, _partonomic.PRESETS)
register("partfield", _partfield.PartfieldConfig, _partfield.PRESETS)
register("implicit", _implicit.ImplicitConfig, _implicit.PRESETS)

__all__ = [
    "DEVICE_AXIS",
    "METHODS",
    "PRESETS",
    "Method",
    "Outcome",
    "RoomMethod",
    "Solids",
    "Step",
    "Trainable",
    "Weights",
    "name_of",
    "register",
]
