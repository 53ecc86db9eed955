"""What a pass and a decision of a team cost, and how much an explanation may spend.

Work is counted from sizes and never timed, so that a seed gives the same scores everywhere. One
unit takes roughly a nanosecond of one core.
"""

import math

from rllib_models.networks.policy import Policy
from rllib_models.play.team import Team

WORK = 10**10
"""For one analysis."""
KEPT_BYTES, STORY_BYTES, OBSERVED_BYTES = 480 * 10**6, 128 * 10**6, 128 * 10**6
"""For the decisions that are sampled, those of the player, and one batch of edited games."""
HISTORY_TEAM_BYTES = 128 * 10**6
"""For the weights of each of the earlier teams, which are opened together."""
ENTRIES_AT_ONCE = 2**21
"""Edited observations are passed in batches of about this many numbers."""
FLAGS_AT_ONCE = 2**25
"""The same for the flags that say which tokens are removed."""
PLAIN_WORK_AT_ONCE = 5 * 10**8
"""A plain pass holds about a byte for every three units of its work."""


def step_work(team: Team) -> int:
    """One step of the whole team in one game."""
    count, first, link = len(team.agents), team.network.policies[0], team.network.link
    work = count * (_entries(team) + 5000)
    if first.encoder.tokens and len(first.shape) == 3:
        work += 100 * count * len(first.encoder.tokens)
    if link:  # Every receiver weighs every sender's whole observation.
        work += count * link.observation_size * (8 + count * link.channel.message_size // 30)
    return work


def affordable(team: Team) -> int:
    """The steps of the whole team that one analysis may make."""
    return WORK // step_work(team)


def decision_bytes(team: Team) -> int:
    """About what `Decisions` holds for one. Observations are nearly all of a large one."""
    # Our grids have a byte an entry. What a talker sends, remembers and adds as noise has four.
    size = 1 if len(team.blueprint.agents[0].shape) == 3 else 4
    if (link := team.network.link) and link.observation_size:
        size += 4 * (1 + link.latency + bool(link.conditions.noise))
    return len(team.agents) * _entries(team) * size


def plain_work(policy: Policy) -> int:
    """One observation through the encoder in plain torch, as heatmaps and gradients need it."""
    tokens = policy.encoder.tokens
    return 8 * math.prod(policy.shape) + 1500 * (len(tokens) if tokens else 10)


def batch_size(policy: Policy, most: int) -> int:
    """How many observations, from 1 to `most`, one pass may take."""
    return max(1, min(most, PLAIN_WORK_AT_ONCE // plain_work(policy)))


def probing_work(team: Team, occupied: float) -> float:
    """Scoring one decision of one agent, in which `occupied` tokens hold something."""
    edited = 3 * _entries(team) + 400 * occupied
    edited += 0 if team.network.responds() else step_work(team) / 2
    # Occlusion removes each token, and the curves have up to 600 distinct points.
    variants = occupied + min(8 * occupied, 600)
    interventions = min(occupied, 64) * len(team.agents) * _entries(team)
    return variants * edited + 50 * plain_work(team.network.policies[0]) + interventions


def _entries(team: Team) -> int:
    return max(math.prod(agent.shape) for agent in team.blueprint.agents)
