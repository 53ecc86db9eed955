"""What to do with a key that takes no effect: pass over it if it asks for nothing, or say why.

`old_keys.yaml` lists every name that RLlib has had. Such a name is never taken for a misspelling.
A section is named as there: "experiment", "config", "model", "replay_buffer_config" and so on.
"""

from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import Any

from collectgame.settings import nearest
from collectgame.yaml_file import parse_yaml

# Values that ask for what holds anyway wherever the key takes no effect. Most turn a feature off.
_ARE_OFF = """
    log_to_file reuse_actors fail_fast resume queue_trials with_server _checkpoint_*
    noisy soft_q parameter_noise per_worker_exploration worker_side_prioritization clip_rewards
    soft_horizon no_done_at_end monitor record_env render_env compress_observations sample_async
    remote_worker_envs postprocess_inputs actions_in_input_normalized in_evaluation log_sys_usage
    _fake_gpus _fake_sampler fake_sampler _disable_action_flattening _disable_preprocessor_api
    _separate_vf_optimizer _use_beta_distribution _deterministic_loss use_state_preprocessor
    store_buffer_in_checkpoints export_native_model_files checkpoint_trainable_policies_only
    keep_per_episode_custom_metrics policy_states_are_swappable enable_async_evaluation
    always_attach_evaluation_results evaluation_parallel_to_training restart_failed_sub_environments
    torch_compile_worker torch_compile_learner log_gradients use_kl_loss prioritized_replay
    create_env_on_local_worker use_env_runner_state_server no_local_replay_buffer is_atari
    use_attention use_lstm lstm_use_prev_* no_final_linear free_log_std grayscale framestack
    _time_major always_check_shapes *_use_layernorm _use_default_native_models
    memory memory_per_worker object_store_memory* num_aggregat* num_gpus_per_* kl_coeff
    replay_proportion replay_buffer_num_slots replay_burn_in burn_in burn_in_len shuffle_buffer_size
    remote_env_batch_wait_ms warmup_timesteps attention_use_n_prev_* min_train_timesteps_per_*
    alpha beta num_steps_sampled_before_learning_starts entropy_coeff
""".split()  # noqa: SIM905
_ARE_ON = """
    use_gae use_critic vtrace use_pytorch enable_connectors _enable_new_api_stack
    _enable_rl_module_api _enable_learner_api enable_rl_module_and_learner
    enable_env_runner_and_connector_v2 _enable_replay_buffer_api _disable_execution_plan_api
    _use_trajectory_view_api add_default_connectors_to_* normalize_actions exploration_enabled
    synchronize_filters update_worker_filter_stats use_worker_filter_stats create_local_env_runner
    validate_env_runners_after_construction raise_on_failed_trial _validate_config
""".split()  # noqa: SIM905
# These chose between ways of running TensorFlow, or of doing the same work.
_ARE_EITHER = """
    eager eager_tracing no_eager_on_workers enable_tf1_exec_eagerly simple_optimizer
    _tf_policy_handles_more_than_one_loss disable_env_checking clip_actions
""".split()  # noqa: SIM905
_HOLDS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(_ARE_OFF, (False,)),
    **dict.fromkeys(_ARE_ON, (True,)),
    **dict.fromkeys(_ARE_EITHER, (False, True)),
    **dict.fromkeys(("num_atoms", "n_step", "num_epochs", "tau", "lambda_", "repeat"), (1,)),
    **dict.fromkeys(("minibatch_buffer_size", "num_multi_gpu_tower_stacks"), (1,)),
    **dict.fromkeys(("num_data_loader_buffers", "replay_sequence_length"), (1,)),
    "framework": ("torch",),
    "framework_str": ("torch",),
    "input": ("sampler",),
    "input_": ("sampler",),
    "opt_type": ("adam",),
    "adam_epsilon": (1e-8,),
    "prioritized_replay_eps": (1e-6,),
    "observation_filter": ("nofilter",),
    "batch_mode": ("truncate_episodes",),
    "count_steps_by": ("env_steps",),
    "grad_clip_by": ("global_norm",),
    "replay_mode": ("independent",),
    "storage_unit": ("timesteps",),
    "rollout_fragment_length": ("auto",),
}

_RESULTS = """
    info/* sampler_results/* sampler_perf/* custom_metrics/* hist_stats/* counters/* policy_reward_*
    agent_timesteps_total timesteps_this_iter timesteps_since_restore num_*_steps_trained
    num_*_steps_*_this_iter num_agent_steps_sampled num_steps_* num_healthy_workers
""".split()  # noqa: SIM905

