"""A batched game that changes one thing about another."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from collectgame.batched import BatchedGame, Mask, Outcome

_FORWARDED = """
    name version settings num_envs agents observation_spaces action_spaces state_space max_cycles
    measures measured sides grid render_fps usual_length independent_streams stepped_singly
    legal state positions frame text to_pixels locate stage snapshot interventions layout
    summarize close
""".split()  # noqa: SIM905


class GameWrapper(BatchedGame):
    """Is `game` in every way that a subclass does not override.

    To change the rewards, override `play`, and return `super().play(actions)._replace(...)`.
    """

    def __init__(self, game: BatchedGame) -> None:
        self.game = game

    def start(self, seeds: NDArray[np.uint64] | None) -> None:
        super().start(seeds)
        self.game.start(seeds)

    def restart(self, which: Mask) -> None:
        self.game.abandon(which)
        self.game.restart(which)

    def abandon(self, which: Mask) -> None:
        super().abandon(which)
        self.game.abandon(which)

    def alive(self) -> Mask:
        alive = self.game.alive()
        return alive if self._ended is None else alive & ~self._ended

    def observe(self) -> NDArray:
        return self.game.observe()

    def play(self, actions: NDArray) -> Outcome:
        return self.game.advance(actions)

    def scripted_actions(self) -> ArrayLike | None:
        """The inner game's, unless the wrapper's actions are others than those that it knows."""
        same = dict(self.action_spaces) == dict(self.game.action_spaces)
        return self.game.scripted_actions() if same else None

    def restore(self, snapshot: Any) -> None:
        self.game.restore(snapshot)

    def _completed(self, outcome: Outcome) -> Outcome:
        """What the game within has ended stays ended, and a wrapper may end more."""
        inner = self.game.last_outcome
        if outcome is inner and self._ended is None:
            return outcome
        own = self._in_shape(outcome._replace(measures={**inner.measures, **outcome.measures}))
        finished = inner.finished if own.finished is None else own.finished | inner.finished
        terminated = own.terminated | inner.terminated & ~own.truncated
        truncated = (own.truncated | inner.truncated) & ~terminated
        added = (terminated | truncated) & ~(inner.terminated | inner.truncated)
        if added.any() or self._ended is not None:
            self._ended = added if self._ended is None else added | self._ended
            finished = finished | self._ended.any(1) & ~self.alive().any(1)
            self._ended &= ~finished[:, None]
        truncated |= (finished & ~inner.finished)[:, None] & self.alive() & ~terminated
        skipped = inner.skipped if own.skipped is None else own.skipped
        return own._replace(
            terminated=terminated, truncated=truncated, finished=finished, skipped=skipped
        )


class _Forwarded:
    """Reads the inner game's attribute, until the wrapper is given one of its own."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, wrapper: GameWrapper | None, owner: type) -> Any:
        return self if wrapper is None else getattr(wrapper.game, self.name)


class _Shared(_Forwarded):
    """Setting it on the wrapper sets it on the inner game, which is what acts on it."""

    def __set__(self, wrapper: GameWrapper, value: Any) -> None:
        setattr(wrapper.game, self.name, value)


for _name in _FORWARDED:
    setattr(GameWrapper, _name, (_Shared if _name == "max_cycles" else _Forwarded)(_name))
