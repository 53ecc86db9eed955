"""The PettingZoo forms, through the collection game."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pettingzoo
import pytest
from pettingzoo import test as checks

from collectgame import collect_v0
from collectgame.settings import UsageError


def play(env, steps):
    """Everything that a fixed sequence of actions brings about."""
    actions = np.random.default_rng(0).integers(4, size=(steps, 4))
    return [(env.step(dict(zip(env.agents, row, strict=True))), env.state()) for row in actions]


@pytest.mark.parametrize("view", ["local", "relative"])
def test_pettingzoos_own_checks_pass(view):
    def parallel():
        return collect_v0.parallel_env(view=view, max_cycles=30)

    def in_turns():
        return collect_v0.env(view=view, max_cycles=30)

    checks.api_test(in_turns(), num_cycles=40)
    checks.parallel_api_test(parallel(), num_cycles=40)
    checks.seed_test(in_turns, num_cycles=40)
    checks.parallel_seed_test(parallel, num_cycles=40)
    checks.state_test(in_turns(), parallel())
    checks.max_cycles_test(collect_v0)


def test_every_render_mode_works_without_a_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    checks.render_test(collect_v0.env)

    import pygame

    env = collect_v0.parallel_env(render_mode="human")
    env.reset(seed=0)
    shown = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
    assert (shown == env.game.frame()).all()
    assert (pickle.loads(pickle.dumps(env)).state() == env.state()).all()
    env.close()
    assert not pygame.display.get_init()


def test_the_game_is_in_pettingzoos_registry():
    env = pettingzoo.make("parallel", "collectgame/collect_v0", max_cycles=3, view="local")
    assert (env.max_cycles, env.observation_space("agent_0").shape) == (3, (7, 7, 8))
    assert isinstance(pettingzoo.make("aec", "collectgame/collect_v0"), pettingzoo.AECEnv)


def test_it_plays_the_same_episode_as_the_batched_form():
    env, game = collect_v0.parallel_env(), collect_v0.batched_env(1)
    _, first_infos = env.reset(seed=4)
    game.reset(seed=4)
    assert first_infos == dict.fromkeys(game.agents, dict.fromkeys(game.measures, 0))
    for actions in np.random.default_rng(0).integers(4, size=(200, 4)):
        by_agent = dict(zip(env.agents, actions, strict=True))
        observations, rewards, _, truncated, infos = env.step(by_agent)
        _, paid, _, cut, info = game.step([actions])
        for slot, agent in enumerate(game.agents):
            assert observations[agent].dtype == np.float32
            assert (observations[agent] == info["final_obs"][0, slot]).all()
            assert (rewards[agent], truncated[agent]) == (paid[0, slot], cut[0, slot])
            assert infos[agent] == {name: info[name][0, slot] for name in game.measures}
            assert {type(value) for value in infos[agent].values()} == {float}
    assert env.agents == []


def test_it_never_resets_itself():
    env = collect_v0.parallel_env()
    env.max_cycles = 3
    env.reset(seed=0)
    play(env, 3)
    assert env.positions()["agent_0"].tolist() != [10, 10]
    with pytest.raises(UsageError, match=r"Call reset\(\)"):
        env.step({})


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_keeps_the_episode(duplicate):
    env = collect_v0.parallel_env()
    env.reset()
    play(env, 5)
    twin = duplicate(env)
    np.testing.assert_equal(play(env, 20), play(twin, 20))


def test_copies_of_an_unseeded_game_start_different_episodes():
    env = collect_v0.parallel_env()
    env.reset()
    twin = copy.deepcopy(env)
    env.reset()
    twin.reset()
    assert (env.state() != twin.state()).any()


def test_one_seed_fixes_the_following_episodes_too():
    def episodes():
        env = collect_v0.parallel_env()
        return [(env.reset(seed), env.state())[1] for seed in (7, None, None)]

    first = episodes()
    np.testing.assert_equal(first, episodes())
    assert (first[1] != first[2]).any()


def test_a_snapshot_brings_back_a_running_or_a_finished_episode():
    env = collect_v0.parallel_env(max_cycles=10)
    observations, _ = env.reset(seed=0)
    running, steps, finished = env.snapshot(), play(env, 10), env.snapshot()
    env.restore(running)
    np.testing.assert_equal(env.observe(), observations)
    np.testing.assert_equal(play(env, 10), steps)
    env.reset()
    env.restore(finished)
    assert env.agents == []


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({}, "agent_3 has no action"),
        ({"agent3": 0}, "'agent3'. Did you mean 'agent_3'"),
        ({"agent_3": 4}, "Action 4 of agent_3.*0 to 3"),
        ({"agent_3": [0, 1]}, r"\[0, 1\] of agent_3.*Discrete\(4\)"),
        ({"agent_3": "up"}, "Give integers"),
    ],
)
def test_a_wrong_action_is_named_with_its_remedy(last, message):
    env = collect_v0.parallel_env()
    env.reset(seed=0)
    with pytest.raises(UsageError, match=message):
        env.step({"agent_0": 0, "agent_1": 0, "agent_2": 0} | last)


def test_playing_loads_no_window_system():
    code = "import sys, collectgame.collect_v0; assert 'pygame' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
