"""The collection game's speed and yardsticks: `python benchmarks/collect_game.py`.

A step moves all six agents and observes for all four collectors. Speeds are the median of five
runs in CPU time, restarts included, after a first run that compiles the kernels.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from collectgame import collect_v0

STEPS = 200
"""One episode."""


def per_cpu_second(run: Callable[[], object], count: int) -> float:
    run()
    rates = []
    for _ in range(5):
        start = time.process_time()
        run()
        rates.append(count / (time.process_time() - start))
    return statistics.median(rates)


def batched_speed(view: str, num_envs: int) -> float:
    game = collect_v0.batched_env(num_envs, view=view)
    game.reset(seed=0)
    plan = np.random.default_rng(0).integers(4, size=(2 * STEPS, *game.action_shape))

    def run() -> None:
        for actions in plan:
            game.step(actions)

    return per_cpu_second(run, len(plan) * num_envs)


def pettingzoo_speed(view: str) -> float:
    env = collect_v0.parallel_env(view=view)
    env.reset(seed=0)
    rows = np.random.default_rng(0).integers(4, size=(25 * STEPS, 4)).tolist()
    plan = [dict(zip(env.agents, row, strict=True)) for row in rows]

    def run() -> None:
        for actions in plan:
            env.step(actions)
            if not env.agents:
                env.reset()

    return per_cpu_second(run, len(plan))


def frame_speed() -> float:
    game = collect_v0.batched_env(50)
    game.reset(seed=0)
    return per_cpu_second(lambda: [game.frame(env) for env in range(50)], 50)


def scripted_returns(epsilon: float, episodes: int = 400) -> np.ndarray:
    """Episode rewards of the scripted team, a share `epsilon` of whose moves are random."""
    game, rng = collect_v0.batched_env(episodes), np.random.default_rng(0)
    game.reset(seed=0)
    returns = np.zeros(episodes)
    for _ in range(STEPS):
        explores = rng.random(game.action_shape) < epsilon
        at_random = rng.integers(4, size=game.action_shape)
        actions = np.where(explores, at_random, collect_v0.scripted_actions(game))
        returns += game.advance(actions).rewards.sum(axis=1)
    return returns


def save_picture(path: Path) -> None:
    game = collect_v0.batched_env(1)
    game.reset(seed=0)
    for _ in range(48):
        game.step(collect_v0.scripted_actions(game))
    Image.fromarray(game.frame()).save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, help="only redraw the manual's picture, here")
    if path := parser.parse_args().picture:
        save_picture(path)
        return
    for view, num_envs in [("local", 1024), ("local", 32), ("relative", 32)]:
        print(f"batched, {num_envs} {view} games: {batched_speed(view, num_envs):,.0f} steps/s")
    for view in ("local", "relative"):
        print(f"PettingZoo, {view}: {pettingzoo_speed(view):,.0f} steps/s")
    print(f"rgb_array: {frame_speed():,.0f} frames/s")
    for epsilon in (0, 0.05, 1):
        returns = scripted_returns(epsilon)
        print(f"scripted team, ε = {epsilon}: reward {returns.mean():.1f} ± {returns.std():.1f}")


if __name__ == "__main__":
    main()
