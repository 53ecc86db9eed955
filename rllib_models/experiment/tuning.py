"""Running trials under Tune, while keeping the run's record true."""

import json
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.tune.logger import TBXLoggerCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.utils.util import SafeFallbackEncoder

from rllib_models.experiment.cluster import RayOptions
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.interruption import Interruption
from rllib_models.experiment.records import CHECKPOINT, RunRecord, TrialRecord
from rllib_models.experiment.search import RecordedTrial, Search
from rllib_models.experiment.trainable import AlgorithmTrial
from rllib_models.runs.results import flatten

CHECKPOINT_SECONDS = 30
LOG_SECONDS = 10
GRACE_SECONDS = 25
"""How long an interrupted run waits for checkpoints. Slurm and Kubernetes allow 30 by default."""


def run_trials(
    experiment: Experiment,
    run: RunRecord,
    ray_options: RayOptions,
    interruption: Interruption,
    on_progress: Callable[[RunRecord], None],
    on_notice: Callable[[str], None],
) -> None:
    """Train the unfinished trials of `run` on the Ray that is running."""
    settings = experiment.settings
    # Optuna learns from finished trials, so it must not be asked for many ahead of time.
    waiting = settings.max_concurrent_trials or (1 if settings.search_alg == "optuna" else 200)
    os.environ.update(
        TUNE_MAX_PENDING_TRIALS_PG=str(waiting),
        RAY_AIR_NEW_OUTPUT="0",  # Only the older reporter can be silent.
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",
        # A mean return is missing until an episode has ended. Names were checked before the run.
        TUNE_DISABLE_STRICT_METRIC_CHECKING="1",
    )
    search = Search(experiment, run, ray_options)
    keeper = Keeper(experiment, run, search, interruption, on_progress, on_notice)
    kept = settings.checkpoint_config.model_dump(
        include={"num_to_keep", "checkpoint_score_attribute", "checkpoint_score_order"}
    )
    try:
        tune.run(
            AlgorithmTrial,
            name=run.folder.name,
            storage_path=run.folder.parent.path,
            storage_filesystem=run.folder.filesystem,
            search_alg=search,
            scheduler=_scheduler(experiment, run),
            stop=_Stopper(keeper),
            checkpoint_config=tune.CheckpointConfig(**kept),
            callbacks=[keeper, TBXLoggerCallback(), *_wandb(experiment, run)],
            raise_on_failed_trial=False,
            verbose=0,
        )
    finally:
        keeper.close()


