"""Turning Ctrl-C and SIGTERM into a request to save and stop."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interruption:
    """Remembers the first signal. A later Ctrl-C raises `KeyboardInterrupt` as usual."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._since = 0.0

    @property
    def seconds(self) -> float:
        """How long ago the signal came, or 0."""
        return time.monotonic() - self._since if self.signal else 0.0

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Catch the signals for the length of the block, if this is the main thread."""
        before: dict[int, Callable | int | None] = {}
        if threading.current_thread() is threading.main_thread():
            before = {number: signal.signal(number, self._receive) for number in _SIGNALS}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _receive(self, number: int, _: FrameType | None) -> None:
        if self.signal is None:
            self.signal, self._since = number, time.monotonic()
        # Launchers such as `timeout` deliver one signal twice: to the process and to its group.
        elif number == signal.SIGINT and self.seconds > 0.2:
            raise KeyboardInterrupt
