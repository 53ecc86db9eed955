"""Replay for a whole team: a ring of observations, each linked to the one that followed it.

Every observation is stored once. One that nothing follows (an episode's last, a game's newest, or
the last before a runner was lost) has no link. An n-step return follows the links as far as they
go and bootstraps from where it stops, so all those cases need no code of their own.
"""

import io
from collections.abc import Hashable
from typing import Any, NamedTuple

import lz4.frame
import numpy as np
from numpy.typing import NDArray

from collectgame.kernels import kernel

NO_LINK = -1
BYTES_AT_ONCE = 2**22


class Transitions(NamedTuple):
    """Consecutive steps of one runner's games, with packed observations."""

    source: Hashable
    """Names the run of games. It changes when they are started afresh."""
    start: int
    """How many steps of that run came before."""
    observations: NDArray
    """`[time + 1, env, agent, n]`, after any restart."""
    final_observations: NDArray
    """`[finished, agent, n]`: the last of each episode that finished, in order of time and env."""
    actions: NDArray
    """`[time, env, agent]`, as are the next three."""
    rewards: NDArray
    alive: NDArray
    terminated: NDArray
    finished: NDArray
    """`[time, env]`"""


class Sample(NamedTuple):
    """Each `[agent, batch]`. Observations are named by their row, for `Replay.observations`."""

    rows: NDArray
    """`[batch]`"""
    actions: NDArray
    returns: NDArray
    """The discounted rewards up to the bootstrap."""
    discounts: NDArray
    """Of the bootstrap: γ to the number of steps taken, or 0 after termination."""
    next_rows: NDArray
    alive: NDArray


class Replay:
    def __init__(self, capacity: int, agents: int, packed: NDArray) -> None:
        """`packed` is any one agent's packed observation, `[n]`."""
        self.capacity = capacity
        self.observations = np.zeros((capacity, agents, *packed.shape), packed.dtype)
        self.actions = np.zeros((capacity, agents), np.int64)
        self.rewards = np.zeros((capacity, agents), np.float32)
        self.alive = np.zeros((capacity, agents), bool)
        self.terminated = np.zeros((capacity, agents), bool)
        # A link always points to a newer row, so its target is never overwritten first.
        self.links = np.full(capacity, NO_LINK)
        self.written = 0
        self.newest: dict[Hashable, tuple[int, NDArray]] = {}

    def add(self, steps: Transitions) -> None:
        start, serials = self.newest.get(steps.source, (None, None))
        oldest_after = self.written + steps.finished.size + steps.finished.sum() - self.capacity
        if serials is None or start != steps.start or serials.min() < oldest_after:
            serials = self._write(steps.observations[0])

        finals = 0
        for t, finished in enumerate(steps.finished):
            rows = serials % self.capacity
            self.actions[rows], self.rewards[rows] = steps.actions[t], steps.rewards[t]
            self.alive[rows], self.terminated[rows] = steps.alive[t], steps.terminated[t]
            serials = self._write(steps.observations[t + 1])
            following = serials.copy()
            if count := finished.sum():
                following[finished] = self._write(steps.final_observations[finals : finals + count])
                finals += count
            self.links[rows] = following % self.capacity
        self.newest[steps.source] = (steps.start + len(steps.finished), serials)

    def sample(self, size: int, n_step: int, gamma: float, rng: np.random.Generator) -> Sample:
        """Uniformly from the steps held. Each agent's return ends where its own episode does."""
        rows = rng.integers(min(self.written, self.capacity), size=size)
        while (unlinked := self.links[rows] == NO_LINK).any():
            rows[unlinked] = rng.integers(min(self.written, self.capacity), size=unlinked.sum())

        columns = self.links, self.alive, self.rewards, self.terminated
        returns, discounts, next_rows = _follow(rows, n_step, np.float32(gamma), *columns)
        return Sample(rows, self.actions[rows].T, returns, discounts, next_rows, self.alive[rows].T)

    def state_dict(self) -> dict[str, Any]:
        """Packed grids are mostly background, and shrink another tenfold in a checkpoint."""
        return vars(self) | {"observations": lz4.frame.compress(self.observations[: self.written])}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        compressed = state["observations"]
        vars(self).update(state, observations=self.observations)
        # In pieces, since the whole would be a second copy of the largest thing in a trial.
        into, filled = self.observations.reshape(-1).view(np.uint8), 0
        with lz4.frame.open(io.BytesIO(compressed)) as stream:
            while piece := stream.read(BYTES_AT_ONCE):
                into[filled : filled + len(piece)] = np.frombuffer(piece, np.uint8)
                filled += len(piece)

    def _write(self, observations: NDArray) -> NDArray:
        """Store `[count, agent, n]`, unlinked. Returns serial numbers, which never wrap."""
        serials = self.written + np.arange(len(observations))
        self.written += len(observations)
        rows = serials % self.capacity
        self.observations[rows], self.links[rows] = observations, NO_LINK
        return serials


@kernel
def _follow(
    rows: NDArray,
    n_step: int,
    gamma: np.float32,
    links: NDArray,
    alive: NDArray,
    rewards: NDArray,
    terminated: NDArray,
) -> tuple[NDArray, NDArray, NDArray]:
    shape = alive.shape[1], len(rows)
    returns, discounts = np.zeros(shape, np.float32), np.ones(shape, np.float32)
    next_rows = np.empty(shape, np.int64)
    for agent, i in np.ndindex(shape):
        at = rows[i]
        for _ in range(n_step):
            if alive[at, agent] and links[at] != NO_LINK:
                returns[agent, i] += discounts[agent, i] * rewards[at, agent]
                discounts[agent, i] *= np.float32(0) if terminated[at, agent] else gamma
                at = links[at]
        next_rows[agent, i] = at
    return returns, discounts, next_rows
