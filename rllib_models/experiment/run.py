"""One experiment from start to end: its folder, Ray, the trials, and the verdict."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from collectgame.settings import located
from rllib_models.experiment import scoring, user_code
from rllib_models.experiment.cluster import RayOptions
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.interruption import Interruption
from rllib_models.experiment.ranking import Standing, rank
from rllib_models.experiment.records import START, RunRecord, TrialRecord, as_csv, runs_folder
from rllib_models.experiment.restoring import starting_checkpoint
from rllib_models.experiment.search import unfinished
from rllib_models.experiment.tuning import run_trials

FRESH_EPISODES = 100
FRESH_SEED = 987_654_321
"""Far from the seeds that people train with, so that the episodes are new to the team."""


@dataclass
class Outcome:
    """How a run ended."""

    run: RunRecord
    signal: int | None = None
    """The signal that interrupted it, if one did."""
    standings: list[Standing] = field(default_factory=list)
    best: TrialRecord | None = None
    """The best trial of the best setting, if the run came to its end and saved one."""
    fresh_score: dict[str, Any] | None = None
    """After a sweep: the best team's evaluation on new episodes."""

    @property
    def failures(self) -> list[TrialRecord]:
        return [t for t in self.run.trials.values() if t.status in ("failed", "diverged")]


def run_experiment(
    experiment: Experiment,
    ray_options: RayOptions,
    *,
    resume: bool = False,
    on_notice: Callable[[str], None] = lambda _: None,
    on_progress: Callable[[RunRecord], None] = lambda _: None,
) -> Outcome:
    """Train an experiment that `plan.check` has passed."""
    ray_options.check_reachable()
    run = None
    if resume:
        run, reason = RunRecord.find(experiment)
        on_notice(
            f"Resuming {run.folder.shown}."
            if run
            else f"Nothing to resume ({reason}), so starting afresh."
        )
    with located(experiment.file, experiment.name):
        run = run or RunRecord.create(experiment)
        if not run.trials and (start := starting_checkpoint(experiment)) and start.is_local:
            # `restore` may go through `latest`, which is about to point at this run instead.
            run.folder.write(START, start.path.encode())
    interruption = Interruption()
    with run.folder.locked():
        if unfinished(experiment, run):
            environment = user_code.runtime_env(experiment, ship=ray_options.address is not None)
            with ray_options.connect(environment), interruption.listening():
                runs_folder(experiment).link("latest", run.folder.name)
                run_trials(experiment, run, ray_options, interruption, on_progress, on_notice)
        else:
            runs_folder(experiment).link("latest", run.folder.name)
            on_notice("Nothing is left to train. To go on, raise `stop` or `time_budget_s`.")
        if interruption.signal:
            return Outcome(run, interruption.signal)
        return _conclude(experiment, run, on_notice)


def _conclude(experiment: Experiment, run: RunRecord, on_notice: Callable[[str], None]) -> Outcome:
    settings = experiment.settings
    outcome = Outcome(run, standings=rank(run.trials.values(), settings.metric, settings.mode))
    ranked = (trial for standing in outcome.standings for trial in standing.trials)
    sound = (trial for trial in ranked if trial not in outcome.failures and trial.checkpoints())
    outcome.best = next(sound, None)
    if experiment.num_trials > 1:
        rows = [standing.summary() for standing in outcome.standings]
        run.folder.write("ranking.csv", as_csv([row.pop("settings") | row for row in rows]))
    if outcome.best and experiment.num_trials > 1:
        run.name_best(outcome.best)
        on_notice(f"Scoring the best team on {FRESH_EPISODES} fresh episodes.")
        with outcome.best.checkpoints()[-1][0].local_copy() as checkpoint:
            imports = modules_of(experiment, outcome.best)
            request = scoring.Request(episodes=FRESH_EPISODES, seed=FRESH_SEED, imports=imports)
            outcome.fresh_score = scoring.score(checkpoint, request).summary()
    return outcome


def modules_of(experiment: Experiment, trial: TrialRecord) -> list[str]:
    """The user's modules that must be named in order to load the trial's team."""
    paths = [trial.params["env"], trial.params.get("model", {})]
    found = [*experiment.settings.imports]
    while paths:
        path = paths.pop(0)
        if isinstance(path, dict):
            paths += path.values()
        elif match := re.fullmatch(r"([A-Za-z_][\w.]*):[\w.]+", str(path)):
            found.append(match[1])
    return list(dict.fromkeys(found))
