"""A user's encoder, channel and algorithm under the command: swept, resumed, scored, explained."""

import json

import pytest

import rllib_models
from tests.experiment.conftest import TINY

PPO = {key: TINY[key] for key in ("env_config", "num_envs_per_env_runner", "hiddens")} | {
    "train_batch_size": 40,
    "min_sample_timesteps_per_iteration": 40,
}
SWEPT = {"grid_search": [1, 2]}


def model(name, **settings):
    return {"model": {"custom_model": f"tests.variants:{name}", "custom_model_config": settings}}


@pytest.mark.parametrize(
    ("run", "config"),
    [
        ("tests.variants:Munchausen", TINY | model("Same", width=8) | {"temperature": SWEPT}),
        ("TeamPPO", PPO | model("CommNet", size=8, rounds=SWEPT, encoder="mlp", noise=0.1)),
    ],
)
def test_they_work_as_ours_do(in_process, train, rllib, tmp_path, run, config):
    def files(name):
        trials = sorted((tmp_path / "results" / name / "latest").glob("trial_*/"))
        return [rllib_models.load(trial, "tests.variants").path.read_bytes() for trial in trials]

    for iterations in (1, 2):
        status, _, error = train(iterations, base=config | {"seed": 0}, run=run)
        assert status == 0, error
    resumed = files("x")
    (tmp_path / "results/x").rename(tmp_path / "results/resumed")
    assert train(2, base=config | {"seed": 0}, run=run)[0] == 0
    assert files("x") == resumed and len(set(resumed)) == 2

    for command in (["evaluate", "--episodes", 3], ["explain", "--episodes", 2]):
        status, output, error = rllib(
            *command, "results/x/latest", "--import", "tests.variants", "--json"
        )
        assert status == 0 and json.loads(output), error
    assert rllib("compare", "results/x/latest")[0] == 0


@pytest.mark.parametrize(
    ("run", "config", "message"),
    [
        ("tests.variants:Munchausen", {"temperatur": 1}, "temperature"),
        ("tests.variants:Munchausen", {"n_step": 3}, "n_step"),
        ("tests.variants:Same", {}, "not a subclass of rllib_models.DQNLearner"),
        ("tests.variants:Missing", {}, "Missing"),
        ("TeamDQN", model("CommNet", delay=10), "Raise replay_sequence_length"),
    ],
)
def test_a_mistake_with_them_is_named(train, run, config, message):
    status, _, error = train(1, "--dry-run", config=config, run=run)
    assert status == 2 and message in error
