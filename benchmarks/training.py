"""Training speed beside stock RLlib, and memory: `python -m benchmarks.training`.

Every case runs in a process of its own, on one thread, under a real Ray. Time is that process's
CPU time over whole iterations, after a first iteration that compiles kernels and starts the replay.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from typing import Any

import rllib_models

TEXTBOOK = {
    "custom_model": "tests.networks.textbook:Textbook",
    "custom_model_config": {"patch_size": 5},
}
COLLECT = {"env": "collect_v0", "env_config": {"view": "relative"}, "seed": 0}
DQN = COLLECT | {"hiddens": [128], "n_step": 3, "num_steps_sampled_before_learning_starts": 256}
PPO = COLLECT | {"hiddens": [64], "minibatch_size": 1000, "num_epochs": 3}
STEPS = "min_sample_timesteps_per_iteration"
CASES: dict[str, dict[str, Any]] = {
    "TeamDQN": DQN | {"run": "TeamDQN", STEPS: 5000},
    "stock DQN": DQN
    | {
        "run": "DQN",
        "model": TEXTBOOK,
        "train_batch_size_per_learner": 256,
        "rollout_fragment_length": 64,  # one batch of 256 for every 64 steps, as ours
        "replay_buffer_config": {"type": "EpisodeReplayBuffer"},
        "min_time_s_per_iteration": 0,
        STEPS: 384,
    },
    "TeamPPO": PPO | {"run": "TeamPPO", STEPS: 4000},
    "stock PPO": PPO | {"run": "PPO", "model": TEXTBOOK, "train_batch_size_per_learner": 2000},
    "TeamIQN, batch of 32 every step": COLLECT
    | {"run": "TeamIQN", "hiddens": [128], "train_batch_size": 32, "training_intensity": 32}
    | {"num_envs_per_env_runner": 1, "num_steps_sampled_before_learning_starts": 0, STEPS: 200},
    "TeamPPO, gated TarMAC on 4v2-0": {
        "run": "TeamPPO",
        "env": "tracking_v0",
        "env_config": {"scenario": "4v2-0", "observation": "centred", "frame_skip": 5},
        "model": {
            "custom_model": "tarmac",
            "custom_model_config": {"encoder_config": {"hiddens": [64]}},
        },
    },
    # Learning starts only at the end, so that the replay fills quickly.
    "TeamDQN, 100,000 steps in replay": COLLECT
    | {"run": "TeamDQN", "num_steps_sampled_before_learning_starts": 104_000, STEPS: 35_000},
}


def measure(params: dict[str, Any]) -> dict[str, float]:
    with rllib_models.local_ray(log_to_driver=False), tempfile.TemporaryDirectory() as folder:
        import torch

        from rllib_models.experiment.trial_config import algorithm_config

        torch.set_num_threads(1)
        algorithm = algorithm_config(params).build_algo()
        first = algorithm.train()["num_env_steps_sampled_lifetime"]
        start = time.process_time()
        for _ in range(2):
            steps = algorithm.train()["num_env_steps_sampled_lifetime"] - first
        seconds = time.process_time() - start
        algorithm.save_to_path(folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return {"speed": steps / seconds, "memory": peak / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=CASES, help="measure one case here, and print JSON")
    if case := parser.parse_args().case:
        print(json.dumps(measure(CASES[case])))
        return
    found = {}
    print(f"{'':36}{'steps per CPU-second':>22}{'peak memory':>14}")
    for case in CASES:
        command = [sys.executable, "-m", "benchmarks.training", "--case", case]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        found[case] = figures = json.loads(output.splitlines()[-1])
        speed = "" if "replay" in case else f"{figures['speed']:,.0f}"
        print(f"{case:36}{speed:>22}{figures['memory']:>11.2f} GB", flush=True)
    for kind in ("DQN", "PPO"):
        ratio = found[f"Team{kind}"]["speed"] / found[f"stock {kind}"]["speed"]
        print(f"Team{kind} is {ratio:.1f} times as fast as stock {kind} with a textbook encoder.")


if __name__ == "__main__":
    main()
