import math

import numpy as np
import pytest
import torch

from collectgame.settings import UsageError
from rllib_models import evaluate
from rllib_models.explain import budgets
from rllib_models.explain.analysis import analyse
from rllib_models.explain.content import content
from rllib_models.explain.decisions import sample
from rllib_models.explain.listening import Listening, listening
from rllib_models.explain.messages import messages_in, replace_messages
from rllib_models.explain.reliance import gates, reliance
from rllib_models.explain.side_by_side import SideBySide
from rllib_models.explain.skipping import NotApplicable
from rllib_models.explain.usefulness import Usefulness, usefulness
from rllib_models.networks.heads import ActionHead, GaussianActorCritic
from tests.explain.errands import make_messengers
from tests.explain.signalling import GAME, STEPS, make_bilinguals, make_signallers

SPEAKER, LISTENER, IDLER = range(3)
TRACKING = {"scenario": "4v2-0", "max_cycles": 15, "frame_skip": 10, "reward": "coverage"}


def decisions_of(team, episodes=40):
    return sample(team, episodes).decisions


def cameras(make_team, **channel):
    team = make_team("tracking_v0", TRACKING, "tarmac", "ppo", message="hidden", **channel)
    for policy in team.network.policies:
        policy.core.hear.weight.data *= 30
    return team


@pytest.mark.parametrize("continuous", [False, True])
def test_listening_finds_the_sender_that_counts_among_equally_attended_ones(make_team, continuous):
    team = make_signallers(make_team, continuous=continuous)
    found = listening(team, decisions_of(team))
    heeded, ignored = found.pairs[LISTENER, SPEAKER], found.pairs[LISTENER, IDLER]
    assert heeded["attention"].estimate == ignored["attention"].estimate == pytest.approx(1 / 3)
    assert heeded["flips"].estimate == pytest.approx(0.5, abs=0.1)
    assert heeded["change"].estimate == pytest.approx(0.5, abs=0.1)
    assert heeded["influence"].low > 0.55
    assert ignored["change"].high < 1e-6 and ignored["influence"].high < 1e-6
    assert all(receiver != sender for receiver, sender in found.pairs)
    assert found.verdict.headline == "Receivers listen"


def test_an_agent_with_one_action_is_no_receiver(make_team):
    team = make_signallers(make_team, fixed=["speaker", "idler"])
    found = listening(team, decisions_of(team))
    assert set(found.pairs) == {(LISTENER, SPEAKER), (LISTENER, IDLER)}
    assert found.scores["change"].estimate == pytest.approx(0.25, abs=0.06)
    assert set(content(team, 40).topics["speaker"][0].use) == {"listener"}


def test_a_deaf_receiver_scores_zero(make_team):
    team = cameras(make_team, noise=0.3, dropout=0.2, rounds=1)
    team.network.policies[1].core.hear.weight.data.zero_()
    found = listening(team, decisions_of(team, 6))
    for name in ("change", "flips", "influence"):
        assert np.nanmax(found.values[name][:, 1]) < 1e-6
    assert np.nanmax(found.values["change"][:, 0]) > 1e-4
    deaf = make_signallers(make_team, deaf=True)
    assert listening(deaf, decisions_of(deaf)).verdict.headline == "Receivers hardly listen"


def test_scores_match_pencil_arithmetic():
    p = torch.tensor([[[0.9, 0.1], [0.1, 0.9]]]).double()
    change, flips, influence = ActionHead().compare(p[:, :1].log(), p.log())
    assert (change.item(), flips.item()) == pytest.approx((0.4, 0.5))
    assert influence.item() == pytest.approx(0.9 * math.log(1.8) + 0.1 * math.log(0.2))
    means = torch.tensor([[[0.0], [4.0]]])
    head = GaussianActorCritic(1, 1, (), 0)
    head.log_std.data.fill_(math.log(2))
    found = [x.item() for x in head.compare(means[:, :1], means)]
    assert found == pytest.approx([0.6827 / 2, 0.5, math.log(2) / 2], abs=1e-4)


