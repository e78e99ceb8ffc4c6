"""One measurement."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

_ENOUGH_SECONDS, _MOST_CALLS = 3.0, 50


class Timing(NamedTuple):
    """A row of the table."""

    name: str
    seconds: float  # The median of a call, once warm.
    compile_seconds: float  # What only the first call costs.
    megabytes: float | None = None  # The compiler's peak for one device: arguments, results and scratch space.


def timed(name: str, call: Callable[[], Any]) -> Timing:
    """Of a call that may compile the first time."""
    calls: list[float] = []
    while len(calls) < 2 or (len(calls) <= _MOST_CALLS and sum(calls[1:]) < _ENOUGH_SECONDS):
        start = time.perf_counter()
        jax.block_until_ready(call())
        calls.append(time.perf_counter() - start)
    return Timing(name, warm := statistics.median(calls[1:]), max(calls[0] - warm, 0))


def timed_with_memory(name: str, function: Any, arguments: tuple[Any, ...], call: Callable[[], Any]) -> Timing:
    """`function` is jitted or pmapped, and `call` calls it with the likes of `arguments`."""
    start = time.perf_counter()
    memory = function.lower(*arguments).compile().memory_analysis()
    compiling, timing = time.perf_counter() - start, timed(name, call)
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    megabytes = (held + memory.temp_size_in_bytes) / 1e6
    return timing._replace(compile_seconds=compiling + timing.compile_seconds, megabytes=megabytes)
