"""One decision: the learners' actions are held for some frames, while scripts act on every one."""

import numpy as np
from numpy.typing import NDArray

from collectgame.kernels import kernel
from collectgame.tracking import players
from collectgame.tracking.rules import Score, play_frame
from collectgame.tracking.world import Rules, World

HELD, GREEDY, RANDOM = range(3)
SCRIPTS = {"greedy": GREEDY, "random": RANDOM}
TOTALS = (*Score._fields, "frames")


def action_grid(levels: int) -> tuple[NDArray, NDArray]:
    """What each discrete action means to a camera and to a target, in steps: `[action, 2]` each.

    Action `i + levels * j` is the point `(i, j)` of a grid on [-1, 1]². For targets the square is
    pulled in to the unit disc.
    """
    steps = np.linspace(-1, 1, levels)
    square = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    lengths = np.linalg.norm(square, axis=1, keepdims=True)
    return square, square * np.abs(square).max(axis=1, keepdims=True) / np.maximum(lengths, 1e-9)


@kernel
def play_decision(
    world: World, rules: Rules, frames: int, camera_player: int, target_player: int, shares: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Play up to `frames` frames everywhere.

    Returns `[total, env]` sums of `TOTALS`, and `[env]` flags: all delivered, and out of time.
    Unless it is empty, `shares` gains each frame's, as `_add_shares` gives them.
    """
    envs = len(world.streams)
    totals = np.zeros((len(TOTALS), envs))
    all_delivered, out_of_time = np.zeros(envs, np.bool_), np.zeros(envs, np.bool_)
    for env in range(envs):
        for _ in range(frames):
            if camera_player == GREEDY:
                players.greedy_cameras(world, rules, env)
            elif camera_player == RANDOM:
                players.random_cameras(world, rules, env)
            if target_player == GREEDY:
                players.greedy_targets(world, rules, env)
            elif target_player == RANDOM:
                players.random_targets(world, rules, env)
            score = play_frame(world, rules, env)
            for index in range(len(score)):
                totals[index, env] += score[index]
            totals[-1, env] += 1
            if len(shares):
                _add_shares(world.sees[env], shares[env])
            all_delivered[env] = world.awaiting[env].sum() <= 0
            # As in MATE, the frame that exceeds the limit is still played.
            out_of_time[env] = world.progress[env].frames > rules.max_episode_steps
            if all_delivered[env] or out_of_time[env]:
                break
        world.progress[env].decisions += 1
    return totals, all_delivered, out_of_time


@kernel
def _add_shares(sees: NDArray, shares: NDArray) -> None:
    """Add each one's part of the coverage to `shares`, `[camera + target]`.

    The cameras that see a target divide it equally, which is their Shapley value. The target
    bears all of it.
    """
    cameras, targets = sees.shape
    for j in range(targets):
        watchers = 0
        for i in range(cameras):
            watchers += sees[i, j]
        if watchers:
            shares[cameras + j] += 1 / targets
            for i in range(cameras):
                shares[i] += sees[i, j] / (watchers * targets)
