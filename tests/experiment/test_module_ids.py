"""Gymnasium's form `module:id`, in which importing the module registers the id."""

import pytest

import rllib_models
from collectgame.settings import UsageError
from rllib_models.experiment import plan
from rllib_models.experiment.cluster import RayOptions
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.run import run_experiment

GAME = "gymnasium:CartPole-v1"


@pytest.mark.parametrize("run", ["TeamPPO", "PPO"])
def test_such_a_game_trains_with_a_setting_from_a_variable(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOW_TO_DRAW", "rgb_array")
    small = {"train_batch_size": 64, "minibatch_size": 64, "num_epochs": 1}
    small |= {"env_config": {"render_mode": {"from_env": "HOW_TO_DRAW"}}, "evaluation_interval": 1}
    keys = {"run": run, "env": GAME, "max_failures": 0}
    keys |= {"config": small | {"min_sample_timesteps_per_iteration": 200}}
    keys |= {"stop": {"training_iteration": 1}, "storage_path": str(tmp_path)}
    experiment, ray_options = Experiment.parse("x", keys), RayOptions(num_cpus=1)
    plan.check(experiment, ray_options)
    [trial] = run_experiment(experiment, ray_options).run.trials.values()
    assert trial.error is None
    assert trial.steps >= 200


def test_its_team_plays_only_if_the_module_is_allowed(make_team):
    path = make_team(GAME).path
    with pytest.raises(UsageError, match="--import gymnasium"):
        rllib_models.evaluate(rllib_models.load(path), episodes=1)
    scores = rllib_models.evaluate(rllib_models.load(path, ["gymnasium"]), episodes=1)
    assert scores.summary()["episode_return_mean"] > 0
