"""How much to play and to score, so that a page takes about a minute and little memory.

The budget is in steps and not in seconds, so that a seed gives the same scores everywhere.
"""

import math
from contextlib import closing
from typing import NamedTuple

import numpy as np

from collectgame.settings import UsageError
from rllib_models.explain.backgrounds import layouts
from rllib_models.explain.costs import (
    KEPT_BYTES,
    WORK,
    affordable,
    decision_bytes,
    plain_work,
    probing_work,
)
from rllib_models.explain.decisions import Decisions
from rllib_models.explain.probe import Probe
from rllib_models.machine import format_bytes
from rllib_models.networks.promises import declares
from rllib_models.play.evaluation import AT_ONCE, evaluate
from rllib_models.play.team import Team

LONGEST_PAIRED = 500
"""In decisions. A batch costs as much as its longest episode, however few it holds."""
SHORTEST_PAIRED = 25
"""In decisions. Less of an episode says too little about the messages."""
CHANNELS = 7
"""The levels of noise and dropout that are played side by side, the intact channel among them."""
FEWEST_EPISODES, FEWEST_PROBED = 3, 6
MOST_KEPT = 4000
"""Decisions, over all episodes."""


class Budget(NamedTuple):
    sampled: int
    """Episodes to draw decisions from."""
    kept: int
    """Decisions to keep from each."""
    paired: int
    """Episodes under each channel. 0 where the team is too large."""
    walked: int
    """Episodes for the territories. 0 where the team is too large."""
    probed: int
    """Decisions to score for faithfulness."""
    cut: int | None = None
    """The decisions after which the paired episodes end."""


def budget(team: Team, episodes: int | None, seed: int) -> Budget:
    """`episodes`, if given, are played whole in every analysis."""
    first, link = team.network.policies[0], team.network.link
    # A talker's decision is made again with its whole team, and a grid has many tokens to remove.
    probed = 400 if first.core and len(first.shape) == 3 else 800
    if episodes:
        kept, paired = _kept(team, episodes), _pairable(team, episodes)
        return Budget(episodes, kept, paired, episodes, max(probed, 4 * episodes))

    with closing(team.make_games(1)) as game:
        batched = not game.stepped_singly
        length = min(filter(None, (game.max_cycles, game.usual_length)), default=None)
    sampling, pairing = (20_000, 11_500) if batched else (2_000, 1_000)
    length = length or int(evaluate(team, 1, seed).figures["episode_len"][0])
    cut = LONGEST_PAIRED if batched and length > LONGEST_PAIRED else None
    quick = first.encoder.tokens and first.encoder.rows_per_sample == 1 and not first.core
    walking = 200_000 if quick and declares(first.encoder, "reads_packed") else 20_000
    # TarMAC sends whole observations, so a large one costs more than everything else in a pass.
    bulk = max(1, math.ceil(link.observation_size / 600)) if link else 1
    sampling, walking = (steps // math.isqrt(2 * bulk) for steps in (sampling, walking))

    # What follows lowers the figures only for teams and maps that are larger than the paper's.
    steps = affordable(team)
    sampled = min(max(sampling // length, 4), 100, max(steps // length, FEWEST_EPISODES))
    paired = min(max(pairing // bulk // (cut or length), 3), 100)
    if (each := 3 * steps // _teams_side_by_side(team)) < paired * (cut or length):
        paired = max(each // (cut or length), FEWEST_EPISODES)
        if each // paired < (cut or length):
            cut = each // paired if batched else None
            paired = paired if cut and cut >= SHORTEST_PAIRED else 0
    walked = min(max(walking // length, 8), 1000, steps // length)
    if (fitting := KEPT_BYTES // decision_bytes(team)) < AT_ONCE:
        walked = min(walked, fitting)
    return Budget(sampled, _kept(team, sampled), _pairable(team, paired), walked, probed, cut)


def probed_within(team: Team, decisions: Decisions, most: int, work: float = 3 * WORK) -> int:
    """How many of `most` decisions can be probed for `work`, with one agent each.

    Every token that holds something is removed in turn, so the cost is known only after playing.
    """
    some = decisions.take(np.linspace(0, len(decisions.alive) - 1, 4).astype(int))
    occupied = Probe(team, 0, some, layouts(team)[0], 1.0).occupied.sum(1).mean()
    return min(most, max(FEWEST_PROBED, int(work / probing_work(team, occupied))))


def _kept(team: Team, episodes: int) -> int:
    """For each episode."""
    fitting = KEPT_BYTES // decision_bytes(team)
    if fitting < episodes > FEWEST_EPISODES:
        raise UsageError(
            f"episodes: one decision of this team takes "
            f"{format_bytes(decision_bytes(team))} to keep, so {episodes} episodes are "
            f"too many. Use at most {max(fitting, FEWEST_EPISODES)}."
        )
    # Class attention makes a pass for every agent in every decision.
    passes = int(WORK / 2 / sum(map(plain_work, team.network.policies)))
    return max(1, min(MOST_KEPT // max(episodes, 40), min(fitting, passes) // episodes))


def _teams_side_by_side(team: Team) -> int:
    """One for each channel, and under shuffling one for each receiver."""
    return CHANNELS + len(team.agents)


def _pairable(team: Team, episodes: int) -> int:
    """As many of `episodes` as fit in memory side by side, or 0 if that gives no interval."""
    fitting = KEPT_BYTES // (_teams_side_by_side(team) * decision_bytes(team))
    return min(episodes, fitting) if fitting >= 2 else 0
