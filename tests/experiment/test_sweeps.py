"""Which trials a sweep makes, and how they are ranked."""

import math
import statistics

from hypothesis import given
from hypothesis import strategies as st

from rllib_models.experiment.space import Space
from rllib_models.runs.points import describe
from rllib_models.runs.ranking import rank
from rllib_models.runs.records import TrialRecord

RANDOM = {
    "lr": {"loguniform": [1e-5, 1e-1]},
    "gamma": {"uniform": [0.5, 1]},
    "n_step": {"randint": [1, 3]},
    "model": {"hiddens": {"choice": [[8], [8, 8]]}},
}


def test_a_grid_holds_every_combination_even_inside_lists():
    space = Space({"a": {"grid_search": [1, 2]}, "b": {"c": [0, {"grid_search": ["x", "y"]}]}})
    assert [space.resolve(point) for point in space.grid] == [
        {"a": a, "b": {"c": [0, c]}} for a in (1, 2) for c in "xy"
    ]
    assert describe(space.grid[0]) == "a=1 b.c.1=x"


@given(st.integers(0, 2**40), st.integers(0, 9999))
def test_draws_keep_to_their_ranges_and_repeat(seed, sample):
    drawn = Space(RANDOM).draw(seed, sample)
    assert drawn == Space(RANDOM).draw(seed, sample) != Space(RANDOM).draw(seed, sample + 1)
    assert 1e-5 <= drawn["lr"] <= 1e-1
    assert 0.5 <= drawn["gamma"] <= 1
    assert drawn["n_step"] in (1, 2)
    assert drawn["model.hiddens"] in ([8], [8, 8])


def test_loguniform_is_uniform_in_the_exponent():
    exponents = [math.log10(Space(RANDOM).draw(0, sample)["lr"]) for sample in range(200)]
    assert abs(statistics.median(exponents) + 3) < 0.4


def test_optuna_closes_in_on_the_best_settings():
    space, scored = Space(RANDOM), []
    for sample in range(50):
        point = space.draw(0, sample, scored)
        scored.append((point, -abs(math.log10(point["lr"]) + 2)))
    blind = [-abs(math.log10(space.draw(0, sample)["lr"]) + 2) for sample in range(30, 50)]
    assert statistics.median(score for _, score in scored[30:]) > statistics.median(blind) / 2


def test_a_large_sweep_is_probed_at_every_value_of_every_axis():
    space = Space({name: {"grid_search": list("abcdef")} for name in "wxyz"})
    probes = space.probes()
    assert len(probes) == 21
    assert all({point[name] for point in probes} == set("abcdef") for name in "wxyz")


def trial(lr, seed, *scores, status="finished"):
    results = [{"score": score} for score in scores]
    return TrialRecord(0, None, {"lr": lr, "seed": seed}, {}, status, results=results)


def last_score(trial):
    return trial.latest("score")


def test_settings_are_ranked_by_their_mean_and_not_by_a_lucky_seed():
    trials = [trial(1, 0, 10), trial(1, 1, 0), trial(2, 0, 99, 6), trial(2, 1, 8, math.nan)]
    steady, lucky = rank(trials, last_score, "max")
    assert (steady.point, steady.mean, steady.std) == ({"lr": 2}, 7, math.sqrt(2))
    assert steady.trials[0].point["seed"] == 1
    assert (lucky.point, lucky.mean) == ({"lr": 1}, 5)
    assert rank(trials, last_score, "min")[0].trials[0].point == {"lr": 1, "seed": 1}


def test_settings_that_were_stopped_lack_a_score_or_broke_rank_below_those_that_finished():
    trials = [
        trial(1, 0, 100),
        trial(1, 1, 100, status="diverged"),
        trial(2, 0, 50, status="stopped early"),
        trial(3, 0),
        trial(4, 0, -5),
        trial(5, 0, 200),
        trial(5, 1, math.inf),
    ]
    assert [standing.point["lr"] for standing in rank(trials, last_score, "max")] == [4, 2, 5, 3, 1]
