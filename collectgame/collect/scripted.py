"""A scripted team, as a yardstick. Unlike a learner, it sees the whole map."""

import numpy as np
from numba import njit

from collectgame.batched import Mask
from collectgame.collect.game import CollectGame
from collectgame.collect.rules import ABSENT, MOVES, Board, Ints, World

FAR = 1 << 20
"""Longer than any path."""


def scripted_actions(game: CollectGame) -> Ints:
    """`[env, collector]`: each walks to its nearest object that no coworker would reach sooner.

    It draws no random numbers and changes nothing.
    """
    return _choose(game.world, game.board)


@njit(cache=True)
def _choose(world: World, board: Board) -> Ints:
    num_collectors = len(board.regions)
    actions = np.zeros((len(world.agents), num_collectors), np.int64)
    distances = np.empty(board.regions.shape, np.int64)
    first_moves = np.empty(board.regions.shape, np.int64)
    for env in range(len(actions)):
        blocked = board.walls.copy()
        for row, column in world.agents[env]:
            if row != ABSENT:
                blocked[row, column] = True
        for agent in range(num_collectors):
            start = world.agents[env, agent]
            actions[env, agent] = _explore(blocked, start, distances[agent], first_moves[agent])
        best = np.full(num_collectors, 2 * FAR)
        for row, column in np.argwhere(world.objects[env]):
            walks = np.where(board.regions[:, row, column], distances[:, row, column], FAR)
            winner = walks.argmin()
            for agent in range(num_collectors):
                # A coworker's object is the last resort.
                cost = walks[agent] + (0 if agent == winner else FAR)
                if walks[agent] < FAR and cost < best[agent]:
                    best[agent] = cost
                    actions[env, agent] = first_moves[agent, row, column]
    return actions


@njit(cache=True)
def _explore(blocked: Mask, start: Ints, distances: Ints, first_moves: Ints) -> int:
    """Fill in the shortest path to each cell, breadth first. Returns a free move, if any is."""
    distances[:] = FAR
    if start[0] == ABSENT:
        return 0
    distances[start[0], start[1]] = 0
    queue = np.empty((blocked.size, 2), np.int64)
    queue[0], head, tail = start, 0, 1
    while head < tail:
        row, column = queue[head, 0], queue[head, 1]
        for action in range(len(MOVES)):
            cell = row + MOVES[action][0], column + MOVES[action][1]
            if not blocked[cell] and distances[cell] == FAR:
                distances[cell] = distances[row, column] + 1
                first_moves[cell] = first_moves[row, column] if head else action
                queue[tail, 0], queue[tail, 1] = cell
                tail += 1
        head += 1
    return first_moves[queue[1, 0], queue[1, 1]] if tail > 1 else 0
