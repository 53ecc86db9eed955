"""Plain words from intervals. A check passes or fails only if its whole confidence interval lies on
one side of the threshold. Otherwise it is undecided."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from rllib_models.explain.intervals import Interval

CheckResult = Literal["passed", "failed", "undecided"]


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
        found = side(self.value, self.bar)
        return "undecided" if found is None else "passed" if found == self.must_be else "failed"


def side(value: Interval, bar: float = 0.0) -> Literal["above", "below"] | None:
    """The side of `bar` on which the whole interval lies, if it does."""
    if value.low is None or value.high is None:
        return None
    return "above" if value.low > bar else "below" if value.high < bar else None


def judge_heatmap(subject: str, checks: Mapping[str, Check]) -> Verdict:
    """Faithful means that every check is passed."""
    groups = {
        outcome: [name for name, check in checks.items() if check.outcome == outcome]
        for outcome in ("passed", "failed", "undecided")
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
