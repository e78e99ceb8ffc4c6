from types import SimpleNamespace

import jax
import numpy as np

import jaxrecon
from jaxrecon.training import compiler, step
from tests.training.mean_colour import colour_of, settings

NVIDIA = SimpleNamespace(client=SimpleNamespace(platform_version="PJRT C API\ncuda 13000"))


def test_only_nvidia_gpus_get_options_and_this_release_of_xla_knows_them(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    assert not compiler.step_options(jax.devices()[0])
    assert compiler.step_options(NVIDIA) == compiler._NVIDIA


def test_options_that_the_user_has_set_or_xla_has_dropped_are_left_out(monkeypatch):
    kept = set(compiler.step_options(NVIDIA)) - {"xla_gpu_graph_min_graph_size"}
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_graph_min_graph_size=5")
    monkeypatch.setitem(compiler._NVIDIA, "xla_gpu_no_such_option", True)
    assert set(compiler.step_options(NVIDIA)) == kept


def test_a_run_with_options_ends_where_one_without_does(data, tmp_path, monkeypatch):
    plain = colour_of(jaxrecon.train(settings(data, tmp_path / "plain")))
    monkeypatch.setattr(step, "step_options", lambda _: compiler.step_options(NVIDIA))
    np.testing.assert_allclose(colour_of(jaxrecon.train(settings(data, tmp_path / "options"))), plain, rtol=1e-6)
