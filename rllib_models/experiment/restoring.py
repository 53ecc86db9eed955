"""Starting new trials from the checkpoint that `restore` names."""

import dataclasses
import shlex
from typing import Any

import numpy as np

from collectgame.settings import UsageError, located
from rllib_models import saved
from rllib_models.experiment import stock, trial_config
from rllib_models.experiment.definition import Experiment
from rllib_models.runs.checkpoints import Checkpoint
from rllib_models.runs.latest import without_latest
from rllib_models.runs.locate import find_checkpoint, trial_of
from rllib_models.runs.records import RunRecord, TrialRecord, result_at
from rllib_models.runs.results import STEPS
from rllib_models.storage import Location


def starting_checkpoint(experiment: Experiment, run: RunRecord | None = None) -> Checkpoint | None:
    """The checkpoint that `restore` stands for, verified.

    In a `run` it is the one of the run's start, since `latest` has come to mean the run itself.
    """
    if experiment.settings.restore is None:
        return None
    with located("restore"):
        place = Location.at(experiment.settings.restore)
        if run and (path := run.restored_from) and path != place.path:
            place = dataclasses.replace(place, path=path, shown=path)
        if not without_latest(place).exists():
            raise UsageError(f"{place} is not a checkpoint: there is no such folder.")
        if (checkpoint := find_checkpoint(place)) is None:
            raise UsageError(
                f"{place} is not a checkpoint. Name a checkpoint_… folder, or the folder of one "
                "trial that has one."
            )
        checkpoint.verify()
    return checkpoint


def check_restored(params: dict[str, Any], checkpoint: Checkpoint) -> None:
    """Refuse settings that the checkpoint in `restore` does not fit, or would overrule."""
    if folder := trial_of(checkpoint.folder):
        origin = TrialRecord.read(folder)
        # A stock algorithm gets its old replay buffer back whole.
        held = ["run", *(["replay_buffer_config"] if params["run"] in stock.ALGORITHMS else [])]
        for key in held:
            if key in params and params[key] != (own := origin.params.get(key)):
                remedy = f"Set it to {own!r}" if key in origin.params else "Remove it"
                raise UsageError(f"{key}: `restore` brings back the checkpoint's own. {remedy}.")
    if params["run"] not in stock.ALGORITHMS and (team := checkpoint.team()):
        trial_config.algorithm_config(params).check_restorable(saved.read(team)[0].model)
    check_can_learn(params, result_at(checkpoint).get(STEPS) or 0, checkpoint.folder)


def end_of_learning(params: dict[str, Any]) -> tuple[str, float]:
    """The setting of the policy's learning rate, and the step from which its schedule stays at 0.

    A rate that is 0 throughout is a baseline that was asked for, and has no such end.
    """
    key = "actor_lr" if params["run"] == "SAC" else "lr"
    if not isinstance(schedule := params.get(key), list) or schedule[-1][1]:
        return key, np.inf
    positive = [index for index, (_, value) in enumerate(schedule) if value]
    return key, schedule[positive[-1] + 1][0] if positive else np.inf


def check_can_learn(params: dict[str, Any], steps: float, start: Location) -> None:
    """More steps at a rate of 0 would only make the same weights look better trained."""
    key, end = end_of_learning(params)
    if steps >= end:
        raise UsageError(
            f"the schedule of {key} is 0 from step {end:,.0f} on, and {steps:,.0f} steps have been "
            "played, so nothing more can be learned. To go on, start a new run from these weights "
            f"at another rate: --restore {shlex.quote(str(start))} --set config.{key}=1e-4"
        )
