"""Ranking a sweep's settings by their mean over seeds."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from rllib_models.experiment.records import TrialRecord
from rllib_models.experiment.space import Point


@dataclass(frozen=True)
class Standing:
    """The trials that differ in their seed alone."""

    point: Point
    trials: list[TrialRecord]
    """Best first."""
    scores: list[float]
    """The last value of the metric in each trial that reported one, best first."""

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


def rank(trials: Iterable[TrialRecord], metric: str, mode: Literal["max", "min"]) -> list[Standing]:
    """The settings, best first.

    A score from a shorter training is not comparable, and a setting that broke is no winner. So
    those whose trials all finished come first, and those with a failure come last.
    """

    def badness(score: float | None) -> float:
        return float("inf") if score is None else score if mode == "min" else -score

    groups: dict[str, list[TrialRecord]] = {}
    for trial in trials:
        point = {name: value for name, value in trial.point.items() if name != "seed"}
        groups.setdefault(json.dumps(point), []).append(trial)
    standings = []
    for key, group in groups.items():
        group.sort(key=lambda trial: (_tier(trial), badness(trial.latest(metric))))
        scores = [score for trial in group if (score := trial.latest(metric)) is not None]
        standings.append(Standing(json.loads(key), group, sorted(scores, key=badness)))
    return sorted(standings, key=lambda row: (max(map(_tier, row.trials)), badness(row.mean)))


def _tier(trial: TrialRecord) -> int:
    return {"finished": 0, "diverged": 2, "failed": 2}.get(trial.status, 1)
