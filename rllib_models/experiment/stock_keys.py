"""The settings that take effect in RLlib's own algorithms, each with the type of its value.

RLlib accepts any key and ignores many, so only those listed here are let through. None of them
names Python code, except `env` and `callbacks`. tests/experiment/test_stock_keys.py tries each one.
"""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from collectgame.registry import import_object
from collectgame.settings import shown
from rllib_models.learning.settings import ChanceSchedule, Fraction, Points, Schedule

Keys = dict[str, Any]
"""A type for each key."""


def _either(kind: Any, wanted: str) -> Any:
    """A union whose refusal is one sentence, and not one for each of its members."""

    def check(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"{shown(value)} is not allowed. Give {wanted}.") from None

    return Annotated[kind, WrapValidator(check)]


def _as_rllib_takes_it(points: Points) -> float | list[list[float]]:
    return points[0][1] if len(points) == 1 else [list(point) for point in points]


def _imported(path: str) -> Any:
    """What package.module:Class or package.module.Class names."""
    module, _, name = path.replace(":", ".").rpartition(".")
    return import_object(f"{module}:{name}" if module else path)


Rate = Annotated[Schedule, AfterValidator(_as_rllib_takes_it)]
Mapping = dict[str, Any]
Resources = dict[str, NonNegativeFloat]
Layers = Annotated[list[PositiveInt], Field(max_length=1000)]
CountOrAuto = _either(PositiveInt | Literal["auto"], "a whole number from 1 up, or auto")

RUNNER: Keys = {
    "env": Any,
    "env_config": Mapping,
    "callbacks": Annotated[str, AfterValidator(_imported)],
    "seed": NonNegativeInt | None,
    "explore": bool,
    "num_envs_per_env_runner": PositiveInt,
    "metrics_num_episodes_for_smoothing": PositiveInt,
    "episode_lookback_horizon": NonNegativeInt,
    "episodes_to_numpy": bool,
    "gym_env_vectorize_mode": Literal["sync", "async", "vector_entry_point"],
    "num_cpus_per_env_runner": NonNegativeFloat,
    "num_gpus_per_env_runner": NonNegativeFloat,
    "custom_resources_per_env_runner": Resources,
    "create_env_on_local_worker": bool,
    "create_local_env_runner": bool,
    "max_requests_in_flight_per_env_runner": PositiveInt,
    "validate_env_runners_after_construction": bool,
    "restart_failed_env_runners": bool,
    "restart_failed_sub_environments": bool,
    "ignore_env_runner_failures": bool,
    "max_num_env_runner_restarts": Annotated[int, Field(ge=-1)],
    "delay_between_env_runner_restarts_s": NonNegativeFloat,
    "env_runner_health_probe_timeout_s": NonNegativeFloat | None,
}
"""What a runner reads, and so what `evaluation_config` may change."""
_ACTIONS: Keys = {"normalize_actions": bool, "clip_actions": bool}
_GRADIENTS: Keys = {
    "grad_clip": PositiveFloat | None,
    "grad_clip_by": Literal["value", "norm", "global_norm"],
    "log_gradients": bool,
}
COMMON: Keys = {
    **RUNNER,
    **_GRADIENTS,
    "model": Mapping,
    "gamma": Fraction,
    "train_batch_size": PositiveInt,
    "train_batch_size_per_learner": PositiveInt,
    "rollout_fragment_length": CountOrAuto,
    "batch_mode": Literal["truncate_episodes", "complete_episodes"],
    "algorithm_config_overrides_per_module": dict[str, Mapping],
    "count_steps_by": Literal["env_steps", "agent_steps"],
    "min_sample_timesteps_per_iteration": NonNegativeInt,
    "min_train_timesteps_per_iteration": NonNegativeInt,
    "min_time_s_per_iteration": NonNegativeFloat | None,
    "log_sys_usage": bool,
    "log_level": Literal["DEBUG", "INFO", "WARN", "WARNING", "ERROR", "CRITICAL"] | None,
    "evaluation_config": Mapping,
    "evaluation_interval": NonNegativeInt | None,
    "evaluation_duration": CountOrAuto,
    "evaluation_duration_unit": Literal["episodes", "timesteps"],
    "evaluation_num_env_runners": NonNegativeInt,
    "evaluation_parallel_to_training": bool,
    "evaluation_force_reset_envs_before_iteration": bool,
    "evaluation_sample_timeout_s": NonNegativeFloat | None,
    "evaluation_unhealthy_workers_timeout_s": NonNegativeFloat | None,
    "evaluation_error_after_n_consecutive_skips": PositiveInt | None,
    "evaluation_auto_duration_min_env_steps_per_sample": PositiveInt,
    "evaluation_auto_duration_max_env_steps_per_sample": PositiveInt,
    "num_env_runners": NonNegativeInt,
    "num_learners": NonNegativeInt,
    "num_cpus_for_main_process": NonNegativeFloat,
    "num_cpus_per_learner": _either(NonNegativeFloat | Literal["auto"], "a number, or auto"),
    "num_gpus_per_learner": NonNegativeFloat,
    "local_gpu_idx": NonNegativeInt,
    "custom_resources_for_main_process": Resources,
    "custom_resources_per_learner": Resources,
    "placement_strategy": Literal["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"],
    "broadcast_env_runner_states": bool,
    "merge_env_runner_states": _either(
        bool | Literal["training_only"], "true, false or training_only"
    ),
    "sync_filters_on_rollout_workers_timeout_s": NonNegativeFloat | None,
    "env_runner_restore_timeout_s": NonNegativeFloat | None,
    "num_consecutive_env_runner_failures_tolerance": NonNegativeInt,
    "never_skip_update": bool,
    "torch_skip_nan_gradients": bool,
    "torch_ddp_kwargs": Mapping,
    "torch_compile_learner": bool,
    "torch_compile_learner_dynamo_backend": str,
    "torch_compile_learner_dynamo_mode": str | None,
    "torch_compile_learner_what_to_compile": Literal["forward_train", "complete_update"],
}

