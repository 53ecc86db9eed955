"""The interface through which everything plays: many copies of one game, stepped together."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike, NDArray

from collectgame.layout import Layout
from collectgame.settings import UsageError

Mask = NDArray[np.bool_]


class Outcome(NamedTuple):
    """What one decision by every agent brought about."""

    rewards: NDArray[np.float32]
    """`[env, agent]`"""
    terminated: Mask
    """`[env, agent]`: the agent's episode reached a true end."""
    truncated: Mask
    """`[env, agent]`: the agent's episode was cut short."""
    finished: Mask
    """`[env]`: no agent is left."""
    measures: dict[str, NDArray]
    """One `[env, agent]` array for each of the game's `measures`."""


class BatchedGame(ABC):
    """`num_envs` copies of a game, held as arrays with a leading environment axis.

    Observations are `[env, agent, ...]`. Where the agents' shapes differ, each is flattened and
    padded with zeros to the longest, and `own_part` undoes that. Actions are `[env, agent]`
    integers, or `[env, agent, size]` reals padded in the same way. Every returned array is new.
    """

    name: str
    version: int = 0
    """Rises with any change that could move learning results."""
    settings: dict[str, Any]
    """JSON values that build this game again, with any file's content in place of its path."""
    num_envs: int
    agents: tuple[str, ...]
    observation_spaces: dict[str, Box]
    action_spaces: dict[str, Discrete | Box]
    state_space: Box | None = None
    max_cycles: int | None = None
    """Decisions after which an episode is truncated. It may be changed at any time."""
    measures: tuple[str, ...] = ()
    """What the game counts at each step, beside the reward."""
    render_fps: int = 10

    _started = False

    def reset(self, seed: int | None = None, *, first: int = 0) -> NDArray:
        """Start an episode everywhere and return the observations.

        Environment `i` gets stream `first + i` of `seed`. Without a seed the streams run on.
        """
        if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
            raise UsageError(f"seed={seed!r} is not allowed. Use a whole number from 0 up.")
        # Entropy is drawn here and not on construction, so that copies of a new game differ.
        if seed is not None or not self._started:
            seeds = np.random.SeedSequence(seed).generate_state(first + self.num_envs, np.uint64)
            self._seed(seeds[first:].astype(np.uint64))
        self._started = True
        self.restart(np.ones(self.num_envs, bool))
        return self.observe()

    def step(self, actions: ArrayLike) -> tuple[NDArray, NDArray, Mask, Mask, dict[str, NDArray]]:
        """Play one decision everywhere, and restart the games that it finishes.

        Returns observations, rewards, terminated, truncated and info. The info holds the measures,
        "final_obs" (the observations before any restart) and "alive" (who acts next). Where no game
        finished, "final_obs" is the observations' own array: a copy would cost most of the speed.
        """
        outcome = self.advance(actions)
        observations = final = self.observe()
        if outcome.finished.any():
            self.restart(outcome.finished)
            observations = self.observe()
        info = {**outcome.measures, "final_obs": final, "alive": self.alive()}
        return observations, outcome.rewards, outcome.terminated, outcome.truncated, info

    def advance(self, actions: ArrayLike) -> Outcome:
        """The first half of `step`: play one decision, and leave finished games as they ended."""
        self._require_start()
        return self._advance(self._checked(actions))

    @abstractmethod
    def restart(self, which: Mask) -> None:
        """Start a new episode in the environments marked in `which`, `[env]`."""

    @abstractmethod
    def observe(self) -> NDArray:
        """`[env, agent, ...]`. Observing draws no random numbers and changes nothing."""

    @abstractmethod
    def frame(self, env: int = 0) -> NDArray[np.uint8]:
        """A picture of one environment, `[height, width, 3]`."""

    def text(self, env: int = 0) -> str:
        """One environment, drawn for a terminal."""
        raise UsageError(f"{self.name} cannot be drawn as text. Use render_mode='rgb_array'.")

    def alive(self) -> Mask:
        """`[env, agent]`: who acts next. The others' actions are ignored."""
        return np.ones((self.num_envs, len(self.agents)), bool)

    def state(self) -> NDArray:
        """`[env, ...]`: the whole world, for games that have a `state_space`."""
        raise UsageError(f"{self.name} has no global state.")

    def positions(self) -> NDArray | None:
        """`[env, agent, 2]`: where the agents stand, in the game's own units, if it knows."""
        return None

    def snapshot(self) -> dict[str, NDArray] | None:
        """A copy of everything that changes, random streams included, if the game can make one."""
        return None

    def restore(self, snapshot: Mapping[str, NDArray]) -> None:
        """Return to a snapshot taken from a game with the same settings and size."""
        raise UsageError(f"{self.name} cannot be restored from a snapshot.")

    @property
    def teams(self) -> tuple[int, ...]:
        """Each agent's side. Messages and shared weights stay within one."""
        return (0,) * len(self.agents)

    def layout(self, agent: str) -> Layout:
        """What is known about the structure of `agent`'s observation."""
        return Layout()

    def summarize(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        """The figures by which episodes are judged, each `[episode]`, "episode_return" first.

        `totals` holds "reward" and each measure, summed over an episode: `[episode, agent]`.
        """
        return {"episode_return": totals["reward"].sum(axis=1)} | {
            measure: totals[measure].sum(axis=1) for measure in self.measures
        }

    def close(self) -> None:  # noqa: B027 (only games that hold resources need it)
        """Release whatever the game holds."""

    @abstractmethod
    def _seed(self, seeds: NDArray[np.uint64]) -> None:
        """Give each environment its own stream."""

    @abstractmethod
    def _advance(self, actions: NDArray) -> Outcome:
        """Play checked actions: contiguous int64 within range, or finite float64."""

    @cached_property
    def action_shape(self) -> tuple[int, ...]:
        """The shape of the actions that `step` takes."""
        sizes = [space.low.size for space in self.action_spaces.values() if isinstance(space, Box)]
        return (self.num_envs, len(self.agents), *([max(sizes)] if sizes else []))

    @cached_property
    def _action_counts(self) -> NDArray | None:
        counts = [space.n for space in self.action_spaces.values() if isinstance(space, Discrete)]
        return np.array(counts, np.uint64) if counts else None

    def _require_start(self) -> None:
        if not self._started:
            raise UsageError("The game has not started. Call reset() first.")

    def _checked(self, given: ArrayLike) -> NDArray:
        """Kernels index by action without checking bounds, so nothing unchecked may reach them."""
        actions, counts = np.asarray(given), self._action_counts
        if actions.shape != self.action_shape:
            raise UsageError(
                f"The actions have shape {actions.shape}. Give one for every environment and "
                f"agent: shape {self.action_shape}."
            )
        if actions.dtype.kind not in ("iuf" if counts is None else "iu"):
            wanted = "numbers" if counts is None else "integers"
            raise UsageError(
                f"The actions are {actions.dtype}, such as {actions.item(0)!r}. Give {wanted}."
            )
        checked = np.ascontiguousarray(actions, np.float64 if counts is None else np.int64)
        # Read as unsigned, a negative action is a huge one.
        illegal = ~np.isfinite(checked) if counts is None else checked.view(np.uint64) >= counts
        if np.count_nonzero(illegal):
            env, agent = np.argwhere(illegal)[0][:2]
            wanted = "finite numbers" if counts is None else f"0 to {counts[agent] - 1}"
            raise UsageError(
                f"Action {actions[env, agent]} of {self.agents[agent]} is not allowed. "
                f"Use {wanted}."
            )
        return checked
