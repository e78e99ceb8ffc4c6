"""What `jaxrecon bench` measures, on data that it makes."""

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy

from jaxrecon.benchmark.rasterizer import lumpy_spheres, rasterizer_error, time_passes
from jaxrecon.benchmark.steps import Rig, relative_difference
from jaxrecon.benchmark.timing import Timing, timed
from jaxrecon.config import TrainConfig, changed
from jaxrecon.data.rooms.split import RoomSplit
from jaxrecon.evaluation.protocol import Shape, score_shape
from jaxrecon.geometry.meshes import icosphere
from jaxrecon.geometry.points import LabelledPoints
from jaxrecon.methods import PRESETS, name_of
from jaxrecon.nn.vgg import random_vgg
from jaxrecon.runtime import keep_scratch_memory, split_cpu_into_devices
from jaxrecon.training import hosts
from jaxrecon.training.recorder import say
from jaxrecon.verbs.model import Model
from jaxrecon.verbs.preparing import prepare_data
from jaxrecon.verbs.training import find_preset

_ON_A_CPU = ("partonomic-small", "partfield-small", "dual-s3d-small")
_RASTERIZER_TOLERANCE = 1e-3
_DEVICE_TOLERANCE = 0.01  # Rounding can move an outline across a pixel's centre, which changes the gradient a little.


class Check(NamedTuple):
    """A difference that should be small."""

    name: str
    difference: float
    passed: bool


class Benchmark(NamedTuple):
    """`str` gives it as a table."""

    machine: str
    timings: list[Timing]
    checks: list[Check]

    def as_json(self) -> dict[str, Any]:
        """As plain dictionaries and lists."""
        rows = {"timings": [x._asdict() for x in self.timings], "checks": [x._asdict() for x in self.checks]}
        return {"machine": self.machine, **rows}

    def __str__(self) -> str:
        width = max(map(len, [row.name for row in self.timings] + [row.name for row in self.checks]))
        lines = [self.machine, f"{'':{width}}{'ms':>10}{'compile, s':>12}{'peak MB':>10}"]
        for name, seconds, compiling, megabytes in self.timings:
            memory = "" if megabytes is None else f"{megabytes:10.0f}"
            lines.append(f"{name:{width}}{1e3 * seconds:10.1f}{compiling:12.1f}{memory}")
        checks = (f"{x.name:{width}}{x.difference:10.1e}{'ok' if x.passed else 'FAILED':>12}" for x in self.checks)
        return "\n".join([*lines, *checks])


def bench(presets: Sequence[str] | None = None) -> Benchmark:
    """Times the rasterizer, scoring, and each preset's steps, batches and inference, and checks the results.

    By default the presets are all the full-size ones, or on a CPU the small one of each method.
    """
    split_cpu_into_devices()
    keep_scratch_memory()
    if presets is None:
        presets = _ON_A_CPU if jax.default_backend() == "cpu" else [x for x in PRESETS if not x.endswith("-small")]
    configs = {name: find_preset(name)("chair", "", "") for name in presets}
    say("Timing the rasterizer and scoring.")
    timings = [*time_passes(lumpy_spheres(32, 3, 64))[:2], _time_scoring()]
    checks = [Check("rasterizer against brute force", error := rasterizer_error(), error < _RASTERIZER_TOLERANCE)]
    with _offline_rigs() as rig_for:
        for index, (name, config) in enumerate(configs.items()):
            say(f"Timing {name}, {index + 1} of {len(configs)}.")
            rig, devices = rig_for(config), hosts.devices_for(config.batch_size)
            timings += [*rig.time_steps(name, devices), _time_inference(name, rig)]
            if index == 0 and len(devices) > 1:
                phase = list(rig.method.phases)[-1]
                with jax.default_matmul_precision("highest"):
                    gap = relative_difference(rig.one_step(phase, devices[:1]), rig.one_step(phase, devices))
                checks.append(Check(f"{name}: 1 device against {len(devices)}", gap, gap < _DEVICE_TOLERANCE))
    machine = f"jax {jax.__version__} on {jax.device_count()} x {jax.devices()[0].device_kind}"
    return Benchmark(machine, timings, checks)


@contextlib.contextmanager
def _offline_rigs() -> Iterator[Any]:
    """Yields a function from a preset's settings to its rig. Random weights stand in for any that are downloaded."""

    @functools.cache
    def data(kind: str, count: int, size: int) -> str:
        prepare_data(kind, folder := Path(scratch, f"{kind}-{size}"), count=count, size=size)
        return str(folder)

    def rig_for(config: TrainConfig) -> Rig:
        method: Any = config.method
        if name_of(method) == "implicit":
            folder = data("rooms", 4, max(*method.encoder.picture, 324))
            return Rig(changed(config, {"data": folder, "method.encoder.pretrained": ""}))
        config = dataclasses.replace(config, data=data("procedural", 8, 64))
        if name_of(method) == "partonomic":
            safetensors.numpy.save_file(random_vgg(), weights := Path(scratch, "vgg.safetensors"))
            config = changed(config, {"method.losses.vgg": str(weights)})
        return Rig(config)

    with tempfile.TemporaryDirectory() as scratch:
        yield rig_for


def _time_inference(name: str, rig: Rig) -> Timing:
    info, weights = rig.dataset.info, jax.device_put(rig.state.weights)
    model = Model(step=0, config=rig.config, data=info, method=rig.method, weights=weights)
    if info.rooms:
        observation = RoomSplit(rig.dataset, "train").room(0)[1].observation.only(0)
        return timed(f"{name}: a mesh of one object", lambda: model.reconstruct(observation).objects)
    views = rig.dataset.views("train")
    pictures = [views[index]["image"] for index in range(8)]
    return timed(f"{name}: meshes of 8 pictures", lambda: model.reconstruct_prepared(pictures))


def _time_scoring() -> Timing:
    (sphere, faces), rng = icosphere(3), np.random.default_rng(0)
    cube = (points := rng.normal(size=(3000, 3))) / np.abs(points).max(axis=1, keepdims=True) / 2
    shape = Shape.from_faces(sphere / 2, faces, (sphere[faces[:, 0], 1] > 0).astype(int))
    truth = LabelledPoints(cube, (cube[:, 1] > 0).astype(int))
    return timed("scoring one object, with ICP", lambda: score_shape(shape, truth, rng))
