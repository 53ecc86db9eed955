"""What was found of each thing that a sender might tell of, and the same in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from rllib_models.explain.intervals import Interval
from rllib_models.explain.listening import NOTICEABLE_CHANGE
from rllib_models.explain.verdicts import Verdict, can_show_none, extent, listed, side

CARRIED = 0.25
"""The least R² at which a hidden message counts as carrying a variable."""
OVERFITTED = -0.05
"""An R² below this is worse than a guess. It speaks of the probe, and not of the message."""
SLIGHT = 0.05
"""A change in p below this is called slight, however certain it is."""
MARKED = 0.25
"""A change in p above this at some moment of an episode counts, however small the mean is."""
ROUTES = {
    "hidden": "the hidden message",
    "observation": "the raw observation",
    "both": "both the hidden message and the raw observation",
}


class Use(NamedTuple):
    """For each receiver that was tested, the change in p when the sender sees other values."""

    change: dict[str, Interval]
    """The mean within an episode."""
    peak: dict[str, Interval]
    """The greatest within an episode."""

    def sides(self, receiver: str) -> set[str | None]:
        return {side(self.change[receiver], NOTICEABLE_CHANGE), side(self.peak[receiver], MARKED)}

    @property
    def users(self) -> list[str]:
        """The receivers that are shown to be moved, the most moved first."""
        users = [agent for agent in self.change if "above" in self.sides(agent)]
        return sorted(users, key=lambda agent: -self.change[agent].estimate)

    @property
    def moves_nobody(self) -> bool:
        return bool(self.change) and all(self.sides(agent) == {"below"} for agent in self.change)


@dataclass
class Topic:
    """One variable, and one sender. Its scores are NaN if it never varied."""

    name: str
    source: Literal["observation", "state"]
    entry: str
    """The one of its entries that is read best. The next three are of that entry."""
    content: Interval
    """The R² of a linear probe on the hidden message, in held-out episodes."""
    untrained: Interval
    """The same for an untrained sender that saw the same."""
    gain: Interval
    """The first minus the second, episode by episode."""
    ceiling: float
    """The greatest R² of any entry in the episodes that its probe was fitted to."""
    cut: int | None
    """The decisions after which nothing was looked at, if some episode went on."""
    use: dict[str, Interval] = field(default_factory=dict)
    peak: dict[str, Interval] = field(default_factory=dict)
    """With `use`, the two parts of a `Use`."""
    use_episodes: int = 0
    routes: dict[str, Use] = field(default_factory=dict)
    """The use if only the "hidden" message, or only the raw "observation", is changed."""

    @property
    def label(self) -> str:
        return f"{self.name} (state)" if self.source == "state" else self.name

    @property
    def carried(self) -> bool:
        return side(self.content, CARRIED) == "above"

    @property
    def absent(self) -> bool:
        """A probe also fails for lack of episodes. It then does far better on those that it saw."""
        failed = side(self.content, CARRIED) == "below" and self.content.estimate > OVERFITTED
        return failed and self.ceiling < CARRIED

    @property
    def users(self) -> list[str]:
        return Use(self.use, self.peak).users

    @property
    def no_use_seen(self) -> bool:
        return Use(self.use, self.peak).moves_nobody

    @property
    def unused(self) -> bool:
        return self.no_use_seen and can_show_none(self.use_episodes, self.cut)

    @property
    def route(self) -> str | None:
        """The key in `ROUTES` of the way by which it is shown to move a receiver, if any."""
        shown = [route for route, use in self.routes.items() if use.users]
        return "both" if shown[1:] else shown[0] if shown else None

    @property
    def receiver(self) -> str | None:
        """The one that is moved most."""
        among = self.users or self.use
        return max(among, key=lambda agent: self.use[agent].estimate, default=None)

    @property
    def finding(self) -> str:
        window = f" in the first {self.cut} steps" if self.cut else ""
        if not self.content.tested:
            return f"never varies{window}: not tested"
        if self.route == "observation":
            return f"acted on through {ROUTES[self.route]}"
        if self.users:
            return "carried, and acted on" if self.carried else "acted on, not shown to be carried"
        if self.carried and self.no_use_seen:
            return "carried, unused" if self.unused else f"carried, no use seen{window}"
        if self.carried:
            return f"carried, use {'undecided' if self.use else 'not tested'}"
        return f"not carried{window}" if self.absent else "undecided"

    def summary(self) -> dict[str, Any]:
        names = ("name", "source", "entry", "content", "untrained", "gain", "ceiling", "use")
        return {x: getattr(self, x) for x in (*names, "peak", "routes", "route", "finding")}

    @property
    def interest(self) -> tuple[float, ...]:
        """What is acted on comes first, then what is carried and was tested, then by R²."""
        change = self.use[self.users[0]].estimate if self.users else 0
        tested = self.carried and bool(self.use)
        return change, tested, self.carried, np.nan_to_num(self.content.estimate, nan=-np.inf)


@dataclass(frozen=True)
class Content:
    episodes: int
    """That the probes were fitted and scored on."""
    use_episodes: int
    """The first so many of them, on which use was measured."""
    decisions: int
    """The most that were taken from the start of an episode."""
    cut: int | None
    """The same if some episode went on, and None if all were whole."""
    topics: dict[str, list[Topic]]
    """For each sender that was probed, in the order of their `interest`."""
    left_out: tuple[str, ...] = ()
    """The senders that a large team's budget did not reach."""

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """By sender, the one with the most to say first."""

        def rank(sender: str) -> tuple[float, ...]:
            first = self.topics[sender][0]
            # A large change that is still undecided matters more than a certain "unused".
            changes = (x.estimate for topic in self.topics[sender] for x in topic.use.values())
            return first.interest[0], max([NOTICEABLE_CHANGE, *changes]), *first.interest

        ranked = sorted(self.topics, key=rank, reverse=True)
        return {sender: _judge(sender, self.topics[sender], self.extent) for sender in ranked}

    @property
    def extent(self) -> str:
        return extent(self.episodes, self.cut)

    @property
    def verdict(self) -> Verdict:
        """That of the sender with the most to say."""
        return next(iter(self.verdicts.values()))

    def summary(self) -> dict[str, Any]:
        senders = {
            sender: {
                "verdict": verdict,
                "variables": [topic.summary() for topic in self.topics[sender]],
            }
            for sender, verdict in self.verdicts.items()
        }
        sizes = ("episodes", "use_episodes", "decisions", "cut")
        played = {name: getattr(self, name) for name in sizes}
        return {"verdict": self.verdict, **played, "senders": senders, "left_out": self.left_out}


