"""An explanation fits its work to the team, and its shortcuts change no result."""

import json
import subprocess
import sys

import numpy as np
import pytest

import rllib_models
from collectgame.settings import UsageError
from rllib_models.explain import listening as listening_module
from rllib_models.explain import probe as probe_module
from rllib_models.explain.backgrounds import layouts
from rllib_models.explain.budgets import Budget, budget
from rllib_models.explain.costs import decision_bytes
from rllib_models.explain.decisions import each_array, sample
from rllib_models.explain.positional import development
from rllib_models.explain.probe import Probe
from rllib_models.explain.skipping import NotApplicable
from tests.explain.fields import field

SHORT = {"max_cycles": 6}


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems do not enforce the cap.")
def test_forty_collectors_get_their_page_under_a_cap_of_5_gb(make_team, tmp_path):
    team, page = make_team(env_config={"map": field(40), "max_cycles": 10}), tmp_path / "page.html"
    capped = ["sh", "-c", 'ulimit -v 4882812 && exec "$@"', "sh", sys.executable]
    command = [*capped, "-m", "rllib_models.cli", "explain", team.path, "--json", "--out", page]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    scores = json.loads(done.stdout)
    assert scores["faithfulness"]["decisions"] > 100 and "Territories" not in scores["skipped"]
    assert "Can the heatmap be trusted?" in page.read_text()


def test_a_large_talking_team_keeps_few_decisions_and_skips_what_it_cannot_afford(make_team):
    team = make_team(env_config={"map": field(40)}, model="tarmac", head="ppo")
    plan = budget(team, None, 0)
    decision = sample(team.under({"env_config": {"max_cycles": 1}}), 1, 1).decisions
    sizes = []
    each_array(lambda array: sizes.append(array.nbytes), decision)
    assert sum(sizes) == pytest.approx(decision_bytes(team), rel=0.05)
    assert plan.sampled * plan.kept * sum(sizes) < 5e8 and plan.paired == plan.walked == 0
    with pytest.raises(UsageError, match=r"episodes: .* Use at most 50\."):
        budget(team, 1000, 0)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("collect-local", Budget(100, 40, 57, 1000, 800)),
        ("collect-relative", Budget(100, 40, 57, 1000, 800)),
        ("tracking-4v2", Budget(71, 56, 40, 71, 800)),
    ],
)
def test_the_pretrained_teams_get_the_whole_budget(name, expected):
    assert budget(rllib_models.load(name), None, 0) == expected


def test_an_ordinary_team_is_not_too_large_for_its_history():
    with pytest.raises(NotApplicable, match="No earlier teams"):
        development(rllib_models.load("collect-relative"))


@pytest.mark.parametrize("settings", [{"rounds": 2, "noise": 0.3}, {"message": "none"}])
def test_a_talker_probed_alone_decides_as_in_its_team(make_team, settings):
    team = make_team(env_config=SHORT, model="tarmac", head="ppo", **settings)
    decisions = sample(team, 2, 6).decisions
    whole, alone = (Probe(team, 1, decisions, layouts(team)[1], 1e-3) for _ in range(2))
    whole.alone = False
    others = np.roll(whole.observations, 1, 0)
    expected = whole.p(whole.rows, others)
    assert alone.alone and np.ptp(expected) > 0.01
    assert alone.p(alone.rows, others) == pytest.approx(expected, abs=1e-4)


def test_tokens_removed_a_few_decisions_at_a_time_give_the_same_effects(make_team, monkeypatch):
    team = make_team(env_config=SHORT)
    decisions = sample(team, 2, 6).decisions
    probe = Probe(team, 0, decisions, layouts(team)[0], 0.01)
    removed = np.broadcast_to(np.eye(26, 25, k=-1, dtype=bool), (len(probe.rows), 26, 25))
    at_once = probe.p_without(removed)
    monkeypatch.setattr(probe_module, "FLAGS_AT_ONCE", 5 * 26 * 25)
    in_parts = probe.p_without(removed)
    assert np.ptp(at_once, 1).max() > 1e-3 and in_parts == pytest.approx(at_once, abs=2e-5)


def test_senders_take_turns_when_not_all_can_be_replaced(make_team, monkeypatch):
    team = make_team(env_config=SHORT | {"view": "local"}, model="tarmac", head="ppo")
    decisions = sample(team, 2, 6).decisions
    every = listening_module.listening(team, decisions).values["change"]
    monkeypatch.setattr(listening_module, "affordable", lambda blueprint: 8 * 12)
    found = listening_module.listening(team, decisions)
    tried = ~np.isnan(some := found.values["change"])
    assert tried.any(1).sum(1).max() == 1 and len(found.pairs) == 12
    assert some[tried] == pytest.approx(every[tried])
    changes = {pair: scores["change"][0] for pair, scores in found.pairs.items()}
    assert list(found.strongest_pairs(1)) == [max(changes, key=changes.get)]
