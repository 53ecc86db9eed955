"""Playing whole episodes, and scoring a team on them."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt

from collectgame.batched import BatchedGame, Mask, Outcome
from collectgame.episodes import EpisodeTally
from collectgame.settings import Settings, UsageError
from rllib_models.actor import Actor, Decision
from rllib_models.team import Team

AT_ONCE = 250
ENTRIES_AT_ONCE = 2**28
"""Of all observations. Fewer games are played together if theirs would hold more."""
LONGEST_EPISODE = 100_000
"""Without a limit of the game's own, a policy that never finishes would play for ever."""
NEVER_ENDS = (
    f"An episode has not ended after {LONGEST_EPISODE:,} steps. Give the game a limit, such as "
    "env_config.max_cycles or env_config.max_episode_steps."
)


class Turn(NamedTuple):
    decision: Decision
    playing: Mask
    """`[env]`: where the first episode is still going. The rest is to be ignored."""


class Episodes:
    """One episode in each of a batch of games.

    Iterating yields each turn before it is played, so the game still stands as the team saw it.
    Every game gives exactly one episode: taking the first n to finish would favour short ones.
    """

    def __init__(
        self, game: BatchedGame, actor: Actor, epsilon: float = 0.0, sample: bool = False
    ) -> None:
        """`game` has just been reset."""
        self.game, self.actor, self.epsilon, self.sample = game, actor, epsilon, sample
        self.outcome: Outcome | None = None
        """Of the turn before the one just yielded; of the last turn, after the loop."""
        self.figures: dict[str, NDArray] = {}
        """Each `[env]`, as `EpisodeTally` gives them. Complete after the loop."""

    def __iter__(self) -> Iterator[Turn]:
        game, actor = self.game, self.actor
        tally, playing = EpisodeTally(game), np.ones(game.num_envs, bool)
        while playing.any():
            if game.max_cycles is None and tally.lengths.max() >= LONGEST_EPISODE:
                raise UsageError(NEVER_ENDS)
            observations, alive = game.observe(), game.alive()
            counted = alive & playing[:, None]
            self._require_finite("observation", observations, counted, tally)
            steps = actor.steps(observations, alive, game.positions())
            decision = actor.decide(steps, self.epsilon, self.sample)
            totals = [own.numpy().sum(-1) for own in decision.thought.preferences]
            self._require_finite("network's output", np.stack(totals, 1), counted, tally)
            yield Turn(decision, playing)
            self.outcome = game.advance(decision.actions)
            self._require_finite("reward", self.outcome.rewards, counted, tally)
            finished = self.outcome.finished
            for name, values in tally.add(game, self.outcome).items():
                column = self.figures.setdefault(name, np.zeros((len(playing), *values.shape[1:])))
                column[finished & playing] = values[playing[finished]]
            playing = playing & ~finished
            if finished.any() and playing.any():
                game.restart(finished)
                actor.restart(finished)

    def _require_finite(
        self, what: str, values: NDArray, counted: Mask, tally: EpisodeTally
    ) -> None:
        """`values` are `[env, agent, ...]`. An action chosen on a NaN would look like any other."""
        if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
            return
        for env, agent in np.argwhere(counted & ~finite.reshape(*counted.shape, -1).all(-1))[:1]:
            whose = f"The {what} of {self.game.agents[agent]}"
            raise not_finite(whose, self.game.name, tally.lengths[env])


def not_finite(what: str, game: str, steps: int) -> UsageError:
    return UsageError(
        f"{what} is NaN or infinite after {steps:,} steps of an episode of {game}, so no score "
        "can be given. Mend the cause, and evaluate again."
    )


class Terms(Settings):
    episodes: int = Field(ge=1, le=1_000_000)
    seed: NonNegativeInt
    epsilon: float = Field(ge=0, le=1)
    explore: bool


@dataclass(frozen=True)
class Evaluation:
    terms: Terms
    figures: dict[str, NDArray]
    """Each `[episode]`: "episode_return", "episode_len" and the game's own."""

    def summary(self) -> dict[str, Any]:
        """The terms, and the mean and sample deviation of every figure."""
        summary = self.terms.model_dump()
        for name, values in self.figures.items():
            summary[f"{name}_mean"] = float(values.mean())
            summary[f"{name}_std"] = float(values.std(ddof=1)) if len(values) > 1 else 0.0
        return summary


def batches(
    team: Team, episodes: int, seed: int = 0, epsilon: float = 0.0, explore: bool = False
) -> Iterator[Episodes]:
    """`episodes` fresh episodes, a batch at a time. Episode i starts alike for every team."""
    Terms.parse({"episodes": episodes, "seed": seed, "epsilon": epsilon, "explore": explore})
    if explore and team.blueprint.head.kind != "ppo":
        raise UsageError("A Q-learning team has no policy to sample from. Explore with epsilon.")
    entries = sum(math.prod(agent.shape) for agent in team.blueprint.agents)
    size = min(AT_ONCE, max(1, ENTRIES_AT_ONCE // entries))
    for first in range(0, episodes, size):
        game = team.make_games(min(size, episodes - first))
        try:
            game.reset(seed, first=first)
            yield Episodes(game, team.make_actor(game.num_envs, [seed, first]), epsilon, explore)
        finally:
            game.close()


def evaluate(
    team: Team,
    episodes: int = 100,
    seed: int = 0,
    epsilon: float = 0.0,
    explore: bool = False,
    overrides: Mapping[str, Any] | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> Evaluation:
    """Score `team` on fresh episodes.

    `explore` samples a PPO team's actions. `overrides` is as for `Team.under`. `on_progress` is
    told how many episodes are done.
    """
    if not isinstance(team, Team):
        raise UsageError(f"{team!r:.60} is not a team. Open it with rllib_models.load first.")
    parts: list[dict[str, NDArray]] = []
    for batch in batches(team.under(overrides), episodes, seed, epsilon, explore):
        done = sum(len(part["episode_len"]) for part in parts)
        for turn in batch:
            if on_progress:
                on_progress(done + int((~turn.playing).sum()))
        parts.append(batch.figures)
    if on_progress:
        on_progress(episodes)
    names = [name for name in parts[0] if name != "agent_returns"]
    figures = {name: np.concatenate([part[name] for part in parts]) for name in names}
    return Evaluation(
        Terms(episodes=episodes, seed=seed, epsilon=epsilon, explore=explore), figures
    )
