import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collectgame.settings import UsageError
from rllib_models.compare.rows import compare_trials
from rllib_models.report.comparison import compare
from rllib_models.runs.scores_file import Score, Trial, canonical
from rllib_models.runs.summaries import read_trial


def returns(comparison):
    return {row.label: row.values() for row in comparison.rows}


def test_trials_are_grouped_by_what_differs_and_never_by_seed(make_trial, results):
    for lr, scores in {0.1: [1, 2, 6], 0.01: [10, 20, 30]}.items():
        for seed, score in enumerate(scores):
            make_trial(score, seed, lr=lr, env_config={"view": "local"})
    comparison = compare([results], baseline="lr=0.1")
    assert returns(comparison) == {"lr=0.1": [1, 2, 6], "lr=0.01": [10, 20, 30]}
    assert comparison.rows[0].means["wall_collisions"].estimate == 97
    assert [row.difference and row.difference.estimate for row in comparison.rows] == [None, 17]
    assert comparison.notes == []


def test_a_trial_counts_once_however_it_is_reached(make_trial, results, tmp_path):
    first, _ = make_trial(1, None), make_trial(2, None)
    (results / "game" / "latest").symlink_to("r1")
    (first.parent / "loop").symlink_to(results)
    copy = shutil.copytree(first, tmp_path / "backup" / "copy")
    [row] = compare([results, first, first / "result.json", copy]).rows
    assert sorted(row.values()) == [1, 2]


def test_a_rerun_of_a_seed_is_not_another_seed(make_trial, results):
    make_trial(9, 0, run="r1"), make_trial(1, 0, run="r2"), make_trial(2, 1, run="r2")
    comparison = compare([results])
    assert returns(comparison) == {"game": [1, 2]}
    assert comparison.notes[0].startswith("Left out game/r1/trial_000: it has the settings and")


def test_runs_with_other_budgets_are_kept_apart_and_flagged(make_trial, results):
    for run, seed, steps in [("r1", 0, 1000), ("r2", 1, 1004), ("r3", 0, 2000), ("r4", 2, 2000)]:
        make_trial(steps, seed, run=run, steps=steps, epsilon=0.05)
    comparison = compare([results])
    assert returns(comparison) == {"game steps=1004": [1000, 1004], "game steps=2000": [2000, 2000]}
    assert comparison.notes == ["Unequal budgets: the trials trained for 1,000 to 2,000 steps."]


def test_a_failed_seed_stays_in_its_group_and_is_named(make_trial, results):
    make_trial(9, 0), make_trial(1, 1, steps=200, status="diverged"), make_trial(iterations=0)
    comparison = compare([results])
    assert returns(comparison) == {"game": [9, 1]}
    notes = "\n".join(comparison.notes)
    assert "trial_001 is not finished (diverged)" in notes
    assert "Left out game/r1/trial_002: it has no score" in notes


def test_the_exploration_at_the_end_of_training_is_shown_and_flagged(make_trial, results):
    make_trial(name="a", epsilon=[[0, 1.0], [2000, 0.0]])
    make_trial(name="b", algorithm="TeamPPO")
    make_trial(name="c", algorithm="DQN")
    comparison = compare([results])
    assert [row.exploration for row in comparison.rows] == ["0.5", "0, sampled", "unknown"]
    assert any(note.startswith("Unequal ε") for note in comparison.notes)


def test_the_exploration_is_that_on_record_and_not_todays_default(make_trial, make_team, results):
    make_trial(team=make_team(), recorded={"epsilon": [[0, 0.5], [2000, 0.0]]})
    assert compare([results]).rows[0].exploration == "0.25"


def test_a_row_is_never_set_against_another_game(make_trial, results):
    make_trial(200, name="a", env="CartPole-v1", lr=1)
    make_trial(5, name="b", lr=2)
    with pytest.raises(UsageError, match="every row of its game"):
        compare([results], baseline="lr=1")
    make_trial(150, name="c", env="CartPole-v1", lr=2)
    rows = compare([results], baseline="lr=1").rows
    assert [row.difference and row.difference.estimate for row in rows] == [None, None, -50]


