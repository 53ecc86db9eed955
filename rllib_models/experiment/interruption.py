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
HUNG_SECONDS = 15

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
    """Once `budget` seconds are over, refuse a game that is stuck in its making, reset or step.

    It is found in the same call at two looks. A game that is merely slow is left alone.
    """
    main = threading.current_thread() is threading.main_thread()
    if budget is None or budget > 1e8 or not main:
        yield
        return
    seen = list[FrameType]()

    def look(_: int, frame: FrameType | None) -> None:
        calls = [f for f, _ in traceback.walk_stack(frame) if _is_game_call(f)][:1]
        if calls and calls == seen:
            raise UsageError(
                f"The time budget is spent, and the game has not answered for {HUNG_SECONDS} "
                f"seconds. It hangs in {calls[0].f_code.co_filename}, line {calls[0].f_lineno}."
            )
        seen[:] = calls

    before = signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, max(budget, 0.01), HUNG_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _is_game_call(frame: FrameType) -> bool:
    """Our own code and the libraries that it trains with also have methods of these names."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    if package in ("collectgame", "rllib_models", "ray", "torch", "numba"):
        return False
    made = frame.f_back and frame.f_back.f_globals.get("__name__") == "collectgame.registry"
    return frame.f_code.co_name in ("step", "reset") or (bool(made) and package != "importlib")
