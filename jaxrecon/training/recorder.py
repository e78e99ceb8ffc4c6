"""All that a run writes while it trains: logs, pictures, checkpoints, a profile and the progress bar."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import tqdm

from jaxrecon.config import TrainConfig
from jaxrecon.errors import TrainingError, warn
from jaxrecon.methods import Trainable
from jaxrecon.training import checkpoints
from jaxrecon.training.feeds import Feed
from jaxrecon.training.logs import Logs
from jaxrecon.training.packing import Packed, on_host
from jaxrecon.training.step import TrainState

_SETTLING_STEPS = 100  # Before so many, a method's figures say little.
_PROFILED_STEPS = 10


class Taken(NamedTuple):
    """A step that has been started. Its state is valid only until the next is asked for."""

    done: int
    progress: float
    last: bool
    signal: int  # That asks the run to stop here, or 0.
    state: TrainState
    metrics: Packed


def say(message: str) -> None:
    """On standard error, and from the first process only."""
    if jax.process_index() == 0:
        tqdm.tqdm.write(message, file=sys.stderr)


@contextlib.contextmanager
def recorder(method: Trainable, config: TrainConfig, feed: Feed, start: int) -> Iterator[Callable[[Taken], None]]:
    """Yields the function that takes note of each step."""
    folder, reporting = Path(config.out), config.reporting
    unread: list[tuple[int, Packed]] = []
    warn_once, total = functools.cache(warn), None if config.minutes else config.steps

    def write_log(done: int, progress: float) -> None:
        means = logs.write(done)
        shown = {name: f"{value:.3f}" for name, value in means.items() if name.endswith("total")}
        bar.set_postfix(shown | ({"done": f"{progress:.0%}"} if config.minutes else {}), False)
        if done >= _SETTLING_STEPS and done % reporting.log_every == 0 and hasattr(method, "warnings"):
            for message in method.warnings(means, progress):
                warn_once(message)

    def record(taken: Taken) -> None:
        done = taken.done
        log, picture, checkpoint = (
            done % every == 0 or taken.last
            for every in (reporting.log_every, reporting.picture_every, reporting.save_every)
        )
        unread.append((done, taken.metrics))
        # The newest step is left to run while the host prepares the next, unless it is about to be written.
        while len(unread) > (0 if log or picture or checkpoint or taken.signal else 1):
            logs.add(finite(*unread.pop(0)))
        score = feed.validate(on_host(taken.state.weights)) if checkpoint and not taken.signal else None
        if score is not None:
            logs.add({"validation": score})
        if log or taken.signal:
            write_log(done, taken.progress)
        if checkpoint or taken.signal:
            save(on_host(taken.state), score)
        if picture and not taken.signal:
            logs.picture(done, feed.preview(on_host(taken.state.weights)))
        if done == reporting.profile_at:
            profiling.enter_context(jax.profiler.trace(folder / "tensorboard", create_perfetto_trace=True))
        if done == reporting.profile_at + _PROFILED_STEPS:
            jax.block_until_ready(taken.metrics)
            profiling.close()
        bar.update()

    with (
        checkpoints.saver(folder, reporting.keep) as save,
        contextlib.closing(Logs(folder, start)) as logs,
        tqdm.tqdm(total=total, initial=start, unit=" steps", file=sys.stderr, mininterval=2, smoothing=0.05) as bar,
        contextlib.ExitStack() as profiling,
    ):
        yield record


def finite(step: int, metrics: Packed) -> dict[str, float]:
    """Stops the run, before anything more is saved, if one of a step's figures is not finite."""
    values = {name: float(value) for name, value in on_host(metrics).items()}
    if broken := [name for name, value in values.items() if not math.isfinite(value)]:
        raise TrainingError(f"Not finite at step {step}: {', '.join(broken)}. The checkpoints before it are kept.")
    return values
