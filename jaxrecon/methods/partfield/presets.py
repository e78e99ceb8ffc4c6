"""A small recipe, tuned on ShapeNetPart's validation objects, and one with more of everything for an accelerator."""

import functools
from collections.abc import Mapping
from typing import Any

from jaxrecon.config import FOR_FAST_STEPS, OptimiserConfig, TrainConfig, changed
from jaxrecon.methods.partfield.method import PartfieldConfig
from jaxrecon.methods.registry import Preset

_SMALL = {
    "steps": 6000,
    "batch_size": 16,
    "optimiser.learning_rate": 1.5e-3,
    "reporting.picture_every": 2000,
    "reporting.save_every": 2000,
    "method.network.encoder": "plain",
    "method.network.encoder_width": 32,
    "method.network.head_width": 64,
    "method.network.decoder_width": 128,
    "method.shape.centred": 2,
    "method.shape.mirrored": 3,
    "method.shape.sides": 12,
    "method.losses.rays": 320,
    "method.losses.search_rays": 64,
}
# Its pictures say little about the azimuth, and legs that may lean early settle as spokes.
_TABLE = {
    "method.shape.mirrors": "xz",
    "method.shape.mirrored": 4,
    "method.stages.turn_from": 0.6,
    "method.losses.late_reach": 1.0,
    "method.losses.tilt": 0.6,
    "method.losses.joints": 0.1,
    "method.losses.thin_emphasis": 1.6,
}
# Both parts lie across the mirror, and a handle is a chain of prisms at all angles.
_MUG = {
    "flip": True,  # There are few mugs to learn from.
    "method.shape.centred": 5,
    "method.shape.mirrored": 0,
    "method.shape.thinnest": 0.045,
    "method.stages.rare_search_from": 1.0,
    "method.losses.late_reach": 1.0,
    "method.losses.tilt": 0.01,
    "method.losses.area": 0.0,
    "method.losses.joints": 0.3,
    "method.losses.part_joints": 1.0,
    "method.losses.thin_emphasis": 2.0,
}
_RECIPES: dict[str, Mapping[str, Any]] = {"table": _TABLE, "lamp": _TABLE, "mug": _MUG}


def _preset(size: Mapping[str, Any], category: str, data: str, out: str) -> TrainConfig:
    optimiser = OptimiserConfig(learning_rate=5e-4, warm_up=0.01, decay="cosine", final_factor=0.02, clip_norm=1.0)
    config = TrainConfig(data=data, out=out, method=PartfieldConfig(), steps=40_000, batch_size=64, optimiser=optimiser)
    return changed(config, {**size, **_RECIPES.get(category, {})})


PRESETS: dict[str, Preset] = {
    "partfield": functools.partial(_preset, {"reporting": FOR_FAST_STEPS}),
    "partfield-small": functools.partial(_preset, _SMALL),
}
