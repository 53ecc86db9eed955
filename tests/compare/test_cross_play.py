import json
import shutil

import numpy as np
import pytest

import rllib_models
from rllib_models import saved
from rllib_models.compare.matrices import off_diagonal_mean, over_teams
from rllib_models.explain.intervals import interval
from rllib_models.report.comparison import compare

GAME = {"view": "local", "max_cycles": 6}
CROSS = ("--cross-play", "--episodes=4")


@pytest.fixture(scope="module")
def talkers(make_team):
    sizes = {"encoder": "mlp", "state_size": 8, "message": "hidden"}
    return [make_team("collect_v0", GAME, "tarmac", "ppo", seed, **sizes) for seed in range(3)]


@pytest.fixture(scope="module")
def loners(make_team):
    return [make_team("collect_v0", GAME, "mlp", seed=seed) for seed in range(2)]


@pytest.fixture
def both_kinds(make_trial, talkers, loners):
    for name, teams in (("talk", talkers), ("=mute|$x$", loners)):
        for seed, team in enumerate(teams):
            make_trial(seed=seed, team=team, name=name, lr=len(teams))


def test_the_interval_of_three_teams_by_hand():
    returns = np.array([[9, 1, 2], [3, 9, 4], [5, 6, 9]])
    # Without each team in turn the strangers' mean is 5, 3.5 and 2, and with all it is 3.5.
    assert over_teams(returns, off_diagonal_mean) == interval([0.5, 3.5, 6.5])
    assert over_teams(returns[:2, :2], off_diagonal_mean) == (2, None, None)


def test_the_interval_over_teams_covers_where_one_over_cells_does_not():
    rng, strangers, covered = np.random.default_rng(0), ~np.eye(5, dtype=bool), []
    for _ in range(150):
        skill = rng.normal(size=5)
        returns = skill[:, None] + skill + 0.5 * rng.normal(size=(5, 5))
        both = over_teams(returns, off_diagonal_mean), interval(returns[strangers])
        covered.append([each.low < 0 < each.high for each in both])
    by_teams, by_cells = np.mean(covered, 0)
    assert by_teams > 0.9 and by_cells < 0.7


def test_row_i_column_j_is_team_i_with_agents_of_team_j(make_trial, talkers, results, rllib):
    for seed, team in enumerate(talkers):
        make_trial(seed=seed, team=team)
    for flags, swapped in [((), ["agent_2", "agent_3"]), (("--swap=agent_0",), ["agent_0"])]:
        [found] = json.loads(rllib("evaluate", results, *CROSS, *flags, "--json")[1])["cross_play"]
        cells = np.array(found["matrix"])
        for (i, j), cell in np.ndenumerate(cells):
            partners = dict.fromkeys(swapped, talkers[j])
            alone = rllib_models.evaluate(talkers[i], 4, partners=partners).summary()
            assert cell == alone["episode_return_mean"]
        assert found["swapped"] == swapped and not np.array_equal(cells, cells.T)
        own, strangers = cells.trace() / 3, (cells.sum() - cells.trace()) / 6
        estimates = [found[name]["estimate"] for name in ("own", "strangers", "difference")]
        assert estimates == pytest.approx([own, strangers, strangers - own])


def test_compare_draws_the_matrices_from_the_files_alone(both_kinds, results, rllib, tmp_path):
    status, _, err = rllib("evaluate", results, *CROSS, "--out=scores")
    assert status == 2 and "only one of the two teams talks" in err and "--by-group" in err
    assert not (tmp_path / "scores").exists()
    command = ("evaluate", results, *CROSS, "--by-group", "--out=scores", "--json")
    played = json.loads(rllib(*command)[1])["cross_play"]
    assert rllib("evaluate", results, "--episodes=4", "--epsilon=1", "--out=scores")[0] == 0
    shutil.rmtree(results)

    summary = json.loads(rllib("compare", "scores", "--json")[1])
    drawn = {matrix["label"]: matrix for matrix in summary["cross_play"]}
    assert drawn == {matrix["label"]: matrix for matrix in played} and len(drawn) == 2
    assert drawn["talk"]["names"] == ["seed=0", "seed=1", "seed=2"]
    own = next(
        row for row in summary["rows"] if row["group"] == "talk" and not row["terms"]["epsilon"]
    )
    assert own["means"]["episode_return"] == drawn["talk"]["own"]
    folder = tmp_path / "comparison"
    numbers = np.load(folder / "cross_play.npz")
    index = numbers["labels"].tolist().index("talk")
    assert numbers[f"matrix_{index}"].tolist() == drawn["talk"]["matrix"]
    assert "| =mute\\|\\$x\\$ | agent_2, agent_3 | 2 |" in (folder / "table.md").read_text()
    cells = (folder / "cross_play.csv").read_text().splitlines()
    assert len(cells) == 1 + 9 + 4 and not any(line.startswith("=") for line in cells)


