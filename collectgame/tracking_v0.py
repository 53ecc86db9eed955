"""The camera/target game. `TrackingSettings` lists the settings; docs/tracking.md, the rules."""

from typing import Any

import pettingzoo
from pettingzoo.utils.conversions import parallel_to_aec

from collectgame.adapters.to_pettingzoo import ParallelGame
from collectgame.tracking.game import TrackingGame
from collectgame.tracking.presets import PRESETS
from collectgame.tracking.settings import TrackingSettings
from collectgame.tracking.yardstick import yardstick

__all__ = ["PRESETS", "TrackingSettings", "batched_env", "env", "parallel_env", "yardstick"]


def batched_env(num_envs: int, **settings: Any) -> TrackingGame:
    """`num_envs` games that step together, with float32 observations."""
    return TrackingGame(num_envs, TrackingSettings.parse(settings))


def parallel_env(*, render_mode: str | None = None, **settings: Any) -> ParallelGame:
    """One game in PettingZoo's parallel form."""
    return ParallelGame(batched_env(1, **settings), render_mode)


def env(**settings: Any) -> pettingzoo.AECEnv:
    """One game in PettingZoo's turn-by-turn form. It moves once the last agent has chosen."""
    return parallel_to_aec(parallel_env(**settings))


pettingzoo.register("parallel", "collectgame/tracking_v0", parallel_env)
pettingzoo.register("aec", "collectgame/tracking_v0", env)
