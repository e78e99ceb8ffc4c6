"""Any number of devices and processes, kills, and a full disk."""

import dataclasses
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxrecon
from jaxrecon.config import ReportingConfig
from tests.training.mean_colour import MeanColour, colour_of, logged, settings
from tests.training.processes import long_settings

pytestmark = pytest.mark.slow


def launch(*arguments, devices=2, processes=1):
    """Returns each process's status, output and messages."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        coordinator = f"127.0.0.1:{free.getsockname()[1]}"
    quick = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"} if arguments[0] == "one_step" else {}
    shared = os.environ | quick | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    started = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.training.processes", *map(str, arguments)],
            env=shared | ({"COORDINATOR": coordinator, "RANK": str(rank)} if processes > 1 else {}),
            cwd=Path(__file__).parents[2],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(processes)
    ]
    try:
        texts = [process.communicate(timeout=900) for process in started]
        return [(process.returncode, *text) for process, text in zip(started, texts, strict=True)]
    finally:
        for process in started:
            process.kill()


def succeed(*arguments, status=0, **layout):
    results = launch(*arguments, **layout)
    assert all(result[0] == status for result in results), "".join(result[2][-3000:] for result in results)
    return results


def test_each_methods_step_is_the_same_on_one_device_on_four_and_on_two_processes(data, rooms, tmp_path):
    for devices, processes in ((1, 1), (4, 1), (2, 2)):
        succeed("one_step", data, rooms, tmp_path, devices=devices, processes=processes)
    alone, *others = (np.load(tmp_path / f"{name}.npz") for name in ("1-1-0", "4-1-0", "4-2-0", "4-2-1"))
    for name, expected in alone.items():
        for other in others:
            assert np.linalg.norm(other[name] - expected) < 1e-3 * np.linalg.norm(expected), name


def test_a_run_moves_between_two_processes_one_device_and_four(data, tmp_path):
    unbroken = jaxrecon.train(settings(data, tmp_path / "unbroken", method=MeanColour(late_from=0.5)))
    run, stopped = tmp_path / "run", []
    for stop_at, devices, processes in ((3, 2, 2), (14, 1, 1), (22, 4, 1), (27, 1, 1)):
        succeed("train", data, run, stop_at, devices=devices, processes=processes, status=143)
        stopped.append(jaxrecon.load(run).step)
    assert stopped == [11, 16, 24, 29]
    succeed("train", data, run, devices=2, processes=2)
    np.testing.assert_allclose(colour_of(run), colour_of(unbroken), atol=1e-5)
    steps = [line["step"] for line in logged(run)]
    assert steps == sorted(set(steps)) and steps[-1] == 60


def test_every_process_is_told_of_a_mistake(data, tmp_path):
    for *_, messages in succeed("train", data, tmp_path / "run", -1, 6, processes=2, status=1):
        assert "A batch of 6 cannot be shared equally among 4 devices" in messages
    for *_, messages in succeed("train", data, data, processes=2, status=1):
        assert "is not empty and is not a run" in messages


def test_a_run_that_is_killed_twenty_times_ends_as_an_unbroken_one(data, tmp_path):
    steps, in_a_save = np.loadtxt(succeed("kills", data, tmp_path / "run")[0][1].splitlines()).T
    assert len(steps) == 20 and steps[0] < 30 < steps[-1] < 600 and in_a_save.any()
    rarely = {"reporting": ReportingConfig()}
    runs = [dataclasses.replace(long_settings(data, tmp_path / name), **rarely) for name in ("run", "unbroken")]
    np.testing.assert_array_equal(*(colour_of(jaxrecon.train(config)) for config in runs))


def test_a_full_disk_keeps_the_last_whole_checkpoint(data, tmp_path):
    messages = succeed("train_on_a_full_disk", data, tmp_path / "run", status=1)[0][2]
    assert "Cannot save a checkpoint" in messages and jaxrecon.load(tmp_path / "run").step == 20
    runs = (jaxrecon.train(settings(data, tmp_path / name)) for name in ("run", "unbroken"))
    np.testing.assert_array_equal(*map(colour_of, runs))
