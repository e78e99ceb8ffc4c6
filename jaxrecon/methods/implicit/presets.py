"""The recipes of Dual-S3D and of SSR, and a small twin of each for two CPU cores."""

import dataclasses
import functools

from jaxrecon.config import OptimiserConfig, TrainConfig
from jaxrecon.methods.implicit.method import ImplicitConfig
from jaxrecon.methods.implicit.settings import DecoderConfig, EncoderConfig, LossConfig
from jaxrecon.methods.registry import Preset
from jaxrecon.render import BoxBound

_BATCH, _ACCUMULATED = 12, 8
_EPOCH = 40_557 // _BATCH  # Of 3D-FRONT.


def dual_s3d(category: str, data: str, out: str) -> TrainConfig:
    """From scratch: the authors' first weights, MambaVision-B's, are under a non-commercial licence."""
    optimiser = OptimiserConfig(learning_rate=6e-5, drop_at=700 / 800, clip_norm=0.7, accumulate=_ACCUMULATED)
    return TrainConfig(
        data=data,
        out=out,
        method=ImplicitConfig(),
        steps=800 * _EPOCH,
        batch_size=_BATCH,
        seed=1029,
        optimiser=optimiser,
    )


def ssr(category: str, data: str, out: str) -> TrainConfig:
    """From an ImageNet ResNet-34."""
    encoder = EncoderConfig(
        kind="resnet", blocks=(3, 4), region_blocks=(2, 2, 2, 2), pretrained="timm/resnet34.tv_in1k"
    )
    dual = dual_s3d(category, data, out)
    return dataclasses.replace(
        dual,
        method=ImplicitConfig(encoder=encoder, losses=LossConfig(ramp=(150 / 400, 300 / 400))),
        steps=400 * _EPOCH,
        optimiser=dataclasses.replace(dual.optimiser, learning_rate=1e-3, drop_at=330 / 400, drop_again_at=370 / 400),
    )


def small(encoder: EncoderConfig, category: str, data: str, out: str) -> TrainConfig:
    """Tuned on generated validation rooms."""
    method = ImplicitConfig(
        encoder=dataclasses.replace(
            encoder, picture=(64, 64), crop=True, width=12, blocks=(1, 1), region=16, code_size=32, detail=8
        ),
        decoder=DecoderConfig(width=64, layers=5, octaves=5, view_dependent=False, colour_reads_pixels=True, beta=0.02),
        sampler=BoxBound(per_round=24, rounds=2, final=12, extra=4, bisections=6),
        losses=LossConfig(
            rays=24,
            surface_points=768,
            cube_points=128,
            smoothness=0.0,
            depth=0.02,
            normal=0.002,
            colour=0.03,
            ramp=(0.5, 0.6),
        ),
    )
    optimiser = OptimiserConfig(learning_rate=3e-3, warm_up=0.02, decay="cosine", final_factor=0.02, clip_norm=0.7)
    return TrainConfig(data=data, out=out, method=method, steps=4000, batch_size=8, optimiser=optimiser)


_SMALL_DUAL = EncoderConfig(
    region_blocks=(2, 2), depth_width=4, windows=(8, 4), heads=2, layer_scale=0.5, drop_rate=0.0
)
PRESETS: dict[str, Preset] = {
    "dual-s3d": dual_s3d,
    "dual-s3d-small": functools.partial(small, _SMALL_DUAL),
    "ssr": ssr,
    "ssr-small": functools.partial(small, EncoderConfig(kind="resnet", region_blocks=(1, 1, 1, 1))),
}