def test_replacing_a_message_by_itself_changes_nothing(make_team):
    team = make_team("tracking_v0", TRACKING, "tarmac", "ppo", noise=0.5, rounds=2, delay=1)
    for policy in team.network.policies:
        policy.core.gate.bias.data.fill_(0.5)
    decisions = decisions_of(team, 3)
    rows = np.arange(len(decisions.alive))
    steps, memory = decisions.inputs(rows)
    replaced = np.tile([True, False, True, False], (len(rows), 1))
    for donors, same in ((rows, True), (rows[::-1], False)):
        edited = replace_messages(steps, replaced, messages_in(decisions.traces, donors[:, None]))
        again = team.make_actor(1).forward(edited, memory).preferences[1].numpy()
        assert np.allclose(again, decisions.preferences[1], atol=1e-7) == same
    assert gates(team, decisions)["camera_3"].estimate == 0.5


def test_useful_messages_are_missed_when_spoilt(make_team):
    team = make_signallers(make_team)
    silent = make_team(GAME, {}, "tarmac", "ppo", message="none")
    found = usefulness(team, decisions_of(team), 40, silent=silent)
    assert (found.returns["intact"] == STEPS - 1).all()
    for name in ("muted", "shuffled", "trained without"):
        assert found.returns[name].mean() == pytest.approx((STEPS - 1) / 2, abs=0.8)
    for curve in found.curves.values():
        means = [returns.mean() for returns in curve.values()]
        assert means == sorted(means, reverse=True) and means[-1] < means[0]
    assert found.verdict.headline == "The messages help"


def test_messages_that_are_heeded_but_useless_earn_no_credit(make_team):
    team = make_signallers(make_team, heeds=1)
    decisions = decisions_of(team)
    assert listening(team, decisions).verdict.tone == "good"
    assert usefulness(team, decisions, 40).verdict.headline == "The messages are not shown to help"


@pytest.mark.parametrize(
    ("shuffled", "muted", "tone"),
    [(-9, -9, "good"), (-9, 0, "mixed"), (0, -9, "mixed"), (-9, 9, "bad"), (0, 9, "bad")],
)
def test_messages_help_only_if_they_beat_both_wrong_ones_and_none(shuffled, muted, tone):
    luck = np.array([-1.0, 0, 1, 0])
    returns = {"intact": 0 * luck, "shuffled": shuffled + luck, "muted": muted + luck}
    assert Usefulness(returns, {}, {}).verdict.tone == tone


def test_an_early_gain_without_messages_is_not_held_against_them():
    returns = {"intact": np.zeros(4), "shuffled": np.zeros(4), "muted": np.ones(4)}
    tone, headline, _ = Usefulness(returns, {}, {}, 25).verdict
    assert tone == "unknown" and headline.endswith("without its messages in the first 25 steps")


def test_a_team_with_memory_alone_is_told_that_it_sends_no_messages(make_team):
    team = make_team(GAME, {}, "tarmac", "ppo", message="none")
    for analysis in (gates, listening, usefulness):
        with pytest.raises(NotApplicable, match="send each other no messages"):
            analysis(team, decisions_of(team, 2))


def test_one_listener_in_a_large_team_is_not_averaged_away():
    change = np.tile(np.where(np.eye(8), np.nan, 0), (4, 1, 1))
    change[:, 1, 0] = 0.5
    found = Listening(tuple("abcdefgh"), np.arange(4), {"change": change, "flips": change})
    assert found.verdict.headline == "Receivers listen in 1 of 56 pairs"


def test_long_episodes_are_cut_under_each_channel_and_it_is_said(make_team, monkeypatch):
    monkeypatch.setattr(budgets, "LONGEST_PAIRED", 5)
    team = cameras(make_team)
    assert budgets.budget(team, 3, 0).cut is None
    assert budgets.budget(team, None, 0).cut == 5
    found = usefulness(team, decisions_of(team, 3), 4, cut=5)
    short = evaluate(team, 4, overrides={"env_config": {"max_cycles": 5}})
    assert (found.returns["intact"] == short.figures["episode_return"]).all()
    assert "cut to 5 decisions" in found.verdict.reason


def test_settings_changed_since_training_are_recorded(make_team):
    team = cameras(make_team, dropout=0.1)
    changed = team.under({"env_config": {"max_cycles": 3}, "channel": {"noise": 2}})
    overrides = analyse(changed, episodes=2).summary()["overrides"]
    assert overrides == {"env_config.max_cycles": 3, "channel.noise": 2}


