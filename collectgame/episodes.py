"""Adding steps up into episodes."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from collectgame.batched import BatchedGame, Mask, Outcome
from collectgame.sides import members

MOST_INFOS = 32
"""A game that names its infos after things that come and go would have no end of them."""


class EpisodeTally:
    """The running totals of the episode in progress in each environment."""

    def __init__(self, game: BatchedGame) -> None:
        self.totals = blank_totals(game, game.num_envs)
        self.lengths = np.zeros(game.num_envs, np.int64)
        self._infos: dict[str, NDArray] = {}
        """`[(last, sum), env, agent]`, and NaN where nothing has been reported."""

    def add(self, game: BatchedGame, outcome: Outcome) -> dict[str, NDArray]:
        """Count one step. Returns the figures of the episodes that it finished, if any.

        They are those of `figures_of`, "episode_len", "agent_returns" `[episode, agent]`, and for
        each info its last value and its sum, which are NaN in an episode that never reported it.
        """
        self.lengths += 1 if outcome.skipped is None else ~outcome.skipped
        self.totals["reward"] += outcome.rewards
        for name, values in outcome.measures.items():
            self.totals[name] += values
        for name, values in outcome.infos.items():
            self._add_info(name, values)
        finished = outcome.finished
        if not finished.any():
            return {}
        totals = {name: total[finished] for name, total in self.totals.items()}
        figures = figures_of(game, totals)
        figures |= {"episode_len": self.lengths[finished], "agent_returns": totals["reward"]}
        for total in (self.lengths, *self.totals.values()):
            total[finished] = 0
        return figures | {k: x for k, x in self._take_infos(finished).items() if k not in figures}

    def _add_info(self, name: str, values: NDArray) -> None:
        if name not in self._infos and len(self._infos) < MOST_INFOS:
            self._infos[name] = np.full((2, *values.shape), np.nan)
        if name in self._infos:
            (last, total), given = self._infos[name], np.isfinite(values)
            last[given] = values[given]
            total[given] = np.nan_to_num(total[given]) + values[given]

    def _take_infos(self, finished: Mask) -> dict[str, NDArray]:
        """Each the mean over the agents that reported it."""
        figures = {}
        for name, held in self._infos.items():
            reported = (~np.isnan(ended := held[:, finished])).sum(-1)
            means = np.nansum(ended, -1) / np.where(reported, reported, np.nan)
            figures[name], figures[f"{name}_sum"] = means
            held[:, finished] = np.nan
        return figures


def blank_totals(game: BatchedGame, episodes: int) -> dict[str, NDArray]:
    measured = episodes, len(game.measured or game.agents)
    measures = {name: np.zeros(measured) for name in game.measures}
    return {"reward": np.zeros((episodes, len(game.agents)))} | measures


def figures_of(game: BatchedGame, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
    """The returns and the game's own summary, each `[episode]`, from totals `[episode, agent]`.

    A sum over opponents would mean nothing, so "episode_return" is that of the first side.
    """
    sides = members(game.sides, game.agents)
    returns = {f"{side}_return": totals["reward"][:, own].sum(1) for side, own in sides.items()}
    first = {"episode_return": next(iter(returns.values()))}
    return first | (returns if len(sides) > 1 else {}) | game.summarize(totals)
