"""Where the large networks train in bfloat16. Weights, norms, geometry and inference stay in float32."""

from typing import Any

import jax
import jax.numpy as jnp


def product_dtype(train: bool) -> Any:
    """For convolutions and matrix products. A CPU gains nothing, and a precision that the user has set stands."""
    chosen = jax.config.values["jax_default_matmul_precision"] is not None
    return jnp.bfloat16 if train and not chosen and jax.default_backend() != "cpu" else jnp.float32
