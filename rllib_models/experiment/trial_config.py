"""From one trial's plain settings, as in its params.json, to a checked RLlib configuration."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.algorithms.registry import ALGORITHMS as RLLIB_ALGORITHMS

from collectgame import registry
from collectgame.collect.settings import CollectSettings
from collectgame.random_play import random_play
from collectgame.settings import Mistakes, UsageError, shown, suggest
from collectgame.tracking.scenario import load_scenario
from rllib_models.experiment import screening, stock
from rllib_models.experiment.renames import Renamed
from rllib_models.experiment.translation import translated
from rllib_models.learning.lineup import likely_sides
from rllib_models.runs.locate import find_team
from rllib_models.training import old_keys
from rllib_models.training.algorithms import team_algorithm

_FILE_KEYS = {"collect_v0": "map", "tracking_v0": "scenario"}
_SUCCESSORS = {
    "r2d2": "TeamDQN with custom_model: tarmac and custom_model_config: {message: none}, which "
    "replays sequences",
    "qmix": "TeamDQN with mixer: qmix",
}


def trial_params(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Settings without sweeps, in today's names and with the content of the game's files.

    Those files are looked for in `folder`, and then in the working directory.
    """
    params = sound_params(settings, folder)
    params.mistakes.raise_any()
    return params.values


def sound_params(settings: Mapping[str, Any], folder: Path) -> Renamed:
    """As `trial_params`, but each mistake is noted and its key left out.

    A `run` or an `env` of None is passed over, as one that has been refused already.
    """
    mistakes, run = Mistakes(), None
    with mistakes.gathering("run"):
        run = None if settings["run"] is None else _algorithm_name(settings["run"])
    params = translated({**settings, "run": run}, run, mistakes)
    today = params.values
    _read_game_name(today, "env", mistakes)
    screening.Screen(params, run).apply()
    sections = {"config": today, "config.evaluation_config": today.get("evaluation_config", {})}
    if "env" in sections["config.evaluation_config"]:
        _read_game_name(today["evaluation_config"], "config.evaluation_config.env", mistakes)
        if today["evaluation_config"]["env"] is None:
            del today["evaluation_config"]["env"]
    for section in sections.values():
        if key := _FILE_KEYS.get(section.get("env", today["env"])):
            _take_in_file(section.get("env_config", {}), key, folder)
    if (others := today.get("others", "random")) != "random":
        del today["others"]
        with mistakes.gathering("config.others"):
            today["others"] = _team_file(others, folder)
    return params


def algorithm_config(params: Mapping[str, Any]) -> AlgorithmConfig:
    """The configuration of one trial. Its `algo_class` is the algorithm to build."""
    given = copy.deepcopy(dict(params))
    run = given.pop("run")
    algorithm = team_algorithm(run) or RLLIB_ALGORITHMS[run]()[0]
    config, team = algorithm.get_default_config(), screening.trains_team(run, given)
    settings = screening.typed_section(given, screening.config_keys(run, team), "config")
    if team_algorithm(run):
        # They read their own schedules and layers, and checkpoints hold those as they were given.
        settings |= {key: given[key] for key, value in settings.items() if type(value) is tuple}
        settings.get("replay_buffer_config", {}).pop("type", None)  # Theirs is always uniform.
        config.update_from_dict(settings)
        config.settings_class.parse(config.given_settings(), "config")
        config.validate()
    else:
        config = stock.configure(run, config, settings, team)
    config.algo_class = algorithm
    return config


def bundles(config: AlgorithmConfig) -> list[dict[str, float]]:
    """What each of a trial's processes needs, the main one first."""
    return config.algo_class.default_resource_request(config.to_dict()).bundles


def result_keys(params: Mapping[str, Any], config: AlgorithmConfig) -> list[str]:
    """The results that a trial will report, joined with slashes."""
    own = config.result_keys() if team_algorithm(params["run"]) else stock.result_keys(config)
    return [*own, "training_iteration", "time_total_s"]


def keys_found_in_play(params: Mapping[str, Any]) -> list[str]:
    """The results that come of a user's game's infos, and of sides that it does not declare."""
    env, env_config = params["env"], params.get("env_config", {})
    if env in registry.OWN_GAMES or not screening.trains_team(params["run"], params):
        return []
    names = [f"{name}{end}" for name in random_play(env, env_config).infos for end in ("", "_sum")]
    names += [f"{side}_return" for side in likely_sides(env, env_config, params.get("sides")) or ()]
    groups = ["", *(["evaluation/"] if params.get("evaluation_interval") else [])]
    return [f"{group}env_runners/{name}_mean" for group in groups for name in names]


def _algorithm_name(given: Any) -> str:
    names = screening.ALGORITHMS
    if isinstance(given, str) and ":" in given and team_algorithm(given):
        return given
    if name := {name.lower(): name for name in names}.get(str(given).lower()):
        return name
    if str(given).lower() in map(str.lower, old_keys.names()["run"]):
        instead = _SUCCESSORS.get(given.lower(), ", ".join(names))
        raise UsageError(f"{given} is gone from RLlib, or is not supported here. Use {instead}.")
    raise UsageError(
        f"there is no algorithm {shown(given)}. {suggest(given, names)} "
        "Name your own as package.module:Learner."
    )


def _read_game_name(section: dict[str, Any], where: str, mistakes: Mistakes) -> None:
    given, section["env"] = section["env"], None
    with mistakes.gathering(where):
        if given is not None:
            if not isinstance(given, str):
                raise UsageError(f"{shown(given)} is not allowed. Give a game's name.")
            name = registry.canonical_name(given)
            if not registry.gymnasium_id(name) and ":" in name:
                registry.import_object(name)
            section["env"] = name


def _team_file(others: str, folder: Path) -> str:
    """Workers have another working directory, and a run's newest team may change meanwhile."""
    if others.lower() == "random":
        return "random"
    file = find_team(beside if (beside := folder / others).exists() else others)
    return str(file) if "://" in others else str(Path(file.path).resolve())


def _take_in_file(env_config: dict[str, Any], key: str, folder: Path) -> None:
    """Put a file's content in place of its name, so that other nodes need not have the file."""
    name = env_config.get(key)
    if not isinstance(name, str) or not name.isprintable() or len(name) >= 255:
        return
    places = [base / Path(name).expanduser() for base in (folder, Path.cwd())]
    if not (found := next(filter(Path.is_file, places), None)):
        return
    try:
        if key == "map":
            env_config[key] = CollectSettings.parse({"map": found, "num_objects": 0}).map
        else:
            env_config[key] = load_scenario(found).model_dump(mode="json")
    except UsageError:
        # The game refuses the file when it is built, beside its other settings' mistakes.
        env_config[key] = str(found)
