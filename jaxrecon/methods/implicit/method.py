"""Training and reconstruction: how the encoders, the fields and the volume renderer meet."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key

from jaxrecon.config import MethodConfig
from jaxrecon.dataset_info import DatasetInfo, RoomsInfo
from jaxrecon.errors import InputError
from jaxrecon.geometry.boxes import Box, camera_rays, read_grid
from jaxrecon.geometry.cameras import Camera
from jaxrecon.geometry.meshes import normalize, safe_norm
from jaxrecon.methods.common import weighted
from jaxrecon.methods.implicit import examples
from jaxrecon.methods.implicit.decoder import ColourNetwork, DistanceNetwork
from jaxrecon.methods.implicit.encoders import Features, PictureEncoder, RegionEncoder
from jaxrecon.methods.implicit.losses import mean_where, rendered_losses
from jaxrecon.methods.implicit.settings import DecoderConfig, EncoderConfig, LossConfig
from jaxrecon.methods.interface import Outcome, Solids, Step, Weights
from jaxrecon.nn import mamba_vision
from jaxrecon.nn.precision import product_dtype
from jaxrecon.nn.pretrained import resnet_variables
from jaxrecon.observation import Item, Observation, Region
from jaxrecon.render import BoxBound, Solid
from jaxrecon.render.volumes import composite, march, with_gradient

_SMOOTHNESS_REACH = 0.005  # Metres.
_LEAST_BETA = 1e-4
_PRETRAINED = "--method.encoder.pretrained"

type Arrays = Mapping[str, Array]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImplicitConfig(MethodConfig):
    """An implicit surface with colour for each object of a room."""

    encoder: EncoderConfig = EncoderConfig()
    decoder: DecoderConfig = DecoderConfig()
    sampler: BoxBound = BoxBound()
    losses: LossConfig = LossConfig()

    def build(self, data: DatasetInfo) -> "Implicit":
        if not data.rooms:
            raise InputError("This preset learns from rooms, with their boxes. Prepare front3d, pix3d or rooms data.")
        if "train" in data.splits_without_truth or "train" not in data.objects:
            raise InputError(f"This {data.kind} data has no training rooms with true shapes.")
        if self.encoder.reads_prior and not data.rooms.prior:
            raise InputError(
                "Dual-S3D needs a depth prior, which this data lacks. Prepare it with --priors or --depth-model."
            )
        if self.encoder.pretrained and (self.encoder.width != 64 or not self.encoder.scan):
            raise InputError(f"{_PRETRAINED} needs the full-size encoder.")
        return Implicit(self, data.rooms)


@dataclasses.dataclass(frozen=True, eq=False)
class Implicit:
    """Implements `RoomMethod`."""

    config: ImplicitConfig
    data: RoomsInfo
    phases: ClassVar = {
        "shape": ("picture", "region", "distance"),
        "render": ("picture", "region", "distance", "colour", "beta"),
    }

    @property
    def reads_prior(self) -> bool:
        return self.config.encoder.reads_prior

    def phase_at(self, step: int, progress: float) -> str:
        return "shape" if progress < self.config.losses.ramp[0] else "render"

    def load_constants(self) -> None:
        return None

    def example(self, item: Item, rng: np.random.Generator) -> examples.Arrays:
        seen, encoder = item.room.observation, self.config.encoder
        window = examples.window_of(seen, item.place, encoder)
        return (
            examples.picture_arrays(seen, window, encoder)
            | examples.object_arrays(seen, item.place, window, self.data.categories)
            | examples.truth_arrays(item, window, self.config.losses, rng)
        )

    def initialise(self, key: Key[Array, ""]) -> tuple[Any, Any, tuple[()]]:
        encoder, decoder, keys = self.config.encoder, self.config.decoder, jax.random.split(key, 4)
        image, point = jnp.zeros((1, *encoder.picture, 3)), jnp.zeros((1, 3))
        features: Any
        features, picture = PictureEncoder(encoder).init_with_output(
            keys[0], image, image[..., 0] if self.reads_prior else None, None
        )
        region = RegionEncoder(encoder).init(keys[1], features, jnp.zeros((1, 4)), None)
        encoders = {
            kind: {"picture": dict(picture.get(kind, {})), "region": dict(region.get(kind, {}))}
            for kind in ("params", "batch_stats")
        }
        if encoder.pretrained:
            _load_trunks(encoder, encoders)
        pixels = jax.vmap(Features.at)(features, jnp.zeros((1, 2)))
        code = jnp.zeros(encoder.code_size + len(self.data.categories))
        params = encoders["params"] | {
            "distance": DistanceNetwork(decoder).init(keys[2], point, pixels, code)["params"],
            "colour": ColourNetwork(decoder).init(keys[3], jnp.zeros((1, decoder.width)), pixels, point)["params"],
            "beta": jnp.float32(decoder.beta),
        }
        return params, encoders["batch_stats"], ()

    def losses(self, phase: str, weights: Weights, step: Step) -> Outcome:
        config, batch, params = self.config.losses, step.batch, weights.params
        features, picture = self._encode_picture(weights, batch, step.keys(0))
        codes, region = self._encode_region(weights, features, batch, step.keys(1))
        per_object = jax.vmap(functools.partial(self._object_terms, params), axis_name="objects")
        errors, hit, seen = per_object(features, codes, batch, step.keys(2))
        terms = {name: mean_where(errors[name], hit) for name in ("distance", "smoothness", "eikonal")}
        terms["distance"] += errors["points"].mean()
        if phase == "render":
            start, end = config.ramp
            ramp = jnp.clip((weights.progress - start) / (end - start), 0, 1) if end > start else 1
            terms |= {name: ramp * term for name, term in rendered_losses(seen, batch, self.data.metric_depth).items()}
        return Outcome(
            weighted(config, terms), {"picture": picture, "region": region}, step.memory, {"beta": _beta(params)}
        )

    def solids(self, weights: Weights, observation: Observation) -> Solids:
        encoder, solids = self.config.encoder, []

        @functools.cache  # Without crops, all objects have one window.
        def features_in(window: Region) -> Features:
            return self._features(weights, examples.picture_arrays(observation, window, encoder))

        for place in range(len(observation.objects)):
            window = examples.window_of(observation, place, encoder)
            arrays = examples.object_arrays(observation, place, window, self.data.categories)
            features, fields = features_in(window), {x: weights.params[x] for x in ("distance", "colour")}
            solids.append(self._solid(fields, features, self._code(weights, features, arrays), jax.device_put(arrays)))
        return Solids(solids, float(_beta(weights.params)), self.config.sampler)

    @functools.partial(jax.jit, static_argnums=0)
    def _features(self, weights: Weights, arrays: Arrays) -> Features:
        return jax.tree.map(lambda x: x[0], self._encode_picture(weights, _batch_of_one(arrays), None)[0])

    @functools.partial(jax.jit, static_argnums=0)
    def _code(self, weights: Weights, features: Features, arrays: Arrays) -> Array:
        return self._encode_region(weights, _batch_of_one(features), _batch_of_one(arrays), None)[0][0]

    def _encode_picture(self, weights: Weights, batch: Arrays, keys: Array | None) -> tuple[Features, Any]:
        return _apply(
            PictureEncoder(self.config.encoder), weights, "picture", batch["image"] / 255, batch.get("prior"), keys
        )

    def _encode_region(
        self, weights: Weights, features: Features, batch: Arrays, keys: Array | None
    ) -> tuple[Array, Any]:
        code, statistics = _apply(
            RegionEncoder(self.config.encoder), weights, "region", features, batch["region"], keys
        )
        return jnp.hstack([code, batch["category"]]), statistics

    def _solid(self, params: Any, features: Features, code: Array, arrays: Mapping[str, Any]) -> Solid:
        box = Box(*(arrays[field] for field in Box._fields))
        return Solid(jax.tree_util.Partial(self._field, params, code, features, _camera(arrays), box), box)

    def _field(
        self, params: Any, code: Array, features: Features, camera: Camera, box: Box, points: Array, directions: Array
    ) -> tuple[Array, Array]:
        """Each point reads the pixel that it projects to, which counts as fixed in the field's gradient."""
        pixels = _pixels_at(features, camera, box, jax.lax.stop_gradient(points))
        return self._decode(params, code, pixels, points, directions)

    def _decode(self, params: Any, code: Array, pixels: Array, points: Array, directions: Array) -> tuple[Array, Any]:
        decoder = self.config.decoder
        outputs: Any = DistanceNetwork(decoder).apply({"params": params["distance"]}, points, pixels, code)
        return outputs[0], ColourNetwork(decoder).apply({"params": params["colour"]}, outputs[1], pixels, directions)

    def _object_terms(
        self, params: Any, features: Features, code: Array, arrays: Arrays, key: Array
    ) -> tuple[Any, ...]:
        """Errors for each ray and each point, which rays meet the box, and what the rays render."""
        (sampling, choice, offset), camera = jax.random.split(key, 3), _camera(arrays)
        solid, rays = self._solid(params, features, code, arrays), camera_rays(camera, arrays["places"])
        # All samples of one of the picture's own rays project to one pixel.
        on_rays = solid._replace(
            field=functools.partial(self._decode, params, code, features.at(arrays["places"])[:, None])
        )
        marched = march(on_rays, rays, _beta(params), self.config.sampler, sampling, "objects")

        count, samples = marched.t.shape
        chosen = marched.points[jnp.arange(count), jax.random.randint(choice, (count,), 0, samples)]
        moved = chosen + _SMOOTHNESS_REACH * jax.random.uniform(offset, chosen.shape, minval=-1) / solid.box.scale
        pairs = jnp.stack([chosen, moved], axis=1)
        gradients, points = with_gradient(on_rays, pairs, pairs)[1], arrays["points"]
        # Most of a step's work. No slope is taken at these points, so they can do with less precision than the rays.
        outputs: Any = DistanceNetwork(self.config.decoder, product_dtype(train=True)).apply(
            {"params": params["distance"]}, points, _pixels_at(features, camera, solid.box, points), code
        )
        errors = {
            "points": jnp.abs(outputs[0] - read_grid(arrays["grid"], points)),
            "distance": jnp.abs(marched.distance - read_grid(arrays["grid"], marched.points)).mean(axis=1),
            "smoothness": safe_norm(normalize(gradients[:, 0]) - normalize(gradients[:, 1])),
            "eikonal": (safe_norm(gradients[:, 0]) - 1) ** 2,
        }
        return errors, jnp.float32(marched.t[:, -1] > 0), composite(*marched[:3]).seen_by(camera, rays)


