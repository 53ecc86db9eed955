"""From one trial's plain settings, as in its params.json, to a checked RLlib configuration."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.algorithms.registry import ALGORITHMS as RLLIB_ALGORITHMS

from collectgame import registry
from collectgame.settings import Settings, UsageError, suggest
from rllib_models.experiment import renames, stock
from rllib_models.training.algorithms import TEAM_ALGORITHMS


class CommonSettings(Settings):
    """Settings of every algorithm whose values RLlib leaves unchecked. Only those given count."""

    seed: NonNegativeInt | None = None
    grad_clip: PositiveFloat | None = None
    gamma: Annotated[float, Field(ge=0, le=1)] = 1
    num_env_runners: NonNegativeInt = 0
    num_envs_per_env_runner: PositiveInt = 1
    num_learners: NonNegativeInt = 0
    num_cpus_for_main_process: NonNegativeFloat = 1
    num_cpus_per_env_runner: NonNegativeFloat = 1
    num_cpus_per_learner: NonNegativeFloat | Literal["auto"] = "auto"
    num_gpus_per_env_runner: NonNegativeFloat = 0
    num_gpus_per_learner: NonNegativeFloat = 0
    placement_strategy: Literal["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"] = "PACK"
    batch_mode: Literal["truncate_episodes", "complete_episodes"] = "truncate_episodes"
    min_time_s_per_iteration: NonNegativeFloat | None = None
    evaluation_interval: NonNegativeInt | None = None
    evaluation_num_env_runners: NonNegativeInt = 0
    evaluation_duration_unit: Literal["episodes", "timesteps"] = "episodes"


def trial_params(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Settings without sweeps, in today's names and with the content of the game's files.

    Those files are looked for in `folder`, and then in the working directory.
    """
    params = renames.current_config(settings)
    names = {name.lower(): name for name in (*TEAM_ALGORITHMS, *stock.ALGORITHMS)}
    if str(params["run"]).lower() not in names:
        hint = suggest(params["run"], names.values())
        raise UsageError(f"run: there is no algorithm {params['run']!r}. {hint}")
    params["run"] = names[params["run"].lower()]
    try:
        params["env"] = registry.canonical_name(params["env"])
    except UsageError as error:
        raise UsageError(f"env: {error}") from None
    if params.get("callbacks") is None:
        params.pop("callbacks", None)
    for key in ("env_config", "model", "replay_buffer_config", "evaluation_config"):
        if key in params and params[key] is None:
            del params[key]
        if not isinstance(params.get(key, {}), dict):
            raise UsageError(f"config.{key}: {params[key]!r:.60} is not allowed. Give a mapping.")
    if params["env"] in registry.OWN_GAMES and "env_config" in params:
        params["env_config"] |= _file_contents(params["env"], params["env_config"], folder)
    return params


def algorithm_config(params: Mapping[str, Any]) -> AlgorithmConfig:
    """The configuration of one trial. Its `algo_class` is the algorithm to build."""
    settings = copy.deepcopy(dict(params))
    run = settings.pop("run")
    algorithm = TEAM_ALGORITHMS.get(run) or RLLIB_ALGORITHMS[run]()[0]
    config = algorithm.get_default_config()
    known = config.keys_in_effect() if run in TEAM_ALGORITHMS else stock.keys_in_effect(config)
    _refuse_unknown(run, settings, known, "config")
    common = {key: settings[key] for key in CommonSettings.model_fields if key in settings}
    settings |= CommonSettings.parse(common, "config").model_dump(exclude_unset=True)
    if isinstance(settings.get("callbacks"), str):
        module, _, name = settings["callbacks"].replace(":", ".").rpartition(".")
        settings["callbacks"] = registry.import_object(f"{module}:{name}")
    _refuse_unknown(run, settings.get("evaluation_config", {}), known, "config.evaluation_config")
    if run in TEAM_ALGORITHMS:
        if settings.get("replay_buffer_config", {}).get("type") == "EpisodeReplayBuffer":
            del settings["replay_buffer_config"]["type"]  # Uniform replay is what they do.
        config.update_from_dict(settings).validate()
    else:
        config = stock.configure(run, config, settings)
    config.algo_class = algorithm
    return config


def bundles(config: AlgorithmConfig) -> list[dict[str, float]]:
    """What each of a trial's processes needs, the main one first."""
    return config.algo_class.default_resource_request(config.to_dict()).bundles


def result_keys(params: Mapping[str, Any], config: AlgorithmConfig) -> list[str]:
    """The results that a trial will report, joined with slashes."""
    own = config.result_keys() if params["run"] in TEAM_ALGORITHMS else stock.result_keys(config)
    return [*own, "training_iteration", "time_total_s"]


def _refuse_unknown(run: str, settings: Mapping[str, Any], known: set[str], where: str) -> None:
    for key in settings:
        if key not in known:
            old_names = [old for old, new in renames.CONFIG_KEYS.items() if new == key]
            formerly = f" (formerly {old_names[0]})" if old_names else ""
            hint = suggest(key, sorted(known))
            if not hint.startswith("Did you mean"):  # All of RLlib's settings would fill a screen.
                hint = "Remove it."
            raise UsageError(f"{where}: {key!r}{formerly} has no effect in {run}. {hint}")


def _file_contents(env: str, env_config: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The settings that name a file, with its content, so that other nodes need not have it."""
    files = {}
    for key in env_config.keys() & {"map", "scenario"}:
        if isinstance(name := env_config[key], str) and name.isprintable() and len(name) < 255:
            places = [base / Path(name).expanduser() for base in (folder, Path.cwd())]
            if found := next(filter(Path.is_file, places), None):
                files[key] = str(found)
    if not files:
        return {}
    settings = registry.make_games(env, {**env_config, **files}, 1).settings
    return {key: settings[key] for key in files}
