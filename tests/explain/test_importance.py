"""Who matters, in teams in which each agent's part is known."""

import numpy as np
import pytest
import torch

from rllib_models import evaluate
from rllib_models.explain import budgets
from rllib_models.explain.decisions import sample
from rllib_models.explain.hampering import MUTED, SHUFFLED, Handicap, play_hampered
from rllib_models.explain.importance import Importance, importance
from rllib_models.explain.skipping import NotApplicable
from tests.explain.errands import GOAL, STEPS, WIND_X, make_messengers
from tests.explain.signalling import GAME, make_signallers


def measured(team, episodes=40, **terms):
    return importance(team, sample(team, 20), episodes, **terms)


@pytest.mark.parametrize("continuous", [False, True])
def test_importance_finds_the_one_idle_agent(make_team, continuous):
    found = measured(make_signallers(make_team, continuous=continuous))
    assert found.findings == {
        "speaker": "its messages matter",
        "listener": "its actions matter",
        "idler": "idle",
    }
    assert found.verdict.headline == "idler is idle"
    # Either way, the listener is right in half of its 5 paid decisions.
    assert found.scores["listener"]["random"].estimate == pytest.approx(2.5, abs=0.5)
    assert found.scores["speaker"][SHUFFLED].estimate == pytest.approx(2.5, abs=0.5)
    assert set(found.losses["listener"]) == {"random", MUTED}  # It always sends the same.


@pytest.mark.parametrize("terms", [{"epsilon": 0.5}, {"explore": True}])
def test_pairs_share_their_exploration_so_an_idle_agent_loses_exactly_nothing(make_team, terms):
    team = make_messengers(make_team, [GOAL, WIND_X])
    team.policy("listener").head.actor.weight.data /= 10
    assert evaluate(team, 40, **terms).figures["episode_return"].std() > 0.5
    losses = measured(team, **terms).losses
    assert not losses["deaf"]["random"].any() and not losses["speaker"]["random"].any()
    assert losses["listener"]["random"].mean() > 0.5


def test_each_agent_is_judged_by_the_return_of_its_own_side(make_team):
    found = measured(make_messengers(make_team, rival=True))
    assert found.scores["deaf"]["random"].estimate == pytest.approx(STEPS / 2, abs=0.6)
    assert list(found.losses["deaf"]) == ["random"]
    assert found.verdict.headline == "Every agent matters"


def test_an_agent_without_a_choice_is_not_called_idle_for_that(make_team):
    team = make_messengers(make_team, forced=True).under({"channel": {"dropout": 1}})
    found = measured(team, 10)
    assert found.findings["deaf"] == "not tested"
    assert "Not tested: 1 of 3 agents" in found.verdict.reason


@pytest.mark.parametrize("handicap", [MUTED, SHUFFLED])
def test_a_hampered_sender_still_hears_itself_and_the_others(make_team, handicap):
    team = make_messengers(make_team, heeds=[GOAL, WIND_X])
    with torch.no_grad():
        # The listener tells itself to lean far to one action, and the speaker's goal cancels that.
        listener = team.policy("listener")
        listener.core.says[-1] = listener.core.heeds[-1] = listener.core.heeds_own[...] = 1
        listener.core.says[WIND_X] = 0.1
        listener.head.actor.bias.copy_(torch.tensor([10.0, -10.0]))
    source, terms = sample(team, 10).decisions, (20, 0, 0.0, False, lambda share: None)
    source.traces["message"][:, :, 1] = 0
    handicaps = [Handicap(handicap, 1), Handicap(handicap, 0)]
    intact, listener, speaker = play_hampered(team, handicaps, source, *terms)["episode_return"]
    assert (intact == STEPS).all() and (listener == STEPS).all() and speaker.mean() < 0.7 * STEPS


