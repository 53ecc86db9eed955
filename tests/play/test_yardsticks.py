"""`rllib evaluate random` and `rllib evaluate scripted`."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete

import rllib_models
from collectgame import GameWrapper, collect_v0, tracking_v0
from collectgame.settings import UsageError
from rllib_models.play.yardsticks import evaluate_yardstick
from tests.odd_games import Batch, Turns
from tests.toy_games import Aim, Mirror

SHORT = {"view": "local", "max_cycles": 15}


class ScriptedBatch(Batch):
    def scripted_actions(self):
        return self.bits[..., 0].astype(int)


class ScriptedMirror(Mirror):
    """Its actions count from 5."""

    def action_space(self, agent):
        return Discrete(2, start=5)

    def reward(self, agent, action):
        return super().reward(agent, action - 5)

    def scripted_actions(self):
        return {"left": 5 + self.bits["left"], "right": 6 - self.bits["right"]}


class ScriptedAim(Aim):
    def scripted_actions(self):
        return {agent: [12 + 6 * bit] for agent, bit in self.bits.items()}


class ScriptedTurns(Turns):
    def scripted_actions(self):
        return {"a": self.bit, "b": 1 - self.bit}


class Forgetful(ScriptedMirror):
    def scripted_actions(self):
        return {"left": 5}


class Reckless(Batch):
    def scripted_actions(self):
        return np.full((self.num_envs, 2), 2)


def swapped(num_envs):
    """Its actions are not those for which the script within was written."""
    wrapper = GameWrapper(ScriptedBatch(num_envs))
    wrapper.action_spaces = dict.fromkeys(wrapper.agents, Discrete(2))
    wrapper.legal = lambda: None
    return wrapper


class Balanced(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1", max_episode_steps=100))

    def scripted_actions(self):
        _, _, angle, turning = self.unwrapped.state
        return int(angle + turning > 0)


def returns(*arguments, **terms):
    return evaluate_yardstick(*arguments, **terms).figures["episode_return"]


@pytest.mark.parametrize(
    ("env", "env_config", "head"),
    [
        ("collect_v0", SHORT, "dqn"),
        ("tracking_v0", {"scenario": "2v2-0", "actions": "continuous", "max_cycles": 90}, "ppo"),
        ("tests.odd_games:Batch", {}, "dqn"),  # It refuses an illegal action.
    ],
)
def test_random_play_is_any_teams_at_epsilon_1_episode_by_episode(make_team, env, env_config, head):
    team = make_team(env, env_config, "mlp", head)
    expected = rllib_models.evaluate(team, 6, seed=3, epsilon=1).figures["episode_return"]
    assert np.array_equal(returns("random", env, env_config, 6, seed=3), expected)
    assert len(set(expected)) > 1


def test_the_collectors_script_plays_the_episodes_of_the_seed_through_any_wrapper():
    game = collect_v0.batched_env(3, **SHORT)
    game.reset(seed=4)
    paid = sum(game.advance(collect_v0.scripted_actions(game)).rewards.sum(1) for _ in range(15))
    assert paid.min() > 0 and np.array_equal(returns("scripted", "collect_v0", SHORT, 3, 4), paid)
    doubled = returns("scripted", "tests.odd_games:doubled_batch", SHORT, 3, 4)
    assert np.array_equal(doubled, 2 * paid)
    singly = returns("scripted", "collectgame.collect_v0:parallel_env", SHORT, 3, 4)
    assert np.array_equal(
        returns("scripted", "tests.odd_games:DoubledParallel", SHORT, 3, 4), 2 * singly
    )


@pytest.mark.parametrize("env", ["tracking_v0", "collectgame.tracking_v0:batched_env"])
def test_the_tracking_games_script_is_the_greedy_player(env):
    settings = {"scenario": "2v2-0", "frame_skip": 50}
    expected = tracking_v0.yardstick("greedy", 3, seed=1, **settings)
    figures = evaluate_yardstick("scripted", env, settings, 3, seed=1).figures
    assert all(np.array_equal(figures[name], values) for name, values in expected.items())


@pytest.mark.parametrize(
    ("game", "best"),
    [
        ("ScriptedBatch", 16),
        ("ScriptedMirror", 8),
        ("ScriptedAim", 8),
        ("ScriptedTurns", 8),
        ("Balanced", 100),
    ],
)
def test_a_users_game_can_offer_a_script(game, best):
    assert returns("scripted", f"{__name__}:{game}", episodes=3).tolist() == [best] * 3


def test_epsilon_is_the_share_of_a_scripts_actions_that_are_random():
    mixed = returns("scripted", f"{__name__}:ScriptedBatch", episodes=250, epsilon=0.5)
    assert mixed.mean() == pytest.approx(16 * 0.75, abs=0.4)


@pytest.mark.parametrize(
    ("game", "cause"), [("Reckless", "forbids its action 2"), ("swapped", "no scripted team")]
)
def test_a_script_that_does_not_fit_the_game_is_refused(game, cause):
    with pytest.raises(UsageError, match=cause):
        returns("scripted", f"{__name__}:{game}")


def test_a_script_that_leaves_out_an_agent_is_refused():
    with pytest.raises(UsageError, match="an action for right"):
        returns("scripted", f"{__name__}:Forgetful")


def test_the_command_takes_the_games_settings_with_or_without_env_config(rllib):
    settings = ("--set", "view=local", "--set", "env_config.max_cycles=15")
    status, out, _ = rllib("evaluate", "scripted", "--env=collect_v0", *settings, "--json")
    assert status == 0
    assert json.loads(out) == evaluate_yardstick("scripted", "collect_v0", SHORT).summary()


def test_a_yardstick_is_reported_by_side(rllib):
    command = ("evaluate", "random", "--env=tests.toy_games:Mirror", "--episodes=4", "--json")
    summary = json.loads(rllib(*command, "--set", "sides={r: [right], l: [left]}")[1])
    assert summary["episode_return_mean"] == summary["r_return_mean"]
    whole = json.loads(rllib(*command)[1])["episode_return_mean"]
    assert whole == summary["r_return_mean"] + summary["l_return_mean"]


def test_a_folder_called_random_is_still_a_team(rllib, make_team, tmp_path):
    (tmp_path / "random").write_bytes(make_team(env_config=SHORT, model="mlp").path.read_bytes())
    assert rllib("evaluate", "random", "--episodes=1")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("random", "needs a game"),
        ("random --env=nothing_v0", "no game 'nothing_v0'"),
        ("scripted --env=CartPole-v1", "has no scripted team"),
        ("scripted --env=tracking_v0 --epsilon=0.1", "Leave out epsilon"),
        ("random --env=collect_v0 --epsilon=0.1", "random already"),
        ("random --env=collect_v0 --set veiw=local", "Did you mean 'view'"),
        ("random --env=collect_v0 --set channel.noise=1", "no channel"),
        ("random --env=collect_v0 --out=scores", "--out is for a trained team"),
        ("random collect-local --env=collect_v0", "plays by itself"),
    ],
)
def test_mistakes_are_refused(rllib, arguments, cause):
    status, out, err = rllib("evaluate", *arguments.split(), "--episodes=2")
    assert (status, out) == (2, "") and cause in err
