"""The interface through which everything plays: many copies of one game, stepped together."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray

from collectgame.actions import ActionFormat, ActionSpace
from collectgame.forms import GameForms
from collectgame.layout import Grid, Layout
from collectgame.settings import UsageError

Mask = NDArray[np.bool_]
NOWHERE = (np.nan, np.nan)
"""The position of an agent that is not in the game. It is out of every channel's range."""


class Outcome(NamedTuple):
    """What one decision by every agent brought about.

    A game's `play` may leave out all but the rewards, and may give `[env]` for what is the same for
    all agents. `advance` fills in the rest.
    """

    rewards: NDArray[np.float32]
    """`[env, agent]`. An agent that sits out is paid too, for the last move that it made."""
    terminated: Any = False
    """`[env, agent]`: the agent's episode reached a true end."""
    truncated: Any = False
    """`[env, agent]`: the agent's episode was cut short."""
    finished: Any = None
    """`[env]`: no agent is left."""
    measures: Mapping[str, NDArray] = {}
    """One `[env, agent]` array for each of the game's `measures`."""
    infos: Mapping[str, NDArray] = {}
    """Any other numbers, each `[env, agent]`, with NaN where an agent reports none."""
    skipped: Mask | None = None
    """`[env]`: where the step only began a new episode, as in a Gymnasium `VectorEnv`."""


class Intervention(NamedTuple):
    """One thing taken out of the game, to see what that does to an agent."""

    entry: int | None
    """An index into the agent's flattened observation at which it showed. None if it was unseen."""
    changes: Mapping[str, NDArray]
    """The arrays of one environment's snapshot that differ without it."""