def _batch_of_one(tree: Any) -> Any:
    return jax.tree.map(lambda x: x[None], tree)


def _camera(arrays: Mapping[str, Any]) -> Camera:
    """Whose picture is the encoder's window, with sides of 1."""
    return Camera(arrays["camera_rotation"], arrays["camera_translation"], arrays["lens"], (1, 1))


def _pixels_at(features: Features, camera: Camera, box: Box, points: Array) -> Array:
    return features.at(camera.project(box.to_world(points))[..., :2])


def _beta(params: Any) -> Array:
    return jnp.abs(params["beta"]) + _LEAST_BETA


def _apply(module: Any, weights: Weights, name: str, *arguments: Any) -> tuple[Any, Any]:
    """The output and the new batch statistics."""
    variables = {"params": weights.params[name], "batch_stats": weights.statistics[name]}
    output, updates = module.apply(variables, *arguments, mutable=["batch_stats"])
    return output, updates.get("batch_stats", {})


def _load_trunks(config: EncoderConfig, variables: dict[str, dict[str, dict[str, Any]]]) -> None:
    if config.kind == "resnet":
        for kind, trunk in resnet_variables(config.pretrained, config.blocks, _PRETRAINED).items():
            variables[kind]["picture"]["trunk"] = trunk
        return
    for half in (half for halves in variables.values() for half in halves.values() if half):
        half["trunk"] = mamba_vision.imported(config.pretrained, half["trunk"], _PRETRAINED)
