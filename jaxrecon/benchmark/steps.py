"""A preset's training steps, outside the loop: their speed, and their agreement between devices."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax

from jaxrecon.benchmark.timing import Timing, timed, timed_with_memory
from jaxrecon.config import TrainConfig
from jaxrecon.data.dataset import Dataset
from jaxrecon.training import hosts
from jaxrecon.training.feeds import feed_for
from jaxrecon.training.packing import on_host
from jaxrecon.training.step import TrainState, packed, parallel_step, shared_out, traced_initial_state

_DISTURBANCE = 0.003


class Rig:
    """A method in its last stage. Its first weights are disturbed, since layers of zeros would hide gradients."""

    def __init__(self, config: TrainConfig) -> None:
        self.config, self.dataset = config, Dataset(config.data)
        self.method = config.method.build(self.dataset.info)
        self.batches = feed_for(self.method, config, self.dataset, hosts.own_share(config.batch_size)).batches
        state: TrainState = jax.device_get(traced_initial_state(self.method, config).lower().compile()())
        rng = np.random.default_rng(0)
        params = jax.tree.map(lambda x: x + _DISTURBANCE * rng.standard_normal(x.shape, x.dtype), state.weights.params)
        self.state = state._replace(weights=state.weights._replace(params=params, progress=np.float32(0.9)))

    def arguments(self, phase: str, devices: list[Any]) -> tuple[Any, ...]:
        """Of `parallel_step`."""
        state, constants = hosts.replicated(
            (jax.tree.map(np.array, packed(self.state)), self.method.load_constants()), devices
        )
        return phase, state, constants, shared_out(self.batches[0], len(devices) // jax.process_count())

    def one_step(self, phase: str, devices: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Its losses, and Adam's first moment, which is a multiple of the gradient."""
        config = self.config
        state, metrics = on_host(parallel_step(self.method, config, devices)(*self.arguments(phase, devices)))
        moments = optax.tree.get(state.optimiser, "acc_grads" if config.optimiser.accumulate > 1 else "mu")
        losses = [value for name, value in metrics.items() if name.startswith(f"{phase}/")]
        return np.array(losses), np.concatenate([x.ravel() for x in jax.tree.leaves(moments)])

    def time_steps(self, name: str, devices: list[Any]) -> Iterator[Timing]:
        """Each phase, and then the host's making of a batch."""
        for phase in self.method.phases:
            yield self._time_phase(f"{name}: {phase} step of {self.config.batch_size}", phase, devices)
        indices = itertools.count()
        yield timed(f"{name}: a batch from the data", lambda: self.batches[next(indices)])

    def _time_phase(self, name: str, phase: str, devices: list[Any]) -> Timing:
        step, arguments = parallel_step(self.method, self.config, devices), self.arguments(phase, devices)
        state = arguments[1]

        def advance() -> TrainState:
            nonlocal state
            state = step(phase, state, *arguments[2:])[0]
            return state

        return timed_with_memory(name, step, arguments, advance)


def relative_difference(first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> float:
    """The larger of those between two results of `Rig.one_step`."""
    return float(np.max([np.linalg.norm(x - y) / np.linalg.norm(x) for x, y in zip(first, second, strict=True)]))
