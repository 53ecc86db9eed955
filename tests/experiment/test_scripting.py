"""`rllib_models.train`. The docs' example runs it on a Ray of its own."""

import sys
from pathlib import Path

import numpy as np
import pytest

import rllib_models
from collectgame.settings import UsageError

pytestmark = pytest.mark.usefixtures("in_process", "rllib")

MIRROR = {"run": "TeamPPO", "env": "tests.toy_games:Mirror", "stop": {"training_iteration": 1}}


def test_it_returns_the_best_team_of_a_sweep_and_resumes():
    config = {"seed": np.int64(0), "lr": {"grid_search": (0, 0.01)}, "gamma": 0}
    keys = MIRROR | {"config": config, "storage_path": Path("mine"), "name": "mirror"}
    team = rllib_models.train(**keys)
    assert rllib_models.evaluate(team, 5).summary()["episode_return_mean"] == 8
    assert team.path.parent.parent.name == "trial_001_lr=0.01"
    more = rllib_models.train(**keys | {"stop": {"training_iteration": 2}}, resume=True)
    assert more.description.steps_trained == 2 * team.description.steps_trained
    assert len(list(Path("mine/mirror").glob("2*"))) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"config": {"gama": 1}, "num_samples": 0}, "(?s)num_samples.*Did you mean 'gamma'"),
        ({"env": "__main__:make"}, "module of its own"),
        ({"env": dict}, "package.module:name"),
        ({"run": "PPO", "env": "CartPole-v1"}, "saves no team"),
    ],
)
def test_a_mistake_is_raised_before_anything_is_written(changes, message):
    with pytest.raises(UsageError, match=message):
        rllib_models.train(**MIRROR | changes)
    assert not Path("results").exists()


def test_a_failed_trial_is_raised(monkeypatch):
    def fail(search, *_):
        trial = search.run.add(0, {}, {})
        trial.status, trial.error = "failed", "ValueError: no"

    monkeypatch.setattr("rllib_models.experiment.run.run_trials", fail)
    with pytest.raises(RuntimeError, match="trial 0 failed: ValueError: no\nThe results are in"):
        rllib_models.train(**MIRROR)


def test_a_module_that_is_edited_between_two_calls_is_imported_anew(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for length in (3, 5):
        game = f"from tests.toy_games import Mirror\ndef make(): return Mirror({length})"
        Path("edited_game.py").write_text(game)
        team = rllib_models.train(**MIRROR | {"env": "edited_game:make"})
        assert rllib_models.evaluate(team, 1).summary()["episode_len_mean"] == length
