"""The paper's recipes, a small model for two CPU cores, and the baselines and ablations of both."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxrecon.config import FOR_FAST_STEPS, OptimiserConfig, TrainConfig, changed
from jaxrecon.methods.partonomic.method import PartonomicConfig
from jaxrecon.methods.partonomic.settings import LossConfig, NetworkConfig, PoseConfig, ShapeConfig, StageConfig
from jaxrecon.methods.registry import Preset


class Recipe(NamedTuple):
    """A category's schedule in the authors' release, in epochs of every view of their training objects."""

    objects: int
    epochs: int
    milestones: tuple[int, int, int]
    rate_drop: int
    scale_from: int
    flat_texture_until: int
    pose_prior: float
    seed: int
    batch_size: int = 32
    mask: float = 1.0
    uniform_initial_parts: bool = False
    views: int = 24


RECIPES = {
    "airplane": Recipe(1908, 120, (10, 40, 70), 100, 5, 23, 0.4, 83978),
    "car": Recipe(654, 240, (60, 120, 180), 220, 2, 12, 0.5, 48095),
    "chair": Recipe(2655, 55, (14, 28, 42), 70, 3, 14, 0.5, 132422),
    "lamp": Recipe(1004, 164, (41, 82, 123), 156, 8, 41, 0.4, 15557, batch_size=28),
    "table": Recipe(2532, 50, (10, 20, 30), 45, 2, 10, 0.4, 4602),
    "bottle": Recipe(315, 400, (87, 174, 261), 350, 18, 87, 0.2, 83978, mask=0.1, uniform_initial_parts=True),
    "bowl": Recipe(131, 1600, (420, 840, 1260), 1500, 140, 420, 0.5, 24840, uniform_initial_parts=True),
    "display": Recipe(633, 479, (87, 174, 261), 392, 18, 87, 0.4, 24840),
    "knife": Recipe(221, 1000, (261, 522, 783), 1200, 87, 261, 0.4, 83978, uniform_initial_parts=True),
    "mug": Recipe(138, 2700, (522, 1044, 1566), 2000, 174, 522, 0.5, 24840),
    # The number of photographs is not published.
    "bird": Recipe(1600, 1200, (200, 400, 600), 1200, 1200, 0, 0.4, 924674, views=1),
}
_BIRD_CAMERAS = {
    "flip": True,
    "method.pose.elevation": (-10.0, 30.0),
    "method.pose.roll": (-30.0, 30.0),
    "method.pose.translation_range": (0.3, 0.3, 0.3),
}
_BIRD = _BIRD_CAMERAS | {
    "method.shape.semi_axes": (0.6, 0.42, 0.42),
    "method.shape.scale_range": 0.0,
    "method.stages.translation_from": 5 / 1200,
    "method.stages.shape_from": 10 / 1200,
    "method.stages.flat_texture_chance_until": 600 / 1200,
    "method.losses.masked_parts": True,
}
_SMALL_RECIPES: dict[str, Mapping[str, Any]] = {
    "bird": _BIRD_CAMERAS | {"method.shape.semi_axes": (0.5, 0.35, 0.3), "method.stages.translation_from": 0.28},
    "car": {"method.shape.span_unseen": True, "method.losses.shading": 0.0, "method.losses.reach": 0.0},
    # Their pictures say little about the azimuth, so without more mirrors a flat shape explains them.
    "lamp": {"method.shape.mirrors": "xz_and_diagonals"},
    "table": {"method.shape.mirrors": "xz", "method.shape.span_unseen": True},
}


def full(category: str, data: str, out: str) -> TrainConfig:
    """The paper's sizes, with the recipe of the data's category, or the chair's if the paper has none for it."""
    recipe = RECIPES.get(category, RECIPES["chair"])
    first, second, third = (epoch / recipe.epochs for epoch in recipe.milestones)
    method = PartonomicConfig(
        network=NetworkConfig(uniform_initial_parts=recipe.uniform_initial_parts),
        stages=StageConfig(
            milestones=(first, second, third),
            scale_from=recipe.scale_from / recipe.epochs,
            flat_texture_until=recipe.flat_texture_until / recipe.epochs,
        ),
        losses=LossConfig(mask=recipe.mask, pose_prior=recipe.pose_prior),
    )
    config = TrainConfig(
        data=data,
        out=out,
        method=method,
        steps=recipe.epochs * math.ceil(recipe.views * recipe.objects / recipe.batch_size),
        batch_size=recipe.batch_size,
        seed=recipe.seed,
        optimiser=OptimiserConfig(drop_at=recipe.rate_drop / recipe.epochs),
        reporting=FOR_FAST_STEPS,
    )
    return changed(config, _BIRD if category == "bird" else {})


