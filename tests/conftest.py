import os
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrecon
from tests.tiny import TINY

jax.config.update("jax_num_cpu_devices", 2)


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Most of the suite's time is compilation, and many tests train the same tiny model."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    # Through the environment, so that the processes which tests start share it.
    jax.config.update(
        "jax_compilation_cache_dir", os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder / "compiled"))
    )


@pytest.fixture
def quick_compilation():
    """For code that runs once or twice."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(scope="session")
def references():
    """Other people's data and outputs, which cannot be kept in this repository."""
    if not os.environ.get("JAXRECON_REFERENCES"):
        pytest.skip("JAXRECON_REFERENCES is not set")
    return Path(os.environ["JAXRECON_REFERENCES"])


@pytest.fixture(scope="session")
def peer(references):
    return lambda name: dict(np.load(references / "conformance" / f"{name}.npz"))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "chairs"
    jaxrecon.prepare_data("procedural", folder, category="chair", count=16, size=32)
    return folder


@pytest.fixture(scope="session")
def rooms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "rooms"
    jaxrecon.prepare_data("rooms", folder, count=4, size=96)
    return folder


@pytest.fixture(scope="session")
def run(data, tmp_path_factory):
    """A finished run, which tests must not change."""
    out = tmp_path_factory.mktemp("runs") / "mein Stuhl é"
    return jaxrecon.train(jaxrecon.preset("partonomic-small", data=data, out=out, changes=TINY))
