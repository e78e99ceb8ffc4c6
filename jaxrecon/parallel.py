"""Work on the host's cores."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import loky

_FEWEST_FOR_PROCESSES = 128
_ITEMS_A_PROCESS = 16
_task: Callable[[Any], Any]  # In a worker process.


def usable_cores() -> int:
    """The cores that this process may run on, which a cluster's scheduler may have limited."""
    return os.process_cpu_count() or 1


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """An ordered `map` that works only a little ahead of its consumer, so that results do not pile up."""
    return _map(ThreadPoolExecutor(usable_cores()), function, items)


def map_on_all_cores[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map_in_threads` for work that holds the GIL: in processes, if there is enough of it to pay for their start."""
    if len(items) < _FEWEST_FOR_PROCESSES or usable_cores() == 1:
        return map_in_threads(function, items)
    # Unlike multiprocessing, loky sends closures, and does not run the user's script again in each worker.
    pool = loky.ProcessPoolExecutor(
        min(usable_cores(), len(items) // _ITEMS_A_PROCESS),
        initializer=_start_worker,
        initargs=(function, os.getpid()),
        env={"JAX_PLATFORMS": "cpu", "OPENBLAS_NUM_THREADS": "1"},
    )
    return _map(pool, _work, items)


def _map[Item, Result](pool: Executor, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    with pool:
        yield from Executor.map(pool, function, items, buffersize=4 * usable_cores())  # loky's own has no buffer.


def _start_worker(function: Callable[[Any], Any], parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    global _task
    _task = function  # Sent once, since it may hold the names of all files.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent reports Ctrl-C.
    threading.Thread(target=end_with_parent, daemon=True).start()


def _work(item: Any) -> Any:
    return _task(item)
