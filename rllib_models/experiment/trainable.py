"""What Tune runs for each trial: any algorithm, built on the worker from plain settings."""

import json
import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from ray.tune import Trainable
from ray.tune.utils.util import SafeFallbackEncoder

from collectgame.settings import UsageError
from rllib_models.experiment import ray_internals, stock, stock_state, trial_config
from rllib_models.experiment.definition import CheckpointSettings, Experiment
from rllib_models.experiment.interruption import GRACE_SECONDS, limiting_games
from rllib_models.learning.learner import DivergedError
from rllib_models.runs.checkpoints import Checkpoint
from rllib_models.runs.layout import STOCK_FILE
from rllib_models.runs.records import RunRecord, TrialRecord, result_at
from rllib_models.runs.results import ITERATION, Result, flatten
from rllib_models.storage import Location


class Assignment(NamedTuple):
    """What all trials of a run are told. It may hold a login, so it is never written down."""

    run_folder: Location
    checkpoints: CheckpointSettings = CheckpointSettings()
    start: Checkpoint | None = None
    """For a trial that has no checkpoint of its own yet."""
    seconds: float = math.inf
    """What is left of the time budget."""
    spared: frozenset[str] = frozenset()
    """The paths of checkpoints that are not to be pruned."""

    @classmethod
    def of(cls, experiment: Experiment, run: RunRecord, start: Checkpoint | None) -> "Assignment":
        kept = experiment.settings.checkpoint_config
        seconds = (experiment.settings.time_budget_s or math.inf) - run.seconds
        # What an earlier start was asked to keep does not go for want of the same flag.
        trials = [] if "num_to_keep" in kept.model_fields_set else run.trials.values()
        spared = frozenset(each.folder.path for t in trials for each in t.checkpoints()[:-1])
        return cls(run.folder, kept, start, seconds, spared)


class AlgorithmTrial(Trainable):
    """An RLlib algorithm whose Tune config stays the plain dict that the user wrote.

    It keeps its own checkpoints in its trial's folder, and always starts from the newest that is
    whole. Tune only tells it when to save.
    """

    def setup(self, config: dict[str, Any], assignment: Assignment) -> None:
        self.assignment, self.folder = assignment, assignment.run_folder / self.trial_name
        self.deadline = time.monotonic() + assignment.seconds
        self.is_stock = config["run"] in stock.ALGORITHMS
        self.algorithm: Any = None
        self.earlier_seconds = 0.0
        self.idle_iterations = 0

    def train(self) -> Result:
        # Tune could neither time a build that is made in `setup`, nor tell why it has failed.
        with limiting_games(self.deadline - time.monotonic()):
            if self.algorithm is None:
                self.build()
            self.result = super().train()
        self.result["time_total_s"] += self.earlier_seconds
        return self.result

    def build(self) -> None:
        if not self.folder.is_dir():
            raise UsageError(
                f"storage_path: the trial's node cannot see {self.folder}. Use a folder that all "
                "nodes share, or a URI."
            )
        own = TrialRecord.read(self.folder).sound_checkpoint()
        checked = trial_config.algorithm_config(self.config)
        if self.is_stock:
            torch.set_num_threads(max(1, int(trial_config.bundles(checked)[0].get("CPU", 1))))
        # Without `storage`, it would leave an empty folder in ~/ray_results.
        self.algorithm = checked.algo_class(config=checked, storage=ray_internals.storage_of(self))
        # A slow game is left half of the grace in which to be saved.
        self.algorithm.deadline = self.deadline + GRACE_SECONDS / 2
        if start := own or self.assignment.start:
            result = result_at(start)
            with start.folder.downloaded(self.logdir) as folder:
                self.algorithm.load_checkpoint(str(folder))
                if self.is_stock:
                    stock_state.restore(self.algorithm, folder, result)
            self.earlier_seconds = result.get("time_total_s", 0.0)

    def step(self) -> Result:
        try:
            result = self.algorithm.train()
        except AssertionError:
            # Prioritized replay fails an assertion once a NaN loss has reached it.
            if not math.isfinite(ray_internals.total_priority(self.algorithm.local_replay_buffer)):
                raise DivergedError("The TD errors are NaN. Try a lower lr.") from None
            raise
        # APPO and IMPALA learn in the background, and may report nothing for a while.
        if self.is_stock and self.config["run"] not in ("APPO", "IMPALA"):
            self._check_stock_result(result)
        # The last update may spoil the weights while its loss is sound. They must not be saved
        # over the last good checkpoint.
        for name, weights in flatten(self.algorithm.learner_group.get_weights()).items():
            if isinstance(weights, np.ndarray) and not np.isfinite(weights).all():
                raise DivergedError(f"The weights {name} are not finite. Try a lower lr.")
        return result | {ITERATION: self.algorithm.iteration}

    def _check_stock_result(self, result: Result) -> None:
        """Stock algorithms go on after a NaN, and also when no runner brings anything."""
        for module, own in result.get("learners", {}).items():
            # The loss is also NaN where there was no update, as after a runner has been lost.
            loss, trained = own.get("total_loss", 0), own.get("num_module_steps_trained", 0)
            if trained > 0 and not math.isfinite(loss):
                raise DivergedError(f"{module}/total_loss is {loss}. Try a lower lr, or grad_clip.")
        sampled = result.get("env_runners", {}).get("num_env_steps_sampled", 0) > 0
        self.idle_iterations = 0 if sampled else self.idle_iterations + 1
        if self.idle_iterations >= 3:
            raise RuntimeError(
                "No runner has brought a step for three iterations. Add -v to see the game's "
                "errors, or raise sample_timeout_s if it is slow."
            )

    def save(self, checkpoint_dir: None = None) -> Any:
        with Checkpoint.writing(self.folder, as_logged(self.result), self.logdir) as folder:
            self.algorithm.save_checkpoint(str(folder))
            if self.is_stock:
                stock_state.save(self.algorithm, folder)
            if not Checkpoint(Location.at(folder)).team():
                Path(folder, STOCK_FILE).write_text(json.dumps(self.config), "utf-8")
            if self.algorithm.config.num_learners:  # RLlib ignores a remote learner's errors.
                Checkpoint(Location.at(folder)).verify()
        if keep := (kept := self.assignment.checkpoints).num_to_keep:
            by = (kept.checkpoint_score_attribute, kept.checkpoint_score_order)
            TrialRecord.read(self.folder).prune(keep, *by, self.assignment.spared)
        return ray_internals.nothing_to_keep()

    def cleanup(self) -> None:
        if self.algorithm is not None:
            self.algorithm.stop()


def as_logged(result: Result) -> Result:
    """A result in JSON values."""
    return json.loads(json.dumps(result, cls=SafeFallbackEncoder))
