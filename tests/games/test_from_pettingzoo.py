"""Other people's environments behind the batched interface, and games by name."""

import json
import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text
from pettingzoo import ParallelEnv
from pettingzoo.test import parallel_api_test

from collectgame.adapters.from_pettingzoo import AdaptedGame
from collectgame.adapters.to_pettingzoo import ParallelGame
from collectgame.padding import own_part
from collectgame.registry import import_object, make_env, make_games
from collectgame.settings import UsageError


class Relay(ParallelEnv):
    """Agent 0 is terminated on step 1; 1 is truncated on step 3; 2 plays step 2 and sits out.

    Each observes one more than the number of steps, in a shape of its own.
    """

    def __init__(self, actions=None, observes=None):
        self.possible_agents = [0, 1, 2]
        self.actions = actions or [Discrete(3, start=-1)] * 3
        self.observes = observes or [Box(0, 9, shape, np.float64) for shape in [(1,), (2, 2), (3,)]]

    def observation_space(self, agent):
        return self.observes[agent]

    def action_space(self, agent):
        return self.actions[agent]

    def reset(self, seed=None, options=None):
        self.steps, self.agents = 0, [0, 1]
        return self.observe(self.agents), {}

    def observe(self, agents):
        return {agent: np.full([(1,), (2, 2), (3,)][agent], self.steps + 1) for agent in agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.received = actions
        self.steps += 1
        self.agents = {1: [1, 2], 2: [1], 3: []}[self.steps]
        observations = self.observe({*actions, *self.agents})
        rewards = {agent: 10 + agent for agent in actions}
        return observations, rewards, {0: self.steps == 1}, {1: self.steps == 3}, {}


@pytest.fixture(autouse=True)
def users_module(monkeypatch):
    factories = SimpleNamespace(relay=Relay, nothing=lambda: None, needy=lambda size: None, size=3)
    monkeypatch.setitem(sys.modules, "mine", factories)


def adapted(**spaces):
    game = AdaptedGame([Relay(**spaces)], "relay", {})
    game.reset(seed=0)
    return game


def test_agents_may_differ_in_shape_finish_early_and_join_late():
    game = adapted()
    start = game.observe()
    assert start.tolist() == [[[1, 0, 0, 0], [1, 1, 1, 1], [0, 0, 0, 0]]]
    assert start.dtype == game.observation_spaces["1"].dtype == np.float32
    steps = [game.step([[0, 0, 0]]) for _ in range(3)]
    observations, rewards, terminated, truncated, infos = zip(*steps, strict=True)
    assert np.concatenate(rewards).tolist() == [[10, 11, 0], [0, 11, 12], [0, 11, 0]]
    assert np.concatenate(terminated).tolist() == [[1, 0, 0], [0, 0, 0], [0, 0, 0]]
    assert np.concatenate(truncated).tolist() == [[0, 0, 0], [0, 0, 0], [0, 1, 0]]
    assert [info["alive"][0].tolist() for info in infos] == [[0, 1, 1], [0, 1, 0], [1, 1, 0]]
    finals = [info["final_obs"][0, :, 0].tolist() for info in infos]
    assert finals == [[2, 2, 2], [0, 3, 0], [0, 4, 0]]
    assert (observations[2] == start).all()


def test_max_cycles_cuts_short_only_those_still_playing():
    game = adapted()
    game.max_cycles = 1
    outcome = game.advance([[0, 0, 0]])
    assert outcome.terminated.tolist() == [[1, 0, 0]]
    assert outcome.truncated.tolist() == [[0, 1, 0]]
    assert outcome.finished.all()


def test_discrete_actions_count_from_the_spaces_start():
    game = adapted()
    assert game.action_spaces["0"] == Discrete(3)
    game.step([[0, 2, 1]])
    assert game.envs[0].received == {0: -1, 1: 1}


def test_box_actions_are_unpadded_clipped_and_cast():
    spaces = [Box(0, 5, (1,), np.int32), Box(-1, 1, (2, 1)), Box(-1, 1, (3,))]
    game = adapted(actions=spaces)
    game.step([[[1.8, 7, 7], [0.5, -4, 7], [0, 0, 0]]])
    received = game.envs[0].received
    assert [received[0].tolist(), received[1].tolist()] == [[2], [[0.5], [-1]]]
    assert all(spaces[agent].contains(action) for agent, action in received.items())


def test_the_two_adapters_undo_each_other():
    env = ParallelGame(adapted(actions=[Box(-1, 1, (size,)) for size in (1, 2, 3)]))
    assert {agent: seen.shape for agent, seen in env.reset()[0].items()} == {"0": (1,), "1": (2, 2)}
    env.step({"0": [0.5], "1": [0.25, 1]})
    assert env.agents == ["1", "2"]
    assert env.game.envs[0].received[1].tolist() == [0.25, 1]


@pytest.mark.parametrize(
    ("spaces", "message"),
    [
        ({"observes": [Text(5)] * 3}, "0 of relay has the space Text.*Use Box"),
        ({"observes": [Dict(x=Box(0, 1))] * 3}, r"of 0 in relay has no array at \['x'\]"),
        ({"observes": [Box(0, 9, (5,))] * 3}, r"of 0 in relay has shape \(1,\).*shape \(5,\)"),
        ({"actions": [Dict(a=Discrete(2), b=Box(0, 1))] * 3}, "all its parts discrete"),
        ({"actions": [Discrete(2), Box(0, 1), Box(0, 1)]}, "all the action spaces discrete"),
    ],
)
def test_spaces_that_do_not_fit_are_refused(spaces, message):
    with pytest.raises(UsageError, match=message):
        adapted(**spaces)


def record_seeds(env):
    seeds, reset = [], env.reset
    env.reset = lambda seed: (seeds.append(seed), reset(seed=seed))[1]
    return seeds


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("mpe2.simple_speaker_listener_v4:parallel_env", {"max_cycles": 4}),
        ("pettingzoo.sisl.pursuit_v6:parallel_env", {"max_cycles": 4}),
        ("CartPole-v1", {"max_episode_steps": 4}),
    ],
)
def test_real_environments_play_as_they_do_alone(name, config):
    game, env = make_games(name, config, 2), make_env(name, config)
    seeds = record_seeds(game.envs[1])
    first = game.reset(seed=0)
    assert (first[0] != first[1]).any()
    env.reset(seed=seeds[0])
    for actions in np.random.default_rng(0).integers(2, size=(4, *game.action_shape)):
        _, rewards, _, truncated, info = game.step(actions)
        seen, paid, _, cut, _ = env.step(dict(zip(game.agents, actions[1], strict=True)))
        for slot, agent in enumerate(game.agents):
            assert (own_part(info["final_obs"][:, slot], seen[agent].shape)[1] == seen[agent]).all()
            assert rewards[1, slot] == pytest.approx(paid[agent])
            assert truncated[1, slot] == cut[agent]
    assert truncated.all() and info["alive"].all()
    assert seeds[0] != seeds[1]
    assert (make_games(name, config, 1).reset(seed=0, first=1)[0] == first[1]).all()


