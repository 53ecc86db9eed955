"""The tracking game's speed on one core.

python benchmarks/tracking_game.py             # exits 1 if 4v2-9 misses its targets
python benchmarks/tracking_game.py --picture   # redraws docs/images/tracking.png instead
"""

import argparse
import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from collectgame import tracking_v0

ENVS = 256
TARGET_STEPS, TARGET_RESET = 200_000, 1e-3


def cpu_seconds(work: Callable[[], object], budget: float = 2.0) -> float:
    """The mean cost of a call, once it is compiled."""
    work()
    start, calls = time.process_time(), 0
    while (spent := time.process_time() - start) < budget:
        work()
        calls += 1
    return spent / calls


def batched_rate(**settings: Any) -> float:
    """Decisions per CPU-second against greedy targets, with observations and restarts."""
    game = tracking_v0.batched_env(ENVS, **settings)
    game.reset(seed=0)
    actions = itertools.cycle(np.random.default_rng(0).integers(25, size=(99, *game.action_shape)))
    for _ in range(2000 // game.config.frame_skip):  # until episodes end at different times
        game.step(next(actions))
    return ENVS / cpu_seconds(lambda: game.step(next(actions)))


def measure() -> bool:
    """Print the figures. Returns whether the targets are met."""
    rates = []
    for settings in (
        {"scenario": "4v2-9"},
        {"scenario": "4v8-9"},
        {"scenario": "4v2-9", "observation": "centred"},
        {"scenario": "4v2-0", "observation": "centred", "frame_skip": 5},
    ):
        rates.append(batched_rate(**settings))
        print(f"{ENVS} games, {settings}: {rates[-1]:,.0f} decisions per CPU-second")

    env = tracking_v0.parallel_env(scenario="4v2-9", render_mode="rgb_array")
    env.reset(seed=0)
    step = cpu_seconds(
        lambda: env.step(dict.fromkeys(env.agents, 13)) if env.agents else env.reset()
    )
    reset = cpu_seconds(env.reset)
    print(f"PettingZoo, 4v2-9: {1 / step:,.0f} steps per CPU-second")
    print(f"reset: {1000 * reset:.3f} ms; frame: {1000 * cpu_seconds(env.render):.0f} ms")
    return rates[0] >= TARGET_STEPS and reset < TARGET_RESET


def redraw() -> None:
    game = tracking_v0.batched_env(1, scenario="4v8-9", frame_skip=30)
    game.reset(seed=2)
    game.advance_scripted("greedy")
    Image.fromarray(game.frame()).save(Path(__file__).parents[1] / "docs/images/tracking.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="The tracking game's speed on one core.")
    parser.add_argument("--picture", action="store_true", help="redraw the manual's picture")
    if parser.parse_args().picture:
        redraw()
    elif not measure():
        sys.exit(f"Missed: {TARGET_STEPS:,} steps per CPU-second, or a reset in {TARGET_RESET} s.")
