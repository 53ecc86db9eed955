"""A kept kernel is never a stale one, and keeping it is never a condition of running."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import collectgame

FILES = {
    "jit.py": "from pathlib import Path\nfrom collectgame.kernels import compiler\n"
    "kernel = compiler(Path(__file__).parent)\n",
    "constants.py": "STEP = 1\n",
    "inner.py": "from constants import STEP\nfrom jit import kernel\n"
    "@kernel\ndef inner(x):\n    return x + STEP\n",
    "outer.py": "from inner import inner\nfrom jit import kernel\n"
    "@kernel\ndef outer(x):\n    return 10 * inner(x)\n",
}
CALL = "from outer import outer; print(outer({}), sum(outer.stats.cache_hits.values()))"


@pytest.fixture
def start(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    kept = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    kept |= {"PYTHONDONTWRITEBYTECODE": "1"}

    def start(code, **variables):
        options = {"cwd": tmp_path, "env": kept | variables, "stdout": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-c", code], text=True, **options)

    return start


def said(process):
    out, _ = process.communicate()
    assert process.returncode == 0
    return out.split()


def test_an_edit_to_what_a_kernel_uses_takes_effect(start, tmp_path):
    assert [said(start(CALL.format(1))) for _ in range(2)] == [["20", "0"], ["20", "1"]]
    (tmp_path / "constants.py").write_text("STEP = 2\n")
    assert said(start(CALL.format(1))) == ["30", "0"]
    (tmp_path / "inner.py").write_text(FILES["inner.py"].replace("x + STEP", "x - STEP"))
    assert said(start(CALL.format(1))) == ["-10", "0"]
    [kept] = tmp_path.glob("__pycache__/outer*.kernel")
    kept.write_bytes(kept.read_bytes()[:1000] + bytes(1000) + kept.read_bytes()[2000:])
    assert said(start(CALL.format(1))) == ["-10", "0"]


# Each waits, with its kernel compiled, until the other has come as far.
TOGETHER = """
import time, uuid
from pathlib import Path
from numba.core import serialize

def dumps(compiled, usual=serialize.dumps):
    Path(f"{uuid.uuid4()}.ready").touch()
    while len(list(Path().glob("*.ready"))) < 2:
        time.sleep(0.01)
    return usual(compiled)

serialize.dumps = dumps
"""


def test_two_processes_compile_one_kernel_at_once_and_both_results_are_kept(start):
    both = [start(TOGETHER + CALL.format(x)) for x in (1, 0.5)]
    assert [said(process) for process in both] == [["20", "0"], ["15.0", "0"]]
    assert [said(start(CALL.format(x))) for x in (1, 0.5)] == [["20", "1"], ["15.0", "1"]]


def test_a_game_runs_where_nothing_can_be_written(start, tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(
        Path(collectgame.__file__).parent, tmp_path / "collectgame", ignore=ignore
    )
    # Permissions would not stop root, but a file in the place of a folder does.
    for package in copy.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    play = "from collectgame import collect_v0 as c\n"
    play += "print(c.__file__, c.batched_env(1).reset(0).shape[1])"
    process = start(play, HOME=os.devnull, XDG_CACHE_HOME=os.devnull)
    assert said(process) == [str(copy / "collect_v0.py"), "4"]
    assert not list(tmp_path.rglob("*.kernel"))
