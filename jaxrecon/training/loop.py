"""The training loop, which knows no method by name."""

import contextlib
import dataclasses
import functools
import math
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import grain
import jax
import numpy as np
import orbax.checkpoint as ocp
import tqdm
from PIL import Image

from jaxrecon.config import TrainConfig
from jaxrecon.data.batches import Batch
from jaxrecon.data.dataset import Dataset
from jaxrecon.errors import InputError, TrainingError, warn
from jaxrecon.files import absolute
from jaxrecon.methods import DEVICE_AXIS, Trainable, Weights
from jaxrecon.training import run_folder
from jaxrecon.training.feeds import feed_for
from jaxrecon.training.logs import Logs
from jaxrecon.training.step import Metrics, TrainState, initial_state, parallel_step

_SETTLING_STEPS = 100  # Before so many, a method's figures say little.


class _Taken(NamedTuple):
    """A step that has been started. Its state is valid only until the next is asked for."""

    done: int
    progress: float
    last: bool
    state: TrainState
    metrics: Metrics


def train(config: TrainConfig) -> Path:
    """Trains, or continues from the newest checkpoint in `config.out`, and returns that folder."""
    dataset, folder = Dataset(config.data), absolute(config.out)
    config = run_folder.as_stored(dataclasses.replace(config, data=str(dataset.folder), out=str(folder)))
    method: Trainable = config.method.build(dataset.info)
    devices = _devices_for(config.batch_size)
    run_folder.check_can_train(folder, config, dataset.info)
    if _has_finished(folder, config):
        _say(f"{folder} has finished its {run_folder.last_step(folder)} steps.")
        return folder
    # All that can fail on a user's mistake comes before the first write.
    constants = method.load_constants()
    batches, preview = feed_for(method, config, dataset)
    # It runs once, so optimising it would cost more than it saves.
    quickly = {"xla_backend_optimization_level": 0}
    fresh = jax.jit(functools.partial(initial_state, method, config), compiler_options=quickly).trace()

    with run_folder.claim(folder, config, dataset.info) as checkpoints:
        start = checkpoints.latest_step() or 0
        if start == config.steps:  # Another process has just finished it.
            return folder
        _say(
            f"{'Resuming at step ' + str(start) if start else 'Training'} on {len(devices)} x {devices[0].device_kind}."
        )
        everywhere = jax.NamedSharding(jax.sharding.Mesh(devices, (DEVICE_AXIS,)), jax.P())
        state = _first_state(fresh, checkpoints, everywhere)
        if state.weights.progress > start / config.steps and not config.minutes:
            _say(f"The learning rate now spans {config.steps} steps, but stages already passed are not repeated.")
        stream = _stream(batches, start, len(devices))
        with contextlib.closing(Logs(folder, start)) as logs, contextlib.closing(stream):
            steps = _steps(method, config, devices, state, jax.device_put(constants, everywhere), stream)
            done = _run(method, config, start, steps, preview, logs, checkpoints)
        if config.minutes:
            run_folder.record(folder, dataclasses.replace(config, steps=done, minutes=0.0), dataset.info)
    return folder


def _has_finished(folder: Path, config: TrainConfig) -> bool:
    done = run_folder.last_step(folder)
    return done == config.steps or bool(done and config.minutes and run_folder.load_weights(folder)[0].progress == 1)


def _say(message: str) -> None:
    tqdm.tqdm.write(message, file=sys.stderr)


def _devices_for(batch_size: int) -> list[Any]:
    devices = jax.local_devices()
    if devices[0].platform == "cpu":
        # These only share out the same cores, so any number of them will do.
        return devices[: math.gcd(batch_size, len(devices))]
    if batch_size % len(devices):
        raise InputError(f"A batch of {batch_size} cannot be shared equally among {len(devices)} devices.")
    return devices


def _first_state(fresh: jax.stages.Traced, checkpoints: ocp.CheckpointManager, sharding: Any) -> TrainState:
    if checkpoints.latest_step() is None:
        return jax.device_put(fresh.lower().compile()(), sharding)
    like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), fresh.out_info)
    return run_folder.restore(checkpoints, like)


def _stream(batches: grain.MapDataset[Batch], start: int, devices: int) -> grain.DatasetIterator[Batch]:
    def share_out(batch: Batch) -> Batch:
        return {key: array.reshape(devices, -1, *array.shape[1:]) for key, array in batch.items()}

    options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=8)  # Decoding holds the GIL: more would not help.
    return iter(batches[start:].map(share_out).to_iter_dataset(options))


def _steps(
    method: Trainable,
    config: TrainConfig,
    devices: list[Any],
    state: TrainState,
    constants: Any,
    stream: Iterator[Batch],
) -> Iterator[_Taken]:
    step, compiled = parallel_step(method, config, devices), set()
    reached, origin = float(state.weights.progress), time.perf_counter()
    for index, batch in zip(range(int(state.step), config.steps), stream, strict=False):
        began = time.perf_counter()
        timed = (began - origin) / (60 * config.minutes) if config.minutes else 0
        # A run that is given more steps must not fall back into stages that it has passed.
        progress = min(max(index / config.steps, reached + timed), 1)
        phase = method.phase_at(index, progress)
        state = state._replace(weights=state.weights._replace(progress=np.float32(progress)))
        state, metrics = step(phase, state, constants, batch)
        if phase not in compiled:
            compiled.add(phase)
            origin += (seconds := time.perf_counter() - began)
            _say(f"Compiled the {phase} step in {seconds:.0f} s.")
        yield _Taken(index + 1, progress, index + 1 == config.steps or (timed > 0 and progress == 1), state, metrics)


def _run(
    method: Trainable,
    config: TrainConfig,
    start: int,
    steps: Iterator[_Taken],
    preview: Callable[[Weights], Image.Image],
    logs: Logs,
    checkpoints: ocp.CheckpointManager,
) -> int:
    """Returns the number of steps that the run has taken in all."""
    reporting, unread, warn_once = config.reporting, [], functools.cache(warn)
    total = None if config.minutes else config.steps
    with tqdm.tqdm(total=total, initial=start, unit=" steps", file=sys.stderr, mininterval=2, smoothing=0.05) as bar:
        for done, progress, last, state, metrics in steps:
            log, picture, save = (
                done % every == 0 or last
                for every in (reporting.log_every, reporting.picture_every, reporting.save_every)
            )
            unread.append((done, metrics))
            # The newest step is left to run while the host prepares the next, unless it is about to be written.
            while len(unread) > (0 if log or picture or save else 1):
                logs.add(_finite(*unread.pop(0)))
            if log:
                means = logs.write(done)
                shown = {name: f"{value:.3f}" for name, value in means.items() if name.endswith("total")}
                bar.set_postfix(shown | ({"done": f"{progress:.0%}"} if config.minutes else {}), False)
                if done >= _SETTLING_STEPS and done % reporting.log_every == 0 and hasattr(method, "warnings"):
                    for message in method.warnings(means, progress):
                        warn_once(message)
            if save:
                run_folder.save(checkpoints, state)
            if picture:
                logs.picture(done, preview(jax.device_get(state.weights)))
            bar.update()
            if last:
                break
    return done


def _finite(step: int, metrics: Metrics) -> dict[str, float]:
    """Stops the run, before anything more is saved, if one of a step's figures is not finite."""
    values = {name: float(value) for name, value in jax.device_get(metrics).items()}
    if broken := [name for name, value in values.items() if not math.isfinite(value)]:
        raise TrainingError(f"Not finite at step {step}: {', '.join(broken)}. The checkpoints before it are kept.")
    return values
