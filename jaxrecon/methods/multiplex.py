"""The camera multiplex: candidates that share the circle of azimuths, and a probability for each."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxrecon.config import require
from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.geometry.cameras import ORBIT_DISTANCE, Camera, orbit
from jaxrecon.nn.fields import Mlp, several

_REACH = 0.52  # Of an angle's span, each way. A little over half, so that neighbouring candidates overlap.


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultiplexConfig:
    """The candidate cameras. Angles are in degrees."""

    candidates: int = 6
    elevation: tuple[float, float] = (30.0, 30.0)
    roll: tuple[float, float] = (0.0, 0.0)
    translation_range: tuple[float, float, float] = (0.2, 0.2, 0.0)

    def __post_init__(self) -> None:
        require(self, "candidates", 1)
        require(self, "elevation roll", -180, 180)
        require(self, "translation_range", 0)

    def fitted_to(self, data: DatasetInfo) -> Self:
        """For pictures that may be taken from anywhere, the cameras also tilt, roll and shift."""
        if data.on_ring or self.elevation != MultiplexConfig.elevation:
            return self
        return dataclasses.replace(self, elevation=(-10.0, 50.0), roll=(-30.0, 30.0), translation_range=(0.3, 0.3, 0.3))


class Poses(NamedTuple):
    """Each picture's candidate cameras."""

    cameras: Camera  # With the batch axes [b, candidates].
    logits: Float[Array, "b candidates"]

    def chosen(self, index: Int[Array, " b"] | None = None) -> Camera:
        """One camera for each picture: by default, the most probable."""
        index = self.logits.argmax(-1) if index is None else index
        return jax.tree.map(lambda x: x[jnp.arange(len(x)), index], self.cameras)


def predict_poses(
    config: MultiplexConfig,
    feature: Float[Array, "b c"],
    width: int,
    size: tuple[int, ...],
    may_move: ArrayLike,
    may_shift: ArrayLike,
) -> Poses:
    """Adds its perceptrons to the compact module that calls it."""
    count = config.candidates
    turn, shift = (
        may_move * jnp.tanh(several(Mlp, count, None)(3, width, zero_init=True, name=name)(feature))
        for name in ("rotations", "translations")
    )
    azimuth = 360 / count * (jnp.arange(count) + _REACH * turn[..., 0])
    elevation, roll = (
        np.mean(limits) + _REACH * np.ptp(limits) * turn[..., axis]
        for axis, limits in ((1, config.elevation), (2, config.roll))
    )
    translation = jnp.array([0, 0, ORBIT_DISTANCE]) + jnp.array(config.translation_range) * (shift * may_shift)
    cameras = orbit(azimuth, elevation, roll, size=(size[0], size[1]), translation=translation)
    return Poses(cameras, Mlp(count, width, name="probabilities")(feature))
