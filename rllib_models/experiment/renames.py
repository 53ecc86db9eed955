"""The names in files written for Ray's own `rllib` command, and what they are called today.

RLlib accepts most of them and then ignores them. Here each is translated or refused.
"""

import copy
import re
from collections.abc import Mapping
from typing import Any

from collectgame.settings import UsageError

EXPERIMENT_KEYS = {
    "config.env": "env",
    "local_dir": "storage_path",
    "checkpoint_freq": "checkpoint_config.checkpoint_frequency",
    "checkpoint_at_end": "checkpoint_config.checkpoint_at_end",
    "keep_checkpoints_num": "checkpoint_config.num_to_keep",
    "checkpoint_score_attr": "checkpoint_config.checkpoint_score_attribute",
}

CONFIG_KEYS = {
    "num_workers": "num_env_runners",
    "num_rollout_workers": "num_env_runners",
    "num_envs_per_worker": "num_envs_per_env_runner",
    "num_cpus_per_worker": "num_cpus_per_env_runner",
    "num_gpus_per_worker": "num_gpus_per_env_runner",
    "num_cpus_for_driver": "num_cpus_for_main_process",
    "num_cpus_for_local_worker": "num_cpus_for_main_process",
    "num_gpus": "num_gpus_per_learner",
    "num_learner_workers": "num_learners",
    "num_gpus_per_learner_worker": "num_gpus_per_learner",
    "num_cpus_per_learner_worker": "num_cpus_per_learner",
    "recreate_failed_workers": "restart_failed_env_runners",
    "ignore_worker_failures": "ignore_env_runner_failures",
    "create_env_on_driver": "create_env_on_local_worker",
    "evaluation_num_workers": "evaluation_num_env_runners",
    "evaluation_num_episodes": "evaluation_duration",
    "lambda": "lambda_",
    "callbacks_class": "callbacks",
    "num_sgd_iter": "num_epochs",
    "sgd_minibatch_size": "minibatch_size",
    "shuffle_sequences": "shuffle_batch_per_epoch",
    "timesteps_per_iteration": "min_sample_timesteps_per_iteration",
    "min_sample_timesteps_per_reporting": "min_sample_timesteps_per_iteration",
    "min_iter_time_s": "min_time_s_per_iteration",
    "min_time_s_per_reporting": "min_time_s_per_iteration",
    "metrics_smoothing_episodes": "metrics_num_episodes_for_smoothing",
    "learning_starts": "num_steps_sampled_before_learning_starts",
    "replay_buffer_config.learning_starts": "num_steps_sampled_before_learning_starts",
    "buffer_size": "replay_buffer_config.capacity",
    "prioritized_replay_alpha": "replay_buffer_config.alpha",
    "prioritized_replay_beta": "replay_buffer_config.beta",
    "replay_buffer_config.prioritized_replay_alpha": "replay_buffer_config.alpha",
    "replay_buffer_config.prioritized_replay_beta": "replay_buffer_config.beta",
    "optimization.actor_learning_rate": "actor_lr",
    "optimization.critic_learning_rate": "critic_lr",
    "optimization.entropy_learning_rate": "alpha_lr",
    "model_config": "model",
    "vf_share_layers": "model.vf_share_layers",
    "model.post_fcnet_hiddens": "model.head_fcnet_hiddens",
    "model.post_fcnet_activation": "model.head_fcnet_activation",
}

SUPERSEDED = {
    "lr": "lr_schedule",
    "entropy_coeff": "entropy_coeff_schedule",
    "epsilon": "exploration_config",
    "replay_buffer_config.type": "prioritized_replay",
}
"""Today's keys, and the old ones that say the same in another form."""

_REFUSED = {
    "horizon": "Set the game's own limit: env_config.max_cycles, or max_episode_steps for a "
    "Gymnasium game.",
    "soft_horizon": "Episodes that are cut short always bootstrap. Remove it.",
    "no_done_at_end": "Episodes that are cut short always bootstrap. Remove it.",
    "multiagent": "Every agent gets a policy of its own. Remove it.",
    "q_model_config": "Use `model`, which shapes the actor and the critics alike.",
    "policy_model_config": "Use `model`, which shapes the actor and the critics alike.",
}

# Values that only ask for what is always so today.
_GIVEN = {
    "framework": "torch",
    "enable_connectors": True,
    "_enable_new_api_stack": True,
    "enable_rl_module_and_learner": True,
    "enable_env_runner_and_connector_v2": True,
    "eager_tracing": False,
}

_BUFFERS = {
    "ReplayBuffer": "EpisodeReplayBuffer",
    "MultiAgentReplayBuffer": "EpisodeReplayBuffer",
    "PrioritizedReplayBuffer": "PrioritizedEpisodeReplayBuffer",
    "MultiAgentPrioritizedReplayBuffer": "PrioritizedEpisodeReplayBuffer",
}


