"""A data set and a run of two steps that jaxrecon 0.1.0 stored, and what that version made of them."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

import jaxrecon
from jaxrecon.data.dataset import Dataset
from tests.data.layouts import assert_views_show_their_objects
from tests.tiny import TINY


@pytest.fixture
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("format1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return dict(np.load("expected.npz"))


def test_the_data_opens_and_the_run_gives_the_same_mesh_and_score(stored):
    assert_views_show_their_objects(Dataset("data"), "test", least_agreement=0.6)
    (result,) = jaxrecon.load("run").reconstruct_prepared([Dataset("data").views("test")[3]["image"]])
    for field in ("vertices", "part_weights", "texture"):
        np.testing.assert_allclose(getattr(result, field), stored[field], atol=1e-4)
    np.testing.assert_allclose(result.camera.rotation, stored["rotation"], atol=1e-4)
    scores = jaxrecon.evaluate("run", protocol="partonomic-no-icp", meshes="meshes").summary
    assert scores["chamfer_l1"] == pytest.approx(stored["chamfer_l1_no_icp"], rel=0.01)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compilation")
def test_the_run_continues_with_its_own_settings(stored):
    before = jaxrecon.load("run").config
    changes = TINY | {"steps": 3, "method.network.encoder_width": 2, "method.network.transformer_width": 4}
    after = jaxrecon.load(jaxrecon.train(jaxrecon.preset("partonomic-small", data="data", out="run", changes=changes)))
    assert (after.step, after.config.method) == (3, before.method)
