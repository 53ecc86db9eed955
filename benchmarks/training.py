"""Training speed beside stock RLlib, and how it scales: `python -m benchmarks.training`.

Every case runs in a process of its own, on one thread, under a real Ray. Time is that process's
CPU time in the median of three iterations, after a first that compiles kernels and starts replay.
"""

import resource
import statistics
import sys
import time
from typing import Any

import numpy as np

import rllib_models
from benchmarks.collect_game import per_cpu_second
from benchmarks.isolation import answered_one_case, measured_apart

STEPS = "min_sample_timesteps_per_iteration"
STARTS = "num_steps_sampled_before_learning_starts"
TEXTBOOK = {
    "custom_model": "tests.networks.textbook:Textbook",
    "custom_model_config": {"patch_size": 5},
}
COLLECT = {"env": "collect_v0", "env_config": {"view": "relative"}, "seed": 0}
DQN = COLLECT | {"hiddens": [128], "n_step": 3, "double_q": True, STARTS: 256}
TEAM_DQN = DQN | {"run": "TeamDQN", "train_batch_size": 256, STEPS: 6000}
PPO = COLLECT | {"minibatch_size": 1000, "num_epochs": 3}
PAPER = COLLECT | {"run": "TeamIQN", "train_batch_size": 32, "training_intensity": 32}
PAPER |= {"optimizer": "rmsprop", "grad_clip": 0.1, "n_step": 1, "double_q": True}
PAPER |= {"target_network_update_freq": 200, "rollout_fragment_length": 1, STARTS: 0, STEPS: 200}
LARGE_BATCHES = {"train_batch_size": 800, "num_envs_per_env_runner": 200}
LARGE_BATCHES |= {"rollout_fragment_length": 1, "double_q": False, STEPS: 10_000}


def filled(capacity: int) -> dict[str, Any]:
    """Learning starts once the replay is full."""
    return TEAM_DQN | {"replay_buffer_config": {"capacity": capacity}, STARTS: capacity}


def crowd(collectors: int) -> dict[str, Any]:
    """An open field. The observations gain a channel for each agent."""
    cells = ("G.." * collectors).ljust(23 * 23, "g")
    rows = [f"#{cells[start : start + 23]}#" for start in range(0, len(cells), 23)]
    field = {"view": "local", "map": "\n".join(["#" * 25, *rows, "#" * 25])}
    return TEAM_DQN | {"env_config": field, STEPS: 1600}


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
    "TeamPPO": PPO | {"run": "TeamPPO", "hiddens": [128], STEPS: 4000},
    "stock PPO": PPO | {"run": "PPO", "model": TEXTBOOK, "train_batch_size_per_learner": 2000},
    "TeamDQN, batches of 800, no double Q": TEAM_DQN | LARGE_BATCHES,
    "the same with the authors' linear head": TEAM_DQN
    | LARGE_BATCHES
    | {"hiddens": [], "dueling": False},
    "TeamDQN, CNN": TEAM_DQN | {"model": {"custom_model": "cnn"}, STEPS: 1000},
    "TeamIQN, the paper's schedule": PAPER,
    "the same in one game": PAPER | {"num_envs_per_env_runner": 1},
    "TeamPPO, gated TarMAC on 4v2-0": {
        "run": "TeamPPO",
        "env": "tracking_v0",
        "env_config": {"scenario": "4v2-0", "observation": "centred", "frame_skip": 5},
        "model": {
            "custom_model": "tarmac",
            "custom_model_config": {"encoder_config": {"hiddens": [64]}},
        },
    },
    "500 games": TEAM_DQN | {"num_envs_per_env_runner": 500},
    "100,000 steps in replay": filled(100_000),
    "1,000,000 steps in replay": filled(1_000_000),
    "4 collectors": crowd(4),
    "40 collectors": crowd(40),
}
SCALING = {
    "games": ("TeamDQN", "500 games"),
    "replay": ("100,000 steps in replay", "1,000,000 steps in replay"),
    "agents": ("4 collectors", "40 collectors"),
}


def measure(params: dict[str, Any]) -> dict[str, float]:
    with rllib_models.local_ray(log_to_driver=False):
        from rllib_models.experiment.trial_config import algorithm_config
        from rllib_models.training.threads import configure_torch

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
        if params is TEAM_DQN:
            figures |= matrix_rates(algorithm.learner)
    unit = 1 if sys.platform == "darwin" else 1024
    return figures | {"memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9}


def matrix_rates(learner: Any) -> dict[str, float]:
    """GFLOP/s of a large product, and of whole updates, counting only their dense layers."""
    square = np.ones((1024, 1024), np.float32)
    peak = per_cpu_second(lambda: square @ square, 2 * len(square) ** 3)
    # Queries and keys cost nothing for each sample.
    weights = sum(
        parameter.numel()
        for name, parameter in learner.network.named_parameters()
        if parameter.ndim == 2 and any(part in name for part in ("value", "out", "mlp", "head"))
    )
    passes = 3 + 2  # three forward, and a backward of twice their size
    batches = [learner.replay.sample(256, 3, 0.9, learner.rng) for _ in range(10)]
    ours = per_cpu_second(lambda: learner.update_team(batches, 0), 2 * weights * passes * 2560)
    return {"peak": peak / 1e9, "update": ours / 1e9}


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
    update, peak = (found["TeamDQN"][name] for name in ("update", "peak"))
    print(f"An update reaches {update:.0f} of the core's {peak:.0f} GFLOP/s: {update / peak:.0%}.")
    for what, cases in SCALING.items():
        small, large = (found[case] for case in cases)
        time_taken, memory = small["speed"] / large["speed"], large["memory"] / small["memory"]
        print(
            f"Ten times the {what}: {time_taken:.2f} × the time a step, {memory:.2f} × the memory."
        )


if __name__ == "__main__":
    main()
