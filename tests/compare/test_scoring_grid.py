import json
import shutil

import pytest

import rllib_models
from rllib_models.report.comparison import compare
from rllib_models.report.comparison_figures import channel_curves, channel_settings

GAME = {"view": "local", "max_cycles": 6}
FEW = ("--episodes", 4)


@pytest.fixture(scope="module")
def talkers(make_team):
    sizes = {"encoder": "mlp", "state_size": 8}
    return [make_team("collect_v0", GAME, "tarmac", "ppo", seed, **sizes) for seed in range(2)]


@pytest.fixture(scope="module")
def loner(make_team):
    return make_team("collect_v0", GAME, "mlp")


def test_every_trial_plays_every_point_on_the_same_episodes(make_trial, talkers, results, rllib):
    folders = [make_trial(seed=seed, team=team) for seed, team in enumerate(talkers)]
    (folders[0].parent / "best.json").write_text(json.dumps({"trial": folders[0].name}))
    grid = ("--grid", "noise=0,9", "--grid", "epsilon=[0, 0.5]")
    _, out, _ = rllib("evaluate", folders[0].parent, *grid, *FEW, "--seed", 7, "--json")
    rows = json.loads(out)["rows"]
    assert len(rows) == 8
    assert len({row["episode_return_mean"] for row in rows}) > 2
    for row in rows:
        overrides = {"channel": {"noise": row["overrides"]["channel.noise"]}}
        team = talkers[row["training_seed"]]
        alone = rllib_models.evaluate(team, 4, 7, row["epsilon"], overrides=overrides)
        assert row["episode_return_mean"] == alone.summary()["episode_return_mean"]


def test_the_files_are_small_portable_and_enough(make_trial, loner, results, rllib, tmp_path):
    for seed in range(2):
        config = {"data": str(tmp_path / "data.bin")}
        make_trial(7, seed, team=loner, steps=10**6, iterations=500, env_config=config)
    for epsilon in (0, 0.5, 0.5):
        assert rllib("evaluate", results, *FEW, "--epsilon", epsilon, "--out", "scores")[0] == 0
    files = list((tmp_path / "scores").iterdir())
    assert len(files) == 2
    assert all(f.stat().st_size < 4000 and str(tmp_path) not in f.read_text() for f in files)
    with_folders = compare([results, tmp_path / "scores"]).summary()
    shutil.rmtree(results)
    comparison = compare([tmp_path / "scores"])
    assert comparison.summary() == with_folders
    assert [row.label for row in comparison.rows] == ["game epsilon=0", "game epsilon=0.5"]
    assert comparison.notes == []
    trial = comparison.rows[0].trials[1]
    assert (trial.seed, trial.steps, trial.seconds) == (1, 10**6, 10**4)
    steps, values = trial.curve("env_runners/episode_return_mean")
    assert steps[-1] == 10**6 and values == pytest.approx(7 * steps / 10**6, rel=1e-4)
    assert set(trial.curves["learners/gate"]) == {0.5}


def test_a_score_counts_the_steps_of_the_team_that_played(make_trial, loner, rllib):
    folder, longer = make_trial(team=loner, steps=500), make_trial(steps=1000)
    shutil.copy(longer / "result.json", folder)
    assert rllib("evaluate", folder, *FEW, "--out", "scores")[0] == 0
    [trial] = compare(["scores"]).rows[0].trials
    assert (trial.steps, trial.seconds, trial.curve_steps) == (500, 5, [250, 500])


def test_return_is_drawn_against_noise_and_dropout(make_trial, talkers, loner, results, rllib):
    for seed, team in enumerate(talkers):
        make_trial(seed=seed, team=team, name="talk", algorithm="TeamPPO")
    make_trial(team=loner, name="mute")
    grid = ("--grid", "noise=9,0", "--grid", "dropout=0,1")
    _, _, messages = rllib("evaluate", results, *grid, *FEW, "--out", "scores")
    assert "mute/r1/trial_000 has no channel" in messages
    comparison = compare(["scores"], baseline="noise=0 dropout=0")
    assert channel_settings(comparison) == ["channel.noise", "channel.dropout"]
    means = {row.label: row.means["episode_return"].estimate for row in comparison.rows}
    numbers = channel_curves(comparison, "channel.noise").numbers
    assert numbers["labels"] == ["talk", "mute"]
    expected = [[0, 9], [means["talk noise=0 dropout=0"], means["talk noise=9 dropout=0"]]]
    assert numbers["line_0"][:2].tolist() == expected
    assert numbers["line_1"][1].tolist() == [means["mute"]]


def test_teams_without_their_trials_are_never_pooled(talkers, rllib):
    assert rllib("evaluate", *(team.path for team in talkers), *FEW, "--out", "scores")[0] == 0
    assert [len(row.trials) for row in compare(["scores"]).rows] == [1, 1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--grid", "nois=1"], "Did you mean 'noise'"),
        (["--grid", "noise"], "Write KEY=VALUES"),
        (["--grid", "dropout=0,2"], "channel.dropout: 2 is not allowed"),
        (["--grid", "epsilon=0,2"], "epsilon: 2 is not allowed"),
        (["--grid", "env_config.view=local,relative"], "observes shape"),
        (["--grid", "noise=0,1", "--set", "channel.noise=2"], "Keep one"),
        (["--video", "a.gif"], "for one team"),
    ],
)
def test_a_bad_grid_is_refused_before_any_play(talkers, rllib, tmp_path, arguments, cause):
    code, _, message = rllib("evaluate", talkers[0].path, *arguments, "--out", "scores")
    assert code == 2 and cause in message
    assert not (tmp_path / "scores").exists()


def test_the_noise_of_training_and_of_evaluation_are_told_apart(
    make_trial, talkers, results, rllib
):
    for noise in (0, 1):
        make_trial(team=talkers[0], model={"custom_model_config": {"noise": noise}})
    rllib("evaluate", results, "--set", "channel.noise=1", *FEW, "--out", "scores")
    labels = [row.label for row in compare(["scores"]).rows]
    assert labels == ["noise=0 evaluation_noise=1", "noise=1 evaluation_noise=1"]
