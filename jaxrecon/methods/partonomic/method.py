"""Training and reconstruction: how the networks, the rasterizer and the losses meet."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key, UInt8

from jaxrecon.config import MethodConfig
from jaxrecon.dataset_info import WHOLE, DatasetInfo
from jaxrecon.errors import InputError
from jaxrecon.geometry.cameras import Camera
from jaxrecon.methods import neighbours
from jaxrecon.methods.common import each_picture, refuse_rooms, usage, weighted
from jaxrecon.methods.interface import DEVICE_AXIS, Outcome, Step, Weights
from jaxrecon.methods.multiplex import Poses
from jaxrecon.methods.partonomic import losses
from jaxrecon.methods.partonomic.comparison import Comparison, View
from jaxrecon.methods.partonomic.model import Object, ObjectNetwork, PoseNetwork
from jaxrecon.methods.partonomic.settings import LossConfig, NetworkConfig, PoseConfig, ShapeConfig, StageConfig
from jaxrecon.methods.partonomic.template import template_for
from jaxrecon.methods.partonomic.unseen import label_unseen, span_unseen
from jaxrecon.nn.encoders import RESNET18
from jaxrecon.nn.pretrained import resnet_variables
from jaxrecon.nn.vgg import load_vgg
from jaxrecon.part_mesh import PartMesh
from jaxrecon.render.textures import sample_texture

# The code that finds the neighbour, and the field of `Object` that it is lent.
_SWAPS = {"shape_swap": ("shape_code", "unscaled"), "texture_swap": ("texture_code", "texture")}
_CAMERA_FIELDS = ("rotation", "translation", "intrinsics")
_LABELS = {"pictures": (), "masks": ("mask",), "parts": ("mask", "parts"), "3d": ("points", "labels")}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PartonomicConfig(MethodConfig):
    """A textured mesh with named parts."""

    supervision: Literal["pictures", "masks", "parts", "3d"] = "parts"
    """Pictures alone; with object masks; with object and part masks; or the labelled 3D truth."""
    network: NetworkConfig = NetworkConfig()
    shape: ShapeConfig = ShapeConfig()
    pose: PoseConfig = PoseConfig()
    stages: StageConfig = StageConfig()
    losses: LossConfig = LossConfig()

    def fitted_to(self, data: DatasetInfo) -> "PartonomicConfig":
        supervision = "masks" if data.part_names == WHOLE else self.supervision
        weights = self.losses if data.plain_colours else dataclasses.replace(self.losses, shading=0.0)
        return dataclasses.replace(self, pose=self.pose.fitted_to(data), supervision=supervision, losses=weights)

    def build(self, data: DatasetInfo) -> "Partonomic":
        network, from_3d = self.network, self.supervision == "3d"
        refuse_rooms(data)
        if data.image_size % 16 and not network.shared_encoder:
            raise InputError(f"The U-Net needs a picture size that is a multiple of 16, got {data.image_size}.")
        if data.image_size % self.pose.reduction:
            raise InputError(f"The picture size {data.image_size} is not a multiple of method.pose.reduction.")
        if data.image_size % 8 and self.losses.outline:
            raise InputError(f"The saliency map needs a picture size that is a multiple of 8, got {data.image_size}.")
        if network.pretrained and (network.encoder, network.encoder_width) != ("resnet18", 64):
            raise InputError("Pretrained weights need --method.network.encoder resnet18 and encoder-width 64.")
        if from_3d and "train" in data.splits_without_truth:
            raise InputError("3D supervision needs the truth of the training objects, which this data lacks.")
        if self.pose.known and not data.has_cameras:
            raise InputError("method.pose.known needs cameras, which this data lacks.")
        if self.losses.paired_views and data.views["train"] == data.objects["train"]:
            raise InputError("method.losses.paired_views needs several pictures of an object, which this data lacks.")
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
        fields = ("image", *_LABELS[self.config.supervision], *(_CAMERA_FIELDS if self._cameras_known else ()))
        paired = self.config.losses.paired_views and not self._from_3d
        return (*fields, *(f"other_{field}" for field in fields if paired and field != "parts"))

    @property
    def phases(self) -> dict[str, tuple[str, ...]]:
        both = ("object", "pose")
        trained = both if self._cameras_known else ("object",)
        return {"pose": both if self.config.network.one_encoder else ("pose",), "3d": trained, "3d_swap": trained}

    def phase_at(self, step: int, progress: float) -> str:
        stages = self.config.stages
        period = 2 if progress < stages.rare_pose_from else stages.rare_pose_every
        if step % period == 0 and not self._cameras_known:
            return "pose"
        return "3d_swap" if progress >= stages.milestones[0] and self._swaps_in_use else "3d"

    def initialise(self, key: Key[Array, ""]) -> tuple[Any, Any, neighbours.Bank]:
        size = self.image_size
        view = {"image": jnp.zeros((1, size, size, 3), jnp.uint8), "mask": jnp.zeros((1, size, size, 1), jnp.uint8)}
        images, (object_key, pose_key), start = view["image"] / 255, jax.random.split(key), jnp.float32(0)
        solid: Any
        solid, object_variables = self._object_network.init_with_output(object_key, images, start, None)
        poses, pose_variables = self._pose_network.init_with_output(pose_key, images, solid.feature, start, False)
        source = self.config.network.pretrained
        resnet = resnet_variables(source, RESNET18, "--method.network.pretrained") if source else None

        def collection(kind: str) -> dict[str, Any]:
            networks = {"object": object_variables.get(kind, {}), "pose": pose_variables.get(kind, {})}
            return {
                network: {
                    name: resnet[kind] if resnet and name.endswith("encoder") else x for name, x in modules.items()
                }
                for network, modules in networks.items()
            }

        entry = self._bank_entry({x: view[x] for x in view if x in self.inputs}, solid, poses.chosen())
        return (
            collection("params"),
            collection("batch_stats"),
            neighbours.empty_bank(entry, self.config.losses.bank_size),
        )

    def load_constants(self) -> Any:
        return load_vgg(self.config.losses.vgg) if self.config.losses.perceptual and not self._from_3d else None

    def losses(self, phase: str, weights: Weights, step: Step) -> Outcome:
        outcome = (
            self._pose_step(weights, step) if phase == "pose" else self._3d_step(weights, step, phase == "3d_swap")
        )
        return outcome._replace(losses={name: loss.mean() for name, loss in outcome.losses.items()})

    def warnings(self, means: Mapping[str, float], progress: float) -> list[str]:
        """Of failures that a run does not recover from."""
        found = []
        poses = [share for name, share in means.items() if name.startswith("pose_usage/")]
        if progress >= 0.05 and len(poses) > 1 and max(poses) > 0.9 and not self._cameras_known:
            found.append(
                "The poses have collapsed: over 90% of the pictures choose one candidate camera. Unless the pictures "
                "do all show one side, start again with another --seed or a higher --method.losses.pose-prior."
            )
        if progress >= self.config.stages.milestones[0] + 0.05 and self._names_parts:
            found += [
                f"No vertex has the part {name!r}. If it is small or rare, raise --method.losses.part-balance."
                for name in self.part_names
                if means.get(f"part_usage/{name}") == 0
            ]
        return found

    def reconstruct(self, weights: Weights, images: UInt8[np.ndarray, "n height width 3"]) -> list[PartMesh]:
        template, meshes = template_for(self.config.shape), []
        elevation = sum(self.config.pose.elevation) / 2
        for fields in each_picture(functools.partial(self._infer, weights), images):
            fields |= {"faces": template.fine.faces.copy(), "uv": template.uv.copy()}
            if not self._names_parts:
                fields["part_weights"] = np.ones_like(fields["part_weights"][:, :1])
            elif self.config.shape.label_unseen and not self._from_3d:
                fields["part_weights"] = label_unseen(
                    fields["vertices"], fields["faces"], fields["part_weights"], elevation
                )
            if self.config.shape.span_unseen and not self._from_3d:
                fields["vertices"] = span_unseen(fields["vertices"], fields["faces"], elevation)
            names = self.part_names if self._names_parts else WHOLE
            meshes.append(PartMesh(part_names=names, in_data_frame=self._from_3d, **fields))
        return meshes

    @property
    def _from_3d(self) -> bool:
        return self.config.supervision == "3d"

    @property
    def _cameras_known(self) -> bool:
        return self.config.pose.known or self._from_3d

    @property
    def _names_parts(self) -> bool:
        """Otherwise the part weights are only a means of deforming, and their names would be arbitrary."""
        return self.config.supervision in ("parts", "3d")

    @property
    def _swaps_in_use(self) -> tuple[str, ...]:
        return tuple(name for name in _SWAPS if getattr(self.config.losses, name) and not self._from_3d)

    @property
    def _stages(self) -> StageConfig:
        """With the 3D truth there is no ambiguity that would call for holding the networks back."""
        unstaged: dict[str, Any] = {"milestones": (0, 0, 0), "scale_from": 0, "shape_from": 0, "pose_heads_from": 0}
        return dataclasses.replace(self.config.stages, **unstaged if self._from_3d else {})

    @property
    def _object_network(self) -> ObjectNetwork:
        config = self.config
        return ObjectNetwork(
            config.network, config.shape, self._stages, len(self.part_names), bool(config.losses.outline)
        )

    @property
    def _pose_network(self) -> PoseNetwork:
        return PoseNetwork(self.config.network, self.config.pose, self._stages)

    def _comparison(self, step: Step) -> Comparison:
        return Comparison(self.config.losses, template_for(self.config.shape), step.constants)

    @functools.partial(jax.jit, static_argnums=0)
    def _infer(self, weights: Weights, images: UInt8[Array, "b height width 3"]) -> dict[str, Any]:
        solid: Any = self._object_network.apply(_variables(weights, "object"), images / 255, weights.progress, None)
        poses: Any = self._pose_network.apply(
            _variables(weights, "pose"), images / 255, solid.feature, weights.progress, False
        )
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
            _variables(weights, "pose"), images, solid.feature, weights.progress, True, mutable=["batch_stats"]
        )
        solid = solid._replace(texture=self._sometimes_flat(solid.texture, weights.progress, step.shared_key))
        return Prediction(solid, poses, {"object": object_updates["batch_stats"], "pose": pose_updates["batch_stats"]})

    def _sometimes_flat(self, texture: Array, progress: Array, key: Array) -> Array:
        """One colour an object, so that the shape must explain what a texture could paint."""
        stages, (draw, shuffle), side = self.config.stages, jax.random.split(key), texture.shape[1]
        by_chance = jax.random.bernoulli(draw, stages.flat_texture_chance) & (
            progress <= stages.flat_texture_chance_until
        )
        flat = (progress < stages.flat_texture_until) | by_chance
        colour = texture[:, jnp.arange(side), jax.random.permutation(shuffle, side)].mean(axis=1)
        return jnp.where(flat, colour[:, None, None], texture)

    def _pose_step(self, weights: Weights, step: Step) -> Outcome:
        solid, poses, statistics = self._predict(weights, step.batch["image"], step, 0)
        # Candidates first, so that the objects and the targets broadcast against them.
        cameras = jax.tree.map(lambda x: x.swapaxes(0, 1), poses.cameras)
        side = self.image_size // self.config.pose.reduction
        probabilities = jax.nn.softmax(poses.logits)
        costs = self._comparison(step).of_own(jax.lax.stop_gradient(solid), cameras.resize((side, side)), step.batch)
        terms = {name: (probabilities.T * cost).sum(axis=0) for name, cost in costs.items()}
        shares = jax.lax.pmean(probabilities.mean(axis=0), DEVICE_AXIS)
        priors = {"pose_prior": losses.pose_prior(shares), "pose_confidence": losses.confidence(poses.logits)}
        return Outcome(terms | weighted(self.config.losses, priors), statistics, step.memory)

    def _3d_step(self, weights: Weights, step: Step, swap: bool) -> Outcome:
        solid, poses, statistics = self._predict(weights, step.batch["image"], step, 0)
        camera, comparison = self._camera(step.batch, poses), self._comparison(step)
        terms = self._against_truth(solid, step) if self._from_3d else comparison.of_own(solid, camera, step.batch)
        terms |= comparison.unrendered(solid, step.batch)
        if self._cameras_known:
            terms["camera"] = losses.camera_loss(_camera_errors(poses.cameras, camera), poses.logits)
        outcome = Outcome({}, statistics, step.memory)
        if swap:
            outcome = self._swaps(jax.lax.stop_gradient(weights._replace(statistics=statistics)), solid, camera, step)
        figures = usage("part_usage", self.part_names, solid.part_weights)
        figures |= usage("pose_usage", range(self.config.pose.candidates), poses.logits)
        return outcome._replace(losses=terms | outcome.losses, figures=figures)

    def _against_truth(self, solid: Object, step: Step) -> dict[str, Array]:
        corners = jnp.concatenate([solid.vertices, solid.part_weights], -1)[
            :, template_for(self.config.shape).fine.faces
        ]
        count, known = self.config.losses.chamfer_points, step.batch["points"].shape[1]
        some = jax.random.permutation(jax.random.fold_in(step.shared_key, 1), known)[:count]
        truth = step.batch["points"][:, some], step.batch["labels"][:, some]
        return weighted(self.config.losses, jax.vmap(losses.surface_losses)(corners, *truth, step.keys(1)))

    def _swaps(self, weights: Weights, solid: Object, camera: Camera, step: Step) -> Outcome:
        """Each object's shape, or its texture, must explain a neighbour's picture along with the neighbour's rest."""
        config, bank, terms = self.config.losses, step.memory, {}
        if not config.paired_views:
            entry = jax.lax.stop_gradient(self._bank_entry(step.batch, solid, camera))
            bank = neighbours.append(bank, jax.lax.all_gather(entry, DEVICE_AXIS, tiled=True))
            rotations = bank.entries["rotation"]
            allowed = neighbours.eligible(rotations, bank.filled, entry["rotation"], step.keys(1), config.least_angle)
        for salt, name in enumerate(self._swaps_in_use, start=2):
            code, field = _SWAPS[name]
            if config.paired_views:
                view = {key.removeprefix("other_"): x for key, x in step.batch.items() if key.startswith("other_")}
            else:
                slots = neighbours.nearest_code(bank.entries[code], entry[code], allowed)
                view = {key: stored[slots] for key, stored in bank.entries.items() if not key.endswith("_code")}
            other, poses, statistics = self._predict(weights, view["image"], step, salt)
            weights = weights._replace(statistics=statistics)
            mixed = other._replace(**{field: getattr(solid, field)})
            cost = self._comparison(step).of_swap(mixed, self._camera(view, poses), view)
            terms[name] = cost if config.paired_views else jnp.where(allowed.any(axis=1), cost, 0)
        return Outcome(weighted(config, terms), weights.statistics, bank)

    def _camera(self, view: View, poses: Poses) -> Camera:
        if self._cameras_known:
            return dataclasses.replace(poses.cameras, **{field: view[field] for field in _CAMERA_FIELDS})  # type: ignore[arg-type]
        return jax.lax.stop_gradient(poses.chosen())

    def _bank_entry(self, view: View, solid: Object, camera: Camera) -> dict[str, Array]:
        codes = {_SWAPS[name][0]: getattr(solid, _SWAPS[name][0]) for name in self._swaps_in_use}
        pose = {field: getattr(camera, field) for field in _CAMERA_FIELDS}
        return {field: view[field] for field in ("image", "mask") if field in view} | pose | codes


def _camera_errors(candidates: Camera, true: Camera) -> Float[Array, "b candidates"]:
    """The candidates have one lens, so they are to show the origin where, and as large as, the true camera does."""
    lens, origin = candidates.intrinsics[:, 0], true.to_pixels(true.translation[:, None])[:, 0]
    depth = origin[:, 2:] * lens[:, 1, 1:2] / true.intrinsics[:, 1, 1:2]
    translation = jnp.hstack([(origin[:, :2] - lens[:, :2, 2]) * depth / lens[:, 1, 1:2], depth])
    turn = ((candidates.rotation - true.rotation[:, None]) ** 2).sum((-1, -2))
    return turn + ((candidates.translation - translation[:, None]) ** 2).sum(-1)


def _variables(weights: Weights, network: str) -> dict[str, Any]:
    return {"params": weights.params[network], "batch_stats": weights.statistics[network]}
