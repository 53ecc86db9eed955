"""How much to play and to score, so that a page takes about a minute and little memory.

The budget is in steps and not in seconds, so that a seed gives the same scores everywhere.
"""

import math
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple, TypeVar

import numpy as np

from collectgame.settings import UsageError
from rllib_models.explain.backgrounds import layouts
from rllib_models.explain.costs import (
    KEPT_BYTES,
    OBSERVED_BYTES,
    WORK,
    affordable,
    decision_bytes,
    plain_work,
    probing_work,
)
from rllib_models.explain.decisions import Decisions
from rllib_models.explain.probe import Probe
from rllib_models.explain.skipping import NotApplicable
from rllib_models.explain.verdicts import FEWEST_FOR_NONE
from rllib_models.machine import format_bytes
from rllib_models.networks.promises import declares
from rllib_models.play.evaluation import AT_ONCE, evaluate
from rllib_models.play.team import Team

LONGEST_PAIRED = 500
"""In decisions. A batch costs as much as its longest episode, however few it holds."""
LONGEST_WHOLE = 1000
"""In decisions. Episodes of unequal lengths are not cut for the sake of the few longest."""
SHORTEST_PAIRED = 25
"""In decisions. Less of an episode says too little about the messages."""
CHANNELS = 7
"""The levels of noise and dropout that are played side by side, the intact channel among them."""
FEWEST_EPISODES, FEWEST_PROBED = 3, 6
MOST_KEPT = 4000
"""Decisions, over all episodes."""
FEWEST_HAMPERED = 8
"""Episodes for each handicap. A large team has fewer agents tested, and not fewer of these."""
LONGEST_OPENING, SHORTEST_OPENING, FEWEST_OPENINGS = 100, 10, 8
FEWEST_WHOLE, ENOUGH_WHOLE = 20, 60
"""Episodes for the content of messages. If the fewest do not fit whole, only openings are read."""
STRETCH = 3
"""An analysis may take this many times its usual steps of the game, to see whole episodes."""
MOST_SENDERS = 8
"""Whose messages are probed."""

