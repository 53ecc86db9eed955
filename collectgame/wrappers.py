"""A batched game that changes one thing about another."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from collectgame.batched import BatchedGame, Mask, Outcome

_FORWARDED = """
    name version settings num_envs agents observation_spaces action_spaces state_space max_cycles
    measures sides grid render_fps usual_length independent_streams stepped_singly forms
    alive legal state positions frame text to_pixels locate stage snapshot interventions layout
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
        self.game.restart(which)

    def observe(self) -> NDArray:
        return self.game.observe()

    def play(self, actions: NDArray) -> Outcome:
        return self.game.advance(actions)

    def restore(self, snapshot: Any) -> None:
        self.game.restore(snapshot)

    def _completed(self, outcome: Outcome) -> Outcome:
        """The game within has applied `max_cycles`, and knows who is left."""
        return self._in_shape(outcome)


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
