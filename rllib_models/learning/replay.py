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


class Rows(NamedTuple):
    """How games stand before a decision. All but the last two are `[..., agent, ...]`."""

    observations: NDArray
    """Packed."""
    alive: NDArray
    waiting: NDArray
    """Who sits out, and is still to be paid for its last move."""
    legal: NDArray
    """With no entries in a game without masks."""
    states: NDArray
    """With no entries if no mixer reads it."""
    contexts: NDArray
    """What the team remembers, as `context_of` gives it. With no entries if it has no memory."""

    def take(self, index: Any) -> "Rows":
        return Rows(*(array[index] for array in self))


class Transitions(NamedTuple):
    """Consecutive steps of one runner's games."""

    source: Hashable
    """Names the run of games. It changes when they are started afresh."""
    start: int
    """How many steps of that run came before."""
    rows: Rows
    """`[time + 1, env, ...]`, after any restart."""
    final_rows: Rows
    """`[finished, ...]`: the last of each episode that finished, in order of time and env."""
    actions: NDArray
    """`[time, env, agent]`, as are the next two."""
    rewards: NDArray
    terminated: NDArray
    finished: NDArray
    """`[time, env]`"""


class Sample(NamedTuple):
    """Each `[agent, batch]`. Observations are named by their row, for `Replay.observations`.

    Agents whose values are mixed have the same returns, discounts and next rows.
    """

    rows: NDArray
    """`[batch]`"""
    actions: NDArray
    returns: NDArray
    """The discounted rewards up to the bootstrap."""
    discounts: NDArray
    """Of the bootstrap: γ to the number of steps taken, or 0 after termination."""
    next_rows: NDArray
    alive: NDArray
    """Who acted. False too while it is not yet known what came of the action."""
    next_alive: NDArray
    """Who has a value at the bootstrap."""
    hops: NDArray
    """The steps from `rows` to `next_rows`."""
    sequences: NDArray | None = None
    """For a team with memory, the rows `[time, sequence]` that hold all the others. `rows` is
    then their beginning, flattened."""


class Replay:
    def __init__(self, capacity: int, example: Rows) -> None:
        """`example` is any one row, without a leading axis."""
        self.capacity, agents = capacity, len(example.alive)
        columns = Rows(*(np.zeros((capacity, *x.shape), x.dtype) for x in example))
        self.observations, self.alive, self.waiting, self.legal, *rest = columns
        self.states, self.contexts = rest
        self.legal[:] = True  # For the steps of a checkpoint that kept no masks.
        self.actions = np.zeros((capacity, agents), np.int64)
        self.rewards = np.zeros((capacity, agents), np.float32)
        self.terminated = np.zeros((capacity, agents), bool)
        # A link always points to a newer row, so its target is never overwritten first.
        self.links = np.full(capacity, NO_LINK)
        self.back_links = np.zeros(capacity, np.int64)
        """Each holds only while the row that it points to links back."""
        self.written = 0
        self.newest: dict[Hashable, tuple[int, NDArray]] = {}

    def add(self, steps: Transitions) -> None:
        start, serials = self.newest.get(steps.source, (None, None))
        oldest_after = self.written + steps.finished.size + steps.finished.sum() - self.capacity
        if serials is None or start != steps.start or serials.min() < oldest_after:
            serials = self._write(steps.rows.take(0))

        finals = 0
        for t, finished in enumerate(steps.finished):
            rows = serials % self.capacity
            self.actions[rows], self.rewards[rows] = steps.actions[t], steps.rewards[t]
            self.alive[rows], self.terminated[rows] = steps.rows.alive[t], steps.terminated[t]
            serials = self._write(steps.rows.take(t + 1))
            following = serials.copy()
            if count := finished.sum():
                last = steps.final_rows.take(slice(finals, finals + count))
                following[finished] = self._write(last)
                finals += count
            self.links[rows] = following % self.capacity
            self.back_links[self.links[rows]] = rows
        self.newest[steps.source] = (steps.start + len(steps.finished), serials)

    def sample(
        self, size: int, n_step: int, gamma: float, rng: np.random.Generator, groups: Any = None
    ) -> Sample:
        """Uniformly from the steps held. `groups`, `[agent]`, numbers those who share a return."""
        groups = np.arange(self.alive.shape[1]) if groups is None else groups
        return self.follow(self.random_rows(size, rng), n_step, gamma, groups)

    def random_rows(self, size: int, rng: np.random.Generator) -> NDArray:
        rows = rng.integers(min(self.written, self.capacity), size=size)
        while (unlinked := self.links[rows] == NO_LINK).any():
            rows[unlinked] = rng.integers(min(self.written, self.capacity), size=unlinked.sum())
        return rows

    def follow(
        self, rows: NDArray, n_step: int, gamma: float, groups: NDArray, reach: Any = None
    ) -> Sample:
        """What came of `rows`. Each return ends at the first chance after its `reach` in steps."""
        reach = np.full(len(rows), self.capacity) if reach is None else reach
        columns = self.links, self.alive, self.waiting, self.rewards, self.terminated
        followed = _follow(rows, reach, n_step, np.float32(gamma), groups, *columns)
        return Sample(rows, self.actions[rows].T, *followed)

    def before(self, rows: NDArray) -> NDArray:
        """The rows that led to these, or these themselves where none is held."""
        earlier = self.back_links[rows]
        return np.where(self.links[earlier] == rows, earlier, rows)

    def onwards(self, rows: NDArray, length: int) -> NDArray:
        """`[length, ...]`: `rows` and those that followed. One that nothing follows repeats."""
        path = [rows]
        for _ in range(length - 1):
            following = self.links[path[-1]]
            path.append(np.where(following == NO_LINK, path[-1], following))
        return np.array(path)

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

    def _write(self, given: Rows) -> NDArray:
        """Store `[count, ...]`, unlinked. Returns serial numbers, which never wrap."""
        serials = self.written + np.arange(len(given.alive))
        self.written += len(serials)
        rows = serials % self.capacity
        columns = self.observations, self.alive, self.waiting, self.legal
        for column, values in zip((*columns, self.states, self.contexts), given, strict=True):
            if values.size:
                column[rows] = values
        self.links[rows] = NO_LINK
        return serials


