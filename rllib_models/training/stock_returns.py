"""The game's own return under a stock algorithm.

RLlib adds up the rewards that train the agents. Where they share one, or are trained on another
than the game is judged by, that sum cannot be set beside a team algorithm's return.
"""

import math
from typing import Any

from rllib_models.runs.results import SUMMED

_OWN = "game_return"
_REDUCTIONS = ("mean", "min", "max")


def log_return(*, env: Any, env_index: int, env_runner: Any, **_: Any) -> None:
    """An `on_episode_end` callback. It smooths over the same episodes as RLlib does."""
    config, figures = env_runner.config, dict(env.envs[env_index].unwrapped.figures)
    window = math.ceil(config.metrics_num_episodes_for_smoothing / (config.num_env_runners or 1))
    value = float(figures.pop("episode_return")[0])
    for reduce in _REDUCTIONS:
        env_runner.metrics.log_value(f"{_OWN}_{reduce}", value, reduce=reduce, window=window)
    for name in figures.keys() - {"episode_len", "agent_returns"}:
        if not math.isnan(value := float(figures[name][0])):
            env_runner.metrics.log_value(f"{name}_mean", value, reduce="mean", window=window)


def report_own_return(*, result: dict[str, Any], **_: Any) -> None:
    """An `on_train_result` callback that puts the game's return in the place of RLlib's."""
    for group in (result, result.get("evaluation", {})):
        if played := group.get("env_runners"):
            played[SUMMED] = played.get("episode_return_mean", math.nan)
            for reduce in _REDUCTIONS:
                played[f"episode_return_{reduce}"] = played.pop(f"{_OWN}_{reduce}", math.nan)
