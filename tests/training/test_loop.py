"""The loop, driven by a method of a few lines, as a user's own would be."""

import dataclasses
import itertools
import json
import shutil
import signal
import types
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest

import jaxrecon
from jaxrecon.config import OptimiserConfig, ReportingConfig
from jaxrecon.data.dataset import Dataset
from jaxrecon.errors import InputError, TrainingError
from jaxrecon.training import loop
from jaxrecon.training.step import learning_rate
from tests.tiny import contents
from tests.training.mean_colour import MeanColour, colour_of, logged, settings


@pytest.fixture
def config(data, tmp_path):
    return settings(data, tmp_path / "run")


def test_a_users_method_trains_logs_and_loads(config, data):
    run = jaxrecon.train(config)
    mean = np.mean([view["image"] for view in Dataset(data).views("train")], axis=(0, 1, 2)) / 255
    np.testing.assert_allclose(colour_of(run), mean, atol=0.04)
    lines = logged(run)
    assert [line["step"] for line in lines] == list(range(5, 61, 5))
    assert lines[-1]["fit/error"] < lines[0]["fit/error"] / 5
    assert sorted(path.name for path in (run / "pictures").iterdir()) == ["step_0000030.png", "step_0000060.png"]
    assert b"fit/error" in next((run / "tensorboard").iterdir()).read_bytes()
    assert jaxrecon.load(run).config == config
    assert json.loads((run / "run.json").read_text())["versions"]["jax"] == jax.__version__


def test_an_interrupted_run_continues_exactly_as_an_unbroken_one(config, tmp_path, monkeypatch):
    unbroken = jaxrecon.train(dataclasses.replace(config, out=str(tmp_path / "unbroken")))

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("jaxrecon.training.feeds.picture_sheet", interrupt)
        jaxrecon.train(config)
    moved = shutil.move(config.out, tmp_path / "moved")
    assert jaxrecon.load(moved).step == 20
    with (moved / "metrics.jsonl").open("a") as file:
        file.write('{"step": 3')
    jaxrecon.train(dataclasses.replace(config, out=str(moved)))
    np.testing.assert_array_equal(colour_of(moved), colour_of(unbroken))
    assert [(x["step"], x["fit/error"]) for x in logged(moved)] == [
        (x["step"], x["fit/error"]) for x in logged(unbroken)
    ]


def test_a_finished_run_stays_as_it_is_unless_more_steps_are_asked_for(config):
    run = jaxrecon.train(config)
    before = contents(run)
    jaxrecon.train(config)
    with pytest.raises(InputError, match="already taken 60 steps"):
        jaxrecon.train(dataclasses.replace(config, steps=10))
    with pytest.raises(InputError, match=r"method.breaks_at: 2.0 -> 3.0\n  seed: 0 -> 1"):
        jaxrecon.train(dataclasses.replace(config, method=MeanColour(breaks_at=3.0), seed=1))
    with filelock.FileLock(run / ".lock"), pytest.raises(InputError, match="Another process"):
        jaxrecon.train(dataclasses.replace(config, steps=70))
    assert contents(run) == before
    longer = jaxrecon.train(dataclasses.replace(config, steps=80))
    assert jaxrecon.load(longer).step == 80


def test_a_run_that_is_given_more_steps_keeps_its_stage(config):
    jaxrecon.train(dataclasses.replace(config, steps=20))
    description = Path(config.out, "run.json")
    description.write_text(description.read_text().replace('"breaks_at": 2.0', '"breaks_at": 0.9'))
    # The fuse shows the progress: 0.95 after the first run, and not 20 / 60.
    with pytest.raises(TrainingError, match="step 21:"):
        jaxrecon.train(dataclasses.replace(config, method=MeanColour(breaks_at=0.9)))