def small(category: str, data: str, out: str) -> TrainConfig:
    """Narrow and mirror-symmetric, with no download. Tuned on ShapeNetPart's validation objects."""
    method = PartonomicConfig(
        network=NetworkConfig(
            encoder="plain",
            encoder_width=32,
            shared_encoder=True,
            head_width=64,
            template_field_width=160,
            part_field_width=48,
            transformer_width=32,
            transformer_heads=2,
            field_octaves=2,
            dropout=0.0,
            texture_grid=8,
            texture_from_mean_colour=True,
            uniform_initial_parts=True,
        ),
        shape=ShapeConfig(semi_axes=(0.35, 0.4, 0.35), scale_range=0.15, symmetric=True, label_unseen=True),
        pose=PoseConfig(translation_range=(0.0, 0.0, 0.0), reduction=2),
        stages=StageConfig(
            milestones=(0.05, 0.14, 0.28),
            texture_code_sizes=(2, 8, 16, 16),
            scale_from=0.28,
            pose_heads_from=0.035,
            flat_texture_until=0.14,
            rare_pose_from=0.28,
            rare_pose_every=5,
        ),
        losses=LossConfig(
            part=1.5,
            perceptual=0.0,
            laplacian=0.1,
            shape_swap=0.6,
            texture_swap=0.0,
            pose_confidence=0.02,
            shading=1.0,
            reach=4.0,
            chamfer_points=768,
            part_balance=0.5,
            solid_masks=True,
            bank_size=2048,
        ),
    )
    optimiser = OptimiserConfig(learning_rate=1.5e-3, warm_up=0.01, decay="cosine", final_factor=0.02, clip_norm=1.0)
    config = TrainConfig(data=data, out=out, method=method, steps=12000, batch_size=16, optimiser=optimiser)
    return changed(config, _SMALL_RECIPES.get(category, {}))


_NO_PART_FIELDS = {"shape.subdivide": False, "network.refinement": "none"}
_AFTER_UNICORN = _NO_PART_FIELDS | {"network.one_encoder": True, "losses.swap_masks": False, "losses.least_angle": 20.0}
_VARIANTS: dict[str, Mapping[str, Any]] = {
    "partonomic": {},
    "unicorn": _AFTER_UNICORN
    | {"network.texture": "generator", "stages.texture_code_sizes": (2, 8, 32, 128), "losses.masked_colour": False},
    "ast": _AFTER_UNICORN
    | {
        "network.refinement": "vertex_transformer",
        "network.attention": "ast",
        "network.feature_width": 128,
        "losses.coarse": 1.0,
        "losses.outline": 0.1,
        "losses.masked_perceptual": True,
    },
    "base": _NO_PART_FIELDS,
    "deform": {"network.refinement": "part_codes"},
    "no-subdivision": {"shape.subdivide": False},
}
# The small twins share their widths and their way of finding poses.
_AT_FULL_SIZE: dict[str, Mapping[str, Any]] = {
    "unicorn": {"losses.pose_prior": 0.02},
    "ast": {"losses.pose_prior": 0.1, "network.template_field_width": 128, "network.transformer_heads": 4},
}


def _variant(name: str, size: Preset, category: str, data: str, out: str) -> TrainConfig:
    changes = {**_VARIANTS[name], **(_AT_FULL_SIZE.get(name, {}) if size is full else {})}
    return changed(size(category, data, out), {f"method.{setting}": value for setting, value in changes.items()})


PRESETS: dict[str, Preset] = {
    name + suffix: functools.partial(_variant, name, size)
    for name in _VARIANTS
    for suffix, size in (("", full), ("-small", small))
}
