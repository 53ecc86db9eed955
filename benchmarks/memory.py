"""The estimate of a trial's memory beside its measured peak: `python -m benchmarks.memory`.

Every case trains in a process of its own under a real Ray, until its replay is full and it holds
a whole history of teams. It then writes a checkpoint. The peak is that process's resident memory.
"""

import resource
import sys
import tempfile
from typing import Any

import rllib_models
from benchmarks.isolation import answered_one_case, measured_apart
from benchmarks.training import STARTS, STEPS, crowd
from rllib_models.machine import format_bytes

ITERATIONS = 6


def model(name: str, **settings: Any) -> dict[str, Any]:
    return {"model": {"custom_model": name, "custom_model_config": settings}}


def replay(capacity: int) -> dict[str, Any]:
    """Learning starts once it is nearly full."""
    return {"replay_buffer_config": {"capacity": capacity}, STARTS: capacity}


DQN = {"run": "TeamDQN", "env": "collect_v0", STEPS: 200} | replay(1000)
PPO = {"run": "TeamPPO", "env": "collect_v0", STEPS: 1, "num_epochs": 1}
FORTY = {"env_config": crowd(40)["env_config"] | {"view": "relative"}}
LOCAL = {"env_config": {"view": "local"}, STEPS: 2000}
STOCK = {"min_time_s_per_iteration": 0, STEPS: 1000}
CASES: dict[str, dict[str, Any]] = {
    "TeamDQN": DQN | replay(100_000) | {STEPS: 2000},
    "TeamDQN, 40 collectors, replay of 15,000": DQN | FORTY | replay(15_000),
    "TeamDQN, tracking, replay of 300,000": DQN
    | replay(300_000)
    | {"env": "tracking_v0", STEPS: 2000},
    "TeamDQN, hiddens [2048, 2048]": DQN | {"hiddens": [2048, 2048], "training_intensity": 1.3},
    "TeamDQN, batches of 65,536": DQN | {"train_batch_size": 65_536, "training_intensity": 64},
    "TeamDQN, TarMAC, replay of 300,000": DQN | model("tarmac") | replay(300_000) | LOCAL,
    "TeamIQN, 1,024 quantiles": DQN
    | {"run": "TeamIQN", "num_quantiles": 1024, "train_batch_size": 1024, "training_intensity": 1},
    "TeamPPO": PPO,
    "TeamPPO, batches of 30,000": PPO | {"train_batch_size": 30_000, "minibatch_size": 10_000},
    "TeamPPO, depth 3": PPO | model("eda3", depth=3) | {"minibatch_size": 2000},
    "TeamPPO, TarMAC": PPO | model("tarmac"),
    "TeamPPO, TarMAC, delay 10": PPO | model("tarmac", delay=10, noise=0.1),
    "PPO on collect_v0": {"run": "PPO", "env": "collect_v0"}
    | {"train_batch_size_per_learner": 4000, "minibatch_size": 1000, "num_epochs": 1},
    "DQN on collect_v0, replay of 10,000": {"run": "DQN", "env": "collect_v0"}
    | STOCK
    | replay(10_000)
    | {"rollout_fragment_length": 50, "num_envs_per_env_runner": 20},
    "PPO on CartPole, [4096, 4096]": {"run": "PPO", "env": "CartPole-v1"}
    | {"model": {"fcnet_hiddens": [4096, 4096]}, "num_epochs": 1}
    | {"train_batch_size_per_learner": 128},
    "SAC on Pendulum, replay of 20,000": {"run": "SAC", "env": "Pendulum-v1"}
    | STOCK
    | replay(20_000)
    | {"rollout_fragment_length": 100, "num_envs_per_env_runner": 10},
}


def measure(params: dict[str, Any]) -> dict[str, int]:
    with rllib_models.local_ray(log_to_driver=False), tempfile.TemporaryDirectory() as folder:
        from rllib_models.experiment.memory import estimate
        from rllib_models.experiment.trial_config import algorithm_config
        from rllib_models.learning.threads import configure_torch

        configure_torch(1)
        config = algorithm_config(params)
        figures, algorithm = estimate(params, config).summary(), config.build_algo()
        while algorithm.train()["num_env_steps_sampled_lifetime"] < params.get(STARTS, 0):
            pass
        for _ in range(ITERATIONS - 1 if params["run"].startswith("Team") else 1):
            algorithm.train()
        algorithm.save_to_path(folder)
    unit = 1 if sys.platform == "darwin" else 1024
    return figures | {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}


def main() -> None:
    if answered_one_case(__doc__, CASES, measure):
        return
    print("| Case | Estimate | Peak | Ratio |\n|---|--:|--:|--:|")
    for case in CASES:
        figures = measured_apart("benchmarks.memory", case)
        total, peak = figures["total"], figures["peak"]
        row = (case, format_bytes(total), format_bytes(peak), f"{total / peak:.2f}")
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
