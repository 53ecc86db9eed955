"""RLlib's own algorithms, configured from plain settings without any being ignored."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, flatdim
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter

from collectgame.credentials import resolved
from collectgame.registry import gymnasium_id, make_env
from collectgame.settings import Mistakes, UsageError, suggest
from rllib_models.experiment import stock_keys
from rllib_models.experiment.renames import Renamed
from rllib_models.experiment.screening import PER_MODULE, typed_section
from rllib_models.training.stock import StockEnv, team_config

ALGORITHMS = stock_keys.ALGORITHMS


class _Game(gymnasium.Wrapper):
    """A Gymnasium game, built as a team's is. RLlib takes a class for `env`, but no function."""

    game_name: str

    def __init__(self, env_config: dict[str, Any]) -> None:
        name = gymnasium_id(self.game_name) or self.game_name
        super().__init__(gymnasium.make(name, **resolved(dict(env_config))))


def configure(
    run: str, config: AlgorithmConfig, settings: dict[str, Any], team: bool
) -> AlgorithmConfig:
    """An algorithm's default `config` with one trial's settings, checked as far as RLlib can."""
    # RLlib's defaults ask for more processes than a small machine has room for.
    settings = {"num_env_runners": 0, "num_learners": 0} | settings
    if usual := getattr(config, "replay_buffer_config", None):
        replay = settings.get("replay_buffer_config", {})
        settings["replay_buffer_config"] = _replay(usual, replay, team)
    if "evaluation_config" in settings:
        keys = stock_keys.evaluation_keys(run, team)
        evaluation = typed_section(settings["evaluation_config"], keys, "config.evaluation_config")
        settings["evaluation_config"] = evaluation
        if team and "env" in evaluation:
            evaluation["env"] = StockEnv.of(evaluation["env"])
    for module, given in settings.get(PER_MODULE, {}).items():
        where = f"config.{PER_MODULE}.{module}"
        settings[PER_MODULE][module] = typed_section(given, stock_keys.module_keys(run), where)
    with _refusals(f"config: {run} refuses these settings"):
        if team:
            config.update_from_dict(team_config(run, settings))
        else:
            _use_default_model(run, config, settings)
        config.validate()
    _check_module_names(config)
    return config


def result_keys(config: AlgorithmConfig) -> list[str]:
    """The results that every stock algorithm reports. Those under "learners/" vary."""
    figures = [f"episode_{x}_{y}" for x in ("return", "len") for y in ("mean", "min", "max")]
    figures += ["num_episodes", "num_episodes_lifetime", "num_env_steps_sampled"]
    figures += ["num_env_steps_sampled_lifetime"]
    keys = [f"env_runners/{figure}" for figure in figures]
    if config.evaluation_interval:
        keys += [f"evaluation/{key}" for key in keys]
    return [*keys, "num_env_steps_sampled_lifetime"]


def default_model_spaces(settings: Mapping[str, Any]) -> tuple[Box, gymnasium.Space, bool]:
    """What a default model observes and does, and whether the observations must be flattened."""
    with closing(make_env(settings["env"], settings.get("env_config", {}))) as game:
        agent, *others = game.possible_agents
        if others:
            raise UsageError(
                f"run: {settings['env']} has {1 + len(others)} players, and RLlib's default model "
                "plays one. Use TeamPPO or TeamDQN."
            )
        observations, actions = game.observation_space(agent), game.action_space(agent)
    if isinstance(observations, Box):
        return observations, actions, False
    return Box(-np.inf, np.inf, (flatdim(observations),)), actions, True


@contextmanager
def _refusals(start: str, *others: type[Exception]) -> Iterator[None]:
    refused: tuple[type[Exception], ...] = (ValueError, TypeError, AssertionError, *others)
    try:
        yield
    except UsageError:
        raise
    except refused as error:
        problem = str(error).partition("\nTo suppress")[0]  # By a call that no file can make.
        problem = problem.partition("Exception raised from")[0]  # The stack of torch's C++.
        raise UsageError(f"{start}: {' '.join(problem.split())}") from None


