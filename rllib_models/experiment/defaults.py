"""Holding a run to the defaults with which it began."""

import dataclasses
import json
from contextlib import closing
from typing import Any

from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.tune.utils import merge_dicts

from collectgame.credentials import masked
from collectgame.registry import make_games
from rllib_models import saved
from rllib_models.experiment import stock_keys, trial_config
from rllib_models.networks.blueprint import Blueprint, Head
from rllib_models.networks.design import design_team
from rllib_models.runs.records import RunRecord, TrialRecord
from rllib_models.training.config import TeamConfig
from rllib_models.training.migration import format_1_sides

VERSION = "game_version"
_APART = {"env", "env_config", "model", "callbacks", "observation_filter", "evaluation_config"}


def written_out(params: dict[str, Any]) -> dict[str, Any]:
    """A trial's settings with today's defaults filled in, and the version of its game."""
    config = trial_config.algorithm_config(params)
    if isinstance(config, TeamConfig):
        own = config.settings.model_dump(mode="json")
        with closing(config.make_games(1)) as game:  # The model need fit only those who train.
            return params | own | _of_team(saved.Game.of(game), config.design(game))
    keys = stock_keys.config_keys(params["run"], config.is_multi_agent).keys() - _APART
    values = {key: getattr(config, key, None) for key in sorted(keys)}
    own = {key: _plain(value) for key, value in values.items() if _is_plain(value)}
    if not config.is_multi_agent:
        model = dataclasses.asdict(DefaultModelConfig()) | params.get("model", {})
        return params | own | {"model": _plain(model)}
    with closing(make_games(params["env"], params.get("env_config", {}), 1)) as game:
        blueprint = design_team(game, params.get("model", {}), Head(kind="ppo"))
        return params | own | _of_team(saved.Game.of(game), blueprint)


def begun_with(trial: TrialRecord) -> dict[str, Any] | None:
    """What `written_out` gave as the trial began, as far as that is on record."""
    if settings := trial.settings():
        return settings
    if team := next(filter(None, (each.team() for each in trial.checkpoints())), None):
        description = saved.read(team)[0]
        game, model = description.game, description.model
        together = len(model.sides) == 1 < len(model.agents)
        sides = {"sides": format_1_sides(game.name)} if together else {}
        return masked(sides | description.settings | _of_team(game, model))
    return None


def changed_defaults(trial: TrialRecord) -> dict[str, Any]:
    """The defaults that are no longer what the trial began with, each with its value of then."""
    then = {key: value for key, value in (begun_with(trial) or {}).items() if key != VERSION}
    return _differences(then, written_out(trial.params), trial.params) if then else {}


def with_kept_defaults(run: RunRecord, trial: TrialRecord) -> dict[str, Any]:
    """The settings to train `trial` with. A new one takes its defaults from the run's first."""

    def kind(each: TrialRecord) -> tuple[Any, ...]:
        model = each.params.get("model", {})
        encoder = model.get("custom_model_config", {}).get("encoder")
        return each.params["run"], each.params["env"], model.get("custom_model"), encoder

    alike = (each for each in (trial, *run.trials.values()) if kind(each) == kind(trial))
    first = next(filter(begun_with, alike), None)
    return merge_dicts(changed_defaults(first), trial.params) if first else dict(trial.params)


def _of_team(game: saved.Game, blueprint: Blueprint) -> dict[str, Any]:
    first, *others = (agent["encoder_config"] for agent in blueprint.as_given()["agents"])
    config = {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}
    name = blueprint.encoder
    if channel := blueprint.channel:
        encoder = {"encoder": name, "encoder_config": config} if name else {}
        name, config = channel.name, channel.settings | encoder
    model: dict[str, Any] = {"custom_model": name, "custom_model_config": config}
    model["scale_observations"] = any(agent.scaled for agent in blueprint.agents)
    return _plain({"env_config": game.settings, "model": model, VERSION: game.version})


def _differences(then: dict, now: dict, given: dict, whole: bool = False) -> dict[str, Any]:
    """With `whole`, each value is one setting even if it is a mapping, as a scenario is."""
    kept = {}
    for key in sorted(then.keys() & now.keys()):
        if then[key] == now[key]:
            continue
        parts = (then[key], now[key], given.get(key, {}))
        if not whole and all(isinstance(part, dict) for part in parts):
            if inner := _differences(*parts, whole=key == "env_config"):
                kept[key] = inner
        elif key not in given:
            kept[key] = then[key]
    return kept


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value))


def _is_plain(value: Any) -> bool:
    try:
        return bool(json.dumps(value))
    except TypeError:
        return False
