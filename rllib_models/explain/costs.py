"""What a pass and a decision of a team cost, and how much an explanation may spend.

Work is counted from sizes and never timed, so that a seed gives the same scores everywhere. One
unit takes roughly a nanosecond of one core.
"""

import math

from rllib_models.networks.blueprint import Blueprint
from rllib_models.networks.team import Policy
from rllib_models.team import Team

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
SMALL_TEAM_WORK = 500_000
"""Up to this work for a step, a talker's decision is made again with its whole team."""


def step_work(blueprint: Blueprint) -> int:
    """One step of the whole team in one game."""
    count, entries = len(blueprint.agents), _entries(blueprint)
    work, first = count * (entries + 5000), blueprint.agents[0]
    if blueprint.encoder == "eda3" and len(first.shape) == 3:
        work += 100 * count * math.prod(first.shape[:2]) // first.encoder_config["patch_size"] ** 2
    if (tarmac := blueprint.tarmac) and tarmac.message != "none":
        # Every receiver projects every sender's whole observation.
        work += count * entries * (8 + count * (tarmac.key_size + tarmac.value_size) // 30)
    return work


def affordable(blueprint: Blueprint) -> int:
    """The steps of the whole team that one analysis may make."""
    return WORK // step_work(blueprint)


def decision_bytes(blueprint: Blueprint) -> int:
    """About what `Decisions` holds for one. Observations are nearly all of a large one."""
    # Our grids have a byte an entry. What a talker sends, remembers and adds as noise has four.
    size = 1 if len(blueprint.agents[0].shape) == 3 else 4
    if (tarmac := blueprint.tarmac) and tarmac.message != "none":
        size += 4 * (2 + tarmac.delay + bool(tarmac.noise))
    return len(blueprint.agents) * _entries(blueprint) * size


def probes_alone(blueprint: Blueprint) -> bool:
    """Whether one agent's decision is made again without a pass of its whole team."""
    if blueprint.tarmac:
        return step_work(blueprint) > SMALL_TEAM_WORK
    return blueprint.core is None


def plain_work(policy: Policy) -> int:
    """One observation through the encoder in plain torch, as heatmaps and gradients need it."""
    tokens = policy.encoder.tokens
    return 8 * math.prod(policy.shape) + 1500 * (len(tokens) if tokens else 10)


def batch_size(policy: Policy, most: int) -> int:
    """How many observations, from 1 to `most`, one pass may take."""
    return max(1, min(most, PLAIN_WORK_AT_ONCE // plain_work(policy)))


def probing_work(team: Team, occupied: float) -> float:
    """Scoring one decision of one agent, in which `occupied` tokens hold something."""
    blueprint, policy = team.blueprint, team.network.policies[0]
    edited = 3 * _entries(blueprint) + 400 * occupied
    edited += 0 if probes_alone(blueprint) else step_work(blueprint) / 2
    # Occlusion removes each token, and the curves have up to 600 distinct points.
    variants = occupied + min(8 * occupied, 600)
    interventions = min(occupied, 64) * len(blueprint.agents) * _entries(blueprint)
    return variants * edited + 50 * plain_work(policy) + interventions


def _entries(blueprint: Blueprint) -> int:
    return max(math.prod(agent.shape) for agent in blueprint.agents)
