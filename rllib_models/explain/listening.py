"""Whether a receiver acts on a message: hold all else, and put another message in its place."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rllib_models.explain.costs import ENTRIES_AT_ONCE, affordable
from rllib_models.explain.decisions import Arrays, Decisions, over_episodes
from rllib_models.explain.intervals import Interval
from rllib_models.explain.messages import (
    arrivals,
    differ,
    draw_donors,
    link_of,
    messages_in,
    replace_messages,
    senders,
    where_it_could_count,
)
from rllib_models.explain.probe import compare, usual_temperature
from rllib_models.explain.skipping import NotApplicable
from rllib_models.explain.verdicts import Verdict, side
from rllib_models.play.team import Team

REPLACEMENTS = 8
FEWEST_DECISIONS = 16
NOTICEABLE_CHANGE = 0.01
"""The least change in p that counts as listening. Even untrained receivers change a little."""


@dataclass(frozen=True)
class Listening:
    agents: tuple[str, ...]
    episode: NDArray
    """`[decision]`"""
    values: Arrays
    """Each `[decision, receiver, sender]`, and NaN where no other agent's message was changed.

    "attention" is the weight on the sender, "change" the total variation in p when its message is
    replaced, "flips" the share of replacements that change the action, and "influence" is in nats.
    A gate that has a σ for each sender adds it as "gate".
    """

    @cached_property
    def scores(self) -> dict[str, Interval]:
        """Over all pairs."""
        episode = self.episode.repeat(len(self.agents) ** 2)
        return {name: over_episodes(x.ravel(), episode) for name, x in self.values.items()}

    @cached_property
    def pairs(self) -> dict[tuple[int, int], dict[str, Interval]]:
        """By (receiver, sender)."""
        heard = np.argwhere(~np.isnan(self.values["change"]).all(0)).tolist()
        return {
            (r, s): {
                name: over_episodes(x[:, r, s], self.episode) for name, x in self.values.items()
            }
            for r, s in heard
        }

    def strongest_pairs(self, most: int) -> dict[tuple[int, int], dict[str, Interval]]:
        """The `most` pairs with the greatest change, in the order of `pairs`."""
        ranked = sorted(self.pairs, key=lambda pair: -self.pairs[pair]["change"][0])
        return {pair: self.pairs[pair] for pair in sorted(ranked[:most])}

    @property
    def verdict(self) -> Verdict:
        change, flips = self.scores["change"], self.scores["flips"]
        reason = (
            f"Replacing a message moves {change:z.1%} of a receiver's action probability, and "
            f"changes {flips.estimate:.1%} of its actions."
        )
        overall = side(change, NOTICEABLE_CHANGE)
        if overall == "above":
            return Verdict("good", "Receivers listen", reason)
        # In a large team, the mean over all pairs hides the few that count.
        changes, among = self.values["change"], len(self.pairs)
        each = (over_episodes(changes[:, r, s], self.episode, among) for r, s in self.pairs)
        if count := sum(side(pair, NOTICEABLE_CHANGE) == "above" for pair in each):
            return Verdict("mixed", f"Receivers listen in {count} of {among} pairs", reason)
        if overall == "below":
            return Verdict("bad", "Receivers hardly listen", reason)
        return Verdict("unknown", "Receivers are not shown to listen", reason)

    def summary(self) -> dict[str, Any]:
        pairs = [
            {"receiver": self.agents[r], "sender": self.agents[s], **scores}
            for (r, s), scores in self.pairs.items()
        ]
        return {"verdict": self.verdict, **self.scores, "pairs": pairs}


def listening(
    team: Team,
    decisions: Decisions,
    most: int = 400,
    seed: int = 0,
    temperature: float | None = None,
) -> Listening:
    """Replace each sender's message in up to `most` decisions by others that it really sent.

    A team that is too large for that gets fewer decisions, and in each only some senders, in turn.
    """
    link_of(team)
    rng, count = np.random.default_rng(seed), len(team.agents)
    temperature = temperature or usual_temperature(team, decisions)
    trials = affordable(team) // REPLACEMENTS
    most = min(most, max(FEWEST_DECISIONS, trials // count))
    rows = np.sort(rng.permutation(len(decisions.alive))[:most])
    each = min(count, max(1, trials // len(rows)))
    turn = each * np.arange(len(rows))[:, None]
    tried = (np.arange(count) - turn) % count < each  # [row, sender]
    arrived = where_it_could_count(team, arrivals(team, decisions)[rows])
    size = max(1, ENTRIES_AT_ONCE // (REPLACEMENTS * decisions.observations[0].size))
    parts = (slice(first, first + size) for first in range(0, len(rows), size))
    found = [_replace_each(team, decisions, rows[x], tried[x], temperature, rng) for x in parts]
    scores = np.concatenate(found, 1)
    if not (tested := arrived & ~np.isnan(scores[0])).any():
        raise NotApplicable("Each sender always sent the same, so replacing it would test nothing.")
    weights = decisions.traces.get("listening")
    named = {} if weights is None else {"attention": weights[rows].mean(1)}
    if "pair_gate" in decisions.traces:
        named["gate"] = decisions.traces["pair_gate"][rows]
    named |= dict(zip(("change", "flips", "influence"), scores, strict=True))
    values = {name: np.where(tested, x, np.nan) for name, x in named.items()}
    return Listening(team.agents, decisions.episode[rows], values)


def _replace_each(
    team: Team,
    decisions: Decisions,
    rows: NDArray,
    tried: NDArray,
    temperature: float,
    rng: np.random.Generator,
) -> NDArray:
    """`[(change, flips, influence), row, receiver, sender]`, where `tried` `[row, sender]`.

    It is NaN elsewhere, and where every replacement was the same as the original.
    """
    count, repeated = len(team.agents), rows.repeat(REPLACEMENTS)
    scores, actor = np.zeros((3, len(rows), count, count)), team.make_actor(1)
    steps, memory = decisions.inputs(repeated)
    donors = draw_donors(senders(team, decisions), len(repeated), rng, repeated)
    real, others = (messages_in(decisions.traces, x) for x in (repeated[:, None], donors))
    tried = tried & differ(real, others).reshape(len(rows), REPLACEMENTS, count).any(1)
    for sender in np.flatnonzero(tried.any(0)):
        replaced = np.broadcast_to(np.arange(count) == sender, donors.shape)
        preferences = actor.forward(replace_messages(steps, replaced, others), memory).preferences
        for receiver, policy in enumerate(team.network.policies):
            before = torch.from_numpy(decisions.preferences[receiver][rows])
            after = preferences[receiver].unflatten(0, (len(rows), -1))
            scores[:, :, receiver, sender] = compare(policy, before, after, temperature)
    return np.where(tried[:, None], scores, np.nan)
