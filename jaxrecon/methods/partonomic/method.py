"""Training and reconstruction: how the networks, the rasterizer and the losses meet."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key, UInt8

from jaxrecon.config import MethodConfig
from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.errors import InputError
from jaxrecon.geometry.cameras import Camera
from jaxrecon.geometry.meshes import laplacian_smoothness, normal_consistency
from jaxrecon.methods.interface import DEVICE_AXIS, Outcome, Step, Weights
from jaxrecon.methods.partonomic import losses, neighbours
from jaxrecon.methods.partonomic.model import Object, ObjectNetwork, PoseNetwork, Poses
from jaxrecon.methods.partonomic.settings import LossConfig, NetworkConfig, PoseConfig, ShapeConfig, StageConfig
from jaxrecon.methods.partonomic.template import template_for
from jaxrecon.methods.partonomic.unseen import label_unseen
from jaxrecon.nn.vgg import load_vgg, perceptual_distance
from jaxrecon.part_mesh import PartMesh
from jaxrecon.render import Texture, rasterize
from jaxrecon.render.textures import sample_texture

# The code that finds the neighbour, and the field of `Object` that it is lent.
_SWAPS = {"shape_swap": ("shape_code", "unscaled"), "texture_swap": ("texture_code", "texture")}
_CAMERA_FIELDS = ("rotation", "translation", "intrinsics")
_INFERENCE_BATCH = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class PartonomicConfig(MethodConfig):
    """A textured mesh with named parts, learned from pictures, masks and part masks."""

    network: NetworkConfig = NetworkConfig()
    shape: ShapeConfig = ShapeConfig()
    pose: PoseConfig = PoseConfig()
    stages: StageConfig = StageConfig()
    losses: LossConfig = LossConfig()

    def build(self, data: DatasetInfo) -> "Partonomic":
        if data.image_size % 16 and not self.network.shared_encoder:
            raise InputError(f"The U-Net needs a picture size that is a multiple of 16, got {data.image_size}.")
        if data.image_size % self.pose.reduction:
            raise InputError(f"The picture size {data.image_size} is not a multiple of method.pose.reduction.")
        return Partonomic(self, data.part_names, data.image_size)


class Prediction(NamedTuple):
    """Both networks' outputs in training mode, and their updated batch statistics."""

    object: Object
    poses: Poses
    statistics: Any


