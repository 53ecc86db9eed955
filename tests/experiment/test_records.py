"""What a run's folder says after any kind of end."""

import pytest
from pyarrow import fs

from collectgame.settings import UsageError
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.records import CHECKPOINT, RunRecord
from rllib_models.experiment.search import unfinished
from rllib_models.experiment.storage import Folder


@pytest.fixture
def define(tmp_path):
    def define(iterations=3, lr=0.1, **keys):
        config = {"lr": lr, "seed": {"grid_search": [0, 1, 2, 3, 4]}}
        values = {"run": "TeamDQN", "env": "collect_v0", "config": config, **keys}
        values |= {"stop": {"training_iteration": iterations}, "storage_path": str(tmp_path)}
        return Experiment.parse("x", values)

    return define


def play(run, number, iterations, saved_at, status):
    trial = run.add(number, {"seed": number}, {})
    trial.status = status
    for iteration in range(1, iterations + 1):
        done = iteration == iterations and status in ("finished", "stopped early")
        trial.results.append({"training_iteration": iteration, "done": done})
    trial.results[saved_at - 1][CHECKPOINT] = "checkpoint_000000"
    (trial.folder / "checkpoint_000000").write("state", b"")
    trial.save()
    return trial


def test_a_run_is_resumed_only_with_the_settings_that_began_it(define):
    assert RunRecord.find(define())[0] is None
    first, other = RunRecord.create(define()), RunRecord.create(define(lr=0.2))
    assert first.folder.path != other.folder.path
    for run in (first, other):
        run.add(0, {}, {})
    for _ in range(5):
        RunRecord.create(define())  # Starts that got no further.
    assert RunRecord.find(define(iterations=99))[0].folder.path == first.folder.path
    found, reason = RunRecord.find(define(lr=0.3))
    assert found is None
    assert "differs in config.lr" in reason


def test_rewinding_drops_a_torn_checkpoint_and_the_results_to_be_repeated(define):
    trial = play(RunRecord.create(define()), 0, iterations=3, saved_at=2, status="running")
    (trial.folder / "checkpoint_000001").write("half", b"")
    trial.rewind()
    assert [result["training_iteration"] for result in trial.results] == [1, 2]
    assert [name for name in trial.folder.names() if "checkpoint" in name] == ["checkpoint_000000"]


def test_only_trials_with_training_left_are_resumed(define):
    run = RunRecord.create(define())
    play(run, 0, 3, 3, "finished")
    play(run, 1, 2, 2, "stopped early")
    play(run, 2, 2, 1, "diverged")
    play(run, 3, 2, 1, "failed")
    assert unfinished(define(), RunRecord.read(run.folder)) == [3, 4]
    assert unfinished(define(iterations=5), RunRecord.read(run.folder)) == [0, 3, 4]


def test_a_kill_just_after_the_last_checkpoint_trains_no_further(define):
    run = RunRecord.create(define())
    play(run, 0, 3, 3, "running")
    assert 0 not in unfinished(define(), RunRecord.read(run.folder))


def test_a_trial_past_a_lowered_stop_is_finished_on_disk_and_can_still_go_on(define):
    run = RunRecord.create(define(iterations=9))
    play(run, 0, 5, 4, "waiting")
    assert 0 not in unfinished(define(), RunRecord.read(run.folder))
    trial = RunRecord.read(run.folder).trials[0]
    assert (trial.status, trial.latest("training_iteration")) == ("finished", 4)
    assert 0 in unfinished(define(iterations=9), RunRecord.read(run.folder))


@pytest.mark.parametrize("local", [True, False])
def test_a_file_is_replaced_and_no_draft_is_left(tmp_path, local):
    other = Folder(fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), "runs", "runs")
    folder = (Folder.at(str(tmp_path)) if local else other) / "new"
    for content in (b"first", b"2nd"):
        folder.write("file", content)
    assert (folder.is_local, folder.names(), folder.read("file")) == (local, ["file"], b"2nd")


def test_two_processes_cannot_train_one_run(define):
    folder = RunRecord.create(define()).folder
    with folder.locked(), pytest.raises(UsageError, match="another process"), folder.locked():
        pass
