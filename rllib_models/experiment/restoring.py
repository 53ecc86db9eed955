"""Starting new trials from the checkpoint that `restore` names."""

from typing import Any

from collectgame.settings import UsageError
from rllib_models import saved
from rllib_models.experiment import stock, trial_config
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.records import RunRecord, TrialRecord
from rllib_models.experiment.storage import Folder


def starting_checkpoint(experiment: Experiment) -> Folder | None:
    """The checkpoint that `restore` names: itself, or the newest of a trial or of a single run."""
    if experiment.settings.restore is None:
        return None
    folder = Folder.at(experiment.settings.restore)
    names = folder.names()
    if "class_and_ctor_args.pkl" in names:
        return folder
    trials = [TrialRecord.read(folder)]
    if "run.json" in names:
        trials = [*RunRecord.read(folder).trials.values()]
    if len(trials) == 1 and trials[0] and (checkpoints := trials[0].checkpoints()):
        return checkpoints[-1][0]
    raise UsageError(
        f"restore: {folder.shown} is not a checkpoint. Name a checkpoint_… folder, or the folder "
        "of one trial that has one."
    )


def check_restored(params: dict[str, Any], checkpoint: Folder) -> None:
    """Refuse settings that the checkpoint in `restore` does not fit, or would overrule."""
    origin = TrialRecord.read(checkpoint.parent)
    # A stock algorithm gets its old replay buffer back whole.
    held = ["run", *(["replay_buffer_config"] if params["run"] in stock.ALGORITHMS else [])]
    for key in held:
        if origin and key in params and params[key] != origin.params.get(key):
            remedy = f"Set it to {origin.params[key]!r}" if key in origin.params else "Remove it"
            raise UsageError(f"{key}: `restore` brings back the checkpoint's own. {remedy}.")
    if params["run"] not in stock.ALGORITHMS and saved.TEAM_FILE in checkpoint.names():
        with checkpoint.local_copy() as folder:
            trained = saved.read(folder / saved.TEAM_FILE)[0].model
        trial_config.algorithm_config(params).check_restorable(trained)
