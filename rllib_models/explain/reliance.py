"""How much a receiver depends on the hidden messages h, and on the observations o beside them.

The gate's σ cannot say: the sign of h is arbitrary, and the projection can rescale o.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from rllib_models.explain.costs import ENTRIES_AT_ONCE, affordable
from rllib_models.explain.decisions import Decisions, over_episodes
from rllib_models.explain.intervals import Interval
from rllib_models.explain.messages import (
    NO_MESSAGES,
    PARTS,
    arrivals,
    differ,
    draw_donors,
    messages_in,
    replace_messages,
    senders,
    where_it_could_count,
)
from rllib_models.explain.probe import compare, usual_temperature
from rllib_models.explain.skipping import NotApplicable
from rllib_models.play.team import Team

FEWEST_TRIALS = 3
"""For each receiver."""


def gates(team: Team, decisions: Decisions) -> dict[str, Interval]:
    """Each receiver's σ, the weight of the hidden message. That of the observation is 1 − σ."""
    if "gate" not in decisions.traces:
        raise NotApplicable("The team has no gate." if team.network.link else NO_MESSAGES)
    sigma = np.where(decisions.alive, decisions.traces["gate"], np.nan).T
    return {a: over_episodes(x, decisions.episode) for a, x in zip(team.agents, sigma, strict=True)}


def reliance(
    team: Team,
    decisions: Decisions,
    most: int = 800,
    seed: int = 0,
    temperature: float | None = None,
) -> dict[str, dict[str, Interval]]:
    """For each receiver, the change in p when only "hidden", or only "observation", is replaced.

    That part of every other agent's message comes from another decision, in up to `most` decisions
    for each receiver. An agent alone, as in the relay, has its own replaced. The estimate is NaN
    where nothing arrived or the replacement was always the same as the original.
    """
    if "observation" not in decisions.traces:
        raise NotApplicable("It needs a channel that sends observations beside hidden messages.")
    rng, count = np.random.default_rng(seed), len(team.agents)
    temperature = temperature or usual_temperature(team, decisions)
    arrived = arrivals(team, decisions) if count > 1 else senders(team, decisions)[:, None]
    arrived = where_it_could_count(team, arrived)
    most = min(most, max(FEWEST_TRIALS, affordable(team) // (4 * len(PARTS) * count)))
    size = max(1, ENTRIES_AT_ONCE // decisions.observations[0].size)
    # All receivers' trials share the batches, since a small batch costs as much as a large one.
    each = [rng.permutation(np.flatnonzero(arrived[:, r].any(1)))[:most] for r in range(count)]
    rows, receivers = np.concatenate(each), np.repeat(range(count), list(map(len, each)))
    changes = np.concatenate(
        [
            _changes(team, decisions, rows[some], receivers[some], arrived, temperature, rng)
            for some in (slice(first, first + size) for first in range(0, len(rows), size))
        ],
        1,
    )
    episode = decisions.episode[rows]
    return {
        agent: {
            part: over_episodes(x[receivers == index], episode[receivers == index])
            for part, x in zip(PARTS, changes, strict=True)
        }
        for index, agent in enumerate(team.agents)
    }


def _changes(
    team: Team,
    decisions: Decisions,
    rows: NDArray,
    receivers: NDArray,
    arrived: NDArray,
    temperature: float,
    rng: np.random.Generator,
) -> NDArray:
    """`[part, row]`"""
    actor, replaced = team.make_actor(1), arrived[rows, receivers]
    steps, memory = decisions.inputs(rows)
    donors = draw_donors(senders(team, decisions), len(rows), rng, rows)
    real, other = (messages_in(decisions.traces, x) for x in (rows[:, None], donors))
    changes = np.full((len(PARTS), len(rows)), np.nan)
    for change, part in zip(changes, PARTS.values(), strict=True):
        mixed = real | {part: other[part]}
        preferences = actor.forward(replace_messages(steps, replaced, mixed), memory).preferences
        tested = (differ(real, mixed) & replaced).any(1)
        for receiver in np.unique(receivers[tested]).tolist():
            own = np.flatnonzero(tested & (receivers == receiver))
            before = torch.from_numpy(decisions.preferences[receiver][rows[own]])
            after = preferences[receiver][own, None]
            change[own] = compare(team.network.policies[receiver], before, after, temperature)[0]
    return changes