def _judge(sender: str, topics: Sequence[Topic], probed: str) -> Verdict:
    """`topics` are in the order of their `interest`. `probed` is what the probes covered."""
    first, message = topics[0], f"{sender}'s message"
    thing = _the(first, sender)
    if not first.content.tested:
        reason = f"Nothing that it observes varied in {probed}, so there was nothing to look for."
        return Verdict("unknown", f"{message} is not tested", reason)
    if not (first.users or first.carried):
        reason = f"In {probed}, a linear probe reads {thing} best, with R² {first.content:z.2f}."
        return Verdict("unknown", f"{message} is not shown to carry anything", reason)

    carries, reason = f"{message} carries {thing}", _reason(sender, topics)
    if users := first.users:
        acts = f"{len(users)} teammates act on it" if users[1:] else f"{users[0]} acts on it"
        if slight := first.use[users[0]].estimate < SLIGHT:
            acts += " at times" if side(first.peak[users[0]], MARKED) == "above" else " slightly"
        if first.route is None:
            carries = f"{sender} passes on {thing}"
        elif first.route == "observation":
            carries = f"{sender}'s raw observation carries {thing}"
        elif "observation" in first.routes:
            acts += f"{',' * slight} through {ROUTES[first.route]}"
        return Verdict("mixed" if slight else "good", f"{carries}, and {acts}", reason)
    if first.unused:
        return Verdict("mixed", f"{carries}, unused", reason)
    rest = "nobody is shown to act on it" if first.use else "its use is not tested"
    if first.no_use_seen:
        rest = f"no use was seen in {extent(first.use_episodes, first.cut)}"
    return Verdict("unknown", f"{carries}, but {rest}", reason)


def _reason(sender: str, topics: Sequence[Topic]) -> str:
    first, reasons = topics[0], []
    if receiver := first.receiver:
        window = f" in the first {first.cut} steps" if first.cut else ""
        reasons.append(
            f"Changing it for {sender} alone moves {first.use[receiver].estimate:z.1%} of "
            f"{receiver}'s action probability{window}."
        )
        if "observation" in first.routes:
            each = (
                f"{use.change[receiver].estimate:z.1%} through {ROUTES[route]} alone"
                for route, use in first.routes.items()
            )
            reasons.append(f"That is {', and '.join(each)}.")
    reasons.append(_how_well(first))
    if also := [_the(topic, sender) for topic in topics[1:] if topic.users]:
        reasons.append(f"Also acted on: {listed(also)}.")
    if idle := [_the(topic, sender) for topic in topics[1:] if topic.carried and topic.unused]:
        reasons.append(f"Carried but unused: {listed(idle)}.")
    return " ".join(reasons)


def _how_well(topic: Topic) -> str:
    r2 = f"R² {topic.content.estimate:z.2f}"
    if not topic.carried:
        return f"A linear probe is not shown to read it from the hidden message ({r2})."
    if topic.route == "observation":
        return f"The hidden message holds it too ({r2}), but nobody is shown to read it there."
    return (
        f"A linear probe reads it from the hidden message with {r2}, and from an untrained "
        f"sender's with {topic.untrained.estimate:z.2f}."
    )


def _the(topic: Topic, sender: str) -> str:
    """A plain noun takes an article, and a name such as target_0 does not."""
    if topic.label in ("self", sender):
        return "facts about itself"
    return f"the {topic.label}" if topic.name.isalpha() else topic.label
