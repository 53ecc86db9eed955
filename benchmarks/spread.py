"""The time to a result on simple_spread, and steps per CPU-second: `python -m benchmarks.spread`.

The time is the CPU time of `rllib example run spread` and of every process that it starts. Its team
then plays mpe2's own game. The speeds are at the settings of JaxMARL's two IPPO scripts.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from mpe2 import simple_spread_v4

import rllib_models
from benchmarks import training
from benchmarks.cases import STEPS, model
from benchmarks.isolation import answered_one_case, measured_apart

SEEDS, EPISODES = (0, 1, 2), 500
IPPO = {"run": "TeamPPO", "env": "collectgame.spread:Spread", "seed": 0, "share_weights": True}
IPPO |= {"num_envs_per_env_runner": 16, "rollout_fragment_length": 128, "train_batch_size": 2048}
IPPO |= {"num_epochs": 4, "gamma": 0.99, "lambda_": 0.95}
CASES: dict[str, dict[str, Any]] = {
    "ippo_ff_mpe": IPPO
    | model("mlp", hiddens=[64], activation="tanh")
    | {"hiddens": [64], "minibatch_size": 512, "lr": 2.5e-4, STEPS: 40_960},
    "ippo_rnn_mpe": IPPO
    | model("tarmac", message="none", state_size=128, encoder_config={"hiddens": [128]})
    | {"hiddens": [128], "minibatch_size": 1024, "lr": 5e-4, STEPS: 8192},
}


def run_timed(command: list[str], folder: str) -> tuple[str, float]:
    """Its output and CPU seconds. Ray's processes are not waited for, so all are watched."""
    with tempfile.TemporaryFile("w+") as output:
        root = psutil.Popen(command, cwd=folder, stdout=output, stderr=subprocess.DEVNULL)
        seconds = {root: 0.0}
        while root.poll() is None:
            with suppress(psutil.Error):
                seconds |= {child: seconds.get(child, 0) for child in root.children(recursive=True)}
            for process in seconds:
                with suppress(psutil.Error):
                    seconds[process] = sum(process.cpu_times()[:2])
            time.sleep(0.02)
        output.seek(0)
        return output.read(), sum(seconds.values())


def return_in_mpe2(team: rllib_models.Team) -> float:
    env, total = simple_spread_v4.parallel_env(), 0.0
    for episode in range(EPISODES):
        observations, _ = env.reset(seed=2027 + episode)
        while env.agents:
            observations, rewards, *_ = env.step(team.act(observations))
            total += sum(rewards.values())
    return total / EPISODES


def main() -> None:
    if answered_one_case(__doc__, CASES, training.measure):
        return
    times = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "rllib_models.cli", "example", "run", "spread"]
            output, seconds = run_timed([*command, "--json", f"--set=config.seed={seed}"], folder)
            team = rllib_models.load(Path(folder, json.loads(output)["spread"]["best"]))
            print(f"Seed {seed}: {return_in_mpe2(team):.1f} after {seconds:.1f} CPU-seconds.")
            times.append(seconds)
    print(f"The median is {statistics.median(times):.1f} CPU-seconds.")
    for case in CASES:
        speed = measured_apart("benchmarks.spread", case)["speed"]
        print(f"At the settings of {case}: {speed:,.0f} steps per CPU-second.")


if __name__ == "__main__":
    main()
