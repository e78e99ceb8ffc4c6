"""Turns Ctrl-C and SIGTERM into a request that the loop answers between steps."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any, NoReturn


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields the signals that have come. A second Ctrl-C takes effect at once."""
    received: list[int] = []

    def note(number: int, _: Any) -> None:
        # Schedulers and wrappers often repeat SIGTERM, and it must not cut the save short.
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)


def obey(number: int) -> NoReturn:
    """Ends the program as the signal would have."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
