"""Every ranking and comparison is on the game's own return, and rests on figures that exist."""

import json
from pathlib import Path

import pytest

from rllib_models.runs.results import RETURN, SUMMED, flatten

MIRROR = {"env": "tests.toy_games:Mirror", "run": "TeamPPO"}
# Each game plays 96 of its episode's 100 steps.
UNFINISHED = {"seed": 0, "env_config": {"length": 100}, "num_envs_per_env_runner": 10, "gamma": 0}
UNFINISHED |= {"train_batch_size": 160, "min_sample_timesteps_per_iteration": 960}


def test_a_sweep_in_which_no_episode_ends_is_ranked_and_compared_on_fresh_ones(
    train, rllib, in_process
):
    config = {"lr": {"grid_search": [0, 0.01]}}
    _, out, err = train(1, "--json", base=UNFINISHED, config=config, **MIRROR)
    outcome = json.loads(out)["x"]
    assert "fresh episodes, since not every trial ended with" in err
    assert outcome["best"].endswith("lr=0.01") and outcome["ranked_on"] == "fresh episodes"
    assert outcome["ranking"][0]["mean"] == 200 > outcome["ranking"][1]["mean"]

    # `compare` imports none of the user's code, so it cannot play this game.
    status, _, err = rllib("compare", "results")
    assert status == 2 and "--import tests.toy_games" in err

    long = {"env_config": {"view": "local", "max_cycles": 20}}
    train(1, config=long, storage_path="ours"), train(3, config=long, storage_path="ours/longer")
    rows = json.loads(rllib("compare", "ours", "--json")[1])["rows"]
    assert [row["terms"]["episodes"] for row in rows] == [100, 100]


def test_no_team_is_crowned_without_a_score(train, in_process):
    keys = {"metric": "learners/agent_0/qf_mean", "num_samples": 2}
    _, out, _ = train(1, config={"num_steps_sampled_before_learning_starts": 99}, **keys)
    assert "none is the best" in out and not Path("results/x/latest/best.json").exists()


@pytest.mark.parametrize("reward", ["raw", "coverage"])
def test_stock_ppo_reports_the_games_own_return(train, in_process, reward):
    config = {"seed": 0, "lr": 0, "train_batch_size": 200, "minibatch_size": 200, "num_epochs": 1}
    config |= {"env_config": {"scenario": "4v2-0", "max_cycles": 2, "reward": reward}}
    config |= {"model": {"custom_model": "mlp"}, "evaluation_interval": 1}
    keys = {"run": {"grid_search": ["TeamPPO", "PPO"]}, "env": "tracking_v0"}
    config |= {"min_sample_timesteps_per_iteration": 200}
    _, out, _ = train(1, "--json", base=config, **keys)
    assert json.loads(out)["x"]["ranked_on"] == "fresh episodes"
    ours, stock = (flatten(trial.result) for trial in in_process)
    # Each of two targets costs or pays 1 a frame, so that no return of two frames passes 4.
    assert abs(stock[RETURN]) > 0 and abs(stock[RETURN] - ours[RETURN]) < 1
    for group in ("env_runners", "evaluation/env_runners"):
        low, mean, high = (stock[f"{group}/episode_return_{x}"] for x in ("min", "mean", "max"))
        assert -4 <= low <= mean <= high <= 4
        assert (stock[f"{group}/{SUMMED}"] == pytest.approx(4 * mean)) == (reward == "raw")


@pytest.mark.parametrize(
    ("game", "cause"), [("Blind", "observation of right"), ("Poisoned", "reward of right")]
)
@pytest.mark.parametrize("command", ["evaluate", "explain"])
def test_a_game_that_gives_nan_gets_no_score(rllib, make_team, command, game, cause):
    team = make_team(f"tests.toy_games:{game}")
    status, out, err = rllib(command, team.path, "--import=tests.toy_games", "--json")
    assert (status, out) == (2, "") and f"{cause} is NaN or infinite" in err
