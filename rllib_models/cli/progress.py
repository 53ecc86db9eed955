"""The display of a run in progress: live in a terminal, and a line now and then elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rllib_models.cli.printing import figure, plain, say
from rllib_models.experiment.definition import Experiment
from rllib_models.runs.records import RunRecord, TrialRecord
from rllib_models.runs.results import RETURN, STEPS, flatten

LINE_SECONDS = 10
PATIENCE_SECONDS = 60
MAX_ROWS = 12


@contextmanager
def display(experiment: Experiment) -> Iterator[Callable[[RunRecord], None]]:
    """Yields the function to call with the run as it goes on."""
    report = Report(experiment)
    if not sys.stderr.isatty():
        yield report.print_news
        return
    waiting = Text(plain(f"{experiment.name}: starting Ray"))
    # Not the default of `sys.stderr` at each write, which Live replaces in order to print above it.
    with Live(waiting, console=Console(file=sys.stderr), refresh_per_second=2) as live:
        drawn = 0.0

        def update(run: RunRecord) -> None:
            nonlocal drawn
            if time.monotonic() - drawn > 0.4 or not _running(run):
                drawn = time.monotonic()
                live.update(report.panel(run))

        yield update


class Report:
    """Puts a run's progress into words."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.told: dict[int, tuple[str, int, float]] = {}
        self.busy_at = time.monotonic()
        self.told_waiting = False

    def panel(self, run: RunRecord) -> RenderableType:
        """A bar for each running trial, under a count of all trials."""
        rows = Table.grid(padding=(0, 2))
        single = self.experiment.num_trials == 1
        for trial in (list(run.trials.values()) if single else _running(run))[:MAX_ROWS]:
            bar = ProgressBar(total=1, completed=self.share_done(trial), width=16)
            label = Text(plain(self._label(trial)), no_wrap=True, overflow="ellipsis")
            label.truncate(40, overflow="ellipsis")
            rows.add_row(label, bar, Text(plain(self.line(trial))))
        ended = sum(trial.ended for trial in run.trials.values())
        count = f"{self.experiment.name}: {ended} of {self.experiment.num_trials} trials ended"
        notes = filter(None, ["" if single else count, self._waiting(run)])
        return Group(*(Text(plain(note)) for note in notes), rows)

    def print_news(self, run: RunRecord) -> None:
        """A line for each trial that has changed its status, or has gone on for a while."""
        now = time.monotonic()
        for number, trial in run.trials.items():
            first = (trial.status if trial.ended else "waiting", len(trial.results), 0.0)
            status, results, when = self.told.setdefault(number, first)
            went_on = results != len(trial.results) and now - when >= LINE_SECONDS
            if went_on or (trial.status != status and (trial.ended or trial.error)):
                say(f"{self._label(trial)}: {self.line(trial)}")
                self.told[number] = (trial.status, len(trial.results), now)
            elif trial.status != status:
                self.told[number] = (trial.status, results, when)
        if (note := self._waiting(run)) and not self.told_waiting:
            say(note)
        self.told_waiting = bool(note)

    def line(self, trial: TrialRecord) -> str:
        """Steps, return, speed and time left."""
        if trial.error and not trial.ended and trial.status != "running":
            return f"trying again after: {trial.error}"
        if not trial.results:
            return trial.status if trial.ended else "starting"
        metric = self.experiment.settings.metric
        name = "return" if metric == RETURN else metric.rpartition("/")[2]
        score = trial.latest(metric)
        shown = f"no {name} yet" if score is None else f"{name} {figure(score)}"
        parts = [f"{trial.steps:,} steps", shown]
        if speed := _rate(trial, STEPS):
            parts.append(f"{speed:,.0f} steps/s")
        if trial.ended:
            parts.append(trial.status)
        elif (left := self.seconds_left(trial)) is not None:
            parts.append(f"{timedelta(seconds=round(left))} left")
        return ", ".join(parts)

    def share_done(self, trial: TrialRecord) -> float:
        if trial.status == "finished":
            return 1.0
        shares = [(trial.latest(name) or 0) / limit for name, limit in self._counted().items()]
        return min(1.0, max(shares, default=0.0))

    def seconds_left(self, trial: TrialRecord) -> float | None:
        """Until the nearest limit that rises steadily. A reward to be reached is not one."""
        times = [
            (limit - (trial.latest(name) or 0)) / rate
            for name, limit in self._counted().items()
            if (rate := _rate(trial, name))
        ]
        if budget := self.experiment.settings.time_budget_s:
            times.append(budget - trial.run_seconds)
        return max(0.0, min(times)) if times else None

    def _counted(self) -> dict[str, float]:
        steady = ("_lifetime", "training_iteration", "time_total_s")
        limits = self.experiment.settings.stop.items()
        return {name: limit for name, limit in limits if name.endswith(steady) and 0 < limit < 1e15}

    def _label(self, trial: TrialRecord) -> str:
        return self.experiment.name if self.experiment.num_trials == 1 else trial.label

    def _waiting(self, run: RunRecord) -> str:
        if _running(run):
            self.busy_at = time.monotonic()
        if time.monotonic() - self.busy_at < PATIENCE_SECONDS:
            return ""
        return "No trial has started for a minute. Ray may be waiting for free CPUs or GPUs."


def _running(run: RunRecord) -> list[TrialRecord]:
    return [trial for trial in run.trials.values() if trial.status == "running"]


def _rate(trial: TrialRecord, name: str) -> float | None:
    """How fast a result has risen, per second of training, over the last few iterations."""
    recent = [{}, *map(flatten, trial.results[-6:])][-6:]
    rise, seconds = (
        (recent[-1].get(key) or 0) - (recent[0].get(key) or 0) for key in (name, "time_total_s")
    )
    return rise / seconds if rise > 0 and seconds > 0 else None
