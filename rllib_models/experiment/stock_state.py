"""The state of RLlib's own algorithms that their checkpoints leave out."""

from pathlib import Path

import numpy as np
from ray import cloudpickle
from ray.rllib.algorithms import Algorithm

_REPLAY_FILE = "replay.pkl"


def has_nan_priorities(algorithm: Algorithm) -> bool:
    """Whether a NaN loss has reached prioritized replay, which then fails an assertion."""
    priorities = getattr(algorithm.local_replay_buffer, "_sum_segment", None)
    return priorities is not None and not np.isfinite(priorities.sum())


def save_replay(algorithm: Algorithm, checkpoint: Path) -> None:
    """Add the replay buffer, which RLlib leaves out of its checkpoints."""
    if algorithm.local_replay_buffer is not None:
        with (checkpoint / _REPLAY_FILE).open("wb") as file:
            cloudpickle.dump(algorithm.local_replay_buffer, file)


def finish_restoring(algorithm: Algorithm, checkpoint: Path) -> None:
    """Bring back the replay buffer, and wait until remote runners have the restored weights."""
    if (checkpoint / _REPLAY_FILE).exists():
        with (checkpoint / _REPLAY_FILE).open("rb") as file:
            algorithm.local_replay_buffer = cloudpickle.load(file)
    # RLlib sends the weights without waiting, and drops them if a runner is busy.
    state = algorithm.learner_group.get_state(components="learner/rl_module", inference_only=True)
    weights = {"rl_module": state["learner"]["rl_module"]}
    for group in filter(None, (algorithm.env_runner_group, algorithm.eval_env_runner_group)):
        group.foreach_env_runner(lambda runner: runner.set_state(weights))
