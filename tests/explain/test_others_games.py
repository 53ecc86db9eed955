"""A game gets the analyses for which it describes itself, whatever its class."""

import ast
from pathlib import Path

import numpy as np
import pytest

import rllib_models
from rllib_models.explain.analysis import analyse
from rllib_models.explain.decisions import sample
from rllib_models.explain.probe import usual_temperature
from rllib_models.report.replay import replay

LOCAL = {"view": "local", "max_cycles": 6}


def test_explanations_and_reports_import_no_game():
    root = Path(rllib_models.__file__).parent
    files = [*(root / "explain").glob("*.py"), *(root / "report").glob("*.py")]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    ours = {name.split(".")[1] for name in imported if name.startswith("collectgame.")}
    assert ours == {"batched", "layout", "padding", "settings", "sides", "wrappers", "yaml_file"}


@pytest.mark.parametrize("name", ["doubled_batch", "DoubledParallel"])
def test_our_game_with_other_rewards_keeps_every_analysis(make_team, name):
    ours, theirs = (
        analyse(make_team(env, LOCAL), episodes=3)
        for env in ("collect_v0", f"tests.odd_games:{name}")
    )
    assert theirs.skipped == ours.skipped and theirs.territories.visits.sum() == 3 * 6 * 4
    assert len(theirs.faithfulness.interventions.weight)
    for own, other in zip(ours.situations, theirs.situations, strict=True):
        assert np.array_equal(own.preferences, other.preferences)
    data, skipped = replay(theirs)
    assert not skipped and "corners" in data["board"]


def test_a_wrapper_that_changes_what_is_seen_is_not_edited_behind_its_back(make_team):
    found = analyse(make_team("tests.odd_games:Blurred", LOCAL), episodes=2)
    assert "another observation" in found.skipped["Intervention"] and found.situations is None


def test_a_pettingzoo_game_gives_its_names_places_and_interventions(make_team):
    settings = {"encoder": "eda3", "range": 1}
    found = analyse(
        make_team("tests.odd_games:Described", {}, "tarmac", "ppo", **settings), episodes=3
    )
    data, _ = replay(found)
    assert data["agents"][0]["labels"] == ("lamp", "decoy")
    assert data["agents"][0]["actions"]["names"] == ["dark", "lit"]
    assert data["board"]["agents"][0] == [[10, 10], [70, 90]]
    assert data["board"]["entities"][0][0] == [[30, 30], [50, 50]]
    assert found.skipped["Listening and influence"].startswith("No message")  # They are 5 apart.
    assert (found.faithfulness.interventions.attention_change > 0).all()


def test_a_forbidden_action_has_no_part_in_an_explanation(make_team):
    team = make_team("tests.odd_games:MaskInInfo")
    assert usual_temperature(team, sample(team, 2).decisions) < 1
    found = analyse(team, episodes=2)
    assert found.faithfulness.deletion["random"][:, 0].min() > 1 / 3
    values = replay(found)[0]["agents"][0]["actions"]["values"]
    assert [own.index(None) for own in values] == [2, 3] * 4


@pytest.mark.parametrize(
    ("env", "model", "head"),
    [
        ("tests.odd_games:Levers", "mlp", "dqn"),
        ("tests.odd_games:Levers", "tarmac", "ppo"),
        ("tests.odd_games:Resting", "tarmac", "ppo"),
        ("tests.odd_games:Turns", "mlp", "dqn"),
        ("tests.odd_games:Nested", "eda3", "dqn"),
        ("tests.odd_games:Picture", None, "ppo"),
        ("tests.odd_games:vector", "tarmac", "ppo"),
        ("tests.odd_games:Batch", "tarmac", "ppo"),
        ("collectgame.spread:Spread", "eda3", "ppo"),
    ],
)
def test_every_form_of_game_is_explained(make_team, env, model, head):
    found = analyse(make_team(env, {}, model, head), episodes=3)
    data, skipped = replay(found)
    assert np.isfinite(found.faithfulness.deletion["occlusion"]).all()
    assert len(data["agents"]) == len(found.team.agents)
    assert "another episode" not in skipped["Pictures of the game"]
