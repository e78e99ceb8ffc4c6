import jax
import jax.numpy as jnp
import pytest

from jaxrecon.nn.encoders import ResNet, UNet


@pytest.mark.parametrize("network", [ResNet(8, blocks=(1, 1)), UNet(8, 4)])
def test_an_accelerator_trains_in_bfloat16_unless_told_otherwise(network, monkeypatch):
    images = jnp.zeros((2, 16, 16, 3))
    variables = jax.eval_shape(lambda: network.init(jax.random.key(0), images, False))

    def traced(train):
        return jax.make_jaxpr(lambda v: network.apply(v, images, train, mutable=["batch_stats"]))(variables)

    assert "bf16" not in str(traced(True))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert "bf16" in str(traced(True)) and "bf16" not in str(traced(False))
    assert all(output.dtype == jnp.float32 for output in traced(True).out_avals)
    with jax.default_matmul_precision("highest"):
        assert "bf16" not in str(traced(True))