@dataclasses.dataclass(frozen=True)
class Partonomic:
    """Implements `Method`."""

    config: PartonomicConfig
    part_names: tuple[str, ...]
    image_size: int

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("image", "mask", "parts", *(_CAMERA_FIELDS if self.config.pose.known else ()))

    @property
    def phases(self) -> dict[str, tuple[str, ...]]:
        trained = ("object", "pose") if self.config.pose.known else ("object",)
        return {"pose": ("pose",), "3d": trained, "3d_swap": trained}

    def phase_at(self, step: int, progress: float) -> str:
        stages = self.config.stages
        period = 2 if progress < stages.rare_pose_from else stages.rare_pose_every
        if step % period == 0 and not self.config.pose.known:
            return "pose"
        return "3d_swap" if progress >= stages.milestones[0] and self._in_use(*_SWAPS) else "3d"

    def initialise(self, key: Key[Array, ""]) -> tuple[Any, Any, neighbours.Bank]:
        size = self.image_size
        view = {"image": jnp.zeros((1, size, size, 3), jnp.uint8), "mask": jnp.zeros((1, size, size, 1), jnp.uint8)}
        images, (object_key, pose_key) = view["image"] / 255, jax.random.split(key)
        solid, object_variables = self._object_network.init_with_output(object_key, images, jnp.float32(0), None)
        poses, pose_variables = self._pose_network.init_with_output(pose_key, images, jnp.float32(0), False)
        params, statistics = (
            {"object": object_variables.get(kind, {}), "pose": pose_variables.get(kind, {})}
            for kind in ("params", "batch_stats")
        )
        entry = self._bank_entry(view, solid, poses.chosen())
        return params, statistics, neighbours.empty_bank(entry, self.config.losses.bank_size)

    def load_constants(self) -> Any:
        return load_vgg(self.config.losses.vgg) if self.config.losses.perceptual else None

    def losses(self, phase: str, weights: Weights, step: Step) -> Outcome:
        outcome = (
            self._pose_step(weights, step) if phase == "pose" else self._3d_step(weights, step, phase == "3d_swap")
        )
        return outcome._replace(losses={name: loss.mean() for name, loss in outcome.losses.items()})

    def reconstruct(self, weights: Weights, images: UInt8[np.ndarray, "n height width 3"]) -> list[PartMesh]:
        template, meshes = template_for(self.config.shape), []
        for start in range(0, len(images), _INFERENCE_BATCH):
            chunk = images[start : start + _INFERENCE_BATCH]
            # Padded, so that any number of pictures takes one compilation.
            outputs = jax.device_get(self._infer(weights, np.resize(chunk, (_INFERENCE_BATCH, *chunk.shape[1:]))))
            for index in range(len(chunk)):
                fields = jax.tree.map(functools.partial(np.take, indices=index, axis=0), outputs)
                fields |= {"faces": template.fine.faces.copy(), "uv": template.uv.copy()}
                if self.config.shape.label_unseen:
                    elevation = sum(self.config.pose.elevation) / 2
                    fields["part_weights"] = label_unseen(
                        fields["vertices"], fields["faces"], fields["part_weights"], elevation
                    )
                meshes.append(PartMesh(part_names=self.part_names, **fields))
        return meshes

    @property
    def _object_network(self) -> ObjectNetwork:
        return ObjectNetwork(self.config.network, self.config.shape, self.config.stages, len(self.part_names))

    @property
    def _pose_network(self) -> PoseNetwork:
        return PoseNetwork(self.config.network, self.config.pose, self.config.stages)

    def _in_use(self, *names: str) -> tuple[str, ...]:
        return tuple(name for name in names if getattr(self.config.losses, name))

    def _weighted(self, terms: Mapping[str, Array]) -> dict[str, Array]:
        return {name: getattr(self.config.losses, name) * terms[name] for name in self._in_use(*terms)}

    @functools.partial(jax.jit, static_argnums=0)
    def _infer(self, weights: Weights, images: UInt8[Array, "b height width 3"]) -> dict[str, Any]:
        solid: Any = self._object_network.apply(_variables(weights, "object"), images / 255, weights.progress, None)
        poses: Any = self._pose_network.apply(_variables(weights, "pose"), images / 255, weights.progress, False)
        template = template_for(self.config.shape)
        vertex_uv = jnp.asarray(template.uv.reshape(-1, 2)[np.unique(template.fine.faces, return_index=True)[1]])
        return {
            "vertices": solid.vertices,
            "part_weights": solid.part_weights,
            "texture": solid.texture,
            "colours": jax.vmap(lambda image: sample_texture(image[None], jnp.int32(0), vertex_uv))(solid.texture),
            "camera": poses.chosen(),
        }

    def _predict(self, weights: Weights, images: Array, step: Step, salt: int) -> Prediction:
        """A pass in training mode."""
        images = images / 255
        solid, object_updates = self._object_network.apply(
            _variables(weights, "object"), images, weights.progress, step.keys(salt), mutable=["batch_stats"]
        )
        poses, pose_updates = self._pose_network.apply(
            _variables(weights, "pose"), images, weights.progress, True, mutable=["batch_stats"]
        )
        solid = solid._replace(texture=self._sometimes_flat(solid.texture, weights.progress, step.shared_key))
        return Prediction(solid, poses, {"object": object_updates["batch_stats"], "pose": pose_updates["batch_stats"]})

    def _sometimes_flat(self, texture: Array, progress: Array, key: Array) -> Array:
        """One colour an object, so that the shape must explain what a texture could paint."""
        stages, (draw, shuffle), side = self.config.stages, jax.random.split(key), texture.shape[1]
        flat = (progress < stages.flat_texture_until) | jax.random.bernoulli(draw, stages.flat_texture_chance)
        colour = texture[:, jnp.arange(side), jax.random.permutation(shuffle, side)].mean(axis=1)
        return jnp.where(flat, colour[:, None, None], texture)

    def _compare(
        self, solid: Object, camera: Camera, view: Mapping[str, Array], vgg: Any, own: bool
    ) -> dict[str, Float[Array, "... b"]]:
        """Weighted losses of a render against `view`. A neighbour's view has no parts and its colour is not masked."""
        template = template_for(self.config.shape)
        picture = rasterize(
            camera.project(solid.vertices),
            template.fine.faces,
            solid.part_weights if own else None,
            camera.size,
            self.config.losses.sigma,
            perspective=False,
            texture=Texture.from_corners(solid.texture, template.uv),
        )
        block = (self.image_size // camera.size[0],) * 2

        def target(pixels: Array) -> Array:
            return nn.avg_pool(pixels, block, block) if block[0] > 1 else pixels

        mask = target(jnp.float32(view["mask"] > 0) if self.config.losses.solid_masks else view["mask"] / 255)
        alpha, image = picture.alpha[..., None], target(view["image"] / 255)
        colour = picture.image[..., :3] + (1 - alpha)
        terms = {
            "colour": losses.colour_loss(colour * alpha, image * mask) if own else losses.colour_loss(colour, image),
            "mask": losses.mask_loss(picture.alpha, mask[..., 0]),
        }
        if own:
            parts = jnp.float32(view["parts"] == jnp.arange(1, len(self.part_names) + 1))
            parts = losses.balance_parts(target(parts), self.config.losses.part_balance)
            terms["part"] = losses.part_loss(picture.image[..., 3:], parts)
        if vgg is not None:
            terms["perceptual"] = perceptual_distance(vgg, colour, image)
        return self._weighted(terms)

    def _pose_step(self, weights: Weights, step: Step) -> Outcome:
        solid, poses, statistics = self._predict(weights, step.batch["image"], step, 0)
        # Candidates first, so that the objects and the targets broadcast against them.
        cameras = jax.tree.map(lambda x: x.swapaxes(0, 1), poses.cameras)
        side = self.image_size // self.config.pose.reduction
        cameras = cameras.resize((side, side))
        probabilities = jax.nn.softmax(poses.logits)
        costs = self._compare(solid, cameras, step.batch, step.constants, own=True)
        terms = {name: (probabilities.T * cost).sum(axis=0) for name, cost in costs.items()}
        usage = jax.lax.pmean(probabilities.mean(axis=0), DEVICE_AXIS)
        priors = {"pose_prior": losses.pose_prior(usage), "pose_confidence": losses.confidence(poses.logits)}
        return Outcome(terms | self._weighted(priors), statistics, step.memory)

    def _3d_step(self, weights: Weights, step: Step, swap: bool) -> Outcome:
        solid, poses, statistics = self._predict(weights, step.batch["image"], step, 0)
        camera = self._camera(step.batch, poses)
        faces = template_for(self.config.shape).fine.faces
        terms = self._compare(solid, camera, step.batch, step.constants, own=True) | self._weighted(
            {
                "normal": normal_consistency(solid.vertices, faces),
                "laplacian": laplacian_smoothness(solid.vertices, faces),
            }
        )
        if self.config.pose.known:
            turn = ((poses.cameras.rotation - camera.rotation[:, None]) ** 2).sum((-1, -2))
            shift = ((poses.cameras.translation - camera.translation[:, None]) ** 2).sum(-1)
            terms["camera"] = losses.camera_loss(turn + shift, poses.logits)
        if not swap:
            return Outcome(terms, statistics, step.memory)
        swaps = self._swaps(jax.lax.stop_gradient(weights._replace(statistics=statistics)), solid, camera, step)
        return swaps._replace(losses=terms | swaps.losses)

    def _swaps(self, weights: Weights, solid: Object, camera: Camera, step: Step) -> Outcome:
        """Each object's shape, or its texture, must explain a neighbour's picture along with the neighbour's rest."""
        entry = jax.lax.stop_gradient(self._bank_entry(step.batch, solid, camera))
        bank = neighbours.append(step.memory, jax.lax.all_gather(entry, DEVICE_AXIS, tiled=True))
        allowed = neighbours.eligible(bank.entries["rotation"], bank.filled, entry["rotation"], step.keys(1))
        terms = {}
        for salt, name in enumerate(self._in_use(*_SWAPS), start=2):
            code, field = _SWAPS[name]
            slots = neighbours.nearest_code(bank.entries[code], entry[code], allowed)
            view = {key: bank.entries[key][slots] for key in ("image", "mask", *_CAMERA_FIELDS)}
            other, poses, statistics = self._predict(weights, view["image"], step, salt)
            weights = weights._replace(statistics=statistics)
            mixed = other._replace(**{field: getattr(solid, field)})
            costs = self._compare(mixed, self._camera(view, poses), view, step.constants, own=False)
            terms[name] = jnp.where(allowed.any(axis=1), sum(costs.values()), 0)
        return Outcome(self._weighted(terms), weights.statistics, bank)

    def _camera(self, view: Mapping[str, Array], poses: Poses) -> Camera:
        if self.config.pose.known:
            return dataclasses.replace(poses.cameras, **{field: view[field] for field in _CAMERA_FIELDS})  # type: ignore[arg-type]
        return poses.chosen()

    def _bank_entry(self, view: Mapping[str, Array], solid: Object, camera: Camera) -> dict[str, Array]:
        codes = {code: getattr(solid, code) for name, (code, _) in _SWAPS.items() if self._in_use(name)}
        pose = {field: getattr(camera, field) for field in _CAMERA_FIELDS}
        return {"image": view["image"], "mask": view["mask"], **pose, **codes}


def _variables(weights: Weights, network: str) -> dict[str, Any]:
    return {"params": weights.params[network], "batch_stats": weights.statistics[network]}
