"""A method of a few lines, as a user's own would be."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np

import jaxrecon
from jaxrecon.config import MethodConfig, OptimiserConfig, ReportingConfig, TrainConfig
from jaxrecon.methods import Outcome, register
from tests.tiny import blank_mesh


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeanColour(MethodConfig):
    """Fits one colour to all pictures, with noise, and counts its steps in its memory."""

    breaks_at: float = 2.0
    late_from: float = 2.0
    inputs = ("image",)

    @property
    def phases(self):
        return {"fit": ("colour",), "late": ("colour",)}

    def build(self, data):
        return self

    def initialise(self, key):
        return {"colour": jax.random.uniform(key, (3,))}, {}, jnp.int32(0)

    def load_constants(self):
        return None

    def phase_at(self, step, progress):
        return "fit" if progress < self.late_from else "late"

    def losses(self, phase, weights, step):
        noise = jax.vmap(lambda key: (0.01 if phase == "fit" else 0.1) * jax.random.normal(key, (3,)))(
            step.example_keys
        )
        error = ((step.batch["image"].mean((1, 2)) / 255 + noise - weights.params["colour"]) ** 2).mean()
        fuse = jnp.where(weights.progress >= self.breaks_at, jnp.nan, 0)
        return Outcome({"error": error * (1 + step.memory / 100), "fuse": fuse}, {}, step.memory + 1)

    def reconstruct(self, weights, images):
        return [blank_mesh(texture=np.reshape(weights.params["colour"], (1, 1, 3))) for _ in images]


register("mean-colour", MeanColour)


def settings(data, out, **changes):
    config = TrainConfig(
        data=str(data),
        out=str(out),
        method=MeanColour(),
        steps=60,
        batch_size=8,
        optimiser=OptimiserConfig(learning_rate=0.1, decay="cosine", final_factor=0),
        reporting=ReportingConfig(log_every=5, save_every=20, picture_every=30),
    )
    return dataclasses.replace(config, **changes)


def colour_of(run):
    return jaxrecon.load(run).weights.params["colour"]


def logged(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
