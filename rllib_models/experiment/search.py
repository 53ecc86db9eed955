"""Which trial comes next: the unfinished ones of a resumed run, and then new ones."""

import math
import statistics
from collections import deque
from collections.abc import Iterable
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import SearchAlgorithm

from collectgame.credentials import scrubbed
from collectgame.settings import UsageError
from rllib_models.experiment import defaults, plan
from rllib_models.experiment.cluster import RayOptions
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.memory_parts import PROCESS_BYTES
from rllib_models.experiment.trial_scores import TrialScores
from rllib_models.learning.learner import DivergedError
from rllib_models.machine import machine_memory
from rllib_models.runs.points import Point
from rllib_models.runs.records import RunRecord, TrialRecord
from rllib_models.storage import StorageError


class RecordedTrial(Trial):
    """A Tune trial that knows its number in the run, and when a retry would be in vain."""

    number: int
    memory: int
    abandoned = False
    cause: Any = None
    """The last error, without those that Ray wraps around it."""
    traceback = ""

    @property
    def diverged(self) -> bool:
        return isinstance(self.cause, DivergedError)

    @property
    def hopeless(self) -> bool:
        return self.diverged or isinstance(self.cause, UsageError)

    @property
    def problem(self) -> str:
        """The last error, in a line."""
        text = scrubbed(str(self.cause))
        lines = text.strip().splitlines() or [""]
        if self.hopeless:
            return text
        if "Traceback" in text or "File " in text:
            return lines[-1]
        return f"{type(self.cause).__name__}: {lines[0]}"

    def handle_error(self, exc: Exception | None = None) -> None:
        self.cause, self.traceback = _root_cause(exc), scrubbed(str(exc))
        super().handle_error(exc)

    def should_recover(self) -> bool:
        return not (self.hopeless or self.abandoned) and super().should_recover()

    def __getstate__(self) -> dict[str, Any]:
        # Tune writes this as JSON, into a snapshot that is never resumed.
        return super().__getstate__() | {"cause": None}


class Search(SearchAlgorithm):
    """Hands Tune the trials of `run` that have `work`, by their numbers."""

    def __init__(
        self,
        experiment: Experiment,
        run: RunRecord,
        work: Iterable[int],
        ray_options: RayOptions,
        scores: TrialScores,
    ) -> None:
        self.experiment, self.run, self.queue = experiment, run, deque(work)
        self.ray_options, self.scores = ray_options, scores
        self.resumed = RunRecord(run.folder, run.about, dict(run.trials))
        """The trials that an earlier start of the run had begun."""
        self.live: dict[str, int] = {}
        """The bytes of memory of each trial that Tune has been given and has not ended."""
        self.memory = math.inf if ray_options.address else machine_memory() - PROCESS_BYTES
        self.held: RecordedTrial | None = None
        """The next trial, while there is no room for it."""
        self.storage_error: StorageError | None = None

    @property
    def total_samples(self) -> int:
        return self.experiment.num_trials

    def add_configurations(self, experiments: list[tune.Experiment]) -> None:
        self.spec = experiments[0].spec

    def is_finished(self) -> bool:
        return super().is_finished() or not (self.queue or self.held)

    def next_trial(self) -> Trial | None:
        limit = self.experiment.settings.max_concurrent_trials
        while not self.is_finished() and (limit is None or len(self.live) < limit):
            try:
                self.held = self.held or self._trial(self.queue.popleft())
            except StorageError as error:
                self.storage_error = error
                self.set_finished()
                break
            if trial := self.held:
                if self.live and sum(self.live.values()) + trial.memory > self.memory:
                    break
                self.live[trial.trial_id], self.held = trial.memory, None
                return trial
        return None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.live.pop(trial_id, None)

    def _begin(self, number: int) -> TrialRecord:
        space, settings = self.experiment.space, self.experiment.settings
        sample, place = divmod(number, space.grid_size)
        siblings = map(self.run.trials.get, range(number - place, number - place + space.grid_size))
        if sibling := next(filter(None, siblings), None):
            drawn = {axis.name: sibling.point[axis.name] for axis in space.random_axes}
        else:
            scored = self._scored_samples() if settings.search_alg == "optuna" else []
            drawn = space.draw(settings.search_seed, sample, scored)
        point = drawn | space.grid[place]
        return self.run.add(number, point, plan.params_at(self.experiment, point))

    def _scored_samples(self) -> list[tuple[Point, float]]:
        """Each sample whose trials have all ended, with their mean score. Higher is better."""
        size = self.experiment.space.grid_size
        sign = 1 if self.experiment.settings.mode == "max" else -1
        samples: dict[int, list[TrialRecord]] = {}
        for trial in self.run.trials.values():
            if trial.ended:
                samples.setdefault(trial.number // size, []).append(trial)
        score = self.scores.among(trial for trials in samples.values() for trial in trials)
        scored = []
        for trials in (trials for trials in samples.values() if len(trials) == size):
            if any(trial.status == "diverged" for trial in trials):
                scored.append((trials[0].point, -float("inf")))
                continue
            known = [s for trial in trials if not trial.broke and (s := score(trial)) is not None]
            if len(known) == size:
                scored.append((trials[0].point, sign * statistics.fmean(known)))
        return scored

    def _trial(self, number: int) -> RecordedTrial | None:
        record = self.run.trials.get(number) or self._begin(number)
        try:
            params = defaults.with_kept_defaults(self.resumed, record)
            bundles, memory = plan.checked_needs(self.experiment, params, self.ray_options)
            if record.settings() is None:
                record.write_settings(defaults.written_out(params))
        except StorageError:
            raise
        except UsageError as error:
            # A combination that the checks before the run did not reach.
            record.status, record.error = "failed", scrubbed(str(error))
            record.save()
            return None
        strategy = params.get("placement_strategy", "PACK")
        trial = RecordedTrial(
            self.spec["run"],
            config=params,
            trial_id=self.run.trial_id(record),
            storage=self.spec["storage"],
            evaluated_params=record.point,
            placement_group_factory=tune.PlacementGroupFactory(bundles, strategy),
            trial_name_creator=lambda _: record.folder.name,
            max_failures=self.experiment.settings.max_failures,
        )
        trial.number, trial.memory = record.number, memory.total
        trial.relative_logdir = trial.storage.trial_dir_name = record.folder.name
        return trial


def _root_cause(error: Any) -> Any:
    """The exception inside those that Ray wraps around it."""
    while isinstance(getattr(error, "cause", None), BaseException):
        error = error.cause
    return error