class BatchedGame(ABC):
    """`num_envs` copies of a game, held as arrays with a leading environment axis.

    A subclass sets `num_envs`, `agents` and the two kinds of space, and writes `restart`, `observe`
    and `play`. The rest is optional, and tells the algorithms and the explanations more.

    Observations are `[env, agent, ...]`. Where the agents' shapes differ, each is flattened and
    padded with zeros to the longest, and `own_part` undoes that. Discrete actions are
    `[env, agent]` integers. MultiDiscrete and Box actions are `[env, agent, entry]`, padded too.
    """

    num_envs: int
    agents: tuple[str, ...]
    observation_spaces: dict[str, Box]
    action_spaces: dict[str, ActionSpace]
    state_space: Box | None = None
    max_cycles: int | None = None
    """Decisions after which an episode is truncated. It may be changed at any time."""
    measures: tuple[str, ...] = ()
    """What the game counts at each step, beside the reward."""
    sides: Mapping[str, Sequence[str]] | None = None
    """The agents of each side, by the side's name. None says nothing about who opposes whom."""
    grid: Grid | None = None
    """The map, for a game whose `positions` are cells."""
    render_fps: int = 10

    name: str = "the game"
    version: int = 0
    """Rises with any change that could move learning results."""
    settings: dict[str, Any] = {}
    """JSON values that build this game again, with any file's content in place of its path."""
    usual_length: int | None = None
    """Of an episode, in decisions, where that is less than `max_cycles`."""
    independent_streams = False
    """Whether an episode is the same however many others are played beside it."""
    stepped_singly = False
    """Whether a step takes a call of Python for each environment."""
    resumable = False
    """Whether a snapshot holds all that changes, so that a run can go on within an episode."""
    measured: tuple[str, ...] | None = None
    """The agents along the last axis of the measures, if they are not `agents`."""

    rng: np.random.Generator
    """Draw all chance from it. It is set by `reset`."""
    last_outcome: Outcome
    """What `advance` last returned."""
    _started = False
    _ended: Mask | None = None
    _cycles: NDArray | int = 0

    @abstractmethod
    def restart(self, which: Mask) -> None:
        """Start a new episode in the environments marked in `which`, `[env]`."""

    @abstractmethod
    def observe(self) -> NDArray:
        """`[env, agent, ...]`. Observing draws no random numbers and changes nothing."""

    @abstractmethod
    def play(self, actions: NDArray) -> Outcome:
        """Play one decision everywhere. The actions are int64 within range, or finite float64."""

    def reset(self, seed: int | None = None, *, first: int = 0) -> NDArray:
        """Start an episode everywhere and return the observations.

        Environment `i` gets stream `first + i` of `seed`. Without a seed the streams run on.
        """
        if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
            raise UsageError(f"seed={seed!r} is not allowed. Use a whole number from 0 up.")
        seeds = None
        # Entropy is drawn here and not on construction, so that copies of a new game differ.
        if seed is not None or not self._started:
            drawn = np.random.SeedSequence(seed).generate_state(first + self.num_envs, np.uint64)
            seeds = drawn[first:].astype(np.uint64)
        self.start(seeds)
        self.restart(np.ones(self.num_envs, bool))
        return self.observe()

    def start(self, seeds: NDArray[np.uint64] | None) -> None:
        """The part of `reset` that comes before `restart`."""
        self._started, self._ended, self._cycles = True, None, 0
        if seeds is not None:
            self.rng = np.random.default_rng(seeds)
            self.seed(seeds)

    def seed(self, seeds: NDArray[np.uint64]) -> None:  # noqa: B027 (most games use `rng`)
        """Seed any random streams that the game keeps beside `rng`. `seeds` are `[env]`."""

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
        self.last_outcome = self._completed(self.play(self.action_format.checked(actions)))
        return self.last_outcome

    def advance_scripted(self) -> Outcome:
        """Like `advance`, with the game's own script playing for every agent.

        The tracking game overrides it, since its script acts several times in a decision.
        """
        self._require_start()
        if (actions := self.scripted_actions()) is None:
            raise UsageError(
                f"{self.name} has no scripted team. To offer one, give it a method "
                "`scripted_actions`, as docs/own-games.md describes."
            )
        if (legal := self.legal()) is not None:
            self.action_format.check_legal(self.action_format.checked(actions), legal, self.alive())
        return self.advance(actions)

    def abandon(self, which: Mask) -> None:
        """Forget the episodes `which`, which are about to be restarted before their end."""
        self._cycles = self._cycles * ~which
        if self._ended is not None:
            self._ended = self._ended & ~which[:, None]

    def alive(self) -> Mask:
        """`[env, agent]`: who acts next. The others' actions are ignored.

        An agent that is not alive, and has had neither flag raised, sits out and may return.
        """
        everyone = np.ones((self.num_envs, len(self.agents)), bool)
        return everyone if self._ended is None else ~self._ended

    def legal(self) -> Mask | None:
        """`[env, agent, action]`, if not all actions are allowed.

        The masks of a MultiDiscrete action's parts stand one after another.
        """
        return None

    def scripted_actions(self) -> ArrayLike | None:
        """What a team that follows a fixed rule would do now, in the form that `step` takes."""
        return None

    def state(self) -> NDArray:
        """`[env, ...]`: the whole world, for games that have a `state_space`."""
        raise UsageError(f"{self.name} has no global state.")

    def layout(self, agent: str) -> Layout:
        """What is known about the structure of `agent`'s observation and actions."""
        return Layout()

    def positions(self) -> NDArray | None:
        """`[env, agent, 2]`: where the agents stand, in the game's own units, if it knows.

        An agent that is away may stand `NOWHERE`.
        """
        return None

    def locate(self, agent: str, env: int = 0) -> dict[str, NDArray] | None:
        """The position of each entity in `agent`'s layout, seen or not, in the same order."""
        return None

    def frame(self, env: int = 0) -> NDArray[np.uint8]:
        """A picture of one environment, `[height, width, 3]`."""
        raise UsageError(f"{self.name} gives no picture. It needs a method `frame`.")

    def to_pixels(self, points: ArrayLike) -> NDArray | None:
        """Positions `[..., 2]` as `[..., (column, row)]` in a `frame`."""
        return None

    def text(self, env: int = 0) -> str:
        """One environment, drawn for a terminal."""
        raise UsageError(f"{self.name} cannot be drawn as text. Use render_mode='rgb_array'.")

    def snapshot(self) -> dict[str, NDArray] | None:
        """Copies of the arrays `[env, ...]` that hold the world, if the game can make them."""
        return None

    def restore(self, snapshot: Mapping[str, NDArray]) -> None:
        """Return to a snapshot taken from a game with the same settings and size."""
        raise UsageError(f"{self.name} cannot be restored from a snapshot.")

    def interventions(self, agent: str) -> Iterable[Intervention]:
        """Each thing that could be taken out of environment 0. It needs `snapshot` too."""
        return ()

    def stage(self, agents: Any = None, objects: Any = None, *, env: int = 0) -> None:
        """Put agents and objects on cells, for a game whose `grid` has regions."""
        raise UsageError(f"{self.name} cannot be staged.")

    def summarize(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        """The figures by which episodes are judged, each `[episode]`. Any may replace a return.

        `totals` holds "reward" and each measure, summed over an episode: `[episode, agent]`.
        """
        return {measure: totals[measure].sum(axis=1) for measure in self.measures}

    def close(self) -> None:  # noqa: B027 (only games that hold resources need it)
        """Release whatever the game holds."""

    @cached_property
    def forms(self) -> GameForms:
        """How observations and actions look to a program that plays one game by itself."""
        self._require_start()
        return GameForms.of_batched(
            self.observation_spaces, self.action_spaces, self.legal() is not None
        )

    @cached_property
    def action_format(self) -> ActionFormat:
        return ActionFormat(self.num_envs, {a: self.action_spaces[a] for a in self.agents})

    @property
    def action_shape(self) -> tuple[int, ...]:
        """The shape of the actions that `step` takes."""
        return self.action_format.shape

    def _require_start(self) -> None:
        if not self._started:
            raise UsageError("The game has not started. Call reset() first.")

    def _completed(self, outcome: Outcome) -> Outcome:
        """Apply `max_cycles`, and work out which games are over."""
        outcome = self._in_shape(outcome)
        terminated, truncated, finished = outcome[1:4]
        alive, own_roster = self.alive(), type(self).alive is not BatchedGame.alive
        earlier = np.zeros_like(alive) if own_roster else ~alive  # Its own may bring agents back.
        terminated, truncated = terminated & ~earlier, truncated & ~earlier
        self._cycles = cycles = self._cycles + np.ones(self.num_envs, np.int64)
        left = alive & ~(terminated | truncated)
        finished = ~left.any(1) if finished is None else finished
        if self.max_cycles is not None:
            finished = finished | (cycles >= self.max_cycles)
        truncated = truncated | (finished[:, None] & left)
        if own_roster:  # Only those whose turn would come next have a view to go on from.
            truncated &= alive | ~(finished & alive.any(1))[:, None]
        self._ended = (earlier | terminated | truncated) & ~finished[:, None]
        cycles[finished] = 0
        return outcome._replace(terminated=terminated, truncated=truncated, finished=finished)

    def _in_shape(self, outcome: Outcome) -> Outcome:
        """With new arrays of the right types and shapes, since a game may use its own again."""
        if not isinstance(outcome, Outcome):
            raise UsageError(f"`play` of {self.name} must return a collectgame.Outcome.")
        if missing := [name for name in self.measures if name not in outcome.measures]:
            raise UsageError(f"`play` of {self.name} gave no measure {missing[0]!r}.")
        shape = self.num_envs, len(self.agents)

        def each(name: str, given: ArrayLike, dtype: type) -> NDArray:
            values = np.asarray(given)
            if values.shape not in (shape, shape[:1], ()):
                raise UsageError(
                    f"`play` of {self.name} gave {name} of shape {values.shape}. Give "
                    f"[env, agent], which is {shape}, or [env]."
                )
            whole: NDArray = np.empty(shape, dtype)
            whole[...] = values[:, None] if values.ndim == 1 else values
            return whole

        finished = outcome.finished
        return Outcome(
            each("rewards", outcome.rewards, np.float32),
            each("terminated", outcome.terminated, bool),
            each("truncated", outcome.truncated, bool),
            None if finished is None else each("finished", finished, bool)[:, 0],
            {name: each(name, outcome.measures[name], float) for name in self.measures},
            {
                name: each(name, values, float)
                for name, values in {**outcome.measures, **outcome.infos}.items()
                if name not in self.measures
            },
            outcome.skipped,
        )
