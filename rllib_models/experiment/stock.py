"""RLlib's own algorithms, configured from plain settings without any being ignored."""

import dataclasses
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, flatdim
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from collectgame.credentials import resolved
from collectgame.registry import make_env
from collectgame.settings import UsageError, suggest
from rllib_models.experiment.renames import moved

ALGORITHMS = ("PPO", "DQN", "SAC", "APPO", "IMPALA")

# RLlib 2.61 still has these attributes, but only its old API stack or offline training reads them.
_WITHOUT_EFFECT = """
    action_mask_key action_space actions_in_input_normalized adam_epsilon algo_class
    before_learn_on_batch categorical_distribution_temperature checkpoint_trainable_policies_only
    compress_observations decay eager_max_retraces enable_tf1_exec_eagerly
    export_native_model_files extra_python_environs_for_driver extra_python_environs_for_worker
    fake_sampler framework_str ignore_final_observation in_evaluation
    keep_per_episode_custom_metrics learner_queue_timeout off_policy_estimation_methods
    local_tf_session_args minibatch_buffer_size momentum noisy num_multi_gpu_tower_stacks
    observation_fn observation_space opt_type optimization optimizer policies policy_map_capacity
    policy_mapping_fn policy_states_are_swappable postprocess_inputs preprocessor_pref
    remote_env_batch_wait_ms remote_worker_envs render_env replay_buffer_num_slots
    replay_proportion replay_sequence_length sample_collector sampler_perf_stats_ema_coef
    shuffle_buffer_size sigma0 stats_cls_lookup store_buffer_in_checkpoints
    target_worker_clipping tf_session_args torch_compile_worker torch_compile_worker_dynamo_backend
    torch_compile_worker_dynamo_mode update_worker_filter_stats use_worker_filter_stats
""".split()  # noqa: SIM905
_OFFLINE = ("input", "output", "offline", "prelearner", "materialize", "batches", "dataset", "ope_")
_ALWAYS_ON = ("use_gae", "vtrace")
_MAY_BE_LISTS = ("lr", "entropy_coeff", "n_step")
_MAY_BE_NULL = ("grad_clip", "minibatch_size", "min_time_s_per_iteration", "timeout_s")
_DEPRECATED = -1


def keys_in_effect(defaults: AlgorithmConfig) -> set[str]:
    """The settings that change what a stock algorithm does."""
    keys = {
        key
        for key, value in vars(defaults).items()
        if not key.startswith("_") and not (isinstance(value, int) and value == _DEPRECATED)
    }
    keys -= {*_WITHOUT_EFFECT, *(key for key in keys if any(word in key for word in _OFFLINE))}
    keys -= {key for key in keys if key.startswith("callbacks_on_")}  # A file holds no functions.
    if "replay_buffer_config" in keys:
        keys -= {"minibatch_size", "num_epochs", "shuffle_batch_per_epoch"}  # One pass, whole.
    if "vtrace" in keys:
        keys.discard("epsilon")  # That of the old RMSProp optimizer.
    return keys | {"train_batch_size_per_learner", "callbacks"}


def configure(run: str, defaults: AlgorithmConfig, settings: dict[str, Any]) -> AlgorithmConfig:
    """`defaults` with one trial's settings. They are checked as far as RLlib can check them."""
    # APPO and IMPALA default to a remote learner, which listens on every network interface.
    settings = {"num_env_runners": 0, "num_learners": 0} | settings
    evaluation = settings.get("evaluation_config", {})
    for where, given in (("", settings), ("evaluation_config.", evaluation)):
        for key, value in given.items():
            given[key] = _typed(where + key, value, getattr(defaults, key, None))
            if key in _ALWAYS_ON and value is not True:
                raise UsageError(f"config.{key} cannot be turned off in {run}. Remove it.")
    team = settings["env"] not in gymnasium.registry or "custom_model" in settings.get("model", {})
    if usual := getattr(defaults, "replay_buffer_config", None):
        replay = settings.get("replay_buffer_config", {})
        settings["replay_buffer_config"] = _replay(usual, replay, team)
    try:
        if not team:
            config = _with_default_model(run, defaults, settings)
        elif "observation_filter" in settings:
            raise UsageError("config.observation_filter cannot be saved with a team. Remove it.")
        else:
            from rllib_models.training.stock import team_config

            config = defaults.update_from_dict(team_config(run, settings))
        config.validate()
    except UsageError:
        raise
    except (ValueError, TypeError, AssertionError) as error:
        problem = str(error).partition("\nTo suppress")[0]  # By a call that no file can make.
        raise UsageError(f"{run} refuses these settings: {problem}") from None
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


