"""Scoring a team on whole episodes."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt

from collectgame.batched import BatchedGame
from collectgame.settings import Settings, UsageError
from rllib_models.networks.blueprint import Blueprint
from rllib_models.play.actor import Actor
from rllib_models.play.loop import Episodes
from rllib_models.play.partners import MixedTeam, Partners
from rllib_models.play.team import Team

AT_ONCE = 250
ENTRIES_AT_ONCE = 2**28
"""Of all observations. Fewer games are played together if theirs would hold more."""


class EvaluationSettings(Settings):
    episodes: int = Field(ge=1, le=1_000_000)
    seed: NonNegativeInt
    epsilon: float = Field(ge=0, le=1)
    explore: bool

    @classmethod
    def of(cls, episodes: int, seed: int, epsilon: float, explore: bool) -> Self:
        values = {"episodes": episodes, "seed": seed, "epsilon": epsilon, "explore": explore}
        return cls.parse(values)


@dataclass(frozen=True)
class Evaluation:
    settings: EvaluationSettings
    figures: dict[str, NDArray]
    """Each `[episode]`: "episode_return", "episode_len", each side's return and the game's own.

    One that comes from the game's infos is NaN in an episode that did not report it.
    """

    def summary(self) -> dict[str, Any]:
        """The settings, and the mean and sample deviation of every figure."""
        summary = self.settings.model_dump()
        for name, every in self.figures.items():
            if not len(values := every[~np.isnan(every)]):
                continue
            summary[f"{name}_mean"] = float(values.mean())
            summary[f"{name}_std"] = float(values.std(ddof=1)) if len(values) > 1 else 0.0
        return summary


class Players(Protocol):
    """Whatever plays: a `Team`, a team with partners, or a yardstick."""

    blueprint: Blueprint

    def make_games(self, num_envs: int) -> BatchedGame: ...

    def make_actor(self, num_envs: int, seed: Any) -> Actor: ...


def batches(
    team: Players, episodes: int, seed: int = 0, epsilon: float = 0.0, explore: bool = False
) -> Iterator[Episodes]:
    """`episodes` fresh episodes, a batch at a time. Episode i starts alike for every team."""
    EvaluationSettings.of(episodes, seed, epsilon, explore)
    if explore and not team.blueprint.head.is_policy:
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
    *,
    partners: Partners | None = None,
) -> Evaluation:
    """Score `team` on fresh episodes.

    `explore` samples a PPO team's actions. `overrides` is as for `Team.under`. `on_progress` is
    told how many episodes are done. `partners` gives agents, by name or pattern, to other teams or
    to "random".
    """
    if not isinstance(team, Team):
        raise UsageError(f"{team!r:.60} is not a team. Open it with rllib_models.load first.")
    settings, team = EvaluationSettings.of(episodes, seed, epsilon, explore), team.under(overrides)
    players: Players = MixedTeam(team, partners, epsilon, explore) if partners else team
    figures = play_through(batches(players, episodes, seed, epsilon, explore), on_progress)
    return Evaluation(settings, figures)


def play_through(
    played: Iterable[Episodes], on_progress: Callable[[int], None] | None = None
) -> dict[str, NDArray]:
    """The figures of all the batches' episodes, each `[episode]`."""
    parts, done = list[dict[str, NDArray]](), 0
    for batch in played:
        for turn in batch:
            if on_progress:
                on_progress(done + int((~turn.playing).sum()))
        parts.append(batch.figures)
        done += batch.game.num_envs
    if on_progress:
        on_progress(done)
    names = {name: None for part in parts for name in part if name != "agent_returns"}
    return {
        name: np.concatenate([part.get(name, part["episode_len"] * np.nan) for part in parts])
        for name in names
    }
