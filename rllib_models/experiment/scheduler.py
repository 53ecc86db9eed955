"""Tune's ASHA, made to carry on where a run left off."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from ray.tune.schedulers import ASHAScheduler

from rllib_models.experiment.definition import Experiment
from rllib_models.runs.records import RunRecord
from rllib_models.runs.results import figures


class ResumableASHA(ASHAScheduler):
    """It knows all that `run` has reported so far, and a trial's number decides its bracket."""

    def __init__(self, experiment: Experiment, run: RunRecord) -> None:
        settings = experiment.settings
        super().__init__(
            metric=settings.metric, mode=settings.mode, **settings.scheduler_config.model_dump()
        )
        self.search_seed = settings.search_seed
        for record in run.trials.values():
            earlier = SimpleNamespace(trial_id=run.trial_id(record), number=record.number)
            self.on_trial_add(None, earlier)
            for result in record.results:
                self.on_trial_result(None, earlier, result)

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        # Tune draws the bracket from NumPy's global stream.
        state = np.random.get_state()  # noqa: NPY002
        np.random.seed([self.search_seed % 2**32, trial.number])  # noqa: NPY002
        try:
            super().on_trial_add(tune_controller, trial)
        finally:
            np.random.set_state(state)  # noqa: NPY002

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        # A NaN would take the trial's place at a rung, and would pass it.
        scalars = {k: v.item() if isinstance(v, np.generic) else v for k, v in result.items()}
        return super().on_trial_result(tune_controller, trial, figures(scalars))

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: Any) -> None:
        """Tune would enter the last result at one more rung, which a resumed run would not."""
