"""The loop, driven by a method of a few lines, as a user's own would be."""

import dataclasses
import itertools
import json
import shutil
import types
from pathlib import Path

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrecon
from jaxrecon.config import MethodConfig, OptimiserConfig, ReportingConfig, TrainConfig
from jaxrecon.data.dataset import Dataset
from jaxrecon.errors import InputError, TrainingError
from jaxrecon.methods import Outcome, register
from jaxrecon.training import loop
from jaxrecon.training.step import learning_rate
from tests.tiny import blank_mesh, contents


@dataclasses.dataclass(frozen=True, kw_only=True)
class MeanColour(MethodConfig):
    """Fits one colour to all pictures, with noise, and counts its steps in its memory."""

    breaks_at: float = 2.0
    inputs = ("image",)

    @property
    def phases(self):
        return {"fit": ("colour",)}

    def build(self, data):
        return self

    def initialise(self, key):
        return {"colour": jax.random.uniform(key, (3,))}, {}, jnp.int32(0)

    def load_constants(self):
        return None

    def phase_at(self, step, progress):
        return "fit"

    def losses(self, phase, weights, step):
        noise = jax.vmap(lambda key: 0.01 * jax.random.normal(key, (3,)))(step.example_keys)
        error = ((step.batch["image"].mean((1, 2)) / 255 + noise - weights.params["colour"]) ** 2).mean()
        fuse = jnp.where(weights.progress >= self.breaks_at, jnp.nan, 0)
        return Outcome({"error": error * (1 + step.memory / 100), "fuse": fuse}, {}, step.memory + 1)

    def reconstruct(self, weights, images):
        return [blank_mesh(texture=np.reshape(weights.params["colour"], (1, 1, 3))) for _ in images]


register("mean-colour", MeanColour)


@pytest.fixture
def config(data, tmp_path):
    return TrainConfig(
        data=str(data),
        out=str(tmp_path / "run"),
        method=MeanColour(),
        steps=60,
        batch_size=8,
        optimiser=OptimiserConfig(learning_rate=0.1, decay="cosine", final_factor=0),
        reporting=ReportingConfig(log_every=5, save_every=20, picture_every=30),
    )


def colour_of(run):
    return jaxrecon.load(run).weights.params["colour"]


def logged(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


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


def test_a_damaged_checkpoint_is_named_and_the_one_before_it_can_be_used(config):
    run = jaxrecon.train(config)
    for path in filter(lambda path: path.is_file(), (run / "checkpoints" / "60" / "weights").rglob("d/*")):
        path.write_bytes(b"")
    for attempt in (lambda: jaxrecon.load(run), lambda: jaxrecon.train(dataclasses.replace(config, steps=70))):
        with pytest.raises(InputError, match=r"Cannot read .*60"):
            attempt()
    shutil.move(run / "checkpoints" / "60", run / "damaged")
    assert jaxrecon.load(run).step == 40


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
