"""A run that has lost a part goes on from what is whole, or is refused by name."""

import json
import random
import shutil
from pathlib import Path

import pytest

import rllib_models
from rllib_models import saved
from tests.experiment.run_folders import LATEST, assert_began_with, files_in, steps_of

pytestmark = pytest.mark.usefixtures("in_process")

SEEDS = {"seed": {"grid_search": [0, 1]}}


@pytest.mark.parametrize(("made_by", "kept"), [("today", 1), ("today", 2), ("release", 1)])
def test_a_damaged_run_is_continued_or_refused_by_name(
    train, rllib, in_process, release, tmp_path, made_by, kept
):
    if made_by == "today":
        shutil.rmtree("results")
        keys = {"checkpoint_config": {"num_to_keep": kept, "checkpoint_frequency": 1}}
        assert train(2, **keys)[0] == 0
        name, resume = "x", lambda: train(3, **keys)
    else:
        flags = ("--experiment-name=team", "--resume", "--set=stop.training_iteration=3")
        name, resume = "team", lambda: rllib("train", "experiments.yaml", *flags)
    clean = Path("results").rename("clean")
    [run] = (clean / name).glob("2*")
    [trial] = run.glob("trial_000*")
    teams = [saved.read(file)[1] for file in sorted(trial.glob("checkpoint_*/team.safetensors"))]
    newest = max(trial.glob("checkpoint_*")).relative_to(clean)
    files = [f.relative_to(clean) for f in files_in(clean / name) if "trial_001" not in str(f)]

    # Every file that is the only one of its name, and a sample of the others.
    rng, outcomes = random.Random(kept), set()
    alone = {f for f in files if sum(other.name == f.name for other in files) <= kept}
    for file in [*sorted(alone), *rng.sample(sorted({*files} - alone), 10)]:
        shutil.rmtree("results", ignore_errors=True)
        shutil.copytree(clean / name, f"results/{name}", symlinks=rng.random() < 0.5)
        damaged, content = Path("results", file), (clean / file).read_bytes()
        damaged.unlink()
        if (share := rng.choice([None, 0, rng.random()])) is not None:
            damaged.write_bytes(content[: int(share * (len(content) - 1))])
        before = files_in("results")
        in_process.clear()
        status, _, err = resume()
        outcomes.add(status)
        if status == 2:
            assert str(file) in err and len(err.splitlines()) <= 2, err
            assert before.items() <= files_in("results").items()
            continue
        assert status == 0 and "afresh" not in err, (file, err)
        assert_began_with(in_process[0], teams[-2 if "Going back" in err else -1])
        assert steps_of(Path("results", trial.relative_to(clean))) == 120
        if "Going back" in err and file.name != "team.safetensors":
            assert steps_of(Path("results", newest)) == 80
    assert outcomes == {0, 2}


@pytest.mark.parametrize("part", ["learner_group", "env_runner", "learner_group/learner/rl_module"])
def test_a_part_that_rllib_would_skip_is_missed_in_both_formats(train, rllib, release, part):
    train(2)
    flags = ("--resume", "--set=stop.training_iteration=3")
    for name, file in (
        ("x", "x.yaml"),
        ("team", "experiments.yaml"),
        ("stock", "experiments.yaml"),
    ):
        [folder] = Path("results", name).glob(f"latest/trial_000*/checkpoint_*/{part}")
        shutil.rmtree(folder)
        before = files_in("results")
        status, _, err = rllib("train", file, f"--experiment-name={name}", *flags)
        assert status == 2 and f"/{part}/" in err and "is missing" in err and "Copy it" in err
        assert files_in("results") == before


@pytest.mark.parametrize("status", ["finished", "running"])
def test_a_log_without_its_last_line_or_gone_resumes_to_the_same_weights(train, status):
    train(4, storage_path="whole")
    train(2)
    log, state = LATEST / "trial_000/result.json", LATEST / "trial_000/trial.json"
    log.write_text(log.read_text().splitlines()[0] + "\n")
    state.write_text(state.read_text().replace("finished", status))
    assert train(3)[0] == 0
    assert [json.loads(line)["training_iteration"] for line in log.open()] == [1, 2, 3]
    log.unlink()
    assert train(4)[0] == 0
    assert (
        rllib_models.load(LATEST).path.read_bytes()
        == rllib_models.load("whole/x").path.read_bytes()
    )


def test_a_deleted_trial_of_an_optuna_sweep_is_run_again(train, in_process):
    keys = {"search_alg": "optuna", "config": SEEDS | {"lr": {"loguniform": [1e-4, 1e-2]}}}
    train(1, num_samples=2, **keys)
    [gone] = LATEST.glob("trial_000*")
    shutil.rmtree(gone)
    in_process.clear()
    assert train(1, num_samples=3, **keys)[0] == 0
    assert [trial.folder.name[:9] for trial in in_process] == [
        "trial_000",
        "trial_004",
        "trial_005",
    ]
    assert gone.exists()


EVERY_ONE = ("--checkpoint-freq=1", "--keep-checkpoints-num=9")


@pytest.mark.parametrize("loss", ["team", "folder"])
def test_a_finished_trial_that_has_lost_its_team_is_trained_to_its_end_again(train, rllib, loss):
    train(3, *EVERY_ONE)
    whole, last = (
        rllib_models.load(LATEST).path.read_bytes(),
        LATEST / "trial_000/checkpoint_000002",
    )
    if loss == "team":
        (last / "team.safetensors").write_bytes(whole[:99])
    else:
        shutil.rmtree(last)
    status, _, err = rllib("evaluate", LATEST)
    assert status == 2 and "checkpoint_000002" in err
    assert "Going back to checkpoint_000001" in train(3)[2]
    assert rllib_models.load(LATEST).path.read_bytes() == whole
    # It was resumed without the flags, and what they had kept is still there.
    assert steps_of(LATEST / "trial_000/checkpoint_000000") == 40


def test_a_loser_may_lose_its_checkpoints_but_is_not_crowned_when_the_winner_does(train):
    config = {"env_config": {"view": "local", "max_cycles": {"grid_search": [2, 8]}}}
    assert "games differ in env_config.max_cycles" in train(1, config=config)[2]
    best = (LATEST / "best.json").read_text()
    trials = sorted(LATEST.glob("trial_*"), key=lambda trial: trial.name in best)
    for trial, expected in zip(trials, (0, 2), strict=True):
        shutil.rmtree(trial / "checkpoint_000000")
        status, _, err = train(1, config=config)
        assert (status, (LATEST / "best.json").read_text()) == (expected, best)
    assert "checkpoint_000000 is missing. It held the run's best team" in err


def test_a_run_resumes_after_its_source_has_gone_and_its_trial_is_renamed(train):
    train(1, storage_path="source")
    train(2, restore="source/x/latest")
    shutil.rmtree("source")
    (LATEST / "trial_000").rename(LATEST / "good")
    status, _, err = train(3, restore="source/x/latest")
    assert (status, "Resuming" in err, steps_of(LATEST / "good")) == (0, True, 120)
    assert "no such folder" in train(3, restore="source/x/latest", config={"seed": 1})[2]
