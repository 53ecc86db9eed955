"""Deciding when trials are saved and stopped, and writing down what happens to them."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray import tune

from rllib_models.experiment import ray_internals
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.interruption import GRACE_SECONDS, Interruption
from rllib_models.experiment.resuming import at_limit
from rllib_models.experiment.search import RecordedTrial, Search
from rllib_models.experiment.trainable import as_logged
from rllib_models.runs.checkpoints import remove_incomplete
from rllib_models.runs.records import RunRecord, TrialRecord
from rllib_models.runs.results import CHECKPOINT, ITERATION, Result
from rllib_models.storage import StorageError

CHECKPOINT_SECONDS = 30
LOG_SECONDS = 10
START_SECONDS = 90
"""Allowed after the time budget for a first iteration, which may have to compile kernels."""


class Recorder(tune.Callback):
    def __init__(
        self,
        experiment: Experiment,
        run: RunRecord,
        search: Search,
        interruption: Interruption,
        on_progress: Callable[[RunRecord], None],
        on_notice: Callable[[str], None],
    ) -> None:
        self.experiment, self.run, self.search = experiment, run, search
        self.interruption, self.on_progress, self.on_notice = interruption, on_progress, on_notice
        self.earlier_seconds = run.seconds
        self.began = math.inf
        self.live: dict[int, RecordedTrial] = {}
        self.checkpoint_due: dict[int, float] = {}
        self.log_due: dict[int, float] = {}
        self.last_heard: dict[int, float] = {}
        self.longest_wait = 0.0
        """For any iteration or checkpoint so far."""
        self.closing: set[int] | None = None
        """Once the run is ending early: the trials whose last checkpoint is awaited."""
        self.closing_since = math.inf
        self.storage_error: StorageError | None = None

    @property
    def seconds(self) -> float:
        """How long the run has trained. The wait for its first trial does not count."""
        return self.earlier_seconds + max(0.0, time.monotonic() - self.began)

    def should_end(self) -> bool:
        """Whether the whole run should end now."""
        out_of_time = self.seconds >= (self.experiment.settings.time_budget_s or math.inf)
        if self.closing is None and (self.interruption.signal or out_of_time):
            self.on_notice(
                "Saving checkpoints before stopping. Another Ctrl-C skips that."
                if self.interruption.signal
                else "The time budget is spent."
            )
            self.search.set_finished()
            self.closing, self.closing_since = set(self.live), time.monotonic()
        if self.storage_error or self.interruption.seconds > GRACE_SECONDS:
            self._abandon()
            return True
        # A trial notices by itself that its game hangs, unless that is in C or in a remote runner.
        patience = max(GRACE_SECONDS, 3 * self.longest_wait) if self.longest_wait else START_SECONDS
        for number in list(self.closing or ()):
            waited = time.monotonic() - max(self.closing_since, self.last_heard[number])
            if waited > patience and not self.interruption.signal:
                self._give_up(self.live[number], patience)
        return self.closing == set()

    def on_step_end(self, **_: Any) -> None:
        self.on_progress(self.run)

    def on_trial_start(self, trial: RecordedTrial, **_: Any) -> None:
        record = self.run.trials[trial.number]
        record.status = "running"
        self.live[trial.number], self.last_heard[trial.number] = trial, time.monotonic()
        self.began = min(self.began, time.monotonic())
        self._save(record)

    def on_trial_result(self, trial: RecordedTrial, result: Result, **_: Any) -> None:
        record, now = self.run.trials[trial.number], time.monotonic()
        checkpoints = self.experiment.settings.checkpoint_config
        if self.closing is not None and not at_limit(self.experiment, result):
            result["done"], save = False, True
        elif result["done"] and checkpoints.checkpoint_at_end:
            save = True
        elif (frequency := checkpoints.checkpoint_frequency) is None:
            save = now >= self.checkpoint_due.get(trial.number, now)
        else:
            save = frequency > 0 and result[ITERATION] % frequency == 0
        record.results.append(as_logged(result))
        result["should_checkpoint"] = save
        self._hear(trial)
        # Only the log can say that the scheduler has stopped the trial at the coming checkpoint.
        if result["done"] or (not save and now >= self.log_due[trial.number]):
            self._save(record)

    def on_trial_save(self, trial: RecordedTrial, **_: Any) -> None:
        record = self.run.trials[trial.number]
        with self._storing():
            record.results[-1][CHECKPOINT] = record.checkpoints()[-1].folder.name
        # On slow storage, saving takes at most a twentieth of the time.
        pause = max(CHECKPOINT_SECONDS, 20 * self._hear(trial))
        self.checkpoint_due[trial.number] = time.monotonic() + pause
        self._note_end(record)

    def on_trial_complete(self, trial: RecordedTrial, **_: Any) -> None:
        record = self.run.trials[trial.number]
        if record.status == "running":
            record.status = "waiting"
        self._note_end(record)
        self._release(trial)

    def on_trial_recover(self, trial: RecordedTrial, **_: Any) -> None:
        record = self.run.trials[trial.number]
        record.status, record.error = "waiting", trial.problem
        with self._storing():
            record.note_error(trial.traceback)
            record.rewind(record.sound_checkpoint())
        self._save(record)
        self._release(trial)

    def on_trial_error(self, trial: RecordedTrial, **_: Any) -> None:
        record = self.run.trials[trial.number]
        if isinstance(trial.cause, StorageError):
            self.storage_error = self.storage_error or trial.cause
        # A signal sent to the whole process group takes the workers too. That is no failure.
        elif not record.ended and (trial.hopeless or not self.interruption.signal):
            record.status, record.error = "diverged" if trial.diverged else "failed", trial.problem
            with self._storing():
                record.note_error(trial.traceback)
            self._save(record)
        self._release(trial)

    def close(self) -> None:
        """Write down the trials that were cut short."""
        for record in self.run.trials.values():
            if not record.ended:
                record.status = "waiting"
                self._save(record)
            if record.number in self.last_heard:
                with self._storing():
                    remove_incomplete(record.folder)
        self.on_progress(self.run)

    def _note_end(self, record: TrialRecord) -> None:
        if record.results[-1]["done"]:
            finished = at_limit(self.experiment, record.results[-1])
            record.status, record.error = "finished" if finished else "stopped early", None
        self._save(record)

    def _hear(self, trial: RecordedTrial) -> float:
        """Note that the trial has answered. Returns how long that took."""
        waited = time.monotonic() - self.last_heard[trial.number]
        self.last_heard[trial.number] += waited
        self.longest_wait = max(self.longest_wait, waited)
        return waited

    def _give_up(self, trial: RecordedTrial, patience: float) -> None:
        record = self.run.trials[trial.number]
        record.status, trial.abandoned = "failed", True
        record.error = (
            f"Its iteration had not ended {patience:.0f} seconds after the time budget, so it was "
            "stopped. Check whether the game hangs, or else raise time_budget_s."
        )
        ray_internals.kill_trial(trial)
        self._save(record)
        self._release(trial)

    def _abandon(self) -> None:
        for trial in self.live.values():
            trial.abandoned = True
            ray_internals.kill_trial(trial)

    def _release(self, trial: RecordedTrial) -> None:
        self.live.pop(trial.number, None)
        if self.closing is not None:
            self.closing.discard(trial.number)

    def _save(self, record: TrialRecord) -> None:
        started = time.monotonic()
        record.run_seconds = self.seconds
        with self._storing():
            record.save()
            if trial := self.live.get(record.number):
                for events in Path(trial.local_path).glob("events.out.*"):
                    (record.folder / events.name).overwrite(events.read_bytes())
        if self.storage_error:
            record.save_status()
        now = time.monotonic()
        self.log_due[record.number] = now + max(LOG_SECONDS, 100 * (now - started))

    @contextmanager
    def _storing(self) -> Iterator[None]:
        """Tune would wrap the error in a traceback of its own, so it is kept for the end."""
        try:
            yield
        except StorageError as error:
            self.storage_error = self.storage_error or error
