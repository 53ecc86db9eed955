"""The state of RLlib's own algorithms that their checkpoints leave out."""

import json
import math
from pathlib import Path
from typing import Any

from ray import cloudpickle
from ray.rllib.algorithms import Algorithm

from rllib_models.experiment import ray_internals
from rllib_models.runs.layout import ADAPTIVE_FILE, REPLAY_FILE
from rllib_models.runs.results import STEPS, Result, numbers

# The learner's attribute, the setting that gives its first value, and the result that shows it.
_COEFFICIENTS = (
    ("curr_log_alpha", "initial_alpha", "log_alpha_value"),
    ("curr_kl_coeffs_per_module", "kl_coeff", "curr_kl_coeff"),
)
_TARGET_UPDATES = "last_target_update_ts"


def save(algorithm: Algorithm, checkpoint: Path) -> None:
    """Add the replay buffer, SAC's α, the KL coefficient, and when the targets last moved."""
    if algorithm.local_replay_buffer is not None:
        with (checkpoint / REPLAY_FILE).open("wb") as file:
            cloudpickle.dump(algorithm.local_replay_buffer, file)
    first = next(iter(algorithm.learner_group.foreach_learner(_adaptive_state)))
    (checkpoint / ADAPTIVE_FILE).write_text(json.dumps(first.get()), "utf-8")


def restore(algorithm: Algorithm, checkpoint: Path, result: Result) -> None:
    """Finish what RLlib's own restoring has begun. `result` is the checkpoint's."""
    if (checkpoint / REPLAY_FILE).exists():
        with (checkpoint / REPLAY_FILE).open("rb") as file:
            algorithm.local_replay_buffer = cloudpickle.load(file)
    # Format 1 has these values only in the log, under the same keys.
    state = numbers(result)
    if (checkpoint / ADAPTIVE_FILE).exists():
        state = json.loads((checkpoint / ADAPTIVE_FILE).read_bytes())
    steps = int(algorithm.metrics.peek(("env_runners", STEPS), default=0))
    for done in algorithm.learner_group.foreach_learner(lambda own: _adapt(own, state, steps)):
        done.get()

    # RLlib sends the weights without waiting, and drops them if a runner is busy.
    held = algorithm.learner_group.get_state(components="learner/rl_module", inference_only=True)
    weights = {"rl_module": held["learner"]["rl_module"]}
    for group in filter(None, (algorithm.env_runner_group, algorithm.eval_env_runner_group)):
        group.foreach_env_runner(lambda runner: runner.set_state(weights))


def _adaptive_state(learner: Any) -> dict[str, float]:
    state = {}
    for module, steps in ray_internals.target_update_steps(learner).items():
        state[f"learners/{module}/{_TARGET_UPDATES}"] = float(steps)
    for attribute, setting, key in _COEFFICIENTS:
        for module, value in getattr(learner, attribute, {}).items():
            state[f"learners/{module}/{key}"] = value.item()
            state[setting] = getattr(learner.config, setting)
    return state


def _adapt(learner: Any, state: dict[str, float], steps: int) -> None:
    # The optimizers have come back with their old rates, and the schedules stand at step 0.
    ray_internals.follow_lr_schedules(learner, steps)
    for module in learner.module.keys():  # noqa: SIM118 (it is no dict)
        if hasattr(learner, "entropy_coeff_schedulers_per_module"):
            learner.entropy_coeff_schedulers_per_module[module].update(timestep=steps)
        if (moved := state.get(f"learners/{module}/{_TARGET_UPDATES}")) is not None:
            ray_internals.target_update_steps(learner)[module] = int(moved)
        for attribute, setting, key in _COEFFICIENTS:
            value = state.get(f"learners/{module}/{key}", math.nan)
            if hasattr(learner, attribute) and math.isfinite(value):
                # A run that restores with another first value asks for that one.
                first = getattr(learner.config, setting)
                if state.get(setting, first) == first:
                    getattr(learner, attribute)[module].data.fill_(value)
