"""The examples in the docs run, each page's in order, and their experiments pass `--dry-run`."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STUDY = ROOT / "docs/first-study.md"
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


def run_python(folder, *arguments):
    # RLlib makes a folder in ~/ray_results for every algorithm.
    environment = os.environ | {"HOME": str(folder), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page) and page != STUDY], ids=lambda page: page.name
)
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
    run_python(tmp_path, "examples.py")


def test_the_first_study_runs_as_written(rllib, tmp_path):
    """Its own files and commands, with two seeds and a third of the training."""
    for _, text in examples(STUDY):
        (tmp_path / re.match(r"# (\S+)\n", text)[1]).write_text(text, "utf-8")
    commands = re.findall(r"^rllib (.*)", STUDY.read_text("utf-8"), re.M)
    train, evaluate, compare, explain, cross_play = map(shlex.split, commands)

    def output(*arguments):
        status, out, err = rllib(*arguments)
        assert status == 0, err
        return out

    seeds, steps = "config.seed={grid_search: [0, 1]}", "stop.num_env_steps_sampled_lifetime=10000"
    run_python(tmp_path, "-m", "rllib_models.cli", *train, "--set", seeds, "--set", steps)
    output(*evaluate)
    _, talking = json.loads(output(*compare, "--json"))["rows"]
    assert talking["difference"]["estimate"] > 2

    verdicts = output(*explain, "--episodes", 20)
    assert "scout's message carries the treasure, and digger acts on it" in verdicts
    assert "through the hidden message" in (tmp_path / "report.html").read_text("utf-8")

    _, talking = json.loads(output(*cross_play, "--json"))["cross_play"]
    assert talking["difference"]["estimate"] < 0


def test_the_batched_game_of_the_docs_is_the_one_that_ships():
    source = (ROOT / "collectgame/spread.py").read_text("utf-8")
    assert ("python", source) in examples(ROOT / "docs/own-games.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
