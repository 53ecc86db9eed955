"""Running trials under Tune.

Tune places the trials and hears their results. Its own files go to a scratch folder: they would
hold the storage's login, and the run's record is what a run is resumed from.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.logger import TBXLoggerCallback

from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.interruption import Interruption
from rllib_models.experiment.janitor import janitor
from rllib_models.experiment.recorder import Recorder
from rllib_models.experiment.resuming import at_limit
from rllib_models.experiment.scheduler import ResumableASHA
from rllib_models.experiment.search import Search
from rllib_models.experiment.trainable import AlgorithmTrial, Assignment
from rllib_models.runs.checkpoints import Checkpoint
from rllib_models.runs.records import RunRecord
from rllib_models.runs.results import STEPS, Result
from rllib_models.storage import StorageError


def run_trials(
    search: Search,
    start: Checkpoint | None,
    interruption: Interruption,
    on_progress: Callable[[RunRecord], None],
    on_notice: Callable[[str], None],
) -> None:
    """Train the trials of `search` on the Ray that is running. New ones begin at `start`."""
    experiment, run, settings = search.experiment, search.run, search.experiment.settings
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
    recorder = Recorder(experiment, run, search, interruption, on_progress, on_notice)
    assignment = Assignment.of(experiment, run, start)
    try:
        with janitor() as scratch:
            tune.run(
                tune.with_parameters(AlgorithmTrial, assignment=assignment),
                name=run.folder.name,
                storage_path=scratch.folder,
                search_alg=search,
                scheduler=ResumableASHA(experiment, run) if settings.scheduler == "asha" else None,
                stop=_Stopper(recorder),
                callbacks=[_TensorBoardBySteps(), recorder, *_wandb(experiment, run)],
                raise_on_failed_trial=False,
                verbose=0,
            )
    finally:
        recorder.close()
    if error := recorder.storage_error or search.storage_error:
        raise StorageError(f"{error} Then run the same command with --resume.")


class _Stopper(tune.Stopper):
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def __call__(self, trial_id: str, result: Result) -> bool:
        return self.recorder.closing is not None or at_limit(self.recorder.experiment, result)

    def stop_all(self) -> bool:
        return self.recorder.should_end()

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its stopper into a snapshot that is never resumed.


class _TensorBoardBySteps(TBXLoggerCallback):
    def log_trial_result(self, iteration: int, trial: Any, result: Result) -> None:
        steps = {"timesteps_total": int(result.get(STEPS) or 0)}  # what Tune takes for the x axis
        super().log_trial_result(iteration, trial, result | steps)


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