_POLICY_LOSS: Keys = {"lr": Rate, "entropy_coeff": Rate, "vf_loss_coeff": NonNegativeFloat}
_TRUST_REGION: Keys = {
    "clip_param": PositiveFloat,
    "use_kl_loss": bool,
    "kl_coeff": NonNegativeFloat,
    "kl_target": PositiveFloat,
}
_VTRACE: Keys = {
    "vtrace_clip_rho_threshold": PositiveFloat,
    "vtrace_clip_pg_rho_threshold": PositiveFloat,
}
_TARGET: Keys = {"tau": Fraction, "target_network_update_freq": NonNegativeInt}
_LOSS: dict[str, Keys] = {
    "PPO": _POLICY_LOSS | _TRUST_REGION | {"use_critic": bool, "vf_clip_param": NonNegativeFloat},
    "DQN": _TARGET | {"lr": Rate, "td_error_loss_fn": Literal["huber", "mse"]},
    "SAC": {
        **_TARGET,
        **dict.fromkeys(("actor_lr", "critic_lr", "alpha_lr"), Rate),
        "initial_alpha": PositiveFloat,
        "target_entropy": _either(float | Literal["auto"] | None, "a number, or auto"),
    },
    "APPO": _POLICY_LOSS | _TRUST_REGION | _VTRACE | _TARGET,
    "IMPALA": _POLICY_LOSS | _VTRACE,
}
ALGORITHMS = tuple(_LOSS)

