"""Which trial comes next: the unfinished ones of a resumed run, and then new ones."""

import statistics
from collections import deque
from typing import Any

from ray import tune
from ray.train._internal.session import _TrainingResult
from ray.tune.experiment import Trial
from ray.tune.search import SearchAlgorithm

from collectgame.settings import UsageError
from rllib_models.experiment import plan
from rllib_models.experiment.cluster import RayOptions
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.records import START, RunRecord, TrialRecord
from rllib_models.experiment.space import Point
from rllib_models.experiment.storage import Folder
from rllib_models.training.learner import DivergedError


class RecordedTrial(Trial):
    """A Tune trial that knows its number in the run, and when a retry would be in vain."""

    number: int
    diverged = hopeless = False
    problem = ""

    def handle_error(self, exc: Exception | None = None) -> None:
        cause = _root_cause(exc)
        self.diverged = isinstance(cause, DivergedError)
        self.hopeless = self.diverged or isinstance(cause, UsageError)
        lines = str(cause).strip().splitlines() or [""]
        if self.hopeless:
            self.problem = str(cause)
        elif "Traceback" in str(cause) or "File " in str(cause):
            self.problem = lines[-1]
        else:
            self.problem = f"{type(cause).__name__}: {lines[0]}"
        super().handle_error(exc)

    def should_recover(self) -> bool:
        return not self.hopeless and super().should_recover()


class Search(SearchAlgorithm):
    """Hands Tune the trials of `run` that have not ended, each with its checkpoints."""

    def __init__(self, experiment: Experiment, run: RunRecord, ray_options: RayOptions) -> None:
        self.experiment, self.run, self.ray_options = experiment, run, ray_options
        self.queue = deque(unfinished(experiment, run))
        self.live: set[str] = set()
        self.paused = False

    @property
    def total_samples(self) -> int:
        return self.experiment.num_trials

    def add_configurations(self, experiments: list[tune.Experiment]) -> None:
        self.spec = experiments[0].spec

    def is_finished(self) -> bool:
        return self._finished or self.paused or not self.queue

    def next_trial(self) -> Trial | None:
        limit = self.experiment.settings.max_concurrent_trials
        while not self.is_finished() and (limit is None or len(self.live) < limit):
            number = self.queue.popleft()
            record = self.run.trials.get(number) or self._begin(number)
            try:
                bundles = plan.checked_bundles(self.experiment, record.params, self.ray_options)
            except UsageError as error:
                # A combination that the checks before the run did not reach.
                record.status, record.error = "failed", str(error)
                record.save()
                continue
            trial = self._trial(record, bundles)
            self.live.add(trial.trial_id)
            return trial
        return None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.live.discard(trial_id)

    def _begin(self, number: int) -> TrialRecord:
        space, settings = self.experiment.space, self.experiment.settings
        sample, place = divmod(number, space.grid_size)
        if sibling := self.run.trials.get(number - place):
            drawn = {axis.name: sibling.point[axis.name] for axis in space.random_axes}
        else:
            scored = self._scored_samples() if settings.search_alg == "optuna" else []
            drawn = space.draw(settings.search_seed, sample, scored)
        point = drawn | space.grid[place]
        return self.run.add(number, point, plan.params_at(self.experiment, point))

    def _scored_samples(self) -> list[tuple[Point, float]]:
        """Each sample whose trials have all ended, with their mean score. Higher is better."""
        settings, size = self.experiment.settings, self.experiment.space.grid_size
        scored = []
        for first in range(0, len(self.run.trials) - size + 1, size):
            trials = [self.run.trials[number] for number in range(first, first + size)]
            scores = [trial.latest(settings.metric) for trial in trials]
            if any(trial.status == "diverged" for trial in trials):
                scored.append((trials[0].point, -float("inf")))
            elif (
                all(t.status in ("finished", "stopped early") for t in trials)
                and None not in scores
            ):
                mean = statistics.fmean(score or 0.0 for score in scores)
                scored.append((trials[0].point, mean if settings.mode == "max" else -mean))
        return scored

    def _trial(self, record: TrialRecord, bundles: list[dict[str, float]]) -> RecordedTrial:
        settings = self.experiment.settings
        strategy = record.params.get("placement_strategy", "PACK")
        trial = RecordedTrial(
            self.spec["run"],
            config=dict(record.params),
            trial_id=self.run.trial_id(record),
            storage=self.spec["storage"],
            evaluated_params=record.point,
            placement_group_factory=tune.PlacementGroupFactory(bundles, strategy),
            checkpoint_config=self.spec["checkpoint_config"],
            trial_name_creator=lambda _: record.folder.name,
            max_failures=settings.max_failures,
        )
        trial.number = record.number
        trial.relative_logdir = trial.storage.trial_dir_name = record.folder.name
        record.status, record.error = "waiting", None
        record.rewind()
        noted = self.run.folder.read(START)
        start = Folder.at(noted.decode()) if noted else plan.starting_checkpoint(self.experiment)
        if start:
            checkpoint = tune.Checkpoint(start.path, start.filesystem)
            trial._restore_checkpoint_result = _TrainingResult(checkpoint, {})
        for folder, result in record.checkpoints():
            checkpoint = tune.Checkpoint(folder.path, folder.filesystem)
            trial.on_checkpoint(_TrainingResult(checkpoint, result))
            trial.storage.current_checkpoint_index = int(folder.name.rpartition("_")[2])
        return trial


def unfinished(experiment: Experiment, run: RunRecord) -> list[int]:
    """The numbers of the trials that still have training to do.

    One that was cut short, but whose last checkpoint meets `stop`, is written down as finished.
    """

    def has_work(trial: TrialRecord) -> bool:
        # A finished trial goes on if `stop` has been raised, provided that it can do so from its
        # end. Failures are tried again, since their cause may have been mended, but a NaN is final.
        if trial.status in ("diverged", "stopped early"):
            return False
        checkpoints = trial.checkpoints()
        if trial.status == "finished" and not (checkpoints and checkpoints[-1][1]["done"]):
            return False
        if checkpoints and experiment.reached_stop(checkpoints[-1][1]):
            if trial.status != "finished":
                trial.finish_at_checkpoint()
            return False
        return True

    budget = experiment.settings.time_budget_s
    if budget is not None and run.seconds >= budget:
        return []
    numbers = range(experiment.num_trials)
    return [n for n in numbers if n not in run.trials or has_work(run.trials[n])]


def _root_cause(error: Any) -> Any:
    """The exception inside those that Ray wraps around it."""
    while isinstance(getattr(error, "cause", None), BaseException):
        error = error.cause
    return error
