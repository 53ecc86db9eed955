"""What collectors see.

An observation is `[row, column, channel]`. It has a channel for each agent and one for objects,
which are 1 on visible cells that hold one, and a last that is −1 on walls and all that is unseen.
"""

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from collectgame.batched import Mask
from collectgame.collect.rules import ABSENT, World
from collectgame.kernels import kernel

Grids = NDArray[np.int8]
Sight = NDArray[np.uint16]
UNSEEN = 0
"""The number of the map's corner, which is a wall and so looks like any unseen cell."""


@kernel
def sight(walls: Mask, window: int) -> Sight:
    """`[row, column, window, window]`: the floor that is seen from each floor cell.

    Each place in the window holds its cell's number in reading order over the map, or `UNSEEN`.
    """
    height, width = walls.shape
    reach = window // 2
    cells = np.full((height, width, window, window), UNSEEN, np.uint16)
    for row, column in np.argwhere(~walls):
        for down in range(max(-reach, -row), min(reach + 1, height - row)):
            for right in range(max(-reach, -column), min(reach + 1, width - column)):
                if _in_sight(walls, row, column, down, right):
                    number = (row + down) * width + column + right
                    cells[row, column, reach + down, reach + right] = number
    return cells


@kernel
def _in_sight(walls: Mask, row: int, column: int, down: int, right: int) -> bool:
    """Walk the line in unit steps along its longer axis, rounding the other coordinate.

    Halves are rounded both ways: a line exactly between two cells stops only if both are walls.
    """
    length = max(abs(down), abs(right))
    for step in range(1, length + 1):
        y, x, unit = 2 * down * step, 2 * right * step, 2 * length
        rounded_up = walls[row + (length + y) // unit, column + (length + x) // unit]
        rounded_down = walls[row - (length - y) // unit, column - (length - x) // unit]
        if rounded_up and rounded_down:
            return False
    return True


@kernel
def observe(world: World, sight: Sight, num_collectors: int, local: bool) -> Grids:
    """`[env, collector, row, column, channel]`, over the window if `local` or else the map."""
    agents = world.agents
    num_envs, num_agents = agents.shape[:2]
    height, width, window = sight.shape[:3]
    rows, columns = (window, window) if local else (height, width)
    # Numbered cells make the hot loop one of fixed length, with no branch and no clipping.
    objects = world.objects.reshape(num_envs, height * width)
    seen = sight.reshape(height, width, window * window)
    views = np.zeros((num_envs, num_collectors, rows * columns, num_agents + 2), np.int8)

    for env in range(num_envs):
        for observer in range(num_collectors):
            view = views[env, observer]
            row, column = agents[env, observer, 0], agents[env, observer, 1]
            if row == ABSENT or not local:
                view[:, num_agents + 1] = -1
            if row == ABSENT:
                continue
            for place in range(window * window):
                cell = seen[row, column, place]
                target = uint64(place if local else cell)
                view[target, uint64(num_agents)] = objects[env, cell]
                view[target, uint64(num_agents + 1)] = -1 if cell == UNSEEN else 0
            for agent in range(num_agents):
                # An absent agent's cell is off the map, and so is never seen.
                i = agents[env, agent, 0] - row + window // 2
                j = agents[env, agent, 1] - column + window // 2
                if 0 <= i < window and 0 <= j < window and sight[row, column, i, j] != UNSEEN:
                    view[i * window + j if local else sight[row, column, i, j], agent] = 1
    return views.reshape(num_envs, num_collectors, rows, columns, num_agents + 2)


def overview(world: World, walls: Mask) -> Grids:
    """`[env, row, column, channel]`: an observation of the whole map, with nothing hidden."""
    grids = np.zeros((*world.objects.shape, world.agents.shape[1] + 2), np.int8)
    envs, agents = np.nonzero(world.agents[..., 0] != ABSENT)
    rows, columns = world.agents[envs, agents].T
    grids[envs, rows, columns, agents] = 1
    grids[..., -2] = world.objects
    grids[:, walls, -1] = -1
    return grids
