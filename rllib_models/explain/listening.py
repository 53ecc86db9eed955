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
from rllib_models.explain.skipping import NotApplicable
from rllib_models.explain.verdicts import Verdict, side
from rllib_models.networks.channel import Steps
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
    """Each `[decision, receiver, sender]`, and NaN where no other agent's message was tried.

    "attention" is the weight on the sender, "change" the total variation in p when its message is
    replaced, "flips" the share of replacements that change the action, and "influence" is in nats.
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
        reason = f"Replacing a message moves p by {change:.3f} and flips {flips:.1%} of actions."
        overall = side(change, NOTICEABLE_CHANGE)
        if overall == "above":
            return Verdict("good", "Receivers listen", reason)
        # In a large team, the mean over all pairs hides the few that count.
        sides = [side(pair["change"], NOTICEABLE_CHANGE) for pair in self.pairs.values()]
        if count := sides.count("above"):
            return Verdict("mixed", f"Receivers listen in {count} of {len(sides)} pairs", reason)
        if overall == "below":
            return Verdict("bad", "Receivers hardly listen", reason)
        return Verdict("unknown", "Receivers are not shown to listen", reason)

    def summary(self) -> dict[str, Any]:
        pairs = [
            {"receiver": self.agents[r], "sender": self.agents[s], **scores}
            for (r, s), scores in self.pairs.items()
        ]
        return {"verdict": self.verdict, **self.scores, "pairs": pairs}


def gates(team: Team, decisions: Decisions) -> dict[str, Interval]:
    """Each receiver's σ: 0 takes the sender's observation, and 1 its hidden message."""
    if "gate" not in decisions.traces:
        raise NotApplicable(f"The team has no {'gate' if team.network.link else 'channel'}.")
    sigma = np.where(decisions.alive, decisions.traces["gate"], np.nan).T
    return {a: over_episodes(x, decisions.episode) for a, x in zip(team.agents, sigma, strict=True)}


def listening(team: Team, decisions: Decisions, most: int = 400, seed: int = 0) -> Listening:
    """Replace each sender's message in up to `most` decisions by others that it really sent.

    A team that is too large for that gets fewer decisions, and in each only some senders, in turn.
    """
    rng, count = np.random.default_rng(seed), len(team.agents)
    sent = senders(team, decisions)
    trials = affordable(team) // REPLACEMENTS
    most = min(most, max(FEWEST_DECISIONS, trials // count))
    rows = np.sort(rng.permutation(len(sent))[:most])
    each = min(count, max(1, trials // len(rows)))
    turn = each * np.arange(len(rows))[:, None]
    tried = (np.arange(count) - turn) % count < each  # [row, sender]
    arrived = decisions.draws["links"] & sent[:, None] & decisions.alive[..., None]
    arrived = arrived[rows] & ~np.eye(count, dtype=bool)
    if not arrived.any():
        raise NotApplicable("No message from another agent ever arrived.")
    size = max(1, ENTRIES_AT_ONCE // (REPLACEMENTS * decisions.observations[0].size))
    parts = (slice(first, first + size) for first in range(0, len(rows), size))
    found = [_replace_each(team, decisions, rows[part], tried[part], rng) for part in parts]
    scores = np.concatenate(found, 1)
    weights = decisions.traces.get("listening")
    named = {} if weights is None else {"attention": weights[rows].mean(1)}
    named |= dict(zip(("change", "flips", "influence"), scores, strict=True))
    values = {name: np.where(arrived & tried[:, None], x, np.nan) for name, x in named.items()}
    return Listening(team.agents, decisions.episode[rows], values)


def _replace_each(
    team: Team, decisions: Decisions, rows: NDArray, tried: NDArray, rng: np.random.Generator
) -> NDArray:
    """`[(change, flips, influence), row, receiver, sender]`, where `tried` `[row, sender]`."""
    count, repeated = len(team.agents), rows.repeat(REPLACEMENTS)
    scores, actor = np.zeros((3, len(rows), count, count)), team.make_actor(1)
    steps, memory = decisions.inputs(repeated)
    donors = draw_donors(senders(team, decisions), len(repeated), rng, repeated)
    for sender in np.flatnonzero(tried.any(0)):
        replaced = np.broadcast_to(np.arange(count) == sender, donors.shape)
        edited = replace_messages(steps, replaced, decisions, donors)
        preferences = actor.forward(edited, memory).preferences
        for receiver, policy in enumerate(team.network.policies):
            real = torch.from_numpy(decisions.preferences[receiver][rows]).double()[:, None]
            other = preferences[receiver].double().unflatten(0, (len(rows), -1))
            scores[:, :, receiver, sender] = torch.stack(policy.head.compare(real, other)).numpy()
    return scores


def senders(team: Team, decisions: Decisions) -> NDArray:
    """`[decision, sender]`: whose message was due to arrive."""
    if team.network.link is None or team.blueprint.encoder is None:
        raise NotApplicable("The team's agents send each other no messages.")
    return decisions.alive & (decisions.episode_step >= team.network.link.latency)[:, None]


def draw_donors(
    sent: NDArray, count: int, rng: np.random.Generator, avoid: NDArray | None = None
) -> NDArray:
    """`[count, sender]`: decisions in which that sender spoke, other than `avoid` `[count]`."""
    donors = np.zeros((count, sent.shape[1]), np.int64)
    for sender, spoke in enumerate(sent.T):
        if len(pool := np.flatnonzero(spoke)):
            picks = rng.integers(len(pool), size=count)
            donors[:, sender] = pool[picks - (pool[picks] == avoid)]
    return donors


def replace_messages(steps: Steps, replaced: NDArray, source: Decisions, donors: NDArray) -> Steps:
    """Where `replaced` `[env, sender]`, what arrives is what did in `source`'s rows `donors`."""
    each, mask = np.arange(donors.shape[1]), torch.tensor(replaced)
    h = torch.from_numpy(source.traces["message"][donors, :, each]).transpose(1, 2)
    zero, draws = torch.zeros(()), {"gain": (~mask).float()[None]}
    arrived = {"message_noise": (h, mask[:, None])}
    if "observation" in source.traces:
        o = torch.from_numpy(source.traces["observation"][donors, each])
        arrived["observation_noise"] = o, mask
    for name, (donated, where) in arrived.items():
        draws[name] = donated[None].where(where[..., None], steps.draws.get(name, zero))
    return steps._replace(draws=steps.draws | draws)
