import pytest

from rllib_models.runs.checkpoints import Checkpoint
from rllib_models.runs.latest import mark_latest
from rllib_models.runs.records import RunRecord
from rllib_models.runs.results import STEPS
from rllib_models.storage import Location


@pytest.fixture
def new_run(tmp_path):
    def new_run(storage=tmp_path / "results"):
        run = RunRecord.create(Location.at(storage) / "x", {}, {})
        mark_latest(run.folder)
        return run

    return new_run


@pytest.fixture
def advance(tmp_path):
    """Log one more iteration of a trial, with a checkpoint whose team is its number."""

    def advance(trial, **figures):
        iteration = len(trial.results) + 1
        result = {"training_iteration": iteration, STEPS: 100 * iteration, **figures}
        with Checkpoint.writing(trial.folder, result, tmp_path) as folder:
            (folder / "team.safetensors").write_text(str(iteration))
            (folder / "state.pkl").write_text("optimizers")
        trial.results.append(result | {"checkpoint_dir_name": folder.name})
        trial.save()
        return trial

    return advance
