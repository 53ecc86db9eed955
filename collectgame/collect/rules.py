"""The rules, as kernels that change a `World` in place.

They index without checking. That is safe because the map has a wall all around it, agents stand on
floor or are `ABSENT`, and there are never more objects than `Map.capacity`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectgame.batched import Mask
from collectgame.kernels import inlined_kernel, kernel
from collectgame.streams import Streams, below, shuffle

ACTIONS = ("up", "down", "right", "left")
MOVES = ((-1, 0), (1, 0), (0, 1), (0, -1))
"""Each action's change of (row, column)."""
MEASURES = ("objects_collected", "agent_collisions", "wall_collisions")
COLLECTED, HIT_AGENT, HIT_WALL = range(len(MEASURES))
ABSENT = -1
"""The row and column of an agent that has been staged off the map."""

Ints = NDArray[np.int64]


class World(NamedTuple):
    """Everything that changes."""

    agents: Ints
    """`[env, agent, 2]`: the cells of the collectors, then of the roamers."""
    objects: Mask
    """`[env, row, column]`"""
    steps: Ints
    """`[env]`: steps played in this episode."""
    streams: Streams


class Board(NamedTuple):
    """Everything that does not."""

    walls: Mask
    """`[row, column]`"""
    regions: Mask
    """`[collector, row, column]`: where each may take objects."""
    spawns: Ints
    """`[cell, 2]`"""
    starts: Ints
    """`[agent, 2]`"""
    payoffs: NDArray[np.float64]
    """`[measure]`: the reward for each."""


@kernel
def restart(world: World, board: Board, which: Mask, num_objects: int) -> None:
    """Put the agents on their starts and scatter new objects, where `which` says."""
    for env in range(len(which)):
        if not which[env]:
            continue
        world.agents[env] = board.starts
        world.objects[env] = False
        world.steps[env] = 0
        for _ in range(num_objects):
            _spawn(world, board, env)


@kernel
def advance(world: World, board: Board, actions: Ints, max_cycles: float) -> tuple[NDArray, ...]:
    """Play `actions`, `[env, collector]`. Returns an `Outcome`'s arrays, the measures last."""
    num_envs, num_collectors = actions.shape
    num_agents = len(board.starts)
    counts = np.zeros((len(MEASURES), num_envs, num_collectors), np.int32)
    order, directions = np.empty(num_agents, np.int64), np.empty(num_agents, np.int64)
    for env in range(num_envs):
        for agent in range(num_agents):
            order[agent] = agent
            if agent < num_collectors:
                directions[agent] = actions[env, agent]
            else:
                directions[agent] = below(world.streams, env, len(MOVES))
        shuffle(world.streams, env, order)
        play(world, board, env, order, directions, counts)
    finished = world.steps >= max_cycles
    terminated = np.zeros(actions.shape, np.bool_)
    truncated = terminated | finished.reshape(num_envs, 1)
    return score(board, counts), terminated, truncated, finished, counts[0], counts[1], counts[2]


@kernel
def score(board: Board, counts: NDArray[np.int32]) -> NDArray[np.float32]:
    """The rewards `[env, collector]` that `counts` earn."""
    rewards = np.zeros(counts.shape[1:], np.float32)
    for measure, env, agent in np.ndindex(counts.shape):
        rewards[env, agent] += board.payoffs[measure] * counts[measure, env, agent]
    return rewards


@inlined_kernel
def play(
    world: World, board: Board, env: int, order: Ints, directions: Ints, counts: NDArray[np.int32]
) -> None:
    """One step of one game, once the order of moves and every agent's direction are known."""
    agents, num_collectors = world.agents, len(board.regions)
    for agent in order:
        if agents[env, agent, 0] == ABSENT:
            continue
        down, right = MOVES[directions[agent]]
        row, column = agents[env, agent, 0] + down, agents[env, agent, 1] + right
        hit_wall = board.walls[row, column]
        if not (hit_wall or is_held(agents, env, row, column)):
            agents[env, agent, 0], agents[env, agent, 1] = row, column
        elif agent < num_collectors:
            counts[HIT_WALL if hit_wall else HIT_AGENT, env, agent] = 1
    for agent in range(num_collectors):
        row, column = agents[env, agent, 0], agents[env, agent, 1]
        if row != ABSENT and world.objects[env, row, column] and board.regions[agent, row, column]:
            world.objects[env, row, column] = False
            counts[COLLECTED, env, agent] = 1
            _spawn(world, board, env)
    world.steps[env] += 1


@inlined_kernel
def is_held(agents: Ints, env: int, row: int, column: int) -> bool:
    """Whether an agent stands on the cell."""
    held = False
    for agent in range(agents.shape[1]):
        held |= (agents[env, agent, 0] == row) & (agents[env, agent, 1] == column)
    return held


@kernel
def _spawn(world: World, board: Board, env: int) -> None:
    """Add an object, uniformly over the cells of all regions that hold no object and no agent."""
    while True:
        cell = below(world.streams, env, len(board.spawns))
        row, column = board.spawns[cell, 0], board.spawns[cell, 1]
        if not (world.objects[env, row, column] or is_held(world.agents, env, row, column)):
            world.objects[env, row, column] = True
            return
