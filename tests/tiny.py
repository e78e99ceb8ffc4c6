"""Settings and helpers for runs that take seconds."""

import hashlib

import numpy as np
import safetensors.numpy

from jaxrecon.geometry.cameras import orbit
from jaxrecon.part_mesh import PartMesh

NARROW = {
    "method.network.encoder_width": 8,
    "method.network.template_field_width": 16,
    "method.network.part_field_width": 8,
    "method.network.head_width": 8,
    "method.network.texture_grid": 2,
    "method.shape.level": 1,
    "method.losses.bank_size": 8,
}
TINY = NARROW | {
    "steps": 8,
    "batch_size": 4,
    "reporting.log_every": 2,
    "reporting.save_every": 3,
    "method.network.uniform_initial_parts": False,
    "method.stages.milestones": (0.0, 0.3, 0.6),
    "method.stages.rare_pose_from": 1.0,
}


def as_arguments(changes):
    values = {name: value if isinstance(value, tuple) else (value,) for name, value in changes.items()}
    arguments = []
    for name, value in values.items():
        group, _, last = name.rpartition(".")
        arguments += [f"--{group}.no-{last}"] if value[0] is False else [f"--{name}", *map(str, value)]
    return arguments


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): hashlib.sha256(path.read_bytes()).digest() for path in files}


def write_random_vgg(folder):
    """A narrow network with the layer names of timm's VGG16."""
    rng, weights = np.random.default_rng(0), {}
    for layer in (0, 2, 5, 7, 10, 12, 14):
        weights[f"features.{layer}.weight"] = rng.normal(0, 0.2, (6, 6 if layer else 3, 3, 3)).astype(np.float32)
        weights[f"features.{layer}.bias"] = np.full(6, 0.1, np.float32)
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return weights


def blank_mesh(**fields):
    """One triangle, but for the given fields."""
    faces = fields.get("faces", np.array([[0, 1, 2]]))
    defaults = {
        "vertices": np.eye(3) / 2,
        "faces": faces,
        "part_weights": np.ones((3, 1)),
        "part_names": ("all",),
        "texture": np.zeros((1, 1, 3)),
        "uv": np.zeros((len(faces), 3, 2)),
        "colours": np.zeros((faces.max() + 1, 3)),
        "camera": orbit(0.0, size=(8, 8)),
    }
    return PartMesh(**defaults | fields)
