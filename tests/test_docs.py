import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import jaxrecon
from jaxrecon import cli
from jaxrecon.data.dataset import Dataset

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["coordinates.md", "rendering.md"])
def test_the_pages_examples_run_and_their_assertions_hold(page):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})


def test_the_api_page_names_every_public_function_and_its_example_runs(run, data, tmp_path, monkeypatch):
    text = (DOCS / "api.md").read_text(encoding="utf-8")
    assert not [name for name in jaxrecon.__all__ if f"`{name}" not in text]
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run, "runs/chairs")
    for name, index in (("chair.png", 0), ("other.png", 30)):
        Image.fromarray(Dataset(data).views("test")[index]["image"]).save(name)
    # A run of eight steps need not have learned legs.
    monkeypatch.setattr("jaxrecon.part_mesh.PartMesh.labels", property(lambda mesh: 2 * (mesh.vertices[:, 1] < 0)))
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})
    assert Path("tall.obj").exists()


def test_every_command_in_the_manual_parses():
    pages = [DOCS.parent / "README.md", *DOCS.glob("*.md")]
    lines = [x for page in pages for x in re.findall(r"^jaxrecon ([^[\n]*)$", page.read_text("utf-8"), re.MULTILINE)]
    assert len(lines) > 15
    for line in lines:
        known, rest = cli._parser().parse_known_args(shlex.split(line))
        assert known.verb == "train" or not rest, line


def test_help_lists_every_preset_without_importing_jax():
    script = "import sys; from jaxrecon import cli; print(cli._parser().format_help(), 'jax' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.endswith("False\n") and all(x.removesuffix("-small") in printed for x in jaxrecon.methods.PRESETS)
