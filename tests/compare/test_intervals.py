import numpy as np
import pytest
from scipy import stats

from rllib_models.explain.intervals import difference, interquartile_mean, interval


def covers(found, truth=0.0):
    return found.low <= truth <= found.high


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize("statistic", [np.mean, interquartile_mean])
def test_a_few_seeds_are_covered_19_times_in_20(seeds, statistic):
    samples = np.random.default_rng(0).normal(size=(250, seeds))
    assert 0.91 <= np.mean([covers(interval(sample, statistic)) for sample in samples]) <= 0.99


def test_the_interval_of_a_mean_is_students():
    values = [241.0, 250.5, 262.0, 255.0]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert interval(values)[1:] == pytest.approx(expected, abs=0.5)


def test_the_interval_of_a_difference_is_welchs():
    a, b = [10.0, 14.0, 11.0], [1.0, 9.0, 4.0, 12.0, 2.0]
    expected = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert difference(a, b)[1:] == pytest.approx(expected, abs=0.2)


def test_pairing_removes_what_the_pairs_share():
    a, b = [101.0, 202.0, 301.5], [100.0, 200.0, 300.0]
    assert covers(difference(a, b))
    assert difference(a, b, paired=True).low > 0
    with pytest.raises(ValueError, match="Cannot pair 3 values with 1"):
        difference(a, [1.0], paired=True)


def test_one_value_has_no_interval():
    assert interval([3.0]) == (3.0, None, None)
    assert difference([3.0], [1.0, 2.0]) == (1.5, None, None)
    assert f"{interval([3.0]):.1f}" == "3.0 (no interval)"


def test_the_interquartile_mean_ignores_outliers():
    assert interquartile_mean([-1000, 0, 1, 2, 3, 6, 7, 1000]) == 3


def test_the_seed_decides_the_interval():
    values = [1.0, 5.0, 2.0, 9.0]
    assert interval(values) == interval(values) != interval(values, seed=1)