def current_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """One trial's settings under today's names."""
    today = moved(config, CONFIG_KEYS, "config.")
    for key in today.keys() & _REFUSED:
        raise UsageError(f"config.{key} no longer exists. {_REFUSED[key]}")
    for key, only in _GIVEN.items():
        if str(value := today.pop(key, only)).lower() != str(only).lower():
            raise UsageError(f"config.{key}: {value!r} is not supported. Use {only}, or remove it.")
    learners = today.get("num_learners")
    if isinstance(learners, int) and learners > 1 and config.get("num_gpus"):
        raise UsageError("config.num_gpus is a total. Set num_gpus_per_learner in its place.")
    if today.keys() >= {"train_batch_size", "train_batch_size_per_learner"}:
        raise UsageError(
            "config.train_batch_size_per_learner overrules train_batch_size. Keep one."
        )
    if today.get("observation_filter") == "NoFilter":
        del today["observation_filter"]
    for key in ("lr", "entropy_coeff"):
        # As in the old RLlib, a schedule overrules the constant.
        if (schedule := today.pop(f"{key}_schedule", None)) is not None:
            today[key] = schedule
    if "prioritized_replay" in today:
        if has(today, "replay_buffer_config.type"):
            raise UsageError(
                "config.prioritized_replay and config.replay_buffer_config.type are both set. "
                "Keep one."
            )
        kind = "PrioritizedReplayBuffer" if today.pop("prioritized_replay") else "ReplayBuffer"
        put(today, "replay_buffer_config.type", kind)
    if isinstance(replay := today.get("replay_buffer_config"), dict) and "type" in replay:
        replay["type"] = _BUFFERS.get(str(replay["type"]), replay["type"])
    if "exploration_config" in today:
        if "epsilon" in today:
            raise UsageError("config.exploration_config and config.epsilon are both set. Keep one.")
        today["epsilon"] = _epsilon(today.pop("exploration_config"))
    return today


def current_metric(name: str) -> str:
    """A result key under today's name."""
    if name in ("timesteps_total", "num_env_steps_sampled", "info/num_env_steps_sampled"):
        return "num_env_steps_sampled_lifetime"
    if name == "episodes_total":
        return "env_runners/num_episodes_lifetime"
    old = r"(evaluation/)?(?:sampler_results/|env_runner_results/|env_runners/)?episode_(\w+)"
    if match := re.fullmatch(old, name):
        return f"{match[1] or ''}env_runners/episode_{match[2].replace('reward', 'return')}"
    return name


def moved(values: Mapping[str, Any], names: Mapping[str, str], where: str = "") -> dict[str, Any]:
    """A copy of `values` with each dotted path in `names` moved to its new place."""
    result = copy.deepcopy(dict(values))
    for old, new in names.items():
        if not has(result, old):
            continue
        if has(result, new):
            raise UsageError(f"{where}{old} is the old name of {new}, which is also set. Keep one.")
        put(result, new, take(result, old))
    return result


def has(values: Any, path: str) -> bool:
    """Whether nested dicts hold a value at a dotted path."""
    key, _, rest = path.partition(".")
    return isinstance(values, dict) and key in values and (not rest or has(values[key], rest))


def take(values: dict[str, Any], path: str) -> Any:
    """Remove the value at a dotted path, and the dicts that this leaves empty."""
    key, _, rest = path.partition(".")
    if not rest:
        return values.pop(key)
    value = take(values[key], rest)
    if not values[key]:
        del values[key]
    return value


def put(values: dict[str, Any], path: str, value: Any) -> None:
    """Set the value at a dotted path, making the dicts on the way."""
    *parents, last = path.split(".")
    for key in parents:
        if values.get(key) is None:
            values[key] = {}
        values = values[key]
        if not isinstance(values, dict):
            raise UsageError(f"{path} cannot be set: {key} is {values!r:.60}, not a mapping.")
    values[last] = value


def _epsilon(exploration: Any) -> list[list[float]]:
    known = {"initial_epsilon": 1.0, "final_epsilon": 0.02, "epsilon_timesteps": 10_000}
    known_keys = isinstance(exploration, dict) and exploration.keys() <= {"type", *known}
    if not known_keys or exploration.get("type", "EpsilonGreedy") != "EpsilonGreedy":
        raise UsageError(
            "config.exploration_config no longer exists. Use `epsilon`, a schedule such as "
            "[[0, 1.0], [10000, 0.05]], or `entropy_coeff` with PPO."
        )
    given = known | exploration
    return [[0, given["initial_epsilon"]], [given["epsilon_timesteps"], given["final_epsilon"]]]
