"""This checkout beside a release: `python -m benchmarks.release [WORDS...]`.

Each version runs in a process of its own, on one thread and under a real Ray, through the public
interface alone. They take turns at every case, and each figure is the median of three turns in CPU
time, after a first that compiles kernels. Words choose the cases whose names hold one of them.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import rllib_models
from benchmarks.cases import STARTS, TRAININGS, every_model

RELEASE = "4de2160"
ROOT = Path(__file__).parents[1]
TEAMS = ("collect-relative", "collect-local", "tracking-4v2")

Turn = Callable[[], float]
"""It does some work, and returns how much of it a CPU-second would do."""


def rate(work: Callable[[], float]) -> float:
    start = time.process_time()
    return work() / (time.process_time() - start)


@contextlib.contextmanager
def training(params: dict[str, Any]) -> Iterator[Turn]:
    config = getattr(rllib_models, f"{params['run']}Config")()
    algorithm = config.update_from_dict(
        {k: v for k, v in params.items() if k != "run"}
    ).build_algo()

    def train() -> int:
        return algorithm.train()["env_runners"]["num_env_steps_sampled"]

    played = 0
    while played < params.get(STARTS, 0):
        played += train()
    yield partial(rate, train)
    algorithm.stop()


@contextlib.contextmanager
def acting(name: str) -> Iterator[Turn]:
    team = rllib_models.load(name)
    env = team.make_env()
    episode = [env.reset(seed=0)[0]]
    while env.agents and len(episode) < 200:
        episode.append(env.step(team.act(episode[-1]))[0])
    yield partial(rate, lambda: len([team.act(observations) for observations in episode]))


@contextlib.contextmanager
def evaluating(name: str) -> Iterator[Turn]:
    team = rllib_models.load(name)
    yield partial(rate, lambda: rllib_models.evaluate(team, 100).figures["episode_len"].sum())


@contextlib.contextmanager
def explaining(name: str) -> Iterator[Turn]:
    from rllib_models.explain.analysis import analyse

    team = rllib_models.load(name)
    yield partial(rate, lambda: 60 * bool(analyse(team)))


CASES: dict[str, Callable[[], Any]] = {
    **{f"team.act, {name} (calls)": partial(acting, name) for name in TEAMS},
    **{f"evaluate, {name}": partial(evaluating, name) for name in TEAMS},
    **{f"explain, {name} (a minute)": partial(explaining, name) for name in TEAMS},
    **{name: partial(training, params) for name, params in (TRAININGS | every_model()).items()},
}


def serve() -> None:
    """For each line that names a case, take one turn at it and print the rate."""
    import torch

    torch.set_num_threads(1)
    answers, current = sys.stdout, None
    with contextlib.redirect_stdout(sys.stderr), contextlib.ExitStack() as open_case:
        for name in map(str.strip, sys.stdin):
            if name != current:
                open_case.close()
                turn, current = open_case.enter_context(CASES[name]()), name
            print(json.dumps(float(turn())), file=answers, flush=True)


@contextlib.contextmanager
def version(source: Path) -> Iterator[Callable[[str], float]]:
    command = [sys.executable, "-P", "-m", "benchmarks.release", "--serve"]
    environment = os.environ | {"PYTHONPATH": str(source), "OPENBLAS_NUM_THREADS": "1"}
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:

        def turn(case: str) -> float:
            assert process.stdin and process.stdout
            print(case, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield turn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        with rllib_models.local_ray(log_to_driver=False):
            return serve()

    with tempfile.TemporaryDirectory() as folder:
        packages = ["collectgame", "rllib_models"]
        archive = subprocess.check_output(["git", "archive", RELEASE, *packages], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        Path(folder, "benchmarks").symlink_to(ROOT / "benchmarks")
        with version(Path(folder)) as then, version(ROOT) as now:
            print(f"| Steps per CPU-second | {RELEASE} | Now | Ratio |\n|---|--:|--:|--:|")
            for case in (c for c in CASES if any(word in c for word in given.words or [""])):
                _, *turns = ((then(case), now(case)) for _ in range(2 if "explain" in case else 4))
                old, new = map(statistics.median, zip(*turns, strict=True))
                digits = int(old < 100)
                print(
                    f"| {case} | {old:,.{digits}f} | {new:,.{digits}f} | {new / old:.2f} |",
                    flush=True,
                )
    return None


if __name__ == "__main__":
    main()