def _use_default_model(run: str, config: AlgorithmConfig, settings: dict[str, Any]) -> None:
    """Put into effect what RLlib would ignore, and build the model once, to check it."""
    renamed = Renamed(settings, "config.", Mistakes())
    renamed.move("hiddens", "model.head_fcnet_hiddens")
    renamed.mistakes.raise_any()
    settings = renamed.values
    model = typed_section(settings.pop("model", {}), stock_keys.model_keys(run), "config.model")
    observations, actions, flattened = default_model_spaces(settings)
    if run == "DQN" and not isinstance(actions, Discrete):
        raise UsageError(
            f"run: DQN needs discrete actions, unlike {settings['env']}'s. Use PPO or SAC."
        )
    if settings.get("twin_q") is False and isinstance(actions, Discrete):
        raise UsageError("config.twin_q: SAC needs both critics for discrete actions. Remove it.")
    if model.get("use_lstm") and "alpha" in settings.get("replay_buffer_config", {}):
        raise UsageError(
            "config.model.use_lstm: prioritized replay cannot rank sequences. Set "
            "replay_buffer_config.type to EpisodeReplayBuffer."
        )

    # The old RLlib did these two by itself. Today they are connectors.
    connectors = [FlattenObservations] if flattened else []
    if settings.pop("observation_filter", None):
        connectors.append(MeanStdFilter)
    if connectors:
        config.env_runners(env_to_module_connector=lambda *_, **__: [make() for make in connectors])

    _name_games(settings)
    config.rl_module(model_config=model).update_from_dict(settings)
    spec = config.get_rl_module_spec(spaces={"default_policy": (observations, actions)})
    if model.get("free_log_std"):
        if not isinstance(actions, Box):
            raise UsageError("config.model.free_log_std: it needs continuous actions. Remove it.")
        spec.model_config = spec.model_config | {"free_log_std": False}  # It fails on meta.
    # Tensors on the meta device have a shape and no content, so any size costs the same.
    refusals = _refusals("config.model: it cannot be built", RuntimeError, IndexError)
    with refusals, torch.device("meta"):
        spec.build()


def _name_games(settings: dict[str, Any]) -> None:
    """Give RLlib a class wherever it could not build the game from its id and `env_config`."""
    sections = [settings, settings.get("evaluation_config", {})]
    # RLlib would hand the game the names of the variables, and it pickles what it is given.
    given = [section.get("env_config", {}) for section in sections]
    reads_variables = resolved(given) != given
    for section in (section for section in sections if "env" in section):
        if not gymnasium_id(section["env"]):
            raise UsageError(
                "config.evaluation_config.env: RLlib's default model plays only Gymnasium ids."
            )
        if reads_variables or ":" in section["env"]:
            section["env"] = type(_Game.__name__, (_Game,), {"game_name": section["env"]})


def _replay(usual: dict[str, Any], given: dict[str, Any], team: bool) -> dict[str, Any]:
    """The buffer's settings in full, since RLlib drops the defaults when the type changes."""
    kind = str(given.get("type", usual["type"])).removeprefix("MultiAgent")
    keys = stock_keys.PRIORITIZED_REPLAY if "Prioritized" in kind else stock_keys.UNIFORM_REPLAY
    values = typed_section(usual | given | {"type": kind}, keys, "config.replay_buffer_config")
    # The single-agent buffers, which are the default, crash on a team.
    return values | {"type": f"MultiAgent{kind}" if team else kind}


def _check_module_names(config: AlgorithmConfig) -> None:
    """RLlib passes over the name of a module that it does not have."""
    modules = sorted(config.policies)
    Mistakes(
        f"config.{key}: there is no module {name!r}. {suggest(name, modules)}"
        for key in (PER_MODULE, "policies_to_train")
        for name in getattr(config, key) or ()
        if name not in modules
    ).raise_any()
