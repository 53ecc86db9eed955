"""Ending early: on Ctrl-C and SIGTERM, which ask to save and stop, and when a game hangs."""

import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from collectgame.settings import UsageError

GRACE_SECONDS = 25
"""How long a run that must end waits for checkpoints. Slurm and Kubernetes allow 30 by default."""

_GAME_CALLS = ("step", "reset", "make_games", "make_env")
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


@contextmanager
def limiting_games(budget: float | None) -> Iterator[None]:
    """Under a time budget, refuse a game in this process whose making, reset or step never ends.

    It is found in the same call at two looks, which are the budget or the grace apart.
    """
    if budget is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    seconds, seen = min(max(budget, GRACE_SECONDS), 3600), list[FrameType]()

    def look(_: int, frame: FrameType | None) -> None:
        calls = [f for f, _ in traceback.walk_stack(frame) if f.f_code.co_name in _GAME_CALLS][:1]
        if calls and calls == seen:
            raise UsageError(f"The game has not answered for {seconds:g} seconds. Does it hang?")
        seen[:] = calls

    before = signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, 2, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