def test_the_state_and_pictures_come_through():
    game = make_games("mpe2.simple_speaker_listener_v4:parallel_env", {}, 2, render=True)
    game.reset(seed=0)
    assert (game.state()[1] == game.envs[1].state()).all()
    assert (game.frame(1) == game.envs[1].render()).all()
    assert game.settings == {}
    with pytest.raises(UsageError, match="render_mode"):
        make_games("CartPole-v1", {}, 1).frame()


def test_a_gymnasium_game_is_a_proper_parallel_env():
    env = make_env("Pendulum-v1", {"max_episode_steps": 5})
    parallel_api_test(env, num_cycles=10)
    expected, _ = gymnasium.make("Pendulum-v1").reset(seed=3)
    assert (env.reset(seed=3)[0]["agent_0"] == expected).all()


def test_make_env_gives_the_game_as_its_factory_made_it():
    assert type(make_env("mine:relay", {})) is Relay


def test_a_factory_that_presets_our_game_keeps_its_measures_and_layout():
    game = make_games("collectgame.collect_v0:parallel_env", {"wall_collision_reward": -2}, 1)
    game.reset(seed=0)
    game.step([[0, 0, 0, 0]])
    _, rewards, _, _, info = game.step([[0, 0, 0, 0]])
    assert (rewards[0, 0], info["wall_collisions"][0, 0]) == (-2, 1)
    assert game.layout("agent_0").patch_size == 5


@pytest.mark.parametrize(
    ("typed", "name", "config"),
    [
        ("Collect_V0", "collect_v0", {"view": "local", "render_mode": "ansi"}),
        ("TRACKING_v0", "tracking_v0", {"scenario": "4v2-9"}),
        ("cartpole-v1", "CartPole-v1", {"max_episode_steps": 9}),
    ],
)
def test_a_games_name_and_settings_build_it_again(typed, name, config):
    game = make_games(typed, config, 2)
    assert game.name == name
    again = make_games(game.name, json.loads(json.dumps(game.settings)), 2)
    assert again.settings == game.settings
    assert (again.reset(seed=0) == game.reset(seed=0)).all()
    assert make_env(typed, config).possible_agents == list(game.agents)


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("colect_v0", {}, "Did you mean 'collect_v0'"),
        ("CartPole", {}, "Did you mean 'CartPole-v1'"),
        ("zzz", {}, "Gymnasium id, or package.module:factory"),
        ("CartPole-v1", {"max_episode_step": 5}, "Did you mean 'max_episode_steps'"),
        ("collect_v0", {"num_envs": 5}, "no setting 'num_envs'"),
        ("collect_v0", {1: 5}, "unknown setting '1'"),
        ("mine:relay", {"action": None}, "no setting 'action'. Did you mean 'actions'"),
        ("mine:relay", {"actions": [Discrete(2)]}, "cannot be saved"),
        ("mine:needy", {}, "'size'. Set it in env_config"),
        ("mine:nothing", {}, "returned None"),
        ("mine:size", {}, "cannot be called"),
        ("mine:rely", {}, "Did you mean 'relay'"),
        ("mien:relay", {}, "No module named 'mien'"),
        ("games/mine.py:relay", {}, "package.module:name"),
        ("collectgame.collect_v0:env", {}, "collectgame.collect_v0:parallel_env"),
    ],
)
def test_a_game_that_cannot_be_built_says_why(name, config, message):
    with pytest.raises(UsageError, match=message):
        make_games(name, config, 1)


def test_an_import_path_may_reach_inside_a_class():
    assert import_object("json:JSONDecoder.decode") is json.JSONDecoder.decode
