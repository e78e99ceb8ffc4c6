"""Settings and helpers for runs that take seconds."""

import hashlib

import numpy as np
import safetensors.numpy

from jaxrecon.geometry.cameras import orbit
from jaxrecon.geometry.prisms import Prisms
from jaxrecon.methods.partonomic.settings import ShapeConfig
from jaxrecon.methods.partonomic.template import template_for
from jaxrecon.nn.vgg import random_vgg
from jaxrecon.part_mesh import PartMesh
from jaxrecon.part_solids import PartSolids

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
TINY_PARTFIELD = {
    "steps": 4,
    "batch_size": 4,
    "method.network.encoder_width": 8,
    "method.shape.centred": 1,
    "method.shape.mirrored": 1,
    "method.losses.rays": 64,
    "method.losses.bank_size": 8,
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
    safetensors.numpy.save_file(weights := random_vgg(2), folder / "model.safetensors")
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


def two_part_ball():
    """Textured, and with a third part that it does not have."""
    _, fine, uv = template_for(ShapeConfig())
    return blank_mesh(
        vertices=fine.vertices,
        faces=fine.faces,
        part_weights=np.eye(3)[2 * (fine.vertices[:, 1] > 0.05)],
        part_names=('<b>"low"', "absent", "höher"),
        texture=np.random.default_rng(0).random((6, 8, 3)),
        uv=uv,
        camera=orbit(10.0, size=(48, 48)),
    )


def table_of_prisms(width=0.8, leg=0.1, shelf=False):
    """An orange top from y = 0.2 to 0.3 on two blue legs that reach down to -0.3."""
    centres = np.float32([(0, 0.25, 0), (-0.3, -0.04, 0), (0.3, -0.04, 0), (0, -0.1, 0)])
    sizes = np.float32([(width, 0.1, 0.6), (leg, 0.52, leg), (leg, 0.52, leg), (0.6, 0.05, 0.05)])
    prisms = Prisms.of(centres, sizes / 2, np.tile(np.eye(3, dtype=np.float32), (4, 1, 1)), np.zeros(4, np.float32), 8)
    colours = np.float32([(1, 0.5, 0), (0, 0, 1), (0, 0, 1), (0, 1, 0)])
    solids = PartSolids(prisms, np.float32([1, 1, 1, shelf]), colours, np.array([0, 1, 1, 2]))
    return PartMesh.of_solids(solids, ("top", "leg", "shelf"), orbit(10.0, size=(48, 48)))
