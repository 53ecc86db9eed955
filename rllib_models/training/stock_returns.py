"""The game's own return under a stock algorithm.

RLlib adds up the rewards that train the agents. Where they share one, or are trained on another
than the game is judged by, that sum cannot be set beside a team algorithm's return.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from collectgame.to_pettingzoo import ParallelGame
from rllib_models.runs.results import SUMMED

_OWN = "game_return"
_REDUCTIONS = ("mean", "min", "max")


class ParallelTally:
    """The totals of a ParallelEnv's episode so far, each `[1, agent]`."""

    def __init__(self, env: ParallelEnv) -> None:
        self.game = env.game if isinstance(env, ParallelGame) else None
        self.slots = {agent: slot for slot, agent in enumerate(env.possible_agents)}
        self.measures = self.game.measures if self.game else ()
        self.restart()

    def restart(self) -> None:
        self.totals = {name: np.zeros((1, len(self.slots))) for name in ("reward", *self.measures)}

    def add(self, rewards: Mapping[Any, float], infos: Mapping[Any, Mapping[str, Any]]) -> None:
        for agent, reward in rewards.items():
            self.totals["reward"][0, self.slots[agent]] += reward
            for name in self.measures:
                self.totals[name][0, self.slots[agent]] += infos[agent][name]

    def episode_return(self) -> float:
        if self.game is None:
            return float(self.totals["reward"].sum())
        return float(self.game.summarize(self.totals)["episode_return"][0])


def log_return(*, env: Any, env_index: int, env_runner: Any, **_: Any) -> None:
    """An `on_episode_end` callback. It smooths over the same episodes as RLlib does."""
    config, value = env_runner.config, env.envs[env_index].unwrapped.tally.episode_return()
    window = math.ceil(config.metrics_num_episodes_for_smoothing / (config.num_env_runners or 1))
    for reduce in _REDUCTIONS:
        env_runner.metrics.log_value(f"{_OWN}_{reduce}", value, reduce=reduce, window=window)


def report_own_return(*, result: dict[str, Any], **_: Any) -> None:
    """An `on_train_result` callback that puts the game's return in the place of RLlib's."""
    for group in (result, result.get("evaluation", {})):
        if played := group.get("env_runners"):
            played[SUMMED] = played.get("episode_return_mean", math.nan)
            for reduce in _REDUCTIONS:
                played[f"episode_return_{reduce}"] = played.pop(f"{_OWN}_{reduce}", math.nan)