CODE = "It would name Python code, which a file does only in `env` and `callbacks`. Remove it."
OFFLINE = "Recording episodes and learning from recorded ones are not supported. Remove it."
_EPSILON = "Set `epsilon` to a schedule, such as [[0, 1.0], [10000, 0.05]]."
_ONE_MODEL = "Use `model`, which shapes the actor and the critics alike."
_SEQUENCES = (
    "Remove it, or set config.replay_sequence_length for a team with a channel, under TeamDQN or "
    "TeamIQN."
)
_WRAP = "Register a wrapped game in a module that `imports` names"
_REMEDIES = {
    "experiment": {
        "resources_per_trial trial_resources": "The algorithm reserves what config asks for, as "
        "with num_env_runners and num_gpus_per_learner. Remove it.",
        "upload_dir sync_* storage_filesystem": "Give `storage_path` a URI.",
        "loggers callbacks": "JSON, CSV and TensorBoard logs are always written. See also `wandb`, "
        "and config.callbacks for RLlib's callbacks.",
        "repeat": "Use num_samples.",
        "resume resume_config run_errored_only": "Pass --resume.",
        "name": "An experiment is named by the key above it. Remove it.",
        "verbose": "Pass -v.",
    },
    "config": {
        "horizon": "Set the game's own limit: env_config.max_cycles, or max_episode_steps for a "
        "Gymnasium game.",
        "soft_horizon no_done_at_end": "Episodes that are cut short always bootstrap. Remove it.",
        "multiagent policies policy_map*": "Every agent gets a policy of its own. To share one, "
        "set share_weights under a Team algorithm.",
        "q_model_config policy_model_config Q_model policy_model": _ONE_MODEL,
        "framework* use_pytorch": "Use torch, or remove it.",
        "use_gae vtrace enable_connectors _enable_* enable_rl_* enable_env_* add_default_*": "It "
        "cannot be turned off. Remove it.",
        "clip_rewards": f"{_WRAP}, with gymnasium.wrappers.ClipReward.",
        "preprocessor_pref": f"{_WRAP}, as with gymnasium.wrappers.AtariPreprocessing.",
        "noisy sigma0 soft_q softmax_temp parameter_noise": "Q-learning explores by `epsilon` "
        "alone. Remove it.",
        "exploration_fraction exploration_*_eps schedule_max_timesteps": _EPSILON,
        "replay_sequence_length": _SEQUENCES,
        "adam_epsilon": "Adam always uses 1e-8. Remove it.",
        "opt_type decay momentum": "Stock algorithms always use Adam. A Team algorithm takes "
        "`optimizer: rmsprop`.",
        "minibatch_buffer_size replay_proportion replay_buffer_num_slots": "Remove it. APPO reuses "
        "batches by circular_buffer_num_batches and circular_buffer_iterations_per_batch.",
        "final_prioritized_replay_beta *beta_annealing*": "replay_buffer_config.beta stays "
        "constant. Remove it.",
        "num_aggregation_workers": "APPO and IMPALA take num_aggregator_actors_per_learner.",
        "monitor record_env render_env": "Use `rllib evaluate` with --video or --render.",
        "extra_python_environs_*": "Use env_vars in the experiment's runtime_env.",
        "input* output* offline_* off_policy_* prelearner_* ope_* *_offline_*": OFFLINE,
        "*_cls *_class *_fn *_function *_connector *rl_module_spec callbacks_on_* on_*": CODE,
    },
    "model": {
        "use_attention attention_*": "Remove it. For attention over what is seen, use "
        "custom_model: eda3.",
        "lstm_use_prev_*": f"{_WRAP}, to add them to the observation.",
        "dim grayscale zero_mean framestack custom_preprocessor": f"{_WRAP}, as with "
        "gymnasium.wrappers.AtariPreprocessing.",
        "custom_action_dist": CODE,
    },
    "replay_buffer_config": {
        "prioritized_replay": "Choose the buffer by its `type`.",
        "replay_sequence_length": _SEQUENCES,
    },
}


@cache
def names() -> dict[str, frozenset[str]]:
    """The names that each section has had."""
    text = files(__package__).joinpath("old_keys.yaml").read_text(encoding="utf-8")
    listed = parse_yaml(text, "old_keys.yaml")
    return {section: frozenset(words.split()) for section, words in listed.items()}


def holds_anyway(key: str, value: Any) -> bool:
    """Whether `value` is what is so wherever `key` takes no effect."""
    given = value.lower() if isinstance(value, str) else value
    if isinstance(given, str):  # Old files are YAML 1.1, in which these words are flags.
        given = {"no": False, "off": False, "yes": True, "on": True}.get(given, given)
    return any(given in values for pattern, values in _HOLDS.items() if fnmatchcase(key, pattern))


def asks_for_nothing(section: str, key: str, value: Any) -> bool:
    """Whether a key without effect is one of RLlib's, with a value that changes nothing."""
    if key not in names().get(section, ()):
        return False
    if isinstance(value, dict) and key in names():
        return all(asks_for_nothing(key, *item) for item in value.items())
    return is_empty(value) or value == -1 or holds_anyway(key, value)  # RLlib's -1 is "not set".


def is_empty(value: Any) -> bool:
    return all(map(is_empty, value.values())) if isinstance(value, dict) else value in (None, [])


def is_old_result(name: str) -> bool:
    """Whether a result is one that only the old RLlib reported."""
    return any(fnmatchcase(name.removeprefix("evaluation/"), pattern) for pattern in _RESULTS)


def remedy(section: str, key: str) -> str:
    """What to do in place of one of RLlib's keys."""
    for patterns, advice in _REMEDIES.get(section, {}).items():
        if any(fnmatchcase(key, pattern) for pattern in patterns.split()):
            return advice
    return "Remove it."


def hint(section: str, key: str, choices: Collection[str]) -> str:
    """What to do about a key that RLlib never had in this section, where `choices` take effect."""
    if home := next((home for home in _HOMES if home != section and key in names()[home]), None):
        return f"RLlib had it {_HOMES[home]}. Move it there, or remove it."
    meant = nearest(key, choices)
    gone = nearest(key, [*names().get(section, ()), *choices], cutoff=0.85)
    if gone and gone not in choices:
        return f"If you mean {gone!r}, that has no effect here either. {remedy(section, gone)}"
    if meant:
        return f"Did you mean {meant!r}?"
    # All of an algorithm's settings would fill a screen.
    return f"The choices are: {', '.join(choices)}." if 0 < len(choices) <= 8 else "Remove it."


_HOMES = {
    "config": "inside `config`",
    "model": "inside config.model",
    "replay_buffer_config": "inside config.replay_buffer_config",
    "exploration_config": "inside config.exploration_config",
    "optimization": "inside config.optimization",
    "multiagent": "inside config.multiagent",
    "experiment": "beside `config`",
    "checkpoint_config": "inside checkpoint_config",
}
