"""The training loop, which knows no method by name."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grain
import jax
import numpy as np
from flax import traverse_util

from jaxrecon.config import TrainConfig
from jaxrecon.data.batches import Batch
from jaxrecon.data.dataset import Dataset
from jaxrecon.errors import InputError
from jaxrecon.files import absolute
from jaxrecon.methods import Trainable, Weights
from jaxrecon.training import checkpoints, hosts, run_folder
from jaxrecon.training.feeds import feed_for
from jaxrecon.training.recorder import Taken, finite, recorder, say
from jaxrecon.training.signals import deferred_signals, obey
from jaxrecon.training.step import TrainState, packed, parallel_step, shared_out, traced_initial_state

_AGREE_EVERY = 10  # Steps between the times that several processes compare their clocks and signals.


def train(config: TrainConfig) -> Path:
    """Trains, or continues from the newest checkpoint in `config.out`, and returns that folder."""
    dataset, folder = Dataset(config.data), absolute(config.out)
    source = config.start_from and str(absolute(config.start_from))
    own = run_folder.as_stored(
        dataclasses.replace(config, data=str(dataset.folder), out=str(folder), start_from=source)
    )
    # Only the first process needs to see the folder, so its settings count.
    config, fingerprint = hosts.from_first(lambda: (own, dataset.info.fingerprint))
    if hosts.highest(fingerprint != dataset.info.fingerprint)[0]:
        raise InputError("The processes have different data. Prepare it once, and copy it to each host.")
    method: Trainable = config.method.build(dataset.info)
    devices = hosts.devices_for(config.batch_size)
    hosts.from_first(lambda: run_folder.check_can_train(folder, config, dataset.info))
    if hosts.from_first(lambda: _has_finished(folder, config)):
        say(f"{folder} has finished.")
        return folder
    # All that can fail on a user's mistake comes before the first write.
    constants = hosts.replicated(method.load_constants(), devices)
    feed = feed_for(method, config, dataset, hosts.own_share(config.batch_size))
    fresh = traced_initial_state(method, config)
    inherited = hosts.from_first(lambda: _inherited(config, fresh.out_info.weights))

    with contextlib.ExitStack() as stack:
        hosts.from_first(lambda: stack.enter_context(run_folder.claim(folder, config, dataset.info)))
        state = hosts.from_first(lambda: _first_state(folder, fresh, inherited))
        if (start := int(state.step)) == config.steps:  # Another process has just finished it.
            return folder
        beginning = f"Resuming at step {start}" if start else "Training"
        say(f"{beginning} on {len(devices)} x {devices[0].device_kind}.")
        if state.weights.progress > start / config.steps and not (config.minutes or config.start_from):
            say(f"The learning rate now spans {config.steps} steps, but stages already passed are not repeated.")
        signals = stack.enter_context(deferred_signals())
        stream = stack.enter_context(contextlib.closing(_stream(feed.batches[start:], devices)))
        state = hosts.replicated(packed(state), devices)
        with recorder(method, config, feed, start) if jax.process_index() == 0 else _onlooker() as record:
            for taken in _steps(method, config, devices, state, constants, stream, signals):
                record(taken)
        if taken.last and config.minutes and jax.process_index() == 0:
            run_folder.record(folder, dataclasses.replace(config, steps=taken.done, minutes=0.0), dataset.info)
    if taken.signal or signals:
        say(f"Saved step {taken.done}. The same command continues from there.")
        obey(taken.signal or signals[0])
    return folder


def _has_finished(folder: Path, config: TrainConfig) -> bool:
    if not checkpoints.steps_in(folder):
        return False
    weights, done = checkpoints.load_weights(folder)
    return done == config.steps or bool(config.minutes and weights.progress == 1)


def _inherited(config: TrainConfig, like: Weights) -> Weights | None:
    """The weights of `start_from`, if this run is still to take them."""
    if not config.start_from or checkpoints.steps_in(Path(config.out)):
        return None
    run_folder.describe(Path(config.start_from))
    weights, _ = checkpoints.load_weights(Path(config.start_from))
    theirs, ours = (
        traverse_util.flatten_dict(jax.tree.map(lambda x: str(x.shape), x._asdict()), sep="/") for x in (weights, like)
    )
    if name := next((name for name in ours | theirs if ours.get(name) != theirs.get(name)), None):
        raise InputError(
            f"The networks of {config.start_from} do not fit: {name} is {theirs.get(name, 'absent')} there, and "
            f"{ours.get(name, 'absent')} here. Use its preset and its network settings, on data with as many parts."
        )
    return weights


def _first_state(folder: Path, fresh: jax.stages.Traced, inherited: Weights | None) -> TrainState:
    if checkpoints.steps_in(folder):
        return checkpoints.restore(folder, fresh.out_info)
    state = jax.device_get(fresh.lower().compile()())
    return state._replace(weights=inherited or state.weights)


def _stream(batches: grain.MapDataset[Batch], devices: list[Any]) -> grain.DatasetIterator[Batch]:
    options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=8)  # Decoding holds the GIL: more would not help.
    own_devices = len(devices) // jax.process_count()
    return iter(batches.map(functools.partial(shared_out, devices=own_devices)).to_iter_dataset(options))


def _onlooker() -> contextlib.nullcontext:
    """In place of a recorder, so that every process stops at a loss that is not finite."""
    return contextlib.nullcontext(lambda taken: taken.done % _AGREE_EVERY or finite(taken.done, taken.metrics))


def _steps(
    method: Trainable,
    config: TrainConfig,
    devices: list[Any],
    state: TrainState,
    constants: Any,
    stream: Iterator[Batch],
    signals: list[int],
) -> Iterator[Taken]:
    step, compiled = parallel_step(method, config, devices), set()
    reached, origin, seconds, signal = float(state.weights.progress), time.perf_counter(), 0.0, 0.0
    for index, batch in zip(range(int(state.step), config.steps), stream, strict=False):
        began = time.perf_counter()
        if jax.process_count() == 1 or index % _AGREE_EVERY == 0:
            seconds, signal = hosts.highest(began - origin, signals[0] if signals else 0)
        timed = seconds / (60 * config.minutes) if config.minutes else 0
        # A run that is given more steps must not fall back into stages that it has passed.
        progress = min(max(index / config.steps, reached + timed), 1)
        phase = method.phase_at(index, progress)
        state = state._replace(weights=state.weights._replace(progress=np.float32(progress)))
        state, metrics = step(phase, state, constants, batch)
        if phase not in compiled:
            compiled.add(phase)
            origin += (compiling := time.perf_counter() - began)
            say(f"Compiled the {phase} step in {compiling:.0f} s.")
        last = index + 1 == config.steps or (timed > 0 and progress == 1)
        yield Taken(index + 1, progress, last, int(signal), state, metrics)
        if last or signal:
            return
