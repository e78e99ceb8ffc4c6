"""The network from a picture to prisms and candidate poses."""

import functools
import itertools
import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxrecon.geometry.prisms import Prisms
from jaxrecon.methods.interface import DEVICE_AXIS
from jaxrecon.methods.multiplex import MultiplexConfig, Poses, predict_poses
from jaxrecon.methods.partfield.settings import NetworkConfig, ShapeConfig, StageConfig
from jaxrecon.nn.encoders import PlainEncoder, ResNet, mean_colour_logits
from jaxrecon.nn.fields import Mlp, keep_first

_NUMBERS = 11  # Of a prism: its centre, sizes and rotation, its roundness and its opacity.
_LARGEST_HALF = 0.6


class Assembly(NamedTuple):
    """A batch of predicted objects, in the category's own frame. Each part has as many prisms, one after another."""

    prisms: Prisms
    opacity: Float[Array, "b k"]
    colours: Float[Array, "b k 3"]
    probes: Float[Array, "b k 6 3"]  # The middles of the sides of each prism's box.
    presence: Float[Array, "b parts"]  # Logits of whether the object has each part.
    code: Float[Array, "b c"]
    area: Float[Array, " b"]
    tilt: Float[Array, " b"]


class _Copies(NamedTuple):
    """How a part's prisms follow from those that are predicted."""

    source: Int[np.ndarray, " k"]
    signs: Float[np.ndarray, "k 3"]
    may_shift: Float[np.ndarray, "predicted 3"]
    may_turn: Float[np.ndarray, "predicted 3"]


@functools.cache
def _copies(shape: ShapeConfig) -> _Copies:
    axes = ["xyz".index(axis) for axis in shape.mirrors.replace("none", "")]
    # With two mirrors, a rail may lie across one of them only.
    anywhere = itertools.cycle([[], axes[:1], axes[1:]] if len(axes) == 2 else [[]])
    across = [axes] * shape.centred + list(itertools.islice(anywhere, shape.mirrored))
    copies = [
        (index, signs)
        for index, own in enumerate(across)
        for signs in itertools.product(*((1, -1) if x in axes and x not in own else (1,) for x in range(3)))
    ]
    return _Copies(
        np.array([index for index, _ in copies]),
        np.float32([signs for _, signs in copies]),
        np.float32([[x not in own for x in range(3)] for own in across]),
        np.float32([[set(own) <= {x} for x in range(3)] for own in across]),
    )


def _axes(turn: Float[Array, "... 3"]) -> Float[Array, "... 3 3"]:
    """The rotation of the quaternion (1, turn / 2)."""
    x, y, z = jnp.unstack(turn / 2, axis=-1)
    rows = (
        (1 + x * x - y * y - z * z, 2 * (x * y + z), 2 * (x * z - y)),
        (2 * (x * y - z), 1 - x * x + y * y - z * z, 2 * (y * z + x)),
        (2 * (x * z + y), 2 * (y * z - x), 1 - x * x - y * y + z * z),
    )
    return jnp.stack([jnp.stack(row, -1) for row in rows], -2) / (1 + x * x + y * y + z * z)[..., None, None]


class PartfieldNetwork(nn.Module):
    """Shape and pose share the encoder, so that they agree on which way an ambiguous object faces."""

    network: NetworkConfig
    shape: ShapeConfig
    pose: MultiplexConfig
    stages: StageConfig
    parts: int

    @nn.compact
    def __call__(
        self, images: Float[Array, "b height width 3"], progress: Float[Array, ""], train: bool
    ) -> tuple[Assembly, Poses]:
        network, stages, copies = self.network, self.stages, _copies(self.shape)
        encoder = {"plain": PlainEncoder, "resnet18": ResNet}[network.encoder]
        feature = encoder(network.encoder_width, DEVICE_AXIS, name="encoder")(images, train).vector
        stage = (progress >= jnp.array(stages.milestones)).sum()
        # A zero code makes every picture give one shape, until the poses have been found.
        code = nn.Dense(max(*stages.code_sizes, 1), kernel_init=nn.initializers.zeros, name="code")(feature) / 2
        code = keep_first(code, jnp.array(stages.code_sizes)[stage])

        table = (self.parts, len(copies.may_shift))
        # With a zero code and no ones, every ReLU would sit at the one input where it passes no gradient.
        inputs = jnp.pad(code, ((0, 0), (0, 4)), constant_values=1)
        decoder = Mlp(self.parts + math.prod(table) * _NUMBERS, network.decoder_width, zero_init=True, name="decoder")
        presence, numbers = jnp.split(decoder(inputs), [self.parts], axis=-1)
        first = self.param("first", _scattered, table, self.shape)
        numbers = first + 0.5 * numbers.reshape(-1, *first.shape)
        centres, sizes, turns, roundness, opacity = jnp.split(numbers, [3, 6, 9, 10], axis=-1)
        least = self.shape.thinnest / 2
        half = least + (_LARGEST_HALF - least) * nn.sigmoid(2 * sizes)
        centres = 0.6 * jnp.tanh(centres) * copies.may_shift
        turns *= (progress >= stages.turn_from) * copies.may_turn
        opacity = nn.sigmoid(3 + (stage > 0) * 4 * opacity[..., 0])
        tints = Mlp(math.prod(table) * 3, network.head_width, zero_init=True, name="colours")(feature)
        colours = nn.sigmoid(mean_colour_logits(images) + tints.reshape(half.shape))

        def copied(values: Array, signs: np.ndarray | int = 1) -> Array:
            return (values[:, :, copies.source] * signs).reshape(len(values), -1, *values.shape[3:])

        axes = _axes(turns)
        probes = centres[..., None, :] + jnp.concatenate([half[..., None] * axes, -half[..., None] * axes], axis=-2)
        own = Prisms.of(centres, half, axes, nn.sigmoid(4 * roundness[..., 0]), self.shape.sides)
        prisms = Prisms(copied(own[0], copies.signs), copied(own[1], copies.signs[:, None]))  # type: ignore[arg-type]
        area = copied(8 * opacity * (half * jnp.roll(half, 1, axis=-1)).sum(-1)).sum(axis=1)
        tilt = jnp.sqrt((turns**2).sum(-1) + 0.01).mean((1, 2))
        moves = progress >= stages.cameras_move_from
        poses = predict_poses(self.pose, feature, network.head_width // 2, images.shape[1:3], moves, stage > 0)
        return Assembly(
            prisms,
            copied(opacity),
            copied(colours),
            copied(probes, copies.signs[:, None]),
            2 * presence,
            code,
            area,
            tilt,
        ), poses


def _scattered(key: Array, table: tuple[int, int], shape: ShapeConfig) -> Array:
    """Small upright prisms round the middle."""
    centres = jax.random.uniform(key, (*table, 3), minval=-0.4, maxval=0.4)
    if shape.mirrors == "z":
        # Pairs that all start at one end stay there, and widen into panels where two pairs of legs belong.
        row = np.column_stack([np.linspace(-0.25, 0.25, shape.mirrored), np.full(shape.mirrored, 0.22)])
        centres = centres.at[:, shape.centred :, ::2].set(row)
    return jnp.zeros((*table, _NUMBERS)).at[..., :3].set(centres).at[..., 3:6].set(-1.2)
