"""What needs a running Ray but not the command. One Ray serves all of it."""

import json
import os
from unittest import mock

import numpy as np
import pytest

from rllib_models.experiment import scoring, tuning
from rllib_models.experiment.cluster import RayOptions, local_ray
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.interruption import Interruption
from rllib_models.experiment.records import RunRecord
from rllib_models.experiment.search import Search, unfinished
from rllib_models.experiment.trainable import AlgorithmTrial
from rllib_models.runs.results import RETURN
from rllib_models.training.learner import DivergedError


@pytest.fixture(scope="module", autouse=True)
def ray_running(tmp_path_factory):
    home = str(tmp_path_factory.mktemp("home"))
    with (
        mock.patch.dict(os.environ, HOME=home, WANDB_ERROR_REPORTING="false"),
        local_ray(num_cpus=2),
    ):
        yield


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Run an experiment under Tune, with an algorithm that returns its `gamma` as its reward."""
    from ray.tune import Trainable

    class Instant(Trainable):
        def step(self):
            return {"env_runners": {"episode_return_mean": self.config["gamma"]}}

        def save_checkpoint(self, _):
            return {"saved": True}

    monkeypatch.setattr(tuning, "AlgorithmTrial", Instant)

    def train(run=None, **keys):
        keys |= {"run": "TeamDQN", "env": "CartPole-v1", "storage_path": str(tmp_path)}
        experiment = Experiment.parse("x", keys)
        run = RunRecord.read((run or RunRecord.create(experiment)).folder)
        tuning.run_trials(experiment, run, RayOptions(), Interruption(), id, print)
        return experiment, RunRecord.read(run.folder)

    return train


def test_asha_stops_poor_trials_and_remembers_its_rungs_after_a_resume(train):
    keys = {
        "stop": {"training_iteration": 6},
        "scheduler": "ASHA",
        "scheduler_config": {"grace_period": 2, "reduction_factor": 2},
        "max_concurrent_trials": 1,
    }
    _, run = train(config={"gamma": {"grid_search": [0.9]}}, **keys)
    _, run = train(run, config={"gamma": {"grid_search": [0.9, 0.1]}}, **keys)
    good, poor = run.trials.values()
    assert (good.status, len(good.results)) == ("finished", 6)
    assert (poor.status, len(poor.results)) == ("stopped early", 2)
    for trial in (good, poor):
        assert [result for _, result in trial.checkpoints()] == trial.results[-1:]


def test_a_time_budget_ends_with_a_checkpoint_and_stays_spent(train):
    experiment, run = train(config={"gamma": 0.5}, time_budget_s=0.5)
    [(_, saved)] = run.trials[0].checkpoints()
    assert saved is run.trials[0].results[-1]
    assert unfinished(experiment, run) == []


def test_wandb_gets_the_results_offline(train, tmp_path):
    wandb = {"project": "test", "mode": "offline"}
    train(config={"gamma": 0.625}, stop={"training_iteration": 2}, wandb=wandb)
    [log] = tmp_path.glob("x/*/wandb/offline-run-*/*.wandb")
    assert b"episode_return_mean" in log.read_bytes()
    assert b"0.625" in log.read_bytes()


def test_optuna_is_told_the_mean_over_seeds_in_the_direction_of_mode(tmp_path):
    config = {"gamma": {"uniform": [0, 1]}, "seed": {"grid_search": [0, 1]}}
    keys = {"search_alg": "optuna", "mode": "min", "num_samples": 30, "storage_path": str(tmp_path)}
    experiment = Experiment.parse(
        "x", {"run": "PPO", "env": "CartPole-v1", "config": config} | keys
    )
    run = RunRecord.create(experiment)
    search = Search(experiment, run, RayOptions())
    for number in range(60):
        trial = search._begin(number)
        misleading = 5 * trial.point["gamma"] * (1 if trial.point["seed"] else -1)
        trial.status = "finished"
        trial.results = [{RETURN: abs(trial.point["gamma"] - 0.7) + misleading}]
    gammas = np.array([trial.point["gamma"] for trial in run.trials.values()])
    assert (gammas[::2] == gammas[1::2]).all()
    assert np.median(abs(gammas[30:] - 0.7)) < 0.1


def test_stock_ppo_restores_its_remote_runner_and_can_be_evaluated(tmp_path):
    params = {"run": "PPO", "env": "CartPole-v1", "seed": 0, "num_env_runners": 1, "lr": 0.01}
    params |= {"train_batch_size": 500, "num_epochs": 4, "model": {"fcnet_hiddens": [16]}}
    trial = AlgorithmTrial(params | {"observation_filter": "MeanStdFilter"})

    def remote_weights():
        group = trial.algorithm.env_runner_group
        return group.foreach_env_runner(lambda r: r.module.get_state(), local_env_runner=False)[0]

    try:
        for _ in range(3):
            trial.train()
        checkpoint = tmp_path / "checkpoint_000000"
        trial.save(str(checkpoint))
        saved = remote_weights()
        trial.train()
        assert any((saved[name] != later).any() for name, later in remote_weights().items())
        trial.restore(str(checkpoint))
        np.testing.assert_equal(remote_weights(), saved)
    finally:
        trial.stop()

    returns = scoring.score(tmp_path, scoring.Request(episodes=10)).figures["episode_return"]
    assert returns.mean() > 40  # An untrained policy that always pushes one way scores 9.
    assert len(set(returns)) > 1
    short = scoring.Request(steps=12, overrides={"env_config": {"max_episode_steps": 5}})
    assert scoring.score(tmp_path, short).figures["episode_len"].tolist() == [5, 5, 5]


def test_stock_dqn_keeps_its_replay_and_fails_on_a_nan(tmp_path):
    params = {"run": "DQN", "env": "FrozenLake-v1", "min_sample_timesteps_per_iteration": 60}
    params |= {"num_steps_sampled_before_learning_starts": 50, "model": {"fcnet_hiddens": [8]}}
    first, second = AlgorithmTrial(dict(params)), AlgorithmTrial(dict(params))
    first.train()
    first.save(str(tmp_path))
    second.restore(str(tmp_path))
    assert second.train()["training_iteration"] == 2
    assert second.algorithm.local_replay_buffer.get_added_timesteps() == 120
    # The callbacks of its training are not needed to play it.
    (tmp_path / scoring.STOCK_MARK).write_text(json.dumps(params | {"callbacks": "gone:Mine"}))
    assert scoring.score(tmp_path, scoring.Request(episodes=3)).summary()["episodes"] == 3

    for episode in second.algorithm.local_replay_buffer.episodes:
        episode.rewards.data[:] = [float("nan")] * len(episode.rewards.data)
    with pytest.raises(DivergedError):
        second.train()


@pytest.mark.parametrize("run", ["APPO", "IMPALA"])
def test_asynchronous_algorithms_learn_without_a_remote_learner(run):
    params = {"run": run, "env": "CartPole-v1", "train_batch_size": 50}
    trial = AlgorithmTrial(
        params | {"min_time_s_per_iteration": 0, "model": {"fcnet_hiddens": [8]}}
    )
    try:
        learners = trial.algorithm.learner_group
        before = {k: v.copy() for k, v in learners.get_weights()["default_policy"].items()}

        def learned():
            trial.train()
            after = learners.get_weights()["default_policy"]
            return any((after[name] != weights).any() for name, weights in before.items())

        assert learners.is_local
        assert any(learned() for _ in range(200))
    finally:
        trial.stop()


def test_a_team_under_stock_dqn_keeps_its_replay_and_is_saved_as_a_team(tmp_path):
    params = {"run": "DQN", "env": "collect_v0", "min_sample_timesteps_per_iteration": 12}
    params |= {"num_steps_sampled_before_learning_starts": 10, "model": {"custom_model": "mlp"}}
    params |= {"env_config": {"view": "local", "max_cycles": 5}}
    first, second = AlgorithmTrial(dict(params)), AlgorithmTrial(dict(params))
    first.train()
    first.save(str(tmp_path))
    second.restore(str(tmp_path))
    second.train()
    assert second.algorithm.local_replay_buffer.get_added_timesteps() == 24
    assert scoring.stock_checkpoint(tmp_path) is None
    assert scoring.trained_with(tmp_path) == ("DQN", "collect_v0")
