"""Plain words from intervals. A check passes or fails only if its whole confidence interval lies on
one side of the threshold. Otherwise it is undecided, or not tested if nothing could be measured."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from rllib_models.explain.intervals import Interval

CheckResult = Literal["passed", "failed", "undecided", "not tested"]

FEWEST_FOR_NONE = 30
"""The whole episodes that it takes to say that something has no effect. An effect that shows in one
episode in ten is missed by so many less than one time in twenty."""


class Verdict(NamedTuple):
    tone: Literal["good", "mixed", "bad", "unknown"]
    headline: str
    reason: str


class Check(NamedTuple):
    what: str
    value: Interval
    bar: float
    must_be: Literal["above", "below"]

    @property
    def outcome(self) -> CheckResult:
        if not self.value.tested:
            return "not tested"
        found = side(self.value, self.bar)
        return "undecided" if found is None else "passed" if found == self.must_be else "failed"


def side(value: Interval, bar: float = 0.0) -> Literal["above", "below"] | None:
    """The side of `bar` on which the whole interval lies, if it does."""
    if value.low is None or value.high is None:
        return None
    return "above" if value.low > bar else "below" if value.high < bar else None


def extent(episodes: int, cut: int | None) -> str:
    """What a measure covers, if its episodes were ended after `cut` decisions."""
    return f"the first {cut} steps of {episodes} episodes" if cut else f"{episodes} whole episodes"


def can_show_none(episodes: int, cut: int | None) -> bool:
    """Whether no effect in these episodes means that there is none."""
    return not cut and episodes >= FEWEST_FOR_NONE


def listed(names: Sequence[str]) -> str:
    """As in "a, b and c", or "a, b, c and 5 more"."""
    *first, last = names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"]
    return f"{', '.join(first)} and {last}" if first else last


def judge_heatmap(subject: str, checks: Mapping[str, Check]) -> Verdict:
    """Faithful means that every check is passed."""
    groups = {
        outcome: [name for name, check in checks.items() if check.outcome == outcome]
        for outcome in get_args(CheckResult)
    }
    reason = " ".join(
        f"{outcome.capitalize()}: {', '.join(names)}." for outcome, names in groups.items() if names
    )
    name = subject.capitalize()
    if len(groups["passed"]) == len(checks):
        return Verdict("good", f"{name} is faithful", reason)
    # Pure noise passes the check with randomised weights, so that one alone earns nothing.
    if set(groups["passed"]) - {"randomised weights"}:
        count = f"passes {len(groups['passed'])} of {len(checks)} checks"
        found = "is only partly faithful" if groups["failed"] else count
        return Verdict("mixed", f"{name} {found}", reason)
    if groups["failed"]:
        return Verdict("bad", f"{name} is not faithful", reason)
    return Verdict("unknown", f"{name} is not shown to be faithful", reason)