T = TypeVar("T")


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
        kept, paired = _kept(team, episodes), _pairable(team, episodes, KEPT_BYTES)
        return Budget(episodes, kept, paired, episodes, max(probed, 4 * episodes))

    batched, length = _is_batched(team), _usual_length(team, seed)
    sampling, pairing = (20_000, 11_500) if batched else (2_000, 1_000)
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
    # A pass with replaced messages holds several copies of its decisions.
    paired = _pairable(team, paired, KEPT_BYTES // 8)
    return Budget(sampled, _kept(team, sampled), paired, walked, probed, cut)


def probed_within(team: Team, decisions: Decisions, most: int, work: float = 3 * WORK) -> int:
    """How many of `most` decisions can be probed for `work`, with one agent each.

    Every token that holds something is removed in turn, so the cost is known only after playing.
    """
    some = decisions.take(np.linspace(0, len(decisions.alive) - 1, 4).astype(int))
    occupied = Probe(team, 0, some, layouts(team)[0], 1.0).occupied.sum(1).mean()
    return min(most, max(FEWEST_PROBED, int(work / probing_work(team, occupied))))


class ImportanceBudget(NamedTuple):
    episodes: int
    """Under each handicap."""
    cut: int | None
    """The decisions after which they end."""
    agents: int
    """That are hampered."""
    together: int
    """Agents whose episodes are played in one batch."""


def importance_budget(team: Team, episodes: int | None, length: int) -> ImportanceBudget:
    """For episodes of up to `length` decisions. `episodes` are played whole, for every agent."""
    count, batched, cut = len(team.agents), _is_batched(team), None
    # A sender is also muted and shuffled, and shuffling takes two passes.
    agents, each = count, 4 if team.network.link else 1
    fitting = OBSERVED_BYTES // decision_bytes(team)
    if episodes is None:
        steps = most = min(2 * affordable(team), 240_000)
        if not batched:
            # The time of a game's own step is unknown, but mostly grows with its agents. Shuffling
            # takes only one.
            played = 1 + min(each, 3) * count
            most = min(most, STRETCH * 16_000 // count * (1 + each * count) // played)
            steps = min(steps, max(16_000 // count, 3000))
        for wanted in (FEWEST_HAMPERED, FEWEST_FOR_NONE):
            if (needed := wanted * length * (1 + each * count)) <= most:
                steps = max(steps, needed)
        share = steps // (1 + each * count)
        longest = length if length <= LONGEST_WHOLE else LONGEST_PAIRED
        limit = min(longest, max(share // FEWEST_HAMPERED, SHORTEST_PAIRED))
        cut, length = limit if limit < length else None, min(limit, length)
        episodes = min(max(share // length, FEWEST_HAMPERED), 100)
        agents = min(count, (steps // (episodes * length) - 1) // each)
    episodes = min(episodes, fitting // (1 + each))
    if agents < 1 or episodes < 2:
        raise NotApplicable(
            "The team is too large to play again for each agent. To test one, use "
            "`rllib evaluate --partner AGENT=random`. That also mutes the agent, so the return "
            "lost is that of its actions and its messages together."
        )
    # Each game that is stepped by itself is an object of unknown size.
    together = (min(fitting, 2000 if batched else 320) // episodes - 1) // each
    return ImportanceBudget(episodes, cut, agents, max(together, 1))


def opening_budget(team: Team, episodes: int | None, seed: int) -> tuple[int, int]:
    """How many episodes to record for the content of messages, and the most decisions of each."""
    batched, length = _is_batched(team), _usual_length(team, seed)
    steps = most = fitting = KEPT_BYTES // decision_bytes(team)
    if episodes is None:
        usual = 6000 if batched else 2000
        most = min(fitting, affordable(team) // 16, STRETCH * usual)
        steps = min(most, usual)
    whole = episodes or min(max(steps // length, ENOUGH_WHOLE), most // length, 100)
    if (episodes or whole >= FEWEST_WHOLE) and length <= min(LONGEST_PAIRED, most // whole):
        # Some episodes last longer than usual.
        return whole, min(fitting // whole, 2 * most // whole, LONGEST_WHOLE)
    # Something that stays the same through an episode is seen only once in each, so many short
    # openings teach a probe more than a few long ones.
    decisions = min(LONGEST_OPENING, max(steps // (episodes or 60), SHORTEST_OPENING))
    count = min(episodes or 100, steps // min(decisions, length), fitting // decisions)
    if count < min(episodes or FEWEST_OPENINGS, FEWEST_OPENINGS):
        raise NotApplicable("The team is too large to keep enough of its messages for a probe.")
    return count, decisions


def use_budget(team: Team, episodes: int, decisions: int, trials: int) -> tuple[int, int]:
    """On how many openings to test the use of a variable, and how many of `trials` to make."""
    openings = min(affordable(team) // 2, 80_000) // decisions
    fewest = FEWEST_OPENINGS if decisions > LONGEST_OPENING else 2 * FEWEST_OPENINGS
    episodes = min(episodes, max(openings // max(trials, 1), fewest))
    return episodes, max(1, openings // episodes)


def spread_over(items: Sequence[T], most: int) -> list[T]:
    """Up to `most` of `items`, evenly spaced so that every side has some."""
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _is_batched(team: Team) -> bool:
    with closing(team.make_games(1)) as game:
        return not game.stepped_singly


def _usual_length(team: Team, seed: int) -> int:
    """Of an episode, in decisions: what the game says, or else that of one episode."""
    with closing(team.make_games(1)) as game:
        said = min(filter(None, (game.max_cycles, game.usual_length)), default=None)
    return said or int(evaluate(team, 1, seed).figures["episode_len"][0])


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
    # The analyses copy some of what is kept, so a third of the room is left free where it can be.
    most = min(2 * fitting // 3, passes)
    return max(1, min(MOST_KEPT // max(episodes, 40), most // episodes))


def _teams_side_by_side(team: Team) -> int:
    """One for each channel, and under shuffling one for each receiver."""
    return CHANNELS + len(team.agents)


def _pairable(team: Team, episodes: int, room: int) -> int:
    """As many of `episodes` as fit in `room` bytes side by side, or 0 if that gives no interval."""
    fitting = room // (_teams_side_by_side(team) * decision_bytes(team))
    return min(episodes, fitting) if fitting >= 2 else 0
