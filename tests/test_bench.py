import json

import pytest

from jaxrecon.benchmark import rasterizer
from jaxrecon.cli import main


@pytest.mark.slow
def test_bench_times_a_preset_and_compares_devices(capsys, quick_compilation):
    assert main(["bench", "--presets", "partfield-small", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    timings = {row["name"]: row for row in result["timings"]}
    assert len(timings) == 7 and all(row["seconds"] > 0 for row in timings.values())
    assert timings["partfield-small: search step of 16"]["megabytes"] > 1
    assert [check["passed"] for check in result["checks"]] == [True, True]


def test_the_self_check_notices_a_shift_of_a_tenth_of_a_pixel(monkeypatch):
    assert rasterizer.rasterizer_error() < 1e-3
    real = rasterizer.rasterize
    monkeypatch.setattr(rasterizer, "rasterize", lambda points, *rest: real(points + 0.1, *rest))
    assert rasterizer.rasterizer_error() > 0.01
