"""Which of RLlib's own settings take effect in the team algorithms. The others are refused."""

from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list

from collectgame.settings import UsageError

# What RLlib itself acts on for any algorithm: placement, evaluation and recovery.
_FOR_RUNNERS = frozenset(
    """
    env env_config model log_level num_cpus_per_env_runner custom_resources_per_env_runner
    restart_failed_env_runners ignore_env_runner_failures max_num_env_runner_restarts
    env_runner_health_probe_timeout_s env_runner_restore_timeout_s
    """.split()  # noqa: SIM905
)
RLLIB_KEYS = _FOR_RUNNERS.union(
    """
    framework callbacks min_time_s_per_iteration num_cpus_for_main_process
    num_cpus_per_learner num_gpus_per_learner placement_strategy sample_timeout_s
    evaluation_interval evaluation_duration evaluation_duration_unit evaluation_config
    evaluation_num_env_runners evaluation_sample_timeout_s
    train_batch_size_per_learner
    """.split()  # noqa: SIM905
)
IN_EVALUATION = _FOR_RUNNERS | {"explore", "epsilon", "seed"}
_IN_SCRIPTS = frozenset(
    """
    algo_class callbacks_class callbacks_on_algorithm_init callbacks_on_checkpoint_loaded
    callbacks_on_env_runners_recreated callbacks_on_evaluate_end callbacks_on_evaluate_start
    callbacks_on_train_result log_sys_usage guessed_sides
    """.split()  # noqa: SIM905
)
_CONNECTORS = ("_env_to_module_connector", "_module_to_env_connector", "_learner_connector")
_RUNNER_HOOKS = ("on_episode_", "on_sample_end", "on_environment_created")


def refuse_what_has_no_effect(config: Any) -> None:
    """A script can reach every setter of `AlgorithmConfig`. Most configure what we replace."""
    algorithm, defaults = config.algo_class.__name__, vars(type(config)())
    public = {name for name in defaults if not name.startswith("_")}
    for name in sorted(
        public.union(_CONNECTORS, ["_learner_class"]) - config.keys_in_effect() - _IN_SCRIPTS
    ):
        given, default = getattr(config, name), defaults[name]
        if name == "policies":  # `to_dict` changes the form of its values
            given, default = set(given), set(default)
        if given != default:
            remedy = "Remove it."
            if name.startswith("polic"):
                remedy = "Each agent has its own policy, unless you set share_weights."
            if name == "_learner_class":
                remedy = "Subclass one of our learners, and name it under `run`."
            raise UsageError(f"{name.lstrip('_')} has no effect in {algorithm}. {remedy}")

    overrides = config.evaluation_config if isinstance(config.evaluation_config, dict) else {}
    if idle := sorted(overrides.keys() - IN_EVALUATION):
        outside = f"evaluation_{idle[0].removeprefix('evaluation_')}"
        remedy = f"Set {outside} beside it." if outside in RLLIB_KEYS else "Remove it."
        raise UsageError(f"evaluation_config.{idle[0]} has no effect in {algorithm}. {remedy}")

    hooks = [name for name in vars(RLlibCallback) if name.startswith(_RUNNER_HOOKS)]
    for callback in force_list(config.callbacks_class):
        for hook in hooks if isinstance(callback, type) else ():
            if getattr(callback, hook, None) is not getattr(RLlibCallback, hook):
                raise UsageError(
                    f"callbacks: {algorithm} plays batches of arrays, and never calls {hook}. "
                    "Use on_train_result."
                )