@kernel
def _follow(
    rows: NDArray,
    reach: NDArray,
    n_step: int,
    gamma: np.float32,
    groups: NDArray,
    links: NDArray,
    alive: NDArray,
    waiting: NDArray,
    rewards: NDArray,
    terminated: NDArray,
) -> tuple[NDArray, NDArray, NDArray, NDArray, NDArray, NDArray]:
    """A return runs over `n_step` of the group's own decisions, and through any wait between."""
    shape = alive.shape[1], len(rows)
    returns, discounts = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    next_rows, hops = np.empty(shape, np.int64), np.zeros(shape, np.int64)
    acted, valued = np.zeros(shape, np.bool_), np.zeros(shape, np.bool_)
    has_value = np.zeros(shape[0], np.bool_)
    for group in range(groups.max() + 1):
        members = np.flatnonzero(groups == group)
        for i, start in enumerate(rows):
            at, total, discount, decisions, acting = start, np.float32(0), np.float32(1), 0, False
            steps = 0
            for agent in members:
                next_rows[agent, i] = start
                acting |= alive[start, agent]
            while acting and decisions < n_step and links[at] != NO_LINK:
                last, at, steps = at, links[at], steps + 1
                anyone = waits = acting = False
                for agent in members:
                    total += discount * rewards[last, agent]
                    # It has a value if it acts next, or was cut short with this observation.
                    playing = alive[at, agent] or alive[last, agent] or waiting[last, agent]
                    has_value[agent] = playing and not (
                        terminated[last, agent] or waiting[at, agent]
                    )
                    anyone |= has_value[agent]
                    waits |= waiting[at, agent]
                    acting |= alive[at, agent]
                discount *= gamma
                if waits and not anyone:
                    acting = True
                    continue
                decisions, acting = decisions + 1, acting and anyone and steps < reach[i]
                for agent in members:
                    returns[agent, i], discounts[agent, i] = total, discount if anyone else 0
                    next_rows[agent, i], acted[agent, i] = at, alive[start, agent]
                    valued[agent, i], hops[agent, i] = has_value[agent], steps
    return returns, discounts, next_rows, acted, valued, hops
