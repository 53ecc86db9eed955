"""A runner's games, which run on from one fragment to the next, and what is counted in them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectgame.batched import BatchedGame, Mask, Outcome
from rllib_models.learning.packing import Packer, count_nonzero
from rllib_models.learning.state import restore, state_of, to_plain
from rllib_models.play.actor import Actor, Decision
from rllib_models.play.loop import Play


class Fragment(NamedTuple):
    """What a runner brings back."""

    experience: Any
    """What the learner's `record` returned; None from evaluation."""
    steps: int
    decisions: NDArray
    """`[agent]`: how often each acted."""
    episodes: list[dict[str, NDArray]]
    """The figures of those that finished, as `EpisodeTally` gives them."""
    counts: NDArray | int = 0
    """`[agent, entry]`: how often each entry of the observations was not 0."""

    def env_steps(self) -> int:
        return self.steps

    def agent_steps(self) -> int:
        return int(self.decisions.sum())


class Recording(Play):
    def __init__(self, game: BatchedGame, actor: Actor, seed: int) -> None:
        game.reset(seed)
        super().__init__(game, actor)
        self.packer, self.source, self.played = Packer(game), seed, 0
        self.waiting = np.zeros_like(self.alive)
        """`[env, agent]`: who has acted in this episode, has not ended, and sits out for now."""
        self._comes_back = np.zeros(len(game.agents), bool)
        """Who has ever returned from sitting out. Some games drop the dead without a flag."""
        self._begin_fragment()

    def advance(self, decision: Decision) -> tuple[Outcome, dict[str, NDArray]]:
        self._decisions += self.alive.sum(0)
        count_nonzero(self._counts, self.observations.reshape(*self.alive.shape, -1), self.alive)
        acted = self.alive
        outcome, figures = super().advance(decision)
        if not (acted.all() and self.alive.all()):
            going_on = (acted | self.waiting) & ~(outcome.terminated | outcome.truncated)
            self._comes_back |= (self.waiting & self.alive).any(0)
            # An episode that is cut short takes nothing from those who would have had another turn.
            cut = outcome.truncated.any(1, keepdims=True) & self._comes_back
            left = going_on & outcome.finished[:, None]
            self.waiting = going_on & ~self.alive & ~(left & ~cut)
            outcome = outcome._replace(
                terminated=outcome.terminated | left & ~cut,
                truncated=outcome.truncated | left & cut,
            )
        self.played += 1
        self._episodes += [figures] if figures else []
        return outcome, figures

    def restart(self, finished: Mask) -> None:
        if finished.any():
            super().restart(finished)
            self.waiting = self.waiting & ~finished[:, None]

    def state(self) -> NDArray:
        """`[env, entry]`: the global state, with no entries if nothing reads it."""
        size, count = self.actor.blueprint.head.state_size, self.game.num_envs
        held = self.game.state() if size else np.zeros((count, 0))
        return held.astype(np.float32).reshape(count, size)

    def fragment(self, experience: Any) -> Fragment:
        steps = (self.played - self._first) * self.game.num_envs
        fragment = Fragment(experience, steps, self._decisions, self._episodes, self._counts)
        self._begin_fragment()
        return fragment

    def get_state(self) -> dict[str, Any] | None:
        """None for a game that cannot be restored: its episodes start afresh."""
        if not self.game.resumable or (snapshot := self.game.snapshot()) is None:
            return None
        return {
            "game": to_plain(snapshot),
            "actor": state_of(self.actor, ("memory", "episode_step", "explorer", "channel")),
            "tally": state_of(self.tally, ("totals", "lengths")),
            "own": state_of(self, ("source", "played")),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.game.restore(to_plain(state["game"]))
        for name, part in {"actor": self.actor, "tally": self.tally, "own": self}.items():
            restore(part, state[name])
        self.look()
        self._begin_fragment()

    def _begin_fragment(self) -> None:
        agents, self._first = len(self.game.agents), self.played
        self._decisions = np.zeros(agents, np.int64)
        self._counts = np.zeros((agents, self.observations[0, 0].size), np.int32)
        self._episodes: list[dict[str, NDArray]] = []