_EPOCHS: Keys = {
    "num_epochs": PositiveInt,
    "minibatch_size": PositiveInt | None,
    "shuffle_batch_per_epoch": bool,
}
_SYNCHRONOUS: Keys = {"sample_timeout_s": NonNegativeFloat | None}
_ASYNCHRONOUS: Keys = {
    **_EPOCHS,
    "broadcast_interval": PositiveInt,
    "num_gpu_loader_threads": PositiveInt,
    "num_aggregator_actors_per_learner": NonNegativeInt,
    "max_requests_in_flight_per_aggregator_actor": PositiveInt,
    "max_requests_in_flight_per_learner": PositiveInt,
    "timeout_s_sampler_manager": NonNegativeFloat,
    "use_env_runner_state_server": bool,
    "env_runner_state_server_max_concurrency": PositiveInt,
}
_OFF_POLICY: Keys = {
    **_SYNCHRONOUS,
    "n_step": _either(PositiveInt | tuple[PositiveInt, PositiveInt], "a count, or [low, high]"),
    "num_steps_sampled_before_learning_starts": NonNegativeInt,
    "training_intensity": PositiveFloat | None,
    "replay_buffer_config": Mapping,
}
_OWN: dict[str, Keys] = {
    "PPO": _SYNCHRONOUS | _EPOCHS | {"lambda_": Fraction},
    "DQN": {
        **_OFF_POLICY,
        "epsilon": Annotated[ChanceSchedule, AfterValidator(_as_rllib_takes_it)],
        "double_q": bool,
        "dueling": bool,
        "hiddens": Layers,
    },
    "SAC": _OFF_POLICY | {"twin_q": bool},
    "APPO": {
        **_ASYNCHRONOUS,
        "use_circular_buffer": bool,
        "circular_buffer_num_batches": PositiveInt,
        "circular_buffer_iterations_per_batch": PositiveInt,
        "simple_queue_size": PositiveInt,
    },
    "IMPALA": _ASYNCHRONOUS | {"learner_queue_size": PositiveInt},
}
_ATOMS: Keys = {"num_atoms": PositiveInt, "v_min": float, "v_max": float}
_FILTER = Literal["MeanStdFilter", "ConcurrentMeanStdFilter"]

UNIFORM_REPLAY: Keys = {
    "type": Literal["EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer"],
    "capacity": PositiveInt,
}
PRIORITIZED_REPLAY: Keys = UNIFORM_REPLAY | {"alpha": PositiveFloat, "beta": NonNegativeFloat}


def config_keys(run: str, team: bool) -> Keys:
    """The keys of `config`, with a team's models or with RLlib's default one."""
    keys = COMMON | _LOSS[run] | _OWN[run]
    if team:
        return keys | {
            "hiddens": Layers,
            "policies_to_train": list[str] | None,
            "disable_env_checking": bool,
        }
    keys["observation_filter"] = _FILTER
    return keys | (_ATOMS | {"burn_in_len": NonNegativeInt} if run == "DQN" else _ACTIONS)


def evaluation_keys(run: str, team: bool) -> Keys:
    """The keys of `evaluation_config`."""
    keys = config_keys(run, team)
    return {key: keys[key] for key in (*RUNNER, *_ACTIONS, "epsilon") if key in keys}


def module_keys(run: str) -> Keys:
    """The keys that `algorithm_config_overrides_per_module` may give one module."""
    return _GRADIENTS | _LOSS[run]


def _initializers(part: str) -> Keys:
    return {
        f"{part}_{weights}_initializer{suffix}": kind | None
        for weights in ("kernel", "bias")
        for suffix, kind in (("", str), ("_kwargs", Mapping))
    }


def model_keys(run: str) -> Keys:
    """The keys of `model` for RLlib's default model."""
    keys: Keys = {
        "fcnet_hiddens": Annotated[Layers, Field(min_length=1)],
        "fcnet_activation": str | None,
        "fcnet_use_layernorm": bool,
        **_initializers("fcnet"),
        "conv_filters": Annotated[list[list[Any]], Field(max_length=1000)] | None,
        "conv_activation": str | None,
        **_initializers("conv"),
        "head_fcnet_hiddens": Layers,
        "head_fcnet_activation": str | None,
    }
    if run != "SAC":
        keys |= {"use_lstm": bool, "max_seq_len": PositiveInt, "lstm_cell_size": PositiveInt}
        keys |= _initializers("lstm")
    if run == "DQN":
        return keys | _initializers("head_fcnet")
    keys["log_std_clip_param"] = PositiveFloat
    if run == "SAC":
        keys |= {"fusionnet_hiddens": Layers, "fusionnet_activation": str | None}
        return keys | _initializers("fusionnet")
    return keys | dict.fromkeys(
        ("vf_share_layers", "head_fcnet_use_layernorm", "free_log_std"), bool
    )
