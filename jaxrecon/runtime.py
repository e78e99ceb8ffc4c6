"""What the verbs ask of JAX before they start. A user's own choices stand."""

import contextlib
import ctypes
import os
import platform

import jax
import platformdirs

from jaxrecon.errors import InputError
from jaxrecon.parallel import usable_cores

_MOST_CPU_DEVICES = 4  # Each repeats the optimiser's work.
_CACHE_BYTES = 2 * 2**30
_HEAP_BYTES = 64 * 2**20  # The largest heap that glibc gives a thread.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # From malloc.h.


def split_cpu_into_devices() -> None:
    """Asks JAX for a CPU device a core, unless the user has chosen a number or JAX has started.

    One device rasterizes its pictures in turn, which leaves the other cores idle.
    """
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", min(usable_cores(), _MOST_CPU_DEVICES))


def keep_scratch_memory() -> None:
    """On a CPU, has glibc keep what a step frees. Faulting it in again takes up to a quarter of the next step."""
    chosen = any(name.startswith("MALLOC_") for name in os.environ) or "malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if jax.default_backend() == "cpu" and platform.libc_ver()[0] == "glibc" and not chosen:
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, _HEAP_BYTES):  # An older glibc refuses, and the others would then slow it.
            mallopt(_M_TOP_PAD, _HEAP_BYTES)
            mallopt(_M_TRIM_THRESHOLD, _HEAP_BYTES)


def keep_compiled_code() -> None:
    """Turns on JAX's persistent cache, in the user's cache folder if that can be written."""
    if jax.config.values["jax_compilation_cache_dir"] is None and jax.config.values["jax_enable_compilation_cache"]:
        with contextlib.suppress(OSError):
            jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("jaxrecon", ensure_exists=True))
            jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def join_processes(coordinator: str | None = None, processes: int | None = None, rank: int | None = None) -> None:
    """Starts `jax.distributed`. Without arguments, JAX finds the others on a TPU pod, under Slurm or under Open MPI."""
    split_cpu_into_devices()
    if coordinator is None and processes is None and rank is None:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise InputError(f"JAX found no cluster ({error}) Give --coordinator, --processes and --rank.") from error
    elif coordinator and rank in range(processes or 0):
        # By default, JAX would listen on every interface, and look for a cluster on the cloud's metadata server.
        jax.distributed.initialize(
            coordinator, processes, rank, coordinator_bind_address=coordinator, cluster_detection_method="deactivate"
        )
    else:
        raise InputError("--coordinator, --processes and --rank go together, and ranks count from 0.")
