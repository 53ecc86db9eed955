"""The learner's updates on a GPU beside one CPU thread: `python -m benchmarks.devices`.

It needs no Ray. The games are played on the CPU, as in any training, and are not timed. Each figure
is the median of five spells of a second on the wall clock, after a first that warms up.
"""

import statistics
import sys
import time
from typing import Any

import torch

from benchmarks.cases import STARTS, TRAININGS, every_model
from collectgame.yaml_file import read_yaml
from rllib_models.experiment.examples import find
from tests.training.local import LocalTraining


def bundled(name: str) -> dict[str, Any]:
    experiment = read_yaml(find(name))[name]
    return experiment["config"] | {key: experiment[key] for key in ("run", "env")}


CASES = {name: bundled(name) for name in ("quickstart", "collect-centred", "tracking-4v8")}
CASES |= {
    name: (TRAININGS | every_model())[name]
    for name in (
        "TeamIQN, the paper's schedule in one game",
        "TeamDQN, CNN",
        "TeamDQN, depth 2",
        "TeamPPO",
        "TeamDQN, eda3, 40 agents",
    )
}


def samples_per_second(params: dict[str, Any], device: str) -> float:
    at_once = {} if params["run"] == "TeamPPO" else {STARTS: 0}
    team = LocalTraining(device=device, **params | at_once)
    learner, learn, spent = team.learner, team.learner.learn, 0.0

    def timed(*given: Any) -> None:
        nonlocal spent
        start = time.perf_counter()
        learn(*given)
        torch.cuda.synchronize()
        spent += time.perf_counter() - start

    learner.learn = timed
    speeds = []
    for _ in range(6):
        before, spent = learner.trained, 0.0
        while spent < 1:
            team.loop.run(1)
        speeds.append((learner.trained - before) / spent)
    return statistics.median(speeds[1:])


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("There is no GPU.")
    print(f"Samples learned from in a second. {torch.cuda.get_device_name()}, {torch.__version__}")
    print(f"{'':44}{'CPU':>10}{'GPU':>10}{'ratio':>8}")
    for case, params in CASES.items():
        cpu, gpu = (samples_per_second(params, device) for device in ("cpu", "cuda"))
        print(f"{case:44}{cpu:>10,.0f}{gpu:>10,.0f}{gpu / cpu:>8.2f}", flush=True)


if __name__ == "__main__":
    main()
