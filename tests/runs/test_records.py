"""What a run's folder says after any kind of end."""

import json
import math
from pathlib import Path

import pytest
from pyarrow import fs

from collectgame.settings import UsageError
from rllib_models.runs.checkpoints import Checkpoint
from rllib_models.runs.layout import DamagedError
from rllib_models.runs.locate import find_team
from rllib_models.runs.records import RunRecord, TrialRecord
from rllib_models.storage import Location


@pytest.fixture
def trial(new_run, advance):
    return advance(advance(advance(new_run().add(0, {}, {}))))


def numbers(trial):
    return [int(checkpoint.folder.name[-6:]) for checkpoint in trial.checkpoints()]


def iterations(trial):
    return [result["training_iteration"] for result in trial.results]


def test_a_checkpoint_records_its_step_and_its_files(trial):
    manifest = json.loads(Path(trial.folder, "checkpoint_000002/checkpoint.json").read_text())
    assert (manifest["format"], manifest["steps"]) == (2, 300)
    assert {name: file["size"] for name, file in manifest["files"].items()} == {
        "state.pkl": 10,
        "team.safetensors": 1,
    }


@pytest.mark.parametrize(("lines", "expected"), [(2, [1, 2, 3]), (1, [1, 3]), (0, [3])])
def test_the_log_follows_the_checkpoint(trial, lines, expected):
    log = Path(trial.folder, "result.json")
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:lines]) + '{"torn')
    read = TrialRecord.read(trial.folder)
    assert (iterations(read), read.steps) == (expected, 300)
    read.rewind(read.sound_checkpoint())
    assert (iterations(read), numbers(read)) == (expected, [0, 1, 2])


def test_a_changed_byte_sends_the_trial_back_and_its_team_is_never_pruned(trial, advance):
    Path(trial.folder, "checkpoint_000002/state.pkl").write_text("optimizerz")
    notices = []
    trial.rewind(trial.sound_checkpoint(notices.append))
    assert iterations(trial) == [1, 2]
    assert "checkpoint_000002/state.pkl is damaged. Going back to checkpoint_000001" in notices[0]
    advance(trial).prune(1)
    assert numbers(trial) == [2, 3]


def test_a_trial_whose_checkpoints_are_gone_is_not_taken_for_a_new_one(trial):
    for checkpoint in trial.checkpoints():
        checkpoint.delete()
    with pytest.raises(DamagedError, match="checkpoint_000002 is missing"):
        trial.sound_checkpoint()


def test_a_checkpoint_is_not_there_until_it_is_whole(trial, tmp_path):
    def write():
        with Checkpoint.writing(trial.folder, {}, tmp_path) as folder:
            (folder / "team.safetensors").write_text("half")
            assert find_team(trial.folder).read_bytes() == b"3"
            raise OSError(28, "full")

    with pytest.raises(UsageError, match="checkpoint_000003 cannot be written: No space left"):
        write()
    assert not Path(trial.folder, "checkpoint_000003").exists()

    # As a kill leaves it.
    for name in (".incomplete", "team.safetensors"):
        (trial.folder / "checkpoint_000003" / name).write_bytes(b"")
    trial.rewind(trial.sound_checkpoint())
    assert iterations(trial) == [1, 2, 3]
    assert not Path(trial.folder, "checkpoint_000003").exists()


@pytest.mark.parametrize(("mode", "kept"), [("max", [0, 3, 4]), ("min", [2, 4])])
def test_pruning_keeps_the_best_and_the_newest_and_never_prefers_a_nan(
    new_run, advance, mode, kept
):
    trial = new_run().add(0, {}, {})
    for score in (9, math.nan, 1, 7, 2):
        advance(trial, score=score).prune(2, "score", mode)
    assert numbers(trial) == kept


def test_a_missing_team_is_not_replaced_by_an_older_one(trial):
    Path(trial.folder, "checkpoint_000002/team.safetensors").unlink()
    with pytest.raises(DamagedError, match=r"checkpoint_000002/team\.safetensors is missing"):
        find_team(trial.folder.parent)


def test_a_newer_format_is_refused_by_name(trial):
    Path(trial.folder.parent, "run.json").write_text('{"format": 3}')
    with pytest.raises(UsageError, match=r"run\.json is in format 3.*Upgrade"):
        RunRecord.read(trial.folder.parent)


@pytest.mark.parametrize("local", [True, False])
def test_a_file_is_replaced_and_no_draft_is_left(tmp_path, local):
    other = Location("runs", fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), "runs")
    folder = (Location.at(tmp_path) if local else other) / "new"
    for content in (b"first", b"2nd"):
        (folder / "file").write_bytes(content)
    assert (folder.is_local, folder.names()) == (local, ["file"])
    assert (folder / "file").read_bytes() == b"2nd"


def test_two_processes_cannot_train_one_run(new_run):
    folder = new_run().folder
    with folder.locked(), pytest.raises(UsageError, match="another process"), folder.locked():
        pass
