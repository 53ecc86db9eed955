"""Training speed beside stock RLlib, and how it scales: `python -m benchmarks.training`.

Every case runs in a process of its own, on one thread, under a real Ray. Time is that process's
CPU time in the median of three iterations, after a first that compiles kernels and starts replay.
"""

import resource
import statistics
import sys
import time
from typing import Any

import rllib_models
from benchmarks.cases import DQN, PPO, STARTS, STEPS, TEAM_DQN, TEAM_PPO, crowd
from benchmarks.isolation import answered_one_case, measured_apart

TEXTBOOK = {
    "custom_model": "tests.networks.textbook:Textbook",
    "custom_model_config": {"patch_size": 5},
}


def filled(capacity: int) -> dict[str, Any]:
    """Learning starts once the replay is full."""
    return TEAM_DQN | {"replay_buffer_config": {"capacity": capacity}, STARTS: capacity}


CASES: dict[str, dict[str, Any]] = {
    "TeamDQN": TEAM_DQN,
    "stock DQN": DQN
    | {
        "run": "DQN",
        "model": TEXTBOOK,
        "train_batch_size_per_learner": 256,
        "rollout_fragment_length": 64,  # one batch of 256 for every 64 steps, as ours
        "replay_buffer_config": {"type": "EpisodeReplayBuffer"},
        "min_time_s_per_iteration": 0,
        STEPS: 256,
    },
    "TeamPPO": TEAM_PPO,
    "stock PPO": PPO | {"run": "PPO", "model": TEXTBOOK, "train_batch_size_per_learner": 2000},
    "500 games": TEAM_DQN | {"num_envs_per_env_runner": 500},
    "100,000 steps in replay": filled(100_000),
    "1,000,000 steps in replay": filled(1_000_000),
    "4 collectors": TEAM_DQN | crowd(4) | {STEPS: 1600},
    "40 collectors": TEAM_DQN | crowd(40) | {STEPS: 1600},
}
SCALING = {
    "games": ("TeamDQN", "500 games"),
    "replay": ("100,000 steps in replay", "1,000,000 steps in replay"),
    "agents": ("4 collectors", "40 collectors"),
}


def measure(params: dict[str, Any]) -> dict[str, float]:
    with rllib_models.local_ray(log_to_driver=False):
        from rllib_models.experiment.trial_config import algorithm_config
        from rllib_models.learning.threads import configure_torch

        configure_torch(1)
        algorithm = algorithm_config(params).build_algo()

        def train() -> int:
            return algorithm.train()["num_env_steps_sampled_lifetime"]

        while (steps := train()) <= params.get(STARTS, 0):
            pass
        speeds = []
        for _ in range(3):
            before, start, steps = steps, time.process_time(), train()
            speeds.append((steps - before) / (time.process_time() - start))
        figures = {"speed": statistics.median(speeds)}
    unit = 1 if sys.platform == "darwin" else 1024
    return figures | {"memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9}


def main() -> None:
    if answered_one_case(__doc__, CASES, measure):
        return
    found = {}
    print(f"{'':40}{'steps per CPU-second':>22}{'peak memory':>14}")
    for case in CASES:
        found[case] = figures = measured_apart("benchmarks.training", case)
        print(f"{case:40}{figures['speed']:>22,.0f}{figures['memory']:>11.2f} GB", flush=True)
    for kind in ("DQN", "PPO"):
        ratio = found[f"Team{kind}"]["speed"] / found[f"stock {kind}"]["speed"]
        print(f"Team{kind} is {ratio:.1f} times as fast as stock {kind} with a textbook encoder.")
    for what, cases in SCALING.items():
        small, large = (found[case] for case in cases)
        time_taken, memory = small["speed"] / large["speed"], large["memory"] / small["memory"]
        print(
            f"Ten times the {what}: {time_taken:.2f} × the time a step, {memory:.2f} × the memory."
        )


if __name__ == "__main__":
    main()
