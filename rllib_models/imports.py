"""Importing torch and Ray sooner, in the processes that are ours: the command and its workers."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_objects() -> Iterator[None]:
    """Keep the garbage collector away from all that exists by the end of the block.

    Those imports make a million objects that live as long as the process. Searching them for
    garbage again and again takes a quarter of the time, and another second at exit.
    """
    imported = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > imported:  # A repeated call would only keep garbage for good.
            gc.freeze()
        gc.enable()
