"""Times the verbs, cold and warm, on a small input and on one ten times larger, and then the other entry points."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image
from tables import markdown

import jaxrecon
from jaxrecon.benchmark.timing import timed
from jaxrecon.data.dataset import Dataset

# What is counted, the small count, and the command.
VERBS = {
    "data": ("objects", 8, "data procedural --count {count} --out {out}"),
    "train": ("steps", 20, "train partfield-small --data {data} --out {out} --steps {count}"),
    "eval": ("objects", 4, "eval {run} --limit {count} --meshes {out}"),
    "score": ("meshes", 4, "score eval-{count}-0 eval-{count}-1 --protocol partonomic"),
    "reconstruct": ("pictures", 10, "reconstruct {run} pictures-{count} --out {out}"),
    "report": ("objects", 4, "report {run} --limit {count} --out {out}.html"),
}
COLUMNS = {(times, warm): (f"{'Warm' if warm else 'Cold'}, x{times}", 1) for times in (1, 10) for warm in (0, 1)}
TWICE = """
import shlex, sys, time
from jaxrecon.cli import main
for command in sys.argv[1:]:
    start = time.perf_counter()
    assert main(shlex.split(command)) == 0
    print("seconds", time.perf_counter() - start)
"""


def cold_and_warm(commands: list[str], folder: Path) -> list[float]:
    """In one new process, which starts with no compiled code."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        printed = subprocess.check_output([sys.executable, "-c", TWICE, *commands], cwd=folder, env=environment)
    return [float(line.split()[1]) for line in printed.splitlines() if line.startswith(b"seconds")]


def verb_rows(run: Path, data: str, folder: Path) -> Iterator[tuple[str, dict]]:
    paths = {"run": shlex.quote(str(run)), "data": shlex.quote(data)}
    for verb, (unit, small, command) in VERBS.items():
        row = {}
        for times in (1, 10):
            count = small * times
            commands = [command.format(count=count, out=f"{verb}-{count}-{x}", **paths) for x in (0, 1)]
            row |= {(times, warm): x for warm, x in enumerate(cold_and_warm(commands, folder))}
        yield f"`{verb}`, {small} {unit}", row
    one = [f"reconstruct {paths['run']} pictures-10/0.png --out one"] * 2
    yield "`reconstruct`, 1 picture", {(1, warm): x for warm, x in enumerate(cold_and_warm(one, folder))}


def call_rows(run: Path, folder: Path) -> Iterator[tuple[str, dict]]:
    model = jaxrecon.load(run)
    first, second = (model.reconstruct(folder / f"pictures-10/{index}.png") for index in (0, 1))
    part = first.part_names[first.labels[0]]
    for name, call in {
        "load": lambda: jaxrecon.load(run),
        "model.reconstruct": lambda: model.reconstruct(folder / "pictures-10/0.png"),
        "interpolate": lambda: jaxrecon.interpolate(first, second),
        "take_part": lambda: jaxrecon.take_part(first, second, part),
        "resize_part": lambda: jaxrecon.resize_part(first, part, 1.2),
        "sheet": first.sheet,
        "save": lambda: first.save(folder / "mesh.glb"),
    }.items():
        yield f"`{name}`", {"warm": 1e3 * timed(name, call).seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run of a part method, whose data has at least 40 test objects")
    run = parser.parse_args().run.absolute()
    views = Dataset(data := jaxrecon.load(run).config.data).views("test")
    with tempfile.TemporaryDirectory() as scratch:
        for count in (10, 100):
            (pictures := Path(scratch, f"pictures-{count}")).mkdir()
            for index in range(count):
                Image.fromarray(views[index * len(views) // count]["image"]).save(pictures / f"{index}.png")
        print(markdown(COLUMNS, dict(verb_rows(run, data, Path(scratch)))))
        print(markdown({"warm": ("Warm, ms", 0)}, dict(call_rows(run, Path(scratch)))))


if __name__ == "__main__":
    main()
