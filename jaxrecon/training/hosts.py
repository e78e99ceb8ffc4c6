"""The devices and the processes that share a run. With one process, none of this communicates."""

import math
import pickle
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxrecon.errors import InputError
from jaxrecon.methods import DEVICE_AXIS


def devices_for(batch_size: int) -> list[Any]:
    """Of all processes, in the order of their shares of a batch."""
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    if devices[0].platform == "cpu" and jax.process_count() == 1:
        # These only share out the same cores, so any number of them will do.
        return devices[: math.gcd(batch_size, len(devices))]
    if batch_size % len(devices):
        raise InputError(
            f"A batch of {batch_size} cannot be shared equally among {len(devices)} devices. "
            f"Choose a --batch-size that is a multiple of {len(devices)}."
        )
    return devices


def own_share(batch_size: int) -> slice:
    """The examples of each batch that this process reads."""
    count = batch_size // jax.process_count()
    return slice(jax.process_index() * count, (jax.process_index() + 1) * count)


def replicated(tree: Any, devices: list[Any]) -> Any:
    """On each of this process's devices, as `pmap` takes it."""
    own = [device for device in devices if device.process_index == jax.process_index()]
    return jax.device_put(tree, jax.NamedSharding(jax.sharding.Mesh(own, (DEVICE_AXIS,)), jax.P()))


def highest(*numbers: float) -> list[float]:
    """Each number's maximum over the processes, which must all ask at the same step."""
    if jax.process_count() == 1:
        return list(numbers)
    return multihost_utils.process_allgather(np.float32(numbers)).max(axis=0).tolist()


def from_first[Result](function: Callable[[], Result]) -> Result:
    """Runs in the first process only, and returns its result, or raises its complaint, in all."""
    if jax.process_count() == 1:
        return function()
    outcome: Any = None
    if jax.process_index() == 0:
        try:
            outcome = function()
        except (InputError, OSError) as error:
            outcome = error
    content = np.frombuffer(pickle.dumps(outcome), np.uint8)
    length = int(multihost_utils.broadcast_one_to_all(np.int32(len(content))))
    outcome = pickle.loads(multihost_utils.broadcast_one_to_all(np.resize(content, length)).tobytes())
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