def test_a_run_is_compressed_to_its_minutes_and_is_then_finished(config, monkeypatch):
    # A clock that gains a second whenever it is read: about once a step.
    monkeypatch.setattr(loop, "time", types.SimpleNamespace(perf_counter=itertools.count().__next__))
    run = jaxrecon.train(dataclasses.replace(config, steps=10_000, minutes=0.5))
    model, rates = jaxrecon.load(run), [line["learning_rate"] for line in logged(run)]
    assert (model.step, model.weights.progress) == (pytest.approx(30, abs=2), 1)
    assert rates == sorted(rates, reverse=True)
    assert rates[-1] < 0.02 * rates[0]
    assert (model.config.steps, model.config.minutes) == (model.step, 0)
    before = contents(run)
    assert contents(jaxrecon.train(dataclasses.replace(config, steps=10_000, minutes=0.5))) == before


def test_other_data_or_a_folder_of_other_files_is_refused(config, tmp_path):
    jaxrecon.train(dataclasses.replace(config, steps=1))
    jaxrecon.prepare_data("procedural", tmp_path / "other", count=1, size=32)
    with pytest.raises(InputError, match="fingerprint"):
        jaxrecon.train(dataclasses.replace(config, data=str(tmp_path / "other")))
    with pytest.raises(InputError, match="not empty and is not a run"):
        jaxrecon.train(dataclasses.replace(config, out=str(tmp_path / "other")))


def test_a_loss_that_is_not_finite_is_named_and_the_last_good_state_kept(config):
    with pytest.raises(TrainingError, match="step 40: fit/fuse"):
        jaxrecon.train(dataclasses.replace(config, method=MeanColour(breaks_at=0.645)))
    assert jaxrecon.load(config.out).step == 20


def test_a_setting_of_the_wrong_kind_is_refused_before_anything_is_written(config, tmp_path):
    with pytest.raises(InputError, match=r"optimiser\.decay"):
        jaxrecon.train(dataclasses.replace(config, optimiser=OptimiserConfig(decay="cosin")))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("weights/**/d/*", lambda path: path.write_bytes(b"")),
        ("training/**/d/*", lambda path: path.write_bytes(bytes(path.stat().st_size))),
        ("**/*", lambda path: path.write_bytes(path.read_bytes()[:9])),
        ("**/*", Path.unlink),
    ],
)
def test_a_damaged_checkpoint_loses_only_the_steps_since_the_one_before(config, pattern, damage, caplog):
    run = jaxrecon.train(config)
    whole = colour_of(run)
    for path in filter(Path.is_file, list((run / "checkpoints" / "60").glob(pattern))):
        damage(path)
    assert jaxrecon.load(run).step == (60 if pattern.startswith("training") else 40)
    jaxrecon.train(dataclasses.replace(config, steps=70) if pattern.startswith("training") else config)
    assert "Using step 40" in caplog.text and len(list(run.glob("damaged/*/60"))) == 1
    if not pattern.startswith("training"):
        np.testing.assert_array_equal(colour_of(run), whole)


def test_a_run_without_any_whole_checkpoint_is_left_alone(config):
    run = jaxrecon.train(dataclasses.replace(config, steps=1))
    shutil.rmtree(run / "checkpoints" / "1" / "weights")
    before = contents(run)
    with pytest.raises(InputError, match=r"Cannot read .*1"):
        jaxrecon.train(config)
    assert contents(run) == before


def test_the_best_checkpoint_is_kept_beside_the_last_two(config, monkeypatch):
    scores, real = iter([0.1, 0.9, 0.2, 0.3, 0.4, 0.5, 0.6]), loop.feed_for
    monkeypatch.setattr(loop, "feed_for", lambda *given: real(*given)._replace(validate=lambda _: next(scores)))
    config = dataclasses.replace(config, reporting=ReportingConfig(save_every=10))
    jaxrecon.train(config)
    run = jaxrecon.train(dataclasses.replace(config, steps=70))
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["20", "60", "70"]
    assert [jaxrecon.load(run, which).step for which in ("best", "newest", 60)] == [20, 70, 60]
    with pytest.raises(InputError, match="no checkpoint 30"):
        jaxrecon.load(run, 30)


