"""The one stepping loop: an actor in a batch of games, for training, scores and explanations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectgame.batched import BatchedGame, Mask, Outcome
from collectgame.episodes import EpisodeTally
from collectgame.settings import UsageError
from rllib_models.networks.channel import Steps
from rllib_models.play.actor import Actor, Decision

LONGEST_EPISODE = 100_000
"""Without a limit of the game's own, a policy that never finishes would play for ever."""
NEVER_ENDS = (
    f"An episode has not ended after {LONGEST_EPISODE:,} steps. Give the game a limit, such as "
    "env_config.max_cycles or env_config.max_episode_steps."
)


class Play:
    """A step is `decide`, `advance` and `restart`. Callers record what they need in between."""

    def __init__(self, game: BatchedGame, actor: Actor) -> None:
        """`game` has just been reset."""
        self.game, self.actor, self.tally = game, actor, EpisodeTally(game)
        self.look()

    def look(self) -> None:
        self.observations, self.alive = self.game.observe(), self.game.alive()
        self.legal = self.game.legal()

    def inputs(self) -> Steps:
        return self.actor.steps(self.observations, self.alive, self._positions(), self.legal)

    def decide(self, epsilon: float, sample: bool) -> Decision:
        return self.actor.decide(self.inputs(), epsilon, sample)

    def advance(self, decision: Decision) -> tuple[Outcome, dict[str, NDArray]]:
        """Also returns the figures of the episodes that it ends, whose games stay as they ended."""
        outcome = self.game.advance(decision.actions)
        self.look()
        if outcome.skipped is not None:
            self.actor.episode_step[outcome.skipped] = 0
        return outcome, self.tally.add(self.game, outcome)

    def restart(self, finished: Mask) -> None:
        if finished.any():
            self.game.restart(finished)
            self.actor.episode_step[finished] = 0
            self.look()

    def _positions(self) -> NDArray | None:
        return self.game.positions() if self.actor.network.link else None


class Turn(NamedTuple):
    decision: Decision
    playing: Mask
    """`[env]`: where the first episode is still going. The rest is to be ignored."""


class Episodes(Play):
    """One episode in each of a batch of games.

    Iterating yields each turn before it is played, so the game still stands as the team saw it.
    Every game gives exactly one episode: taking the first n to finish would favour short ones.
    """

    def __init__(
        self, game: BatchedGame, actor: Actor, epsilon: float = 0.0, sample: bool = False
    ) -> None:
        super().__init__(game, actor)
        self.epsilon, self.sample = epsilon, sample
        self.outcome: Outcome | None = None
        """Of the turn before the one just yielded; of the last turn, after the loop."""
        self.figures: dict[str, NDArray] = {}
        """Each `[env]`, as `EpisodeTally` gives them. Complete after the loop."""

    def __iter__(self) -> Iterator[Turn]:
        playing = np.ones(self.game.num_envs, bool)
        while playing.any():
            lengths, counted = self.tally.lengths.copy(), self.alive & playing[:, None]
            if self.game.max_cycles is None and lengths.max() >= LONGEST_EPISODE:
                raise UsageError(NEVER_ENDS)
            self._require_finite("observation", self.observations, counted, lengths)
            decision = self.decide(self.epsilon, self.sample)
            totals = np.stack([own.sum(-1) for own in decision.preferences], 1)
            self._require_finite("network's output", totals, counted, lengths)
            yield Turn(decision, playing)
            everyone = np.broadcast_to(playing[:, None], counted.shape)
            self.outcome, figures = self.advance(decision)
            self._require_finite("reward", self.outcome.rewards, everyone, lengths)
            finished = self.outcome.finished
            for name, values in figures.items():
                blank = np.full((len(playing), *values.shape[1:]), np.nan)
                column = self.figures.setdefault(name, blank)
                column[finished & playing] = values[playing[finished]]
            if (playing := playing & ~finished).any():
                self.restart(finished)

    def _require_finite(self, what: str, values: NDArray, counted: Mask, lengths: NDArray) -> None:
        """`values` are `[env, agent, ...]`. An action chosen on a NaN would look like any other."""
        if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
            return
        for env, agent in np.argwhere(counted & ~finite.reshape(*counted.shape, -1).all(-1))[:1]:
            raise not_finite(
                f"The {what} of {self.game.agents[agent]}", self.game.name, lengths[env]
            )


def not_finite(what: str, game: str, steps: int) -> UsageError:
    return UsageError(
        f"{what} is NaN or infinite after {steps:,} steps of an episode of {game}, so no score "
        "can be given. Mend the cause, and evaluate again."
    )
