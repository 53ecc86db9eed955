"""The names in files written for Ray's own `rllib` command, and what they are called today.

RLlib accepts most of them and then ignores them. Here they are translated, and `old_keys` deals
with those that have no successor.
"""

import copy
import re
from collections.abc import Mapping
from typing import Any

from collectgame.settings import Mistakes, UsageError, shown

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
    "recreate_failed_env_runners": "restart_failed_env_runners",
    "max_num_worker_restarts": "max_num_env_runner_restarts",
    "num_consecutive_worker_failures_tolerance": "num_consecutive_env_runner_failures_tolerance",
    "delay_between_worker_restarts_s": "delay_between_env_runner_restarts_s",
    "worker_health_probe_timeout_s": "env_runner_health_probe_timeout_s",
    "worker_restore_timeout_s": "env_runner_restore_timeout_s",
    "validate_workers_after_construction": "validate_env_runners_after_construction",
    "custom_resources_per_worker": "custom_resources_per_env_runner",
    "max_requests_in_flight_per_sampler_worker": "max_requests_in_flight_per_env_runner",
    "max_sample_requests_in_flight_per_worker": "max_requests_in_flight_per_env_runner",
    "max_requests_in_flight_per_aggregator_worker": "max_requests_in_flight_per_aggregator_actor",
    "create_env_on_driver": "create_env_on_local_worker",
    "evaluation_num_workers": "evaluation_num_env_runners",
    "evaluation_num_episodes": "evaluation_duration",
    "lambda": "lambda_",
    "callbacks_class": "callbacks",
    "sample_batch_size": "rollout_fragment_length",
    "grad_norm_clipping": "grad_clip",
    "target_update_frequency": "target_network_update_freq",
    "multiagent.count_steps_by": "count_steps_by",
    "multiagent.policies_to_train": "policies_to_train",
    "num_sgd_iter": "num_epochs",
    "sgd_minibatch_size": "minibatch_size",
    "shuffle_sequences": "shuffle_batch_per_epoch",
    "timesteps_per_iteration": "min_sample_timesteps_per_iteration",
    "min_sample_timesteps_per_reporting": "min_sample_timesteps_per_iteration",
    "min_train_timesteps_per_reporting": "min_train_timesteps_per_iteration",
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
    "model.custom_options": "model.custom_model_config",
    **{
        f"model.{old}_initializer{was}": f"model.{new}_initializer{now}"
        for old, new in {
            "fcnet_weights": "fcnet_kernel",
            "fcnet_bias": "fcnet_bias",
            "post_fcnet_weights": "head_fcnet_kernel",
            "post_fcnet_bias": "head_fcnet_bias",
            "conv_kernel": "conv_kernel",
            "conv_bias": "conv_bias",
            "lstm_weights": "lstm_kernel",
            "lstm_bias": "lstm_bias",
        }.items()
        for was, now in (("", ""), ("_config", "_kwargs"))
        if (old, was) != (new, now)
    },
}

SUPERSEDED = {
    "lr": "lr_schedule",
    "entropy_coeff": "entropy_coeff_schedule",
    "epsilon": "exploration_config",
    "replay_buffer_config.type": "prioritized_replay",
}
"""Today's keys, and the old ones that say the same in another form."""


class Renamed:
    """A copy of some settings whose keys move to today's names, and remember the file's."""

    def __init__(self, values: Mapping[str, Any], where: str, mistakes: Mistakes) -> None:
        self.values = copy.deepcopy(dict(values))
        self.where = where
        """What precedes these keys in a message, such as "config."."""
        self.mistakes = mistakes
        self.written: dict[str, str] = {}
        """For each dotted path that the file did not write, the one that it did."""

    def move(self, old: str, new: str) -> None:
        if not has(self.values, old):
            return
        value, written = take(self.values, old), self.as_written(old)
        if not has(self.values, new):
            with self.mistakes.gathering(self.where + written):
                put(self.values, new, value)
                self.written[new] = written
        elif value is not None and value != get(self.values, new):
            self.mistakes.append(
                f"{self.where}{written} is the old name of {self.as_written(new)}, which is also "
                "set. Keep one."
            )

    def move_all(self, names: Mapping[str, str], under: str = "") -> None:
        for old, new in names.items():
            self.move(under + old, under + new)

    def as_written(self, path: str) -> str:
        """A dotted path of today, as the file has it."""
        if path in self.written or "." not in path:
            return self.written.get(path, path)
        parent, _, key = path.rpartition(".")
        return f"{self.as_written(parent)}.{key}"

    def reworded(self, mistake: str) -> str:
        """A mistake that was found under today's names, told with the file's."""
        for today in sorted(self.written, key=len, reverse=True):
            written, name = self.written[today], today.rpartition(".")[2]
            start = self.where.replace(".", r"(?:\.|: )") + re.escape(today)
            if found := re.match(rf"{start}(?=[.:])", mistake):
                return self.where + written + mistake[found.end() :]
            # What is said of several keys together, often by RLlib, is left in its own words.
            joint = mistake.startswith("config: ") and "_" in name
            if joint and written not in mistake and re.search(rf"\b{name}\b", mistake):
                mistake += f" The file's {written} is today's {name}."
        return mistake


def current_metric(name: str) -> str:
    """A result key under today's name."""
    if name in ("timesteps_total", "num_env_steps_sampled", "info/num_env_steps_sampled"):
        return "num_env_steps_sampled_lifetime"
    if name == "episodes_this_iter":
        return "env_runners/num_episodes"
    if name == "episodes_total":
        return "env_runners/num_episodes_lifetime"
    old = r"(evaluation/)?(?:sampler_results/|env_runner_results/|env_runners/)?episode_(\w+)"
    if match := re.fullmatch(old, name):
        return f"{match[1] or ''}env_runners/episode_{match[2].replace('reward', 'return')}"
    return name


def has(values: Any, path: str) -> bool:
    """Whether nested dicts hold a value at a dotted path."""
    key, _, rest = path.partition(".")
    return isinstance(values, dict) and key in values and (not rest or has(values[key], rest))


def get(values: Any, path: str) -> Any:
    """The value at a dotted path, or None."""
    for key in path.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    return values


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
            raise UsageError(f"{path} cannot be set: {key} is {shown(values)}, not a mapping.")
    values[last] = value
