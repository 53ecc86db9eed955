"""A scratch folder and some process groups that do not outlast this process, however it ends.

Nothing runs in a process after SIGKILL, so a second, tiny one waits and clears up. It runs this
file by its path, which therefore imports only the standard library.
"""

import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple


class Janitor(NamedTuple):
    folder: str
    pipe: IO[bytes]

    def watch(self, group: int) -> None:
        """Have the process group killed at the end."""
        self.pipe.write(b"%d\n" % group)


@contextmanager
def janitor(parent: str | None = None) -> Iterator[Janitor]:
    """A new folder in `parent`, or in the usual place for temporary files."""
    folder = tempfile.mkdtemp(prefix="ray-", dir=parent)
    command = [sys.executable, "-I", "-S", __file__, folder, str(os.getpid())]
    # In a session of its own, it is spared the signals that end our group.
    with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, start_new_session=True) as own:
        assert own.stdin
        cleaner = Janitor(folder, own.stdin)
        try:
            yield cleaner
        finally:
            with suppress(BrokenPipeError):
                own.stdin.write(b"end\n")


def _wait_and_clear_up(folder: str, owner: int) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # A scheduler sends them to all of a job's processes.
    told = b""
    # The end of the pipe is not enough to go by, since a fork of the owner may hold it open.
    while not told.endswith(b"end\n"):
        if select.select([0], [], [], 0.2)[0]:
            told += os.read(0, 4096) or b"end\n"
        elif os.getppid() != owner:
            break
    for group in told.removesuffix(b"end\n").split():
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(int(group), signal.SIGKILL)
    # Workers follow their node by themselves, and may write to their logs until they do.
    for pause in (0, 0) if os.getppid() == owner else (0, 2, 3):
        time.sleep(pause)
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _wait_and_clear_up(sys.argv[1], int(sys.argv[2]))