def test_groups_of_agents_give_what_one_batch_does(make_team, monkeypatch):
    team = make_messengers(make_team)
    whole = measured(team, 10, epsilon=0.3).losses
    monkeypatch.setattr(budgets, "OBSERVED_BYTES", 50 * budgets.decision_bytes(team))
    assert budgets.importance_budget(team, 10, STEPS).together == 1
    for agent, own in measured(team, 10, epsilon=0.3).losses.items():
        assert own["random"].tolist() == whole[agent]["random"].tolist()


def test_a_large_team_gets_short_episodes_and_some_agents_and_is_told_so(make_team, monkeypatch):
    team = make_team("collectgame.spread:Spread", {"n": 6, "max_cycles": 40}, "mlp")
    monkeypatch.setattr(budgets, "affordable", lambda team: 2 * 8 * 25)
    found = measured(team, None)
    assert [agent for agent, own in found.losses.items() if own] == [
        "agent_0",
        "agent_2",
        "agent_4",
    ]
    assert "Not tested: 3 of 6 agents." in found.verdict.reason
    assert "the first 25 steps of 8 episodes" in found.verdict.reason
    monkeypatch.setattr(budgets, "affordable", lambda team: 100)
    with pytest.raises(NotApplicable, match=r"too large.* also mutes"):
        measured(team, None)


@pytest.mark.parametrize(
    ("first", "second", "finding"),
    [
        (np.full(30, 5.0), np.zeros(30), "idle"),
        (np.full(29, 5.0), np.zeros(29), "no loss seen"),
        (np.zeros(8), np.zeros(8), "undecided"),
        (np.full(8, 5.0), np.tile([-4.0, 4.0], 4), "undecided"),
        (np.full(8, 5.0), np.full(8, -1.0), "worse than random"),
    ],
)
def test_no_evidence_of_a_loss_is_not_enough_to_be_called_idle(first, second, finding):
    losses = {"a": {"random": first}, "b": {"random": second}}
    assert Importance(losses, dict.fromkeys(losses, "team"), len(first)).findings["b"] == finding


def test_cut_episodes_show_neither_an_idle_agent_nor_a_harmful_one():
    losses = {"a": {"random": np.full(50, 5.0)}, "b": {"random": np.zeros(50)}}
    verdict = Importance(losses, dict.fromkeys(losses, "team"), 50, 29).verdict
    assert "idle" not in " ".join(verdict) and "No loss was seen for b" in verdict.reason
    assert "the first 29 steps of 50 episodes" in verdict.reason
    losses["b"]["random"] -= 1
    verdict = Importance(losses, dict.fromkeys(losses, "team"), 50, 29).verdict
    assert verdict[:2] == ("unknown", "b does worse than random play in the first 29 steps")


def test_an_agent_that_was_spared_a_handicap_is_not_called_idle():
    losses = {"a": {"random": np.full(50, 5.0)}, "b": {MUTED: np.zeros(50)}}
    assert Importance(losses, dict.fromkeys(losses, "team"), 50).findings["b"] == "no loss seen"


def test_a_small_game_that_is_stepped_singly_is_played_whole(make_team):
    team = make_team(GAME, {}, "tarmac", "ppo")
    assert budgets.importance_budget(team, None, 100)[:3] == (8, None, 3)
    assert budgets.importance_budget(team, None, 25)[:3] == (30, None, 3)
    assert budgets.importance_budget(team, None, 1000).cut == 51


def test_chance_seldom_makes_a_finding_among_many_agents():
    verdicts, missed = [], 0
    for noise in np.random.default_rng(0).normal(size=(20, 20, 30)):
        losses = {f"a{index}": {"random": own} for index, own in enumerate(noise)}
        found = Importance(losses, dict.fromkeys(losses, "team"), 30)
        verdicts.append(found.verdict.headline)
        missed += sum(x["random"].low * x["random"].high > 0 for x in found.scores.values())
    assert verdicts.count("No agent is shown to matter") >= 18
    assert 10 <= missed <= 30  # The table keeps its 95% intervals.