def test_each_row_is_set_against_the_baseline_most_like_it(make_trial, results):
    for view, model, score in [
        ("a", "cnn", 1),
        ("a", "eda3", 3),
        ("b", "cnn", 10),
        ("b", "eda3", 15),
    ]:
        make_trial(score, env_config={"view": view}, model={"custom_model": model})
    rows = compare([results], baseline="custom_model=cnn").rows
    assert [row.difference and row.difference.estimate for row in rows] == [None, 2, None, 5]
    with pytest.raises(UsageError, match="Did you mean 'view=a custom_model=cnn'"):
        compare([results], baseline="view=a custom_model=cn")


def test_a_setting_picks_the_baseline_among_named_experiments(make_trial, results):
    make_trial(1, name="plain", lr=1), make_trial(5, name="fancy", lr=2)
    fancy, plain = compare([results], baseline="lr=1").rows
    assert (fancy.label, fancy.baseline, fancy.difference.estimate) == ("fancy", plain, 4)


def test_a_resume_and_a_torn_line_leave_each_step_once(make_trial):
    folder = make_trial(8)
    lines = (folder / "result.json").read_text().splitlines()
    void = [line.replace('"episode_return_mean": ', '"episode_return_mean": -') for line in lines]
    text = "\r\n".join([lines[0], *void[1:3], *lines[1:], "", lines[0][:50]])
    (folder / "result.json").write_text(text, encoding="utf-8-sig")
    steps, values = read_trial(folder).curve("env_runners/episode_return_mean")
    assert (steps.tolist(), values.tolist()) == ([250, 500, 750, 1000], [2, 4, 6, 8])


def test_a_learners_measure_is_the_mean_over_agents(make_trial):
    assert read_trial(make_trial()).curves["learners/gate"] == [0.5] * 4


@pytest.mark.parametrize("head", ["iqn", "ppo"])
def test_parameters_are_those_that_torch_counts(make_trial, make_team, head):
    team = make_team(env_config={"view": "local"}, head=head)
    expected = sum(parameter.numel() for parameter in team.network.parameters())
    assert read_trial(make_trial(team=team)).parameters == expected


def test_mistakes_name_their_cause(make_trial, tmp_path):
    with pytest.raises(UsageError, match="holds no trial"):
        compare([tmp_path])
    with pytest.raises(UsageError, match="There is no team at"):
        compare([tmp_path / "absent"])
    (file := tmp_path / "a.scores.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(UsageError, match=r"format 3.*Upgrade"):
        compare([file])
    ((folder := make_trial()) / "params.json").write_text("[1")
    with pytest.raises(UsageError, match=r"params\.json is damaged"):
        compare([folder])
    (folder / "params.json").unlink()
    with pytest.raises(UsageError, match=r"params\.json is missing"):
        compare([folder / "result.json"])


VALUES = st.sampled_from([1, 1.0, True, "1", 0.100001, 0.100002, None, "x" * 40, "x" * 41, [1]])
SETTINGS = st.dictionaries(st.sampled_from(["lr", "a.lr", "view"]), VALUES)


@given(st.lists(st.tuples(SETTINGS, st.integers(0, 2), st.sampled_from("ab")), min_size=1))
def test_groups_hold_one_setting_each_seed_once_and_have_their_own_labels(drawn):
    scores = [Score(source="training", figures={"episode_return": 1})]
    common = {"run": "", "name": "t", "steps": 1, "scores": scores}
    trials = [
        Trial(id=str(index), experiment=name, settings=settings, seed=seed, **common)
        for index, (settings, seed, name) in enumerate(drawn)
    ]
    groups = compare_trials(trials).groups
    assert len({group.label for group in groups}) == len({canonical(t.settings) for t in trials})
    kept = [(canonical(g.trials[0].settings), trial.seed) for g in groups for trial in g.trials]
    assert sorted(kept) == sorted({(canonical(t.settings), t.seed) for t in trials})


def test_games_that_pay_differently_are_flagged(make_trial, results):
    make_trial(env_config={"object_reward": 1, "view": "local"})
    make_trial(env_config={"object_reward": 9, "view": "relative"})
    assert "The games differ in env_config.object_reward: their" in compare([results]).notes[0]
