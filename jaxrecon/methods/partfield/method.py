"""Training and reconstruction: how the network, the prisms and the losses meet."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Key, UInt8

from jaxrecon.config import MethodConfig
from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.geometry.cameras import Camera
from jaxrecon.methods import neighbours
from jaxrecon.methods.common import each_picture, refuse_rooms, usage, weighted
from jaxrecon.methods.interface import DEVICE_AXIS, Outcome, Step, Weights
from jaxrecon.methods.multiplex import MultiplexConfig, Poses
from jaxrecon.methods.partfield.comparison import Samples, parts_seen, picture_losses, sample_pixels
from jaxrecon.methods.partfield.joints import gaps_to_close
from jaxrecon.methods.partfield.model import Assembly, PartfieldNetwork
from jaxrecon.methods.partfield.settings import LossConfig, NetworkConfig, ShapeConfig, StageConfig
from jaxrecon.part_mesh import PartMesh
from jaxrecon.part_solids import PartSolids
from jaxrecon.render.prisms import trace_prisms

_REACH_FADES = (0.4, 0.6)  # Shares of the run.


@dataclasses.dataclass(frozen=True, kw_only=True)
class PartfieldConfig(MethodConfig):
    """Named parts, each an implicit solid."""

    network: NetworkConfig = NetworkConfig()
    shape: ShapeConfig = ShapeConfig()
    pose: MultiplexConfig = MultiplexConfig(candidates=12, translation_range=(0.0, 0.0, 0.0))
    stages: StageConfig = StageConfig()
    losses: LossConfig = LossConfig()

    def fitted_to(self, data: DatasetInfo) -> "PartfieldConfig":
        return dataclasses.replace(self, pose=self.pose.fitted_to(data))

    def build(self, data: DatasetInfo) -> "Partfield":
        refuse_rooms(data)
        return Partfield(self, data.part_names, data.image_size)


class Memory(NamedTuple):
    """What steps pass on."""

    bank: neighbours.Bank
    prices: Float[Array, " candidates"]  # Added to the candidates' losses, so that all are chosen equally often.


@dataclasses.dataclass(frozen=True)
class Partfield:
    """Implements `Method`."""

    config: PartfieldConfig
    part_names: tuple[str, ...]
    image_size: int
    inputs: ClassVar = ("image", "mask", "parts")
    phases: ClassVar = {"search": ("network",), "fit": ("network",)}

    def phase_at(self, step: int, progress: float) -> str:
        stages = self.config.stages
        return "search" if progress < stages.rare_search_from or step % stages.rare_search_every == 0 else "fit"

    def load_constants(self) -> None:
        return None

    def initialise(self, key: Key[Array, ""]) -> tuple[Any, Any, Memory]:
        labels = jnp.zeros((1, self.image_size, self.image_size, 1), jnp.uint8)
        (solid, poses), variables = self._network.init_with_output(key, jnp.zeros((*labels.shape[:3], 3)), 0.0, False)
        entry = _bank_entry({"mask": labels, "parts": labels}, solid, poses.chosen())
        bank = neighbours.empty_bank(entry, self.config.losses.bank_size)
        memory = Memory(bank, jnp.zeros(self.config.pose.candidates))
        return {"network": variables["params"]}, variables["batch_stats"], memory

    def losses(self, phase: str, weights: Weights, step: Step) -> Outcome:
        config, (bank, prices), progress = self.config.losses, step.memory, weights.progress
        (solid, poses), updates = self._network.apply(
            _variables(weights), step.batch["image"] / 255, progress, True, mutable=["batch_stats"]
        )
        terms, choice = weighted(config, {"area": solid.area, "tilt": solid.tilt}), poses.logits.argmax(-1)
        if phase == "search":
            costs = self._candidates_costs(*jax.lax.stop_gradient((solid, poses)), step, progress) + prices
            target, choice = jax.nn.softmax(-costs / config.temperature), costs.argmin(-1)
            terms["pose"] = -config.pose * (target * jax.nn.log_softmax(poses.logits)).sum(-1)
            prices += config.balance * (jax.lax.pmean(target.mean(axis=0), DEVICE_AXIS) - 1 / len(prices))
        camera = poses.chosen(choice)
        entry = jax.lax.stop_gradient(_bank_entry(step.batch, solid, camera))
        bank = neighbours.append(bank, jax.lax.all_gather(entry, DEVICE_AXIS, tiled=True))
        terms |= self._own_and_swapped(solid, camera, bank, step, progress)
        figures = usage("pose_usage", range(len(prices)), poses.logits)
        means = {name: term.mean() for name, term in terms.items()}
        return Outcome(means, updates["batch_stats"], Memory(bank, prices), figures)

    def reconstruct(self, weights: Weights, images: UInt8[np.ndarray, "n height width 3"]) -> list[PartMesh]:
        meshes, parts = [], len(self.part_names)
        for solid, camera in each_picture(functools.partial(self._infer, weights), images):
            labels = np.arange(parts).repeat(len(solid.opacity) // parts)
            solids = PartSolids(solid.prisms, solid.opacity, solid.colours, labels)
            meshes.append(PartMesh.of_solids(solids, self.part_names, camera))
        return meshes

    def silhouettes(self, weights: Weights, images: UInt8[np.ndarray, "n height width 3"]) -> np.ndarray:
        """Each object's coverage of its own picture."""
        return np.stack(list(each_picture(lambda chunk: _coverage(*self._infer(weights, chunk)), images)))

    @property
    def _network(self) -> Any:
        config = self.config
        return PartfieldNetwork(config.network, config.shape, config.pose, config.stages, len(self.part_names))

    @functools.partial(jax.jit, static_argnums=0)
    def _infer(self, weights: Weights, images: UInt8[Array, "b height width 3"]) -> tuple[Assembly, Camera]:
        solid, poses = self._network.apply(_variables(weights), images / 255, weights.progress, False)
        return _with_only(
            solid, solid.presence >= jnp.minimum(solid.presence.max(-1, keepdims=True), 0)
        ), poses.chosen()

    def _compare(self, solid: Assembly, camera: Camera, samples: Samples, progress: Array) -> dict[str, Array]:
        config = self.config.losses
        softness = jnp.interp(progress, jnp.array([0, self.config.stages.milestones[-1]]), jnp.array(config.softness))
        terms = picture_losses(solid, camera, samples, len(self.part_names), softness, config)
        terms["reach"] *= jnp.interp(progress, jnp.array(_REACH_FADES), jnp.array([1, config.late_reach]))
        return weighted(config, terms)

    def _samples(self, views: Mapping[str, Array], count: int, keys: Array) -> Samples:
        return jax.vmap(sample_pixels, (0, None, None, 0))(views, count, self.config.losses.thin_emphasis, keys)

    def _candidates_costs(self, solid: Assembly, poses: Poses, step: Step, progress: Array) -> Array:
        samples = self._samples(step.batch, self.config.losses.search_rays, step.keys(1))._replace(colours=None)
        # Candidates first, so that the objects and the samples broadcast against them.
        cameras = jax.tree.map(lambda x: x.swapaxes(0, 1), poses.cameras)
        solid = _with_only(solid, parts_seen(step.batch["parts"], len(self.part_names)) | (solid.presence > 0))
        return jnp.asarray(sum(self._compare(solid, cameras, samples, progress).values())).T

    def _joints(self, solid: Assembly, progress: Array) -> dict[str, Array]:
        # Any sooner, they would tie prisms together before those have found their places.
        settled, gaps = progress >= self.config.stages.milestones[-1], jax.vmap(gaps_to_close)
        whole = solid.prisms, solid.probes, solid.opacity > 0.5
        by_part = jax.tree.map(lambda x: x.reshape(len(x), len(self.part_names), -1, *x.shape[2:]), whole)
        return {"joints": settled * gaps(*whole), "part_joints": settled * jax.vmap(gaps)(*by_part).sum(axis=1)}

    def _own_and_swapped(
        self, solid: Assembly, camera: Camera, bank: neighbours.Bank, step: Step, progress: Array
    ) -> dict[str, Array]:
        """Each shape must explain its picture, and the masks of a similar object that was seen from elsewhere."""
        config, stored = self.config.losses, bank.entries
        allowed = neighbours.eligible(
            stored["rotation"], bank.filled, camera.rotation, step.keys(2), config.least_angle
        )
        slots = neighbours.nearest_code(stored["code"], jax.lax.stop_gradient(solid.code), allowed)
        own = _bank_entry(step.batch, solid, camera)
        # Drawn as one batch, which compiles much sooner.
        views = {name: jnp.stack([own[name], values[slots]]) for name, values in stored.items()}
        views["image"] = jnp.stack([step.batch["image"]] * 2)
        cameras = dataclasses.replace(camera, rotation=views["rotation"], translation=views["translation"])
        samples = jax.vmap(self._samples, (0, None, None))(views, config.rays, step.keys(0))
        # A part that neither picture shows is taken to be absent, and is left free to keep its usual shape.
        seen = parts_seen(views["parts"], len(self.part_names))
        labelled = seen[0].any(-1, keepdims=True)
        shown = seen.any(0) | ~labelled
        presence = (labelled * optax.sigmoid_binary_cross_entropy(solid.presence, jnp.float32(shown))).sum(-1)
        solid = _with_only(solid, shown)
        terms = self._compare(solid, cameras, samples, progress)
        counts = allowed.any(axis=1) & (progress >= self.config.stages.milestones[0])
        swap = counts * jnp.asarray(sum(term[1] for name, term in terms.items() if name != "colour"))
        return {name: term[0] for name, term in terms.items()} | weighted(
            config, {"swap": swap, "presence": presence} | self._joints(solid, progress)
        )


@jax.jit
def _coverage(solid: Assembly, camera: Camera) -> Float[Array, "b height width"]:
    pixels = jnp.stack(jnp.meshgrid(*map(jnp.arange, camera.size[::-1])), axis=-1).reshape(-1, 2) + 0.5
    outside = jnp.where(solid.opacity[..., None] > 0.5, trace_prisms(solid.prisms, camera, pixels).outside, 1)
    return jnp.clip(0.5 - outside.min(axis=1) * camera.size[1], 0, 1).reshape(-1, *camera.size)


def _with_only(solid: Assembly, parts: Bool[Array, "b parts"]) -> Assembly:
    return solid._replace(opacity=solid.opacity * parts.repeat(solid.opacity.shape[1] // parts.shape[1], axis=1))


def _bank_entry(view: Mapping[str, Array], solid: Assembly, camera: Camera) -> dict[str, Array]:
    pose = {"rotation": camera.rotation, "translation": camera.translation}
    return {"mask": view["mask"], "parts": view["parts"], "code": solid.code} | pose


def _variables(weights: Weights) -> dict[str, Any]:
    return {"params": weights.params["network"], "batch_stats": weights.statistics}
