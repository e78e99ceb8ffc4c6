"""The full model's steps against a count by hand of the multiply-adds that the paper's layers need."""

import jax
import numpy as np
import pytest

import jaxrecon
from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.methods.partonomic.method import PartonomicConfig
from jaxrecon.nn.vgg import random_vgg
from jaxrecon.training.step import initial_state, packed, parallel_step


def conv(side, before, after, size=3, stride=1):
    """On a square input. Like XLA, it does not count the taps that fall on padding."""
    taps = np.arange(0, side, stride)[:, None] + np.arange(size) - size // 2
    return int(((taps >= 0) & (taps < side)).sum()) ** 2 * before * after


def decoder(queries, pixels=4096, width=128):
    projections = (2 * pixels + 6 * queries) * width**2
    return projections + 2 * queries * (pixels + queries) * width + 8 * queries * width**2


STAGES = ((16, 64), (8, 128), (4, 256))
RESNET = conv(64, 3, 64, 7, 2) + 4 * conv(16, 64, 64)
RESNET += sum(conv(s, c, 2 * c, 3, 2) + conv(s, c, 2 * c, 1, 2) + 3 * conv(s // 2, 2 * c, 2 * c) for s, c in STAGES)
UNET = conv(64, 3, 32) + conv(64, 32, 128, 1)
UNET += sum(
    conv(s // 2, c, 2 * c) + s * s * 2 * c * c + conv(s, 2 * c, c) for s, c in ((64 >> i, 32 << i) for i in range(4))
)
VGG = (
    conv(64, 3, 64)
    + conv(64, 64, 64)
    + conv(32, 64, 128)
    + conv(32, 128, 128)
    + conv(16, 128, 256)
    + 2 * conv(16, 256, 256)
)
SHAPE = RESNET + decoder(4) + 2 * 162 * 2 * 512**2 + 4 * 642 * 2 * 128**2
TEXTURE = decoder(1024) + 1024 * 4 * 128**2 + conv(64, 32, 16) + conv(64, 16, 3)
OBJECT = SHAPE + TEXTURE + UNET + RESNET  # The last is the scale's.
# A trained network costs three forward passes. A render costs VGG two, and its target one.
OWN = 3 * OBJECT + RESNET + 3 * VGG
BY_HAND = {
    "pose": OBJECT + 3 * RESNET + (6 * 2 + 1) * VGG,
    "3d": OWN,
    # Each swap needs the neighbour's scale and pose, and one of them its shape and the other its texture.
    "3d_swap": OWN + 2 * (UNET + 2 * RESNET + 3 * VGG) + SHAPE + TEXTURE,
}


@pytest.mark.slow
@pytest.mark.parametrize("phase", BY_HAND)
def test_a_step_does_no_more_than_the_paper_needs(phase):
    info = DatasetInfo(
        kind="", category="chair", part_names=tuple("abcd"), image_size=64, objects={}, views={}, fingerprint=""
    )
    config = jaxrecon.TrainConfig(data="", out="", method=PartonomicConfig(), steps=100, batch_size=2)
    method = config.method.build(info)
    state = jax.eval_shape(lambda: packed(initial_state(method, config)))
    vgg = {name: x.T for name, x in random_vgg().items()}
    batch = {name: np.zeros((1, 2, 64, 64, 3 if name == "image" else 1), np.uint8) for name in method.inputs}
    counted = parallel_step(method, config, jax.devices()[:1]).lower(phase, state, vgg, batch).cost_analysis()["flops"]
    ratio = counted / (2 * config.batch_size * BY_HAND[phase])
    assert 0.9 < ratio < 1.25
