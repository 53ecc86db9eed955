"""Finding all that is wrong with a trial that cannot be configured.

Configuring stops at its first mistake. So the game, the model and the rest are then tried apart.
"""

from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig
from ray.tune.utils import merge_dicts

from collectgame.registry import make_env, make_games
from collectgame.settings import Mistakes, UsageError
from rllib_models.experiment import screening, trial_config
from rllib_models.networks.blueprint import Head
from rllib_models.networks.design import design_team

_PARTS = ("env_config", "model", "evaluation_config")


def configured(params: Mapping[str, Any], mistakes: Mistakes) -> AlgorithmConfig | None:
    """The trial's configuration, or None with the reasons added to `mistakes`."""
    whole = Mistakes()
    if params["run"] and params["env"]:
        with whole.gathering():
            return trial_config.algorithm_config(params)
    parts = _in_parts(params)
    if parts:
        # Only what is said of `config` itself holds whatever the game and the model are.
        whole.clear()
        stand_in(params, whole)
        whole = Mistakes(line for line in whole if line.startswith("config"))
    mistakes += [*parts, *whole]
    return None


def stand_in(params: Mapping[str, Any], mistakes: Mistakes) -> AlgorithmConfig | None:
    """The trial with its game and its model at their defaults, if that can be configured."""
    if params["run"] and params["env"]:
        with mistakes.gathering():
            rest = {key: value for key, value in params.items() if key not in _PARTS}
            if screening.trains_team(params["run"], params):
                rest["model"] = {"custom_model": None}
            return trial_config.algorithm_config(rest)
    return None


def _in_parts(params: Mapping[str, Any]) -> Mistakes:
    mistakes = Mistakes()
    if not params["env"]:
        return mistakes
    env, env_config = params["env"], params.get("env_config", {})
    in_training = _in_game(env, env_config)
    mistakes += [f"config.env_config: {line}" for line in in_training]
    evaluation = params.get("evaluation_config", {})
    if evaluation.keys() & {"env", "env_config"}:
        merged = merge_dicts(env_config, evaluation.get("env_config", {}))
        mistakes += [
            f"config.evaluation_config.env_config: {line}"
            for line in _in_game(evaluation.get("env", env), merged)
            if line not in in_training
        ]
    if not params["run"]:
        return mistakes
    if screening.trains_team(params["run"], params):
        lines = _in_team_model(params, {} if in_training else env_config)
        # On the default game, a model that does not fit may yet fit the one that is meant.
        sure = ("model.custom_model_config", "model.custom_model: unknown")
        mistakes += [
            f"config.{x}" if x.startswith("model") else x
            for x in lines
            if not in_training or x.startswith(sure)
        ]
    elif "model" in params:
        lines = Mistakes()
        with lines.gathering():
            alone = {key: params[key] for key in ("run", "env", "model")}
            trial_config.algorithm_config(alone | {"env_config": {} if in_training else env_config})
        mistakes += [line for line in lines if line.startswith("config.model")]
    return mistakes


def _in_game(env: str, env_config: Mapping[str, Any]) -> Mistakes:
    mistakes = Mistakes()
    with mistakes.gathering():
        try:
            make_env(env, env_config).close()
        except UsageError:
            raise
        except (ValueError, TypeError, AssertionError) as error:
            raise UsageError(f"{env} refuses it: {' '.join(str(error).split())}") from None
    return mistakes


def _in_team_model(params: Mapping[str, Any], env_config: Mapping[str, Any]) -> Mistakes:
    mistakes = Mistakes()
    # If the game cannot be built at its defaults either, its own mistakes must come first.
    with suppress(ValueError, TypeError), closing(make_games(params["env"], env_config, 1)) as game:
        head = Head(
            kind="dqn" if "epsilon" in screening.config_keys(params["run"], True) else "ppo"
        )
        with mistakes.gathering():
            design_team(game, params.get("model", {}), head)
    return mistakes