def test_fine_tuning_starts_from_another_runs_weights_and_stage(config, run, tmp_path):
    source = jaxrecon.train(config)
    still = OptimiserConfig(learning_rate=0)
    tuned = settings(config.data, tmp_path / "tuned", start_from=str(source), optimiser=still, steps=5, seed=1)
    tuned = dataclasses.replace(tuned, method=MeanColour(late_from=0.9))
    np.testing.assert_array_equal(colour_of(jaxrecon.train(tuned)), colour_of(source))
    assert "fit/error" not in logged(tmp_path / "tuned")[0]
    with pytest.raises(InputError, match="start_from: nothing"):
        jaxrecon.train(dataclasses.replace(config, start_from=tuned.out, steps=70))
    shutil.rmtree(source)
    assert jaxrecon.load(jaxrecon.train(dataclasses.replace(tuned, steps=9))).step == 9
    with pytest.raises(InputError, match="params/colour is absent there"):
        jaxrecon.train(settings(config.data, tmp_path / "unfit", start_from=str(run)))
    assert not (tmp_path / "unfit").exists()


@pytest.mark.parametrize(("number", "ending"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_saves_the_step_that_is_under_way(config, number, ending, tmp_path, monkeypatch):
    unbroken, handler = jaxrecon.train(settings(config.data, tmp_path / "unbroken")), signal.getsignal(number)
    with monkeypatch.context() as patch, pytest.raises(ending):
        patch.setattr(MeanColour, "phase_at", lambda _, step, __: (step == 26 and signal.raise_signal(number)) or "fit")
        jaxrecon.train(config)
    assert jaxrecon.load(config.out).step == 28 and signal.getsignal(number) == handler
    np.testing.assert_array_equal(colour_of(jaxrecon.train(config)), colour_of(unbroken))


def test_each_phase_compiles_once_and_a_profile_can_be_taken(config, caplog):
    reporting = dataclasses.replace(config.reporting, profile_at=3)
    with jax.log_compiles():
        run = jaxrecon.train(dataclasses.replace(config, method=MeanColour(late_from=0.5), reporting=reporting))
    assert sum("Compiling jit" in line and "uint8[2,4,32,32,3]" in line for line in caplog.messages) == 2
    assert list(run.glob("tensorboard/plugins/profile/*/*.xplane.pb"))


def test_a_run_folder_may_be_relative_or_under_home(config, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    jaxrecon.train(dataclasses.replace(config, out="~/my rün", steps=2))
    assert jaxrecon.load("my rün").step == 2


def test_learning_rates():
    steps = np.array([0, 9, 49, 50, 100])
    drop = OptimiserConfig(learning_rate=1, drop_at=0.5)
    np.testing.assert_allclose(learning_rate(drop, steps, 100), [1, 1, 1, 0.2, 0.2])
    cosine = OptimiserConfig(learning_rate=1, decay="cosine", warm_up=0.1, final_factor=0.1)
    np.testing.assert_allclose(learning_rate(cosine, steps, 100), [0.1, 0.982, 0.564, 0.55, 0.1], atol=1e-3)


def test_accumulated_steps_make_one_update_and_the_rate_can_drop_twice(config, tmp_path):
    def colour_after(steps):
        optimiser = OptimiserConfig(learning_rate=0.01, accumulate=3)
        short = dataclasses.replace(config, out=str(tmp_path / str(steps)), steps=steps, optimiser=optimiser)
        return colour_of(jaxrecon.train(short))

    # Adam's first update moves every weight by the learning rate.
    np.testing.assert_allclose(np.abs(colour_after(5) - colour_after(2)), 0.01, rtol=1e-3)
    twice = OptimiserConfig(learning_rate=1, drop_at=0.5, drop_again_at=0.8)
    np.testing.assert_allclose([learning_rate(twice, step, 10) for step in (4, 6, 9)], [1, 0.2, 0.04], rtol=1e-6)
