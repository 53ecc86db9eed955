"""Adding steps up into episodes."""

import numpy as np
from numpy.typing import NDArray

from collectgame.batched import BatchedGame, Outcome


class EpisodeTally:
    """The running totals of the episode in progress in each environment."""

    def __init__(self, game: BatchedGame) -> None:
        shape = (game.num_envs, len(game.agents))
        self.totals = {name: np.zeros(shape) for name in ("reward", *game.measures)}
        self.lengths = np.zeros(game.num_envs, np.int64)

    def add(self, game: BatchedGame, outcome: Outcome) -> dict[str, NDArray]:
        """Count one step. Returns the figures of the episodes that it finished, if any.

        They are the game's own summary, "episode_len", and "agent_returns" `[episode, agent]`.
        """
        self.lengths += 1
        for name, values in {"reward": outcome.rewards, **outcome.measures}.items():
            self.totals[name] += values
        finished = outcome.finished
        if not finished.any():
            return {}
        totals = {name: total[finished] for name, total in self.totals.items()}
        figures = game.summarize(totals)
        figures |= {"episode_len": self.lengths[finished], "agent_returns": totals["reward"]}
        for total in (self.lengths, *self.totals.values()):
            total[finished] = 0
        return figures
