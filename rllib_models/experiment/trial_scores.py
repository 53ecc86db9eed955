"""The score of each trial of a sweep, on one scale."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from collectgame.registry import EXAMPLES
from collectgame.settings import UsageError
from rllib_models.experiment import inputs, scoring
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.interruption import limiting_games
from rllib_models.runs.records import TrialRecord
from rllib_models.runs.results import figures

FRESH_EPISODES = 100
RANKING_SEED = 876_543_210
VERDICT_SEED = 987_654_321
"""Both are far from the seeds that people train with, so that the episodes are new to the team."""

_FIGURE = re.compile(r"(evaluation/)?env_runners/(\w+)_(mean|min|max)")
_EXPLORATION = ("run", "explore", "epsilon", "exploration_config")

Score = Callable[[TrialRecord], float | None]


class TrialScores:
    """Scores from training where they can be compared, and from fresh episodes where not."""

    def __init__(self, experiment: Experiment, on_notice: Callable[[str], None]) -> None:
        self.experiment, self.on_notice = experiment, on_notice
        self.metric = experiment.settings.metric
        self.figure = _FIGURE.fullmatch(self.metric)
        self._played: dict[str, float | None] = {}

    def why_fresh(self, trials: Iterable[TrialRecord]) -> str:
        """Why the scores of training will not do, if they will not and others can be had."""
        saved = [trial for trial in trials if not trial.broke and trial.checkpoints()]
        if not (self.figure and saved and self.experiment.num_trials > 1):
            return ""
        if self.figure[1]:  # An evaluation is made without exploration, and only now and then.
            missing = any(trial.latest(self.metric) is None for trial in saved)
        else:
            missing = any(
                self.metric not in figures(last) for t in saved for last in t.results[-1:]
            )
            if any(axis.path[0] in _EXPLORATION for axis in self.experiment.space.axes):
                return "the trials explore in different ways"
        return f"not every trial ended with {self.metric}" if missing else ""

    def among(self, trials: Iterable[TrialRecord]) -> Score:
        """A score by which `trials` can be compared."""
        return self._fresh if self.why_fresh(trials) else lambda trial: trial.latest(self.metric)

    def play(self, trial: TrialRecord, seed: int) -> scoring.Evaluation | None:
        """The trial's newest team on fresh episodes, or None if that gives no score."""
        request = scoring.Request(FRESH_EPISODES, seed, imports=modules_of(self.experiment, trial))
        try:
            with limiting_games(self.experiment.settings.time_budget_s):
                return scoring.score(trial.folder, request)
        except UsageError as error:
            self.on_notice(f"{trial.label} has no score on fresh episodes. {error}")
            return None

    def _fresh(self, trial: TrialRecord) -> float | None:
        if trial.broke or not (checkpoints := trial.checkpoints()):
            return None
        if (key := checkpoints[-1].folder.path) not in self._played:
            assert self.figure
            _, name, reduce = self.figure.groups()
            played = self.play(trial, RANKING_SEED)
            if played is None:
                self._played[key] = None
            elif name in played.figures:
                self._played[key] = float(getattr(np, reduce)(played.figures[name]))
            else:  # A callback of the user's reports it.
                self._played[key] = trial.latest(self.metric)
        return self._played[key]


def modules_of(experiment: Experiment, trial: TrialRecord) -> list[str]:
    """The user's modules that must be named in order to load the trial's team."""
    env = None if trial.params["env"] in EXAMPLES else trial.params["env"]
    named = inputs.modules_named([env, trial.params.get("model")])
    return list(dict.fromkeys([*experiment.settings.imports, *named]))
