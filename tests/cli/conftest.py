import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

PATIENCE = 400


class Command:
    """The real `rllib` in a process group of its own, as a shell would start it."""

    def __init__(self, folder, arguments, env):
        self.files = [folder / f"{time.time_ns()}.{stream}" for stream in ("out", "err")]
        with self.files[0].open("w") as out, self.files[1].open("w") as err:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "rllib_models.cli", *arguments],
                cwd=folder,
                env=env,
                stdout=out,
                stderr=err,
                start_new_session=True,
                # A test run in the background would pass on an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    out = property(lambda self: self.files[0].read_text())
    err = property(lambda self: self.files[1].read_text())

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.err
            time.sleep(0.05)

    def family(self):
        own = psutil.Process(self.process.pid)
        return [own, *own.children(recursive=True)]

    def kill(self):
        """SIGKILL the command alone, and see that all its processes follow it."""
        family = self.family()
        self.process.kill()
        self.process.wait()
        deadline = time.monotonic() + PATIENCE
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                while member.status() != psutil.STATUS_ZOMBIE:
                    assert time.monotonic() < deadline, member
                    time.sleep(0.1)

    def finish(self, status=0):
        assert self.process.wait(PATIENCE) == status, self.err
        return self


class Project:
    """A user's folder: an experiment and its own module, away from the working directory."""

    def __init__(self, folder):
        self.folder, self.commands = folder, []
        self.own = folder / "mes expériences"
        self.own.mkdir()
        shutil.copy(Path(__file__).with_name("saboteur.py"), self.own)
        self.env = os.environ | {"SABOTEUR": str(folder)}

    def write(self, text):
        (self.own / "x.yaml").write_text(text)

    def train(self, *flags):
        arguments = ["train", "file", str(self.own / "x.yaml"), *flags]
        self.commands.append(Command(self.folder, arguments, self.env))
        return self.commands[-1]

    def order(self, what, seed, iteration):
        """Have the saboteur do `what` after that iteration of that trial."""
        file = self.folder / f"{what}-{seed}-{iteration}"
        file.touch()
        return file

    def played(self):
        """Every iteration that any trial has done, with repeats, as the saboteur saw it."""
        log = self.folder / "played"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def iterations(self, seed):
        return [entry["iteration"] for entry in self.played() if entry["seed"] == seed]


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    for command in project.commands:
        if command.process.poll() is None:
            command.kill()


@pytest.fixture
def scratch():
    """A temporary folder whose path is short enough for Ray's sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)
