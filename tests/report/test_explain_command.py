import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from collectgame.settings import UsageError
from rllib_models.cli.app import app
from rllib_models.runs.locate import title_of


@pytest.fixture(scope="module")
def team(make_team):
    return str(make_team(env_config={"view": "local", "max_cycles": 10}).path)


def explain(*words):
    return CliRunner().invoke(app, ["explain", *map(str, words)], catch_exceptions=False)


def test_one_command_writes_the_page_the_figures_and_the_scores(team, tmp_path):
    (tmp_path / "mine.yaml").write_text("drawing: |\n  @.*\n  ?..\n")
    words = "--json --out out/page.html --figures figures --situation mine.yaml --episodes 4"
    command = [sys.executable, "-m", "rllib_models.cli", "explain", team, *words.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    scores = json.loads(done.stdout)
    assert scores["episodes"] == 4 and "no messages" in scores["skipped"]["Gates"]
    page = (tmp_path / "out/page.html").read_text(encoding="utf-8")
    assert scores["faithfulness"]["verdict"]["headline"] in page

    names = ("situations", "faithfulness", "class_attention", "territories", "importance")
    expected = {f"{name}.{kind}" for name in names for kind in ("png", "pdf", "npz")}
    assert {file.name for file in (tmp_path / "figures").iterdir()} == expected
    numbers = {name: dict(np.load(tmp_path / f"figures/{name}.npz")) for name in names}
    assert numbers["situations"]["titles"].tolist() == ["mine"]
    curves = numbers["faithfulness"]
    area = np.trapezoid(curves["deletion/attention"], curves["fractions"]).mean()
    assert scores["faithfulness"]["scores"]["attention"]["deletion"]["estimate"] == pytest.approx(
        area
    )


def test_a_seed_gives_the_same_scores_and_json_alone_writes_nothing(team, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = [explain(team, "--json", "--episodes", 2, "--seed", seed).stdout for seed in (1, 1, 2)]
    assert runs[0] == runs[1]
    assert json.loads(runs[0])["faithfulness"] != json.loads(runs[2])["faithfulness"]
    assert not list(tmp_path.iterdir())


def test_a_runs_page_is_titled_with_its_experiment(tmp_path):
    run = tmp_path / "quickstart" / "20260101-120000-abcd"
    (run / "trial_001" / "checkpoint_000002").mkdir(parents=True)
    (run / "run.json").write_text("{}")
    (latest := run.with_name("latest")).symlink_to(run)
    assert title_of(latest) == "quickstart"
    assert title_of(latest / "trial_001" / "checkpoint_000002") == "quickstart trial_001"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--out", "team.safetensors"], "ends in .html"),
        (["--episodes", 1], "episodes: 1 is not allowed"),
        (["--temperature", 0], "temperature: 0.0 is not allowed"),
        (["--situation", "absent.yaml"], "absent.yaml cannot be read"),
        (["--explore"], "no policy to sample from"),
        (["--set", "channel.noise=1"], "no channel"),
    ],
)
def test_a_mistake_is_named(team, words, message):
    with pytest.raises(UsageError, match=message):
        explain(team, "--json", *words)
