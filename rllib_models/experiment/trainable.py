"""What Tune runs for each trial: any algorithm, built on the worker from plain settings."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ray.tune import Trainable

from rllib_models.experiment import stock, stock_state, trial_config
from rllib_models.experiment.scoring import STOCK_MARK
from rllib_models.experiment.storage import Folder
from rllib_models.runs.results import flatten
from rllib_models.saved import TEAM_FILE
from rllib_models.training.learner import DivergedError


class AlgorithmTrial(Trainable):
    """An RLlib algorithm whose Tune config stays the plain dict that the user wrote."""

    def setup(self, config: dict[str, Any]) -> None:
        checked = trial_config.algorithm_config(config)
        self.is_stock = config["run"] in stock.ALGORITHMS
        if self.is_stock:
            torch.set_num_threads(max(1, int(trial_config.bundles(checked)[0].get("CPU", 1))))
        # Without `storage`, it would leave an empty folder in ~/ray_results.
        self.algorithm = checked.algo_class(config=checked, storage=self._storage)

    def step(self) -> dict[str, Any]:
        try:
            result = self.algorithm.train()
        except AssertionError:
            if stock_state.has_nan_priorities(self.algorithm):
                raise DivergedError("The TD errors are NaN. Try a lower lr.") from None
            raise
        # Stock learners go on after a NaN. APPO and IMPALA also report one while they wait.
        if self.is_stock and self.config["run"] not in ("APPO", "IMPALA"):
            for name, value in flatten(result.get("learners", {})).items():
                if name.endswith("/total_loss") and not math.isfinite(value):
                    raise DivergedError(f"{name} is {value}. Try a lower lr, or grad_clip.")
        # The last update may spoil the weights while its loss is sound. They must not be saved
        # over the last good checkpoint.
        for name, weights in flatten(self.algorithm.learner_group.get_weights()).items():
            if isinstance(weights, np.ndarray) and not np.isfinite(weights).all():
                raise DivergedError(f"The weights {name} are not finite. Try a lower lr.")
        return result

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self.algorithm.save_checkpoint(checkpoint_dir)
        if self.is_stock:
            stock_state.save_replay(self.algorithm, Path(checkpoint_dir))
        if (team := Path(checkpoint_dir, TEAM_FILE)).exists():
            self.last_file = (TEAM_FILE, team.read_bytes())
            team.unlink()
        else:
            self.last_file = (STOCK_MARK, json.dumps(self.config).encode())

    def save(self, checkpoint_dir: str | None = None) -> Any:
        # Tune copies a checkpoint into storage bit by bit. The file by which it is found goes last
        # and at once, so that a kill at any moment leaves no damaged team.
        saved = super().save(checkpoint_dir)
        stored = saved.checkpoint
        Folder(stored.filesystem, stored.path, stored.path).write(*self.last_file)
        return saved

    def load_checkpoint(self, checkpoint_dir: str) -> None:
        self.algorithm.load_checkpoint(checkpoint_dir)
        if self.is_stock:
            stock_state.finish_restoring(self.algorithm, Path(checkpoint_dir))

    def cleanup(self) -> None:
        self.algorithm.stop()
