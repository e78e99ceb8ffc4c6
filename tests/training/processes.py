"""What the tests of devices and kills run in processes of their own: `python -m tests.training.processes JOB ...`."""

import multiprocessing
import os
import random
import resource
import signal
import sys
import time
from pathlib import Path

import jax
import numpy as np

import jaxrecon
from jaxrecon.benchmark.steps import Rig
from jaxrecon.config import ReportingConfig
from jaxrecon.runtime import join_processes
from jaxrecon.training import hosts
from jaxrecon.training.checkpoints import steps_in
from jaxrecon.verbs.training import train as train_now
from tests.tiny import TINY, TINY_PARTFIELD
from tests.training.mean_colour import MeanColour, settings

EVERY_LOSS = {"method.losses.smoothness": 0.01, "method.losses.eikonal": 0.1, "method.encoder.drop_rate": 0.3}
STEPS = {
    "partonomic-small": (TINY | {"method.network.dropout": 0.1}, ["pose", "3d_swap"]),
    "partfield-small": (TINY_PARTFIELD, ["search"]),
    "dual-s3d-small": (EVERY_LOSS | {"batch_size": 4}, ["render"]),
}


def one_step(data, rooms, out):
    results = {}
    for preset, (changes, phases) in STEPS.items():
        rig = Rig(jaxrecon.preset(preset, data=rooms if "s3d" in preset else data, out="unused", changes=changes))
        for phase in phases:
            losses, gradient = rig.one_step(phase, hosts.devices_for(4))
            results |= {f"{preset} {phase} losses": losses, f"{preset} {phase} gradient": gradient}
    np.savez(Path(out, f"{jax.device_count()}-{jax.process_count()}-{jax.process_index()}.npz"), **results)


def train(data, out, stop_at="-1", batch_size="8"):
    """The last process gets a SIGTERM during a step."""
    phase_at = MeanColour.phase_at

    def interrupted(self, step, progress):
        if step == int(stop_at) and jax.process_index() == jax.process_count() - 1:
            signal.raise_signal(signal.SIGTERM)
        return phase_at(self, step, progress)

    MeanColour.phase_at = interrupted
    train_now(settings(data, out, method=MeanColour(late_from=0.5), batch_size=int(batch_size)))


def train_on_a_full_disk(data, out):
    """From step 30 on, no file may grow past 200 bytes."""

    def filling(self, step, progress):
        if step == 30:
            while not steps_in(Path(out)):
                time.sleep(0.05)
            resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
        return "fit"

    MeanColour.phase_at = filling
    jaxrecon.training.logs.Logs.write = lambda *_: {}  # So that it is the checkpoint which meets the limit.
    train_now(settings(data, out, reporting=ReportingConfig(save_every=20, keep=1)))


def long_settings(data, out):
    return settings(data, out, steps=600, method=MeanColour(late_from=0.05), reporting=ReportingConfig(save_every=2))


def kills(data, out):
    """Prints the newest checkpoint after each kill, and whether a save was under way."""
    rng, run = random.Random(0), Path(out)
    jaxrecon.training.feeds.drawn_parts = lambda *_: None  # Tracing the renderer would be most of each attempt.
    for attempt in range(20):
        # JAX has not started here, so a fork is safe, and spares each attempt the imports.
        child, before = multiprocessing.get_context("fork").Process(target=_train_long, args=(data, out)), steps_in(run)
        child.start()
        while child.is_alive() and steps_in(run)[:1] == before[:1]:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.3))
        while attempt % 2 and child.is_alive() and not any(run.glob("checkpoints/*tmp*")):
            time.sleep(0.002)
        child.kill()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        print(steps_in(run)[0], int(any(run.glob("checkpoints/*tmp*"))), flush=True)


def _train_long(data, out):
    train_now(long_settings(data, out))


if __name__ == "__main__":
    if "COORDINATOR" in os.environ:
        join_processes(os.environ["COORDINATOR"], 2, int(os.environ["RANK"]))
    globals()[sys.argv[1]](*sys.argv[2:])