def test_each_channel_gives_the_returns_that_evaluate_does(make_team):
    # Threads split batches of different sizes differently, and rounding then flips near ties.
    torch.set_num_threads(1)
    team = cameras(make_team)
    found = usefulness(team, decisions_of(team, 3), 5, seed=3)
    played = {("noise", 0): None, ("noise", 1): None, ("dropout", 0.5): None, ("dropout", 1): None}
    for name, level in played:
        alone = evaluate(team, 5, 3, overrides={"channel": {name: level}})
        assert (found.curves[name][level] == alone.figures["episode_return"]).all()
    assert len({returns.sum() for returns in found.returns.values()}) == 4


def test_shuffling_spares_what_an_agent_tells_itself(make_team):
    team = cameras(make_team, dropout=1.0)
    decisions = decisions_of(team, 3)
    found = usefulness(team, decisions, 5)
    returns = found.returns
    assert found.verdict.headline == "The messages are not tested"
    assert (returns["shuffled"] == returns["intact"]).all()
    assert (returns["noised"] != returns["intact"]).any()
    with pytest.raises(NotApplicable, match="ever arrived"):
        listening(team, decisions)


def test_a_control_must_be_silent_and_from_the_same_game(make_team):
    team = make_signallers(make_team)
    decisions = decisions_of(team, 2)
    with pytest.raises(UsageError, match="has a channel"):
        usefulness(team, decisions, 2, silent=team)
    plain = make_team(GAME)
    with pytest.raises(UsageError, match="needs no silent team"):
        analyse(plain, silent=plain)
    with pytest.raises(UsageError, match="another game"):
        usefulness(team, decisions, 2, silent=make_team(GAME, {"names": ["a", "b"]}))


@pytest.mark.parametrize("actions", ["discrete", "continuous"])
@pytest.mark.parametrize(("epsilon", "explore"), [(0.0, True), (0.5, False)])
def test_equal_teams_side_by_side_explore_alike(make_team, actions, epsilon, explore):
    game = {"scenario": "4v2-0", "max_cycles": 40, "actions": actions}
    team = make_team("tracking_v0", game, "tarmac", "ppo", encoder="mlp")
    games = [team.make_games(8) for _ in range(3)]
    first, second = SideBySide([team] * 2, 8, 0).play(games[:2], epsilon, explore)["episode_return"]
    [greedy] = SideBySide([team], 8, 0).play(games[2:])["episode_return"]
    assert first.tolist() == second.tolist() != greedy.tolist()


def test_a_message_that_never_changes_is_not_tested(make_team):
    team = make_signallers(make_team)
    assert all(sender != LISTENER for _, sender in listening(team, decisions_of(team, 4)).pairs)
    mute = make_messengers(make_team, says=[])
    with pytest.raises(NotApplicable, match="always sent the same"):
        listening(mute, decisions_of(mute, 4))


def test_listening_does_not_depend_on_the_scale_of_action_values(make_team):
    team = make_messengers(make_team, head="dqn")
    pair = listening(team, decisions_of(team)).pairs[LISTENER, SPEAKER]
    assert pair["change"].estimate == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("part", ["observation", "hidden"])
def test_reliance_finds_the_part_that_is_read_whatever_the_gate_says(make_team, part):
    team = make_bilinguals(make_team, part)
    decisions = decisions_of(team)
    found = reliance(team, decisions)["listener"]
    assert gates(team, decisions)["listener"].estimate == 0.5
    assert found.pop(part).low > 0.4 and found.popitem()[1].high < 1e-6


def test_reliance_on_a_part_that_never_changes_is_not_tested(make_team):
    team = make_signallers(make_team)
    found = reliance(team, decisions_of(team, 8))["listener"]
    assert np.isnan(found["hidden"].estimate) and found["observation"].low > 0


@pytest.mark.parametrize(("message", "unread"), [("obs", "hidden"), ("hidden", "observation")])
def test_the_relay_relies_on_the_one_part_that_its_gate_lets_through(make_team, message, unread):
    team = make_team("CartPole-v1", {}, "relay", "ppo", message=message, noise=0.1)
    [found] = reliance(team, decisions_of(team, 8)).values()
    assert found.pop(unread).high < 1e-7 and found.popitem()[1].low > 1e-6
