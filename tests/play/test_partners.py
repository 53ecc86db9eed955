"""Teams whose agents come from several teams."""

import json

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import rllib_models
from collectgame import BatchedGame, GameWrapper, Outcome
from collectgame.settings import UsageError
from rllib_models import VersionWarning, saved
from rllib_models.play.evaluation import batches
from rllib_models.play.others import WithOthers
from rllib_models.play.partners import MixedTeam
from rllib_models.storage import Location
from tests.toy_games import Mirror

STEPS = 5


class Codes(BatchedGame):
    """The speaker sees a sign, and the listener is paid for naming it from the second step on."""

    agents, max_cycles = ("speaker", "listener"), STEPS + 1
    observation_spaces = dict.fromkeys(agents, Box(-1, 1, (1,)))
    action_spaces = dict.fromkeys(agents, Discrete(2))

    def __init__(self, num_envs, rivals=False):
        self.num_envs, self.signs = num_envs, np.zeros(num_envs)
        self.sides = {"b": ["listener"], "a": ["speaker"]} if rivals else {"team": self.agents}

    def restart(self, which):
        self.signs[which], self.begun = self.rng.choice([-1, 1], which.sum()), False

    def observe(self):
        return np.stack([self.signs, 0 * self.signs], 1)[..., None]

    def play(self, actions):
        right, self.begun = self.begun & (2 * actions[:, 1] - 1 == self.signs), True
        return Outcome(np.stack([0 * right, right], 1))


GAME = f"{__name__}:Codes"
PLAIN = {"encoder_config": {"hiddens": [1], "activation": "tanh"}, "state_size": 2}


@torch.no_grad()
def speaking(make_team, code):
    """A team wired to win by a hidden message, which is the sign times `code`."""
    team = make_team(GAME, {}, "tarmac", "ppo", message="hidden", **PLAIN)
    for policy in team.network.policies:
        for name, parameter in policy.named_parameters():
            if name != "core.gate.bias":
                parameter.zero_()
        policy.core.see.bias[2:4] = -30  # The GRU keeps nothing.
    speaker, listener = team.network.policies
    speaker.encoder.layers[0].weight.fill_(9)
    speaker.core.see.weight[4, 0] = 9
    speaker.core.message.weight[16, 0] = 9 * code
    listener.core.hear.weight[4, 0] = 9 * code
    first, last = listener.head.actor.hidden[0], listener.head.actor.out
    first.weight[0, 1], first.weight[1, 1] = -9, 9
    last.weight[0, 0] = last.weight[1, 1] = 9
    return team


def returns(team, partners=None, episodes=40, **terms):
    return rllib_models.evaluate(team, episodes, partners=partners, **terms).figures[
        "episode_return"
    ]


def test_strangers_exchange_real_messages(make_team):
    ours, cousins, foreigners = (speaking(make_team, code) for code in (1, 1, -1))
    assert (returns(ours) == STEPS).all() and (returns(foreigners) == STEPS).all()
    for agent in ours.agents:
        assert (returns(ours, {agent: cousins}) == STEPS).all()
        assert (returns(ours, {agent: foreigners}) == 0).all()


def test_a_partner_that_trained_with_another_delay_is_pointed_out(make_team):
    late = make_team(GAME, {}, "tarmac", "ppo", message="hidden", delay=1, **PLAIN)
    with pytest.warns(VersionWarning, match="another delay"):
        returns(speaking(make_team, 1), {"listener": late})


class Placed(Mirror):
    def positions(self):
        return dict.fromkeys(self.agents, (0, 0))  # It has no `agents` before its first reset.


def test_a_range_can_be_set_on_a_game_that_has_no_agents_until_it_is_reset(make_team):
    assert returns(make_team(f"{__name__}:Placed", {}, "tarmac", "ppo", range=1)).shape == (40,)


def test_a_random_partner_is_silent_and_acts_at_random(make_team):
    team = speaking(make_team, 1)
    deaf = returns(team, overrides={"channel": {"dropout": 1}})
    assert set(deaf) == {0, STEPS} and np.array_equal(returns(team, {"speaker": "random"}), deaf)
    guessing = returns(team, {"listener": "random"}, 250)
    assert set(guessing) == set(range(STEPS + 1))
    assert guessing.mean() == pytest.approx(STEPS / 2, abs=0.25)


LOCAL = {"view": "local", "max_cycles": 8}


@pytest.fixture(scope="module")
def collectors(make_team):
    models = [("mlp", "dqn", 0), ("mlp", "dqn", 1), ("cnn", "ppo", 2)]
    return [make_team("collect_v0", LOCAL, *model) for model in models]


@pytest.mark.parametrize("head", ["ppo", "dqn"])
def test_a_team_that_partners_itself_plays_the_very_same_episodes(make_team, head):
    team = make_team("collect_v0", LOCAL, "tarmac", head, encoder="mlp", noise=0.5, dropout=0.2)
    terms = {"episodes": 6, "seed": 2, "epsilon": 0.3}
    again = rllib_models.load(team.path)
    assert np.array_equal(returns(team, {"agent_[23]": again}, **terms), returns(team, **terms))


