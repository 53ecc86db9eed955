"""One experiment from start to end: its folder, Ray, the trials, and the verdict."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from collectgame.settings import located
from rllib_models.experiment import inputs, resuming, user_code
from rllib_models.experiment.cluster import RayOptions
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.interruption import Interruption
from rllib_models.experiment.restoring import starting_checkpoint
from rllib_models.experiment.search import Search
from rllib_models.experiment.trial_scores import FRESH_EPISODES, VERDICT_SEED, TrialScores
from rllib_models.experiment.tuning import run_trials
from rllib_models.runs.latest import mark_latest
from rllib_models.runs.layout import DamagedError
from rllib_models.runs.ranking import Standing, rank
from rllib_models.runs.records import START_AFRESH, RunRecord, TrialRecord


@dataclass
class RunResult:
    """How a run ended."""

    run: RunRecord
    signal: int | None = None
    """The signal that interrupted it, if one did."""
    scores: dict[int, float | None] = field(default_factory=dict)
    """What each trial is ranked by."""
    ranked_on: str = "training"
    """Or "fresh episodes"."""
    standings: list[Standing] = field(default_factory=list)
    best: TrialRecord | None = None
    """The best trial of the best setting, if the run came to its end and saved one."""
    fresh_score: dict[str, Any] | None = None
    """After a sweep: the best team's evaluation on new episodes."""

    @property
    def failures(self) -> list[TrialRecord]:
        return [trial for trial in self.run.trials.values() if trial.broke]


def run_experiment(
    experiment: Experiment,
    ray_options: RayOptions,
    *,
    resume: bool = False,
    allow_changes: bool = False,
    on_notice: Callable[[str], None] = lambda _: None,
    on_progress: Callable[[RunRecord], None] = lambda _: None,
) -> RunResult:
    """Train an experiment that `plan.check` has passed."""
    ray_options.check_reachable()
    found = None
    if resume:
        found, reason = resuming.find_run(experiment)
        afresh = f"Nothing to resume ({reason}), so starting afresh."
        on_notice(f"Resuming {found.folder}." if found else afresh)
    folder = (found or create_run(experiment)).folder
    interruption, scores = Interruption(), TrialScores(experiment, on_notice)
    with folder.locked():
        run = RunRecord.read(folder)  # Another process may have had it until now.
        if work := resuming.prepare(experiment, run, allow_changes, on_notice):
            new = any(n not in run.trials or not run.trials[n].checkpoints() for n in work)
            start = starting_checkpoint(experiment, run) if new else None
            environment = user_code.runtime_env(experiment, ship=ray_options.address is not None)
            with ray_options.connect(environment), interruption.listening():
                mark_latest(folder)
                search = Search(experiment, run, work, ray_options, scores)
                run_trials(search, start, interruption, on_progress, on_notice)
        else:
            mark_latest(folder)
        if interruption.signal:
            last = {n: trial.latest(scores.metric) for n, trial in run.trials.items()}
            return RunResult(run, interruption.signal, last)
        return _conclude(experiment, run, scores, on_notice)


def create_run(experiment: Experiment) -> RunRecord:
    with located(experiment.file, experiment.name):
        about = resuming.identity(experiment)
        if start := starting_checkpoint(experiment):
            about["restored_from"] = start.folder.path
        return RunRecord.create(experiment.runs_folder, about, inputs.digests(experiment))


def _conclude(
    experiment: Experiment, run: RunRecord, scores: TrialScores, on_notice: Callable[[str], None]
) -> RunResult:
    trials, outcome = run.trials.values(), RunResult(run)
    if reason := scores.why_fresh(trials):
        on_notice(f"Ranking each trial on {FRESH_EPISODES} fresh episodes, since {reason}.")
        outcome.ranked_on = "fresh episodes"
    score = scores.among(trials)
    outcome.scores = {trial.number: score(trial) for trial in trials}
    outcome.standings = rank(trials, lambda t: outcome.scores[t.number], experiment.settings.mode)
    ranked = [trial for standing in outcome.standings for trial in standing.trials]
    if ranked and not ranked[0].broke and (lost := ranked[0].lost_checkpoint()):
        raise DamagedError.of(lost, f"It held the run's best team. {START_AFRESH}")
    sound = (trial for trial in ranked if not trial.broke and trial.checkpoints())
    if experiment.num_trials == 1:
        outcome.best = next(sound, None)
        return outcome

    if games := [a.name for a in experiment.space.axes if a.path[0] in ("env", "env_config")]:
        on_notice(
            f"The trials' games differ in {', '.join(games)}. If that changes the rewards or the "
            "length of an episode, their returns are not on one scale."
        )
    outcome.best = next(
        (trial for trial in sound if outcome.scores[trial.number] is not None), None
    )
    rows = [standing.summary() for standing in outcome.standings]
    run.write_ranking(
        [row.pop("settings") | row | {"ranked_on": outcome.ranked_on} for row in rows]
    )
    run.name_best(outcome.best)
    if outcome.best:
        on_notice(f"Scoring the best team on {FRESH_EPISODES} fresh episodes.")
        played = scores.play(outcome.best, VERDICT_SEED)
        outcome.fresh_score = played.summary() if played else None
    return outcome
