"""What the training loop and the verbs ask of a method."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array, Float, Key, UInt8

from jaxrecon.geometry.cameras import Camera
from jaxrecon.observation import Item, Observation
from jaxrecon.part_mesh import PartMesh
from jaxrecon.render import BoxBound, Solid, Volume, render_solids

DEVICE_AXIS = "devices"  # The name of the `pmap` axis, for statistics over the whole batch.


class Weights(NamedTuple):
    """All that is needed to reconstruct."""

    params: dict[str, Any]  # By network. Updated by the optimiser.
    statistics: Any  # Updated by the method, such as running means.
    progress: Float[Any, ""]  # The share of the run that lay behind the last step.


class Step(NamedTuple):
    """What one device knows during a step, besides the weights."""

    batch: Mapping[str, Array]  # This device's share of the method's inputs.
    memory: Any  # Carried from step to step, and checkpointed. Must stay the same on all devices.
    constants: Any
    shared_key: Key[Array, ""]  # The same on all devices.
    example_keys: Key[Array, " b"]  # From each example's place in the whole batch.

    def keys(self, purpose: int) -> Key[Array, " b"]:
        """A key for each example, independent of those for any other `purpose`."""
        return jax.vmap(jax.random.fold_in, (0, None))(self.example_keys, purpose)


class Outcome(NamedTuple):
    """What one device makes of a step."""

    losses: dict[str, Float[Array, ""]]  # Weighted means over its examples. Their sum is minimised.
    statistics: Any
    memory: Any
    figures: Mapping[str, Float[Array, ""]] = {}  # Means that are only logged.


class Trainable(Protocol):
    """What every method has. The loop owns the optimiser, the devices and the checkpoints.

    It may also have `warnings(means, progress)`, which gives messages for the user from a line of the logs.
    """

    phases: Mapping[str, Sequence[str]]  # For each phase, the keys of `params` that it trains.

    def initialise(self, key: Key[Array, ""]) -> tuple[Any, Any, Any]:
        """Params, statistics and memory. Traced by `jit`."""

    def load_constants(self) -> Any:
        """Arrays that training reads and never changes, such as a pretrained loss network."""

    def phase_at(self, step: int, progress: float) -> str:
        """The phase of a step, counted from 0, which `progress` of the run lies behind."""

    def losses(self, phase: str, weights: Weights, step: Step) -> Outcome:
        """The phase's named losses. Traced once for each phase."""


class Method(Trainable, Protocol):
    """A way to learn meshes of single objects.

    It may also have `silhouettes(weights, images)`, if it can draw them without making the meshes.
    """

    inputs: Sequence[str]  # The fields of a view that training reads.

    def reconstruct(self, weights: Weights, images: UInt8[np.ndarray, "n height width 3"]) -> list[PartMesh]:
        """One mesh a picture, which depends on no other picture."""


class Solids(NamedTuple):
    """A room's objects, whose channels are their colour, and how to draw them."""

    solids: Sequence[Solid]
    beta: float
    sampler: BoxBound

    def render(self, camera: Camera, pixels: Float[np.ndarray, "... 2"] | None = None) -> Volume:
        return render_solids(self.solids, camera, self.beta, self.sampler, pixels)


class RoomMethod(Trainable, Protocol):
    """A way to learn implicit surfaces of the objects in rooms."""

    reads_prior: bool

    def example(self, item: Item, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The arrays of one object in one step's batch. Runs on the host."""

    def solids(self, weights: Weights, observation: Observation) -> Solids:
        """One for each object, which depends on no other object."""