def test_each_agent_acts_as_its_own_team_would_whatever_their_models(collectors, monkeypatch):
    host, alike, unlike = collectors
    mixed = MixedTeam(host, {"agent_1": alike, "agent_3": unlike})
    batch = next(batches(mixed, 3, seed=1))
    whole, played = batch.game.game, []
    assert np.array_equal(whole.observe(), host.make_games(3).reset(seed=1))
    play = whole.play
    monkeypatch.setattr(whole, "play", lambda actions: played.append(actions) or play(actions))
    wanted = []
    for _ in batch:
        actors = [team.make_actor(3) for team in (host, alike, host, unlike)]
        own = [a.decide(a.steps(batch.observations, batch.alive, None)).actions for a in actors]
        wanted.append(np.stack([x[:, agent] for agent, x in enumerate(own)], 1))
        assert not np.array_equal(wanted[-1], own[0])
    assert np.array_equal(played, wanted)


def test_teams_that_cannot_be_combined_are_refused(make_team, collectors):
    talker = make_team(GAME, {}, "tarmac", "ppo")
    silent, wider = (
        make_team(GAME, {}, "tarmac", "ppo", **settings)
        for settings in ({"message": "none"}, {"value_size": 8})
    )
    for team, partners, message in [
        (talker, {"speaker": silent}, "only one of the two teams talks"),
        (silent, {"speaker": talker}, "only one of the two teams talks"),
        (talker, {"listener": wider}, "models differ in their channel"),
        (talker, {"speaker": collectors[0]}, "has no agent speaker"),
        (talker, {"speeker": "random"}, "Did you mean 'speaker'"),
        (talker, {"*": "random", "speaker": talker}, "two partners"),
        (talker, {"speaker": "some/folder"}, "neither a team nor 'random'"),
    ]:
        with pytest.raises(UsageError, match=message):
            returns(team, partners)
    with pytest.raises(UsageError, match="no policy to sample from"):
        returns(collectors[2], {"agent_0": collectors[0]}, explore=True)


def test_an_opponent_may_have_any_model_since_no_message_reaches_it(make_team):
    host = make_team(GAME, {"rivals": True}, "tarmac", "ppo")
    with pytest.warns(VersionWarning, match="another rivals"):
        assert set(returns(host, {"listener": speaking(make_team, 1)})) == {0, STEPS}


def test_a_partner_of_other_shapes_is_refused(make_team, collectors):
    relative = make_team("collect_v0", LOCAL | {"view": "relative"}, "mlp")
    with pytest.warns(VersionWarning), pytest.raises(UsageError, match="observes shape"):
        returns(collectors[0], {"agent_0": relative})


def test_a_partner_can_take_the_place_of_an_agent_that_did_not_train(collectors, tmp_path):
    whole = collectors[0]
    description, weights, _ = saved.read(whole.path)
    model = description.model.model_copy(update={"agents": description.model.agents[:2]})
    half = description.model_copy(update={"model": model, "others": "random"})
    Location.at(file := tmp_path / "half.safetensors").write_bytes(saved.encode(half, weights, {}))
    team = rllib_models.load(file)
    assert np.array_equal(returns(team, {"agent_[23]": whole}), returns(whole))
    assert not np.array_equal(returns(team), returns(whole))


class Pausing(Codes):
    """Its first step only begins the episode, as in a Gymnasium VectorEnv."""

    def play(self, actions):
        skipped = np.full(self.num_envs, not self.begun)
        return super().play(actions)._replace(skipped=skipped)


class Unpaid(GameWrapper):
    def play(self, actions):
        return Outcome(0 * super().play(actions).rewards)


def test_a_step_that_only_begins_an_episode_stays_one_through_wrappers(make_team):
    game = WithOthers(
        Unpaid(Pausing(2)), ["speaker"], make_team(GAME, {}, "tarmac", "ppo").player()
    )
    game.reset(0)
    skipped = [game.advance(np.zeros((2, 1), int)).skipped.tolist() for _ in range(3)]
    assert skipped == [[True, True], [False, False], [False, False]]
    assert game._guest._actor.episode_step.tolist() == [2, 2]


def test_the_command_takes_several_partners(rllib, collectors):
    host, alike, _ = collectors
    given = (f"--partner=agent_1={alike.path}", "--partner=agent_2=random")
    summary = json.loads(rllib("evaluate", host.path, *given, "--episodes=5", "--json")[1])
    expected = returns(host, {"agent_1": alike, "agent_2": "random"}, 5)
    assert summary["episode_return_mean"] == expected.mean() != returns(host, episodes=5).mean()
    assert summary["partners"] == {"agent_1": str(alike.path), "agent_2": "random"}
    for mistake, cause in [
        ("--partner=agent_1", "Write AGENT=TEAM"),
        ("--partner=agent_0=nowhere", "no team at"),
        ("--video=a.gif", "without --partner"),
    ]:
        status, _, err = rllib("evaluate", host.path, *given, mistake)
        assert status == 2 and cause in err
