import jax
import numpy as np
import pytest

from jaxrecon.training.packing import on_host, pack


@pytest.mark.parametrize("packer", [pack, jax.jit(pack)])
def test_a_tree_comes_back_to_the_bit_with_its_types(packer):
    tree = {
        "kernel": np.random.default_rng(0).random((3, 2), np.float32),
        "counts": (np.int32(2**31 - 1), np.zeros((0, 4), np.int32)),
        "empty": {},
        "scalar": np.float32(1e-30),
    }
    assert len(jax.tree.leaves(packer(tree))) == 2
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y, strict=True), on_host(packer(tree)), tree)
