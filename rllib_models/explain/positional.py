"""Positional attention beside where agents go and what they saw: the paper's Figures 5 to 8."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rllib_models.explain.backgrounds import layouts
from rllib_models.explain.costs import HISTORY_TEAM_BYTES
from rllib_models.explain.places import is_centred, places
from rllib_models.explain.ranks import rank_correlation
from rllib_models.explain.skipping import NotApplicable
from rllib_models.networks.eda3 import EDA3
from rllib_models.play.evaluation import batches
from rllib_models.play.loop import Episodes
from rllib_models.play.team import Team, heatmaps


@dataclass(frozen=True)
class Territories:
    agents: tuple[str, ...]
    episodes: int
    walls: NDArray
    """`[row, column]`"""
    visits: NDArray
    """`[agent, row, column]`: steps that ended on each cell."""
    collected: NDArray | None
    """`[agent, row, column]`: objects taken there, in a game that has any."""
    positional: list[NDArray] | None
    """For each agent, `[head, row, col]`, if the encoder is eDA3."""
    correlation: NDArray | None
    """`[agent]`, in the relative view: rank correlation of attention with visits, over patches."""


@dataclass(frozen=True)
class Experience:
    agents: tuple[str, ...]
    positional: list[NDArray]
    """For each agent, `[head, row, col]`."""
    counts: list[NDArray]
    """For each agent, `[row, column, channel]`: how often the entry was not 0 in training."""
    channels: tuple[str, ...]


@dataclass(frozen=True)
class Development:
    agents: tuple[str, ...]
    steps: list[int]
    """How long each checkpoint had trained."""
    positional: list[NDArray]
    """For each agent, `[checkpoint, head, row, col]`."""


def positional_attention(team: Team, visits_of: Team | None = None) -> list[NDArray]:
    """For each agent, `[head, row, col]`. It does not depend on what the agent sees.

    That of a centred agent depends on its place, and is averaged as `places` does it.
    """
    policies = team.network.policies
    if not team.blueprint.encoder_is(EDA3) or any(len(policy.shape) != 3 for policy in policies):
        raise NotApplicable("It needs eDA3's positional attention over a grid.")
    if is_centred(team):
        return list(places(team, visits_of).overall())
    blanks = ((policy, np.zeros((1, *policy.shape), np.float32)) for policy in policies)
    return [heatmaps(policy, blank)["positional"].weights[0] for policy, blank in blanks]


def territories(
    team: Team,
    episodes: int = 1000,
    seed: int = 0,
    epsilon: float = 0.0,
    explore: bool = False,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Territories:
    """Figures 5 and 6: where each collector walks and collects."""
    with closing(team.make_games(1)) as game:
        grid, layout = game.grid, game.layout(team.agents[0])
    if grid is None:
        raise NotApplicable("The game has no map to walk and collect on.")
    if not episodes:
        raise NotApplicable("It takes long for a team of this size. Give --episodes to run it.")
    visits, collected = np.zeros((2, len(team.agents), *grid.walls.shape), np.int64)

    def count(batch: Episodes, counted: NDArray) -> None:
        """Where the agents marked in `counted`, `[env, agent]`, ended their last step."""
        if batch.outcome is not None and (cells := batch.game.positions()) is not None:
            counted = counted & np.isfinite(cells).all(-1)  # The game may give some no position.
            where = (counted.nonzero()[1], *cells[counted].astype(int).T)
            np.add.at(visits, where, 1)
            if grid.collected:
                np.add.at(
                    collected, where, batch.outcome.measures[grid.collected][counted].astype(int)
                )

    done = 0
    for batch in batches(team, episodes, seed, epsilon, explore):
        acted = batch.alive
        for step, (_, playing) in enumerate(batch):
            # A game that ends before the others starts again at once, so its last step is missed.
            count(batch, acted & playing[:, None])
            acted = batch.alive & playing[:, None]
            share = max(1 - playing.mean(), step / (batch.game.max_cycles or np.inf))
            on_progress((done + share * len(playing)) / episodes)
        count(batch, acted)
        done += len(acted)

    grids = all(len(agent.shape) == 3 for agent in team.blueprint.agents)
    positional = positional_attention(team) if grids and team.blueprint.encoder_is(EDA3) else None
    correlation = None
    whole_map = all(agent.shape[:2] == grid.walls.shape for agent in team.blueprint.agents)
    if positional and whole_map and not (layout.follows_agent or is_centred(team)):
        tokens = team.network.policies[0].encoder.tokens
        assert tokens
        walked = [np.bincount(tokens.owner[..., 0].ravel(), own.ravel()) for own in visits]
        attended = [heads.mean(0).ravel() for heads in positional]
        correlation = rank_correlation(np.array(attended), np.array(walked))
    taken = collected if grid.collected else None
    return Territories(team.agents, episodes, grid.walls, visits, taken, positional, correlation)


def experience(team: Team) -> Experience:
    """Figures 7 and 8: what each agent observed in training, channel by channel."""
    positional = positional_attention(team)
    if not any(counts.any() for counts in team.observation_counts.values()):
        raise NotApplicable("The team's file holds no observation counts from training.")
    counts = [team.observation_counts[agent] for agent in team.agents]
    numbered = tuple(f"channel {index}" for index in range(max(c.shape[-1] for c in counts)))
    return Experience(team.agents, positional, counts, layouts(team)[0].channels or numbered)


def development(team: Team) -> Development:
    """Positional attention from checkpoint to checkpoint."""
    last = positional_attention(team)
    if sum(x.nbytes for x in team.network.parameters()) > HISTORY_TEAM_BYTES:
        raise NotApplicable("The team is too large to open all its earlier teams at once.")
    history = team.history()
    if len(history) < 2:
        raise NotApplicable("No earlier teams lie beside this one. Give the run's own folder.")
    maps = [*(positional_attention(earlier, team) for earlier in history[:-1]), last]
    steps = [earlier.description.steps_trained or 0 for earlier in history]
    return Development(team.agents, steps, [np.stack(own) for own in zip(*maps, strict=True)])