class Keeper(tune.Callback):
    """Decides when trials are saved and stopped, and writes down what happens to them."""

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
        self.checkpoint_due: dict[int, float] = {}
        self.log_due: dict[int, float] = {}
        self.last_result: dict[int, float] = {}
        self.closing: set[int] | None = None
        """Once the run is ending early: the trials whose last checkpoint is awaited."""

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
            self.search.paused = True
            self.closing = {n for n, trial in self.run.trials.items() if trial.status == "running"}
        return self.closing == set() or self.interruption.seconds > GRACE_SECONDS

    def on_step_end(self, **_: Any) -> None:
        self.on_progress(self.run)

    def on_trial_start(self, trial: RecordedTrial, **_: Any) -> None:
        record = self.run.trials[trial.number]
        record.status = "running"
        self.began = min(self.began, time.monotonic())
        self._save(record)

    def on_trial_result(self, trial: RecordedTrial, result: dict[str, Any], **_: Any) -> None:
        record, now = self.run.trials[trial.number], time.monotonic()
        checkpoints = self.experiment.settings.checkpoint_config
        reached = self.experiment.reached_stop(result)
        if self.closing is not None and not reached:
            result["done"], save = False, True
        elif result["done"] and checkpoints.checkpoint_at_end:
            save = True
        elif (frequency := checkpoints.checkpoint_frequency) is None:
            save = now >= self.checkpoint_due.get(trial.number, now)
        else:
            save = frequency > 0 and result["training_iteration"] % frequency == 0
        record.results.append(json.loads(json.dumps(result, cls=SafeFallbackEncoder)))
        result["should_checkpoint"] = save
        self.last_result[trial.number] = now
        if not save and now >= self.log_due[trial.number]:
            self._save(record)

    def on_checkpoint(self, trial: RecordedTrial, checkpoint: tune.Checkpoint, **_: Any) -> None:
        # Tune calls this when the checkpoint is whole, and before it prunes the older ones.
        record, now = self.run.trials[trial.number], time.monotonic()
        record.results[-1][CHECKPOINT] = checkpoint.path.rpartition("/")[2]
        # On slow storage, saving takes at most a twentieth of the time.
        took = now - self.last_result[trial.number]
        self.checkpoint_due[trial.number] = now + max(CHECKPOINT_SECONDS, 20 * took)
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
        record.rewind()
        self._save(record)
        self._release(trial)

    def on_trial_error(self, trial: RecordedTrial, **_: Any) -> None:
        record = self.run.trials[trial.number]
        # A signal sent to the whole process group takes the workers too. That is no failure.
        if trial.hopeless or not self.interruption.signal:
            record.status = "diverged" if trial.diverged else "failed"
            record.error = trial.problem
            self._save(record)
        self._release(trial)

    def close(self) -> None:
        """Write down the trials that were cut short."""
        for record in self.run.trials.values():
            if not record.ended:
                record.status = "waiting"
                self._save(record)
        self.on_progress(self.run)

    def _note_end(self, record: TrialRecord) -> None:
        if record.results[-1]["done"]:
            last, asha = record.results[-1], self.experiment.settings.scheduler_config
            at_limit = flatten(last).get(asha.time_attr, 0) >= asha.max_t
            finished = at_limit or self.experiment.reached_stop(last)
            record.status, record.error = "finished" if finished else "stopped early", None
        self._save(record)

    def _release(self, trial: RecordedTrial) -> None:
        if self.closing is not None:
            self.closing.discard(trial.number)

    def _save(self, record: TrialRecord) -> None:
        started = time.monotonic()
        record.run_seconds = self.seconds
        record.save()
        now = time.monotonic()
        self.log_due[record.number] = now + max(LOG_SECONDS, 100 * (now - started))


class _Stopper(tune.Stopper):
    def __init__(self, keeper: Keeper) -> None:
        self.keeper = keeper

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return self.keeper.closing is not None or self.keeper.experiment.reached_stop(result)

    def stop_all(self) -> bool:
        return self.keeper.should_end()

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its stopper into a snapshot that is never resumed.


def _scheduler(experiment: Experiment, run: RunRecord) -> ASHAScheduler | None:
    """ASHA, if it is asked for, knowing all that the run has reported so far."""
    settings = experiment.settings
    if settings.scheduler != "asha":
        return None
    asha = ASHAScheduler(
        metric=settings.metric, mode=settings.mode, **settings.scheduler_config.model_dump()
    )
    for record in run.trials.values():
        earlier = SimpleNamespace(trial_id=run.trial_id(record))
        asha.on_trial_add(None, earlier)
        for result in record.results:
            flat = {key: value for key, value in flatten(result).items() if value is not None}
            asha.on_trial_result(None, earlier, flat)
    return asha


def _wandb(experiment: Experiment, run: RunRecord) -> list[tune.Callback]:
    if experiment.settings.wandb is None:
        return []
    from ray.air.integrations.wandb import WandbLoggerCallback

    options = {"group": experiment.name} | experiment.settings.wandb.model_dump(exclude_none=True)
    if "mode" in options:
        os.environ["WANDB_MODE"] = options["mode"]  # Or the callback asks for a key when offline.
    # By default its files would stay in Ray's scratch folder, where an offline run is soon lost.
    folder = run.folder.path if run.folder.is_local else str(Path.cwd())
    return [WandbLoggerCallback(resume="allow", dir=folder, **options)]