def _with_default_model(
    run: str, config: AlgorithmConfig, settings: dict[str, Any]
) -> AlgorithmConfig:
    """Put into effect what RLlib would ignore, and build the model once, to check it."""
    settings = moved(settings, {"hiddens": "model.head_fcnet_hiddens"}, "config.")
    model, known = settings.pop("model", {}), dataclasses.asdict(DefaultModelConfig())
    for key, value in model.items():
        if key not in known:
            raise UsageError(f"config.model: unknown setting {key!r}. {suggest(key, known)}")
        model[key] = _typed(f"model.{key}", value, known[key])
    with closing(make_env(settings["env"], settings.get("env_config", {}))) as game:
        [agent] = game.possible_agents
        observations, actions = game.observation_space(agent), game.action_space(agent)
    if run == "DQN" and not isinstance(actions, Discrete):
        raise UsageError(f"DQN needs discrete actions, unlike {settings['env']}'s. Use PPO or SAC.")

    # The old RLlib did these two by itself. Today they are connectors.
    connectors = []
    if not isinstance(observations, Box):
        connectors.append(FlattenObservations)
        observations = Box(-np.inf, np.inf, (flatdim(observations),))
    if (name := settings.pop("observation_filter", None)) is not None:
        if name not in ("MeanStdFilter", "ConcurrentMeanStdFilter"):
            raise UsageError(f"config.observation_filter: use MeanStdFilter, not {name!r}.")
        connectors.append(MeanStdFilter)
    if connectors:
        config.env_runners(env_to_module_connector=lambda *_, **__: [make() for make in connectors])

    if resolved(env_config := settings.get("env_config", {})) != env_config:
        # RLlib would hand the game the names of the variables, and it pickles what it is given.
        name = settings["env"]
        config.environment(env=lambda given: gymnasium.make(name, **resolved(dict(given))))
        del settings["env"]
    config.rl_module(model_config=model).update_from_dict(settings)
    config.get_rl_module_spec(spaces={"default_policy": (observations, actions)}).build()
    return config


def _replay(usual: dict[str, Any], given: dict[str, Any], team: bool) -> dict[str, Any]:
    """The buffer's settings in full, since RLlib drops the defaults when the type changes."""
    where = "replay_buffer_config"
    kinds = ["EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer"]
    if (kind := str(given.get("type", usual["type"])).removeprefix("MultiAgent")) not in kinds:
        raise UsageError(f"config.{where}.type: {kind!r} is not allowed. {suggest(kind, kinds)}")
    known = ["type", "capacity", *(["alpha", "beta"] if "Prioritized" in kind else [])]
    for key in given.keys() - known:
        raise UsageError(f"config.{where}: unknown setting {key!r}. {suggest(key, known)}")
    values = {
        key: _typed(f"{where}.{key}", given.get(key, usual[key]), usual[key]) for key in known
    }
    # The single-agent buffers, which are the default, crash on a team.
    return values | {"type": f"MultiAgent{kind}" if team else kind}


def _typed(key: str, value: Any, default: Any) -> Any:
    """`value`, if it is of the default's kind. RLlib would fail only once a trial has started."""
    if isinstance(value, float) and value.is_integer() and not isinstance(default, float):
        return int(value)  # Such as 1e6.
    if default is None or value == "auto" or (value is None and key.endswith(_MAY_BE_NULL)):
        return value
    kinds: tuple[type, ...]
    if isinstance(default, bool):
        kinds, wanted = (bool,), "true or false"
    elif isinstance(default, int | float):
        kinds, wanted = (int, float), "a number"
        if key.endswith(_MAY_BE_LISTS):  # A schedule, or n_step's range.
            kinds += (list,)
    elif isinstance(default, dict):
        kinds, wanted = (dict,), "a mapping"
    else:
        return value
    if type(value) not in kinds:
        raise UsageError(f"config.{key}: {value!r:.60} is not allowed. Give {wanted}.")
    return value
