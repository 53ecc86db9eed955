"""A user's batched game, held to the interface, under the name by which it is built again."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.typing import NDArray

from collectgame.adapters.spaces import Bounds, in_one_type, usable_masks
from collectgame.batched import BatchedGame, Mask, Outcome
from collectgame.settings import UsageError, located
from collectgame.sides import resolve
from collectgame.wrappers import GameWrapper


class CheckedGame(GameWrapper):
    """Every array that it returns is a copy, so the game within may write to its own again."""

    def __init__(self, game: BatchedGame, name: str, settings: Mapping[str, Any]) -> None:
        super().__init__(game)
        self.name = game.name = name
        self.settings = dict(settings)
        for attribute in ("num_envs", "agents", "observation_spaces", "action_spaces"):
            if not hasattr(game, attribute):
                raise UsageError(f"{name} must set self.{attribute}.")
        self.agents, self.measures = tuple(game.agents), tuple(game.measures)
        _check_spaces(name, game)
        with located(name):
            self.sides = resolve(game.sides, self.agents) if game.sides else None
        self.observation_spaces = in_one_type({a: game.observation_spaces[a] for a in self.agents})
        self._bounds = Bounds(name, self.observation_spaces)
        self._shape = game.num_envs, len(self.agents)
        self._over = np.zeros(game.num_envs, bool)

    def restart(self, which: Mask) -> None:
        super().restart(which)
        self._over = self._over & ~which

    def play(self, actions: NDArray) -> Outcome:
        outcome = self.game.advance(actions)
        self._over = outcome.finished
        return outcome

    def advance_scripted(self) -> Outcome:
        self.last_outcome = outcome = self.game.advance_scripted()
        self._over = outcome.finished
        return outcome

    def observe(self) -> NDArray:
        seen = self._shaped("observe", self.game.observe(), self._bounds.shape)
        observations = self._bounds.cast(seen)
        if self._bounds.watching:
            self._bounds.check(observations, self.alive())
        return observations

    def alive(self) -> Mask:
        return self._shaped("alive", self.game.alive(), ()).astype(bool)

    def legal(self) -> Mask | None:
        if (given := self.game.legal()) is None:
            return None
        legal = self._shaped("legal", given, (self.action_format.mask_size,)).astype(bool)
        parts = dict(zip(self.agents, self.action_format.parts, strict=True))
        return usable_masks(self.name, parts, legal, self.alive() & ~self._over[:, None])

    def state(self) -> NDArray:
        return np.array(self.game.state(), np.float32)

    def snapshot(self) -> dict[str, NDArray] | None:
        snapshot = self.game.snapshot()
        return snapshot and {name: np.array(values) for name, values in snapshot.items()}

    def _shaped(self, method: str, given: Any, rest: tuple[int, ...]) -> NDArray:
        if (values := np.asarray(given)).shape != (wanted := self._shape + rest):
            raise UsageError(
                f"`{method}` of {self.name} gave shape {values.shape}. By its spaces it must give "
                f"[env, agent, ...], which is {wanted}."
            )
        return values


def _check_spaces(name: str, game: BatchedGame) -> None:
    agents = list(game.agents)
    if not (agents and all(isinstance(a, str) for a in agents) and len(set(agents)) == len(agents)):
        raise UsageError(f"The agents of {name} are {agents!r:.80}. Give each a name, as text.")
    for agent in agents:
        seen, moves = game.observation_spaces.get(agent), game.action_spaces.get(agent)
        if not isinstance(seen, Box):
            raise UsageError(
                f"{agent} of {name} observes {seen!s:.200}. A batched game needs a Box."
            )
        if not isinstance(moves, Discrete | MultiDiscrete | Box) or np.any(
            getattr(moves, "start", 0)
        ):
            raise UsageError(
                f"{agent} of {name} acts in {moves!s:.200}. A batched game needs a Box, or a "
                "Discrete or MultiDiscrete that counts from 0."
            )
    if len({type(game.action_spaces[agent]) for agent in agents}) > 1:
        raise UsageError(f"The agents of {name} need action spaces of one kind.")
