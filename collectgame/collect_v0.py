"""The object collection game. `CollectSettings` lists the settings; docs/collect.md, the rules."""

from typing import Any

import pettingzoo
from pettingzoo.utils.conversions import parallel_to_aec

from collectgame.adapters.to_pettingzoo import ParallelGame
from collectgame.collect.game import CollectGame
from collectgame.collect.settings import CollectSettings

__all__ = ["CollectSettings", "batched_env", "env", "parallel_env", "scripted_actions"]

scripted_actions = CollectGame.scripted_actions


def batched_env(num_envs: int, **settings: Any) -> CollectGame:
    """`num_envs` games that step together, with int8 observations."""
    return CollectGame(num_envs, CollectSettings.parse(settings))


def parallel_env(*, render_mode: str | None = None, **settings: Any) -> ParallelGame:
    """One game in PettingZoo's parallel form."""
    return ParallelGame(batched_env(1, **settings), render_mode)


def env(**settings: Any) -> pettingzoo.AECEnv:
    """One game in PettingZoo's turn-by-turn form. It moves once the last agent has chosen."""
    return parallel_to_aec(parallel_env(**settings))


pettingzoo.register("parallel", "collectgame/collect_v0", parallel_env)
pettingzoo.register("aec", "collectgame/collect_v0", env)
