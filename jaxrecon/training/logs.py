"""A run's JSON lines, TensorBoard events and picture sheets."""

import collections
import itertools
import json
import re
import statistics
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorboardX
from PIL import Image

_LINES = "metrics.jsonl"


def _stands(line: bytes, start: int) -> bool:
    """Whether a line is whole, and not of a step after `start`."""
    step = re.match(rb'{"step": (\d+)', line)
    return line.endswith(b"\n") and not (step and int(step[1]) > start)


def read_lines(folder: Path) -> list[dict[str, float]]:
    """The whole lines of a run's log."""
    path = folder / _LINES
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


class Logs:
    """Averages what steps report, and writes it. Whatever an earlier attempt logged after `start` is dropped."""

    def __init__(self, folder: Path, start: int) -> None:
        self._lines, self._pictures = folder / _LINES, folder / "pictures"
        self._pictures.mkdir(exist_ok=True)
        self._board = tensorboardX.SummaryWriter(str(folder / "tensorboard"), purge_step=start + 1)
        self._values: dict[str, list[float]] = collections.defaultdict(list)
        self._last_step, self._last_time = start, time.perf_counter()
        with self._lines.open("a+b") as file:
            file.seek(0)
            file.truncate(sum(map(len, itertools.takewhile(lambda line: _stands(line, start), file))))

    def add(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._values[name].append(value)

    def write(self, step: int) -> dict[str, float]:
        """Writes and returns the means since the last call."""
        now = time.perf_counter()
        means = {name: statistics.fmean(values) for name, values in self._values.items()}
        means["seconds_per_step"] = (now - self._last_time) / (step - self._last_step)
        self._values.clear()
        self._last_step, self._last_time = step, now
        with self._lines.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step, **means}) + "\n")
        for name, value in means.items():
            self._board.add_scalar(name, value, step)
        return means

    def picture(self, step: int, sheet: Image.Image) -> None:
        sheet.save(self._pictures / f"step_{step:07d}.png")
        self._board.add_image("sheet", np.asarray(sheet), step, dataformats="HWC")

    def close(self) -> None:
        self._board.close()
