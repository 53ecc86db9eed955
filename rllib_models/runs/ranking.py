"""Ranking a sweep's settings by their mean over seeds."""

import json
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from rllib_models.runs.points import Point
from rllib_models.runs.records import TrialRecord


@dataclass(frozen=True)
class Standing:
    """The trials that differ in their seed alone."""

    point: Point
    trials: list[TrialRecord]
    """Best first."""
    scores: list[float]
    """Of each trial that has one, best first."""

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.scores) if self.scores else None

    @property
    def std(self) -> float | None:
        return statistics.stdev(self.scores) if len(self.scores) > 1 else None

    @property
    def finished(self) -> int:
        return sum(trial.status == "finished" for trial in self.trials)

    def summary(self) -> dict[str, Any]:
        return {
            "settings": self.point,
            "mean": self.mean,
            "std": self.std,
            "trials": len(self.trials),
            "finished": self.finished,
            "best_trial": self.trials[0].folder.name,
        }


def rank(
    trials: Iterable[TrialRecord],
    score: Callable[[TrialRecord], float | None],
    mode: Literal["max", "min"],
) -> list[Standing]:
    """The settings, best first. `score` gives a finite number, or None.

    A score from a shorter training is not comparable, nor is a mean that lacks a seed, and a
    setting that broke is no winner. So those whose trials all finished with a score come first,
    and those with a failure come last.
    """

    def tier(trial: TrialRecord) -> int:
        if trial.broke:
            return 3
        return 2 if score(trial) is None else 0 if trial.status == "finished" else 1

    def badness(value: float | None) -> float:
        return float("inf") if value is None else value if mode == "min" else -value

    groups: dict[str, list[TrialRecord]] = {}
    for trial in trials:
        point = {name: value for name, value in trial.point.items() if name != "seed"}
        groups.setdefault(json.dumps(point), []).append(trial)
    standings = []
    for key, group in groups.items():
        group.sort(key=lambda trial: (tier(trial), badness(score(trial))))
        scores = [value for value in map(score, group) if value is not None]
        standings.append(Standing(json.loads(key), group, sorted(scores, key=badness)))
    return sorted(standings, key=lambda row: (max(map(tier, row.trials)), badness(row.mean)))