def test_more_seeds_replace_a_matrix_and_fewer_files_give_a_part(
    make_trial, talkers, rllib, tmp_path
):
    folders = [make_trial(seed=seed, team=team) for seed, team in enumerate(talkers)]
    for count in (2, 3):
        assert "with seed=1" in rllib("evaluate", *folders[:count], *CROSS, "--out=scores")[1]
    [whole] = compare(["scores"]).matrices
    [part] = compare(sorted((tmp_path / "scores").iterdir())[1:]).matrices
    assert whole.returns.shape == (3, 3) and np.array_equal(part.returns, whole.returns[1:, 1:])


def test_a_partner_sets_a_score_apart_in_the_table(make_trial, loners, results, rllib, tmp_path):
    make_trial(team=loners[0])
    for partner in ((), ("--partner=agent_1=random",), (f"--partner=agent_1={loners[1].path}",)):
        assert rllib("evaluate", results, "--episodes=4", *partner, "--out=scores")[0] == 0
    conditions = [row.condition for row in compare(["scores"]).rows]
    assert conditions[1] == "agent_1=random" and len(set(conditions)) == 3
    assert str(tmp_path.parent) not in next((tmp_path / "scores").iterdir()).read_text()


def test_a_team_is_not_scored_among_strangers_as_its_own_partner(loners, rllib):
    files = [team.path for team in loners]
    status, out, err = rllib(
        "evaluate", *files, f"--partner=agent_1={files[0]}", "--episodes=2", "--json"
    )
    assert status == 0 and "meets no stranger" in err
    assert len(json.loads(out)["rows"]) == 1


def test_what_makes_no_matrix_is_refused(make_team, loners, rllib):
    longer = make_team("collect_v0", GAME | {"max_cycles": 7}, "mlp")
    solos = [make_team("CartPole-v1", seed=seed).path for seed in range(2)]
    pair = [team.path for team in loners]
    for arguments, cause in [
        (pair[:1], "two or more teams"),
        ([*pair, "--by-group"], "differ in their seed alone"),
        ([*pair, "--swap=agent_*"], "names every agent"),
        ([*pair, "--partner=agent_0=random"], "without --partner"),
        ([pair[0], longer.path], "differ in env_config.max_cycles"),
        (solos, "has one agent"),
    ]:
        status, _, err = rllib("evaluate", *arguments, *CROSS)
        assert status == 2 and cause in err
    assert rllib("evaluate", pair[0], longer.path, *CROSS, "--set=env_config.max_cycles=3")[0] == 0
    assert "--swap is for --cross-play" in rllib("evaluate", pair[0], "--swap=agent_0")[2]


def test_teams_that_trained_beside_different_others_make_no_matrix(loners, rllib, tmp_path):
    def half(team, beside):
        description, weights, _ = saved.read(team.path)
        model = description.model.model_copy(update={"agents": description.model.agents[:2]})
        description = description.model_copy(update={"model": model, "others": "team"})
        file = tmp_path / f"{loners.index(team)}-beside-{loners.index(beside)}.safetensors"
        file.write_bytes(saved.encode(description, weights, {}, saved.as_others(beside.path)))
        return file

    a, b = loners
    assert rllib("evaluate", half(a, a), half(b, a), *CROSS)[0] == 0
    status, _, err = rllib("evaluate", half(a, a), half(b, b), *CROSS)
    assert status == 2 and "differ in others" in err
