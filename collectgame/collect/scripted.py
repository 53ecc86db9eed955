"""A scripted team, as a yardstick. Unlike a learner, it sees the whole map."""

from functools import lru_cache

import numpy as np

from collectgame.batched import Mask
from collectgame.collect.map import Map
from collectgame.collect.rules import ABSENT, MOVES, Board, Ints, World
from collectgame.kernels import kernel


def choose_actions(world: World, board: Board, map_: Map, collect_anywhere: bool) -> Ints:
    """`[env, collector]`: each walks to the nearest object in its own share of the map.

    It draws no random numbers and changes nothing.
    """
    return _choose(world, board, _shares(map_, collect_anywhere))


@lru_cache(maxsize=16)
def _shares(board: Map, collect_anywhere: bool) -> Mask:
    """`[collector, row, column]`: k-means from the starts. On the paper's map, the quadrants."""
    regions, cells = board.regions(collect_anywhere), board.spawns
    allowed = regions[:, cells[:, 0], cells[:, 1]]
    centres = board.starts[: len(regions)].astype(float)
    for _ in range(10):
        distances = np.where(allowed, np.linalg.norm(centres[:, None] - cells, axis=2), np.inf)
        owned = allowed & np.isclose(distances, distances.min(axis=0))
        for collector in np.flatnonzero(owned.any(axis=1)):
            centres[collector] = cells[owned[collector]].mean(axis=0)
    shares = np.zeros_like(regions)
    shares[:, cells[:, 0], cells[:, 1]] = owned
    return shares


@kernel
def _choose(world: World, board: Board, shares: Mask) -> Ints:
    actions = np.zeros((len(world.agents), len(shares)), np.int64)
    for env in range(len(actions)):
        # Roamers and then collectors in order have right of way. If two both gave way, they could
        # sidestep in unison for ever.
        blocked = board.walls.copy()
        for row, column in world.agents[env, len(shares) :]:
            if row != ABSENT:
                blocked[row, column] = True
        for agent in range(len(shares)):
            row, column = world.agents[env, agent]
            if row != ABSENT:
                blocked[row, column] = True
                wanted = world.objects[env] & board.regions[agent]
                actions[env, agent] = _first_move(blocked, row, column, wanted, shares[agent])
                down, right = MOVES[actions[env, agent]]
                blocked[row + down, column + right] = True
    return actions


@kernel
def _first_move(blocked: Mask, row: int, column: int, wanted: Mask, share: Mask) -> int:
    """Towards the nearest `wanted` cell in `share`, or else outside it, or else any free cell."""
    closed = blocked.copy()
    queue = [(row, column, -1)]  # Breadth first: a cell, and the move that sets out for it.
    outside, head = -1, 0
    while head < len(queue):
        row, column, first = queue[head]
        if wanted[row, column] and head:
            if share[row, column]:
                return first
            if outside < 0:
                outside = first
        for action in range(len(MOVES)):
            cell = row + MOVES[action][0], column + MOVES[action][1]
            if not closed[cell]:
                closed[cell] = True
                queue.append((cell[0], cell[1], first if head else action))
        head += 1
    if outside >= 0:
        return outside
    return queue[1][2] if len(queue) > 1 else 0
