"""What collectors see.

An observation is `[row, column, channel]`. It has a channel for each agent and one for objects,
which are 1 on visible cells that hold one, and a last that is −1 on walls and all that is unseen.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from collectgame.batched import Mask
from collectgame.collect.rules import ABSENT, World

Grids = NDArray[np.int8]


@njit(cache=True)
def visibility(walls: Mask, window: int) -> Mask:
    """`[row, column, window, window]`: the floor that is seen from each floor cell."""
    height, width = walls.shape
    reach = window // 2
    visible = np.zeros((height, width, window, window), np.bool_)
    for row, column in np.argwhere(~walls):
        for down in range(max(-reach, -row), min(reach + 1, height - row)):
            for right in range(max(-reach, -column), min(reach + 1, width - column)):
                seen = _in_sight(walls, row, column, down, right)
                visible[row, column, reach + down, reach + right] = seen
    return visible


@njit(cache=True)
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


@njit(cache=True)
def observe(world: World, visible: Mask, num_collectors: int, local: bool) -> Grids:
    """`[env, collector, row, column, channel]`, over the window if `local` or else the map."""
    agents, objects = world.agents, world.objects
    num_envs, num_agents = agents.shape[:2]
    height, width, window = visible.shape[:3]
    reach = window // 2
    rows, columns = (window, window) if local else (height, width)
    views = np.empty((num_envs, num_collectors, rows, columns, num_agents + 2), np.int8)
    unseen = np.zeros(views.shape[2:], np.int8)
    unseen[:, :, -1] = -1
    blank, flat = unseen.reshape(-1), views.reshape(num_envs, num_collectors, unseen.size)

    for env in range(num_envs):
        for observer in range(num_collectors):
            for index in range(len(blank)):  # A plain loop becomes a block copy; `[:] =` does not.
                flat[env, observer, index] = blank[index]
            row, column = agents[env, observer, 0], agents[env, observer, 1]
            if row == ABSENT:
                continue
            top, left = row - reach, column - reach
            # Where the window's corner falls in the observation.
            y, x = (0, 0) if local else (top, left)
            for i in range(max(0, -top), min(window, height - top)):
                for j in range(max(0, -left), min(window, width - left)):
                    seen = visible[row, column, i, j]
                    found = seen & objects[env, top + i, left + j]
                    views[env, observer, y + i, x + j, num_agents] = found
                    views[env, observer, y + i, x + j, num_agents + 1] = seen - 1
            for agent in range(num_agents):
                # An absent agent's cell is off the map, and so is never visible.
                i, j = agents[env, agent, 0] - top, agents[env, agent, 1] - left
                if 0 <= i < window and 0 <= j < window and visible[row, column, i, j]:
                    views[env, observer, y + i, x + j, agent] = 1
    return views


def overview(world: World, walls: Mask) -> Grids:
    """`[env, row, column, channel]`: an observation of the whole map, with nothing hidden."""
    grids = np.zeros((*world.objects.shape, world.agents.shape[1] + 2), np.int8)
    envs, agents = np.nonzero(world.agents[..., 0] != ABSENT)
    rows, columns = world.agents[envs, agents].T
    grids[envs, rows, columns, agents] = 1
    grids[..., -2] = world.objects
    grids[:, walls, -1] = -1
    return grids
