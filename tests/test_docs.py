"""The examples in the docs run, each page's in order, and their experiments pass `--dry-run`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CHECK_EXPERIMENT = """
from rllib_models.experiment.cluster import RayOptions, guard_environment
guard_environment()
from rllib_models.experiment import definition, plan
for experiment in definition.read_experiments({file!r}):
    plan.check(experiment, RayOptions(address="auto"))
"""


def examples(page):
    blocks = re.findall(r"^```(python|yaml)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    return [(kind, text) for kind, text in blocks if kind == "python" or " run: " in text]


@pytest.mark.parametrize("page", filter(examples, PAGES), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    script = []
    for index, (kind, text) in enumerate(examples(page)):
        if kind == "yaml":
            (tmp_path / f"{index}.yaml").write_text(text, "utf-8")
            script.append(CHECK_EXPERIMENT.format(file=f"{index}.yaml"))
        elif named := re.match(r"# (\w+\.py)\n", text):
            (tmp_path / named[1]).write_text(text, "utf-8")
        else:
            script.append(text)
    (tmp_path / "examples.py").write_text("\n".join(script), "utf-8")
    # RLlib makes a folder in ~/ray_results for every algorithm.
    environment = os.environ | {"HOME": str(tmp_path), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "examples.py"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]


def test_the_batched_game_of_the_docs_is_the_one_that_ships():
    source = (ROOT / "collectgame/spread.py").read_text("utf-8")
    assert ("python", source) in examples(ROOT / "docs/own-games.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
