"""The compiler's options for a training step."""

import os
from typing import Any

import jax

_NVIDIA = {
    # A step is thousands of short kernels. With its loops and convolutions too in CUDA graphs, few launches remain.
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,CONDITIONAL,"
    "WHILE,CONVOLUTION",
    "xla_gpu_graph_min_graph_size": 1,
}


def step_options(device: Any) -> dict[str, Any]:
    """Without those that the user has set in `XLA_FLAGS`."""
    wanted = _NVIDIA if "cuda" in device.client.platform_version else {}
    chosen = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in wanted.items() if name not in chosen and _accepted(name, value)}


def _accepted(name: str, value: Any) -> bool:
    """XLA's options come and go between releases."""
    try:
        jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
