"""95% bootstrap intervals that stay honest over a handful of seeds.

A percentile interval, expanded or not, never leaves the range of the data, and the range of three
seeds holds the true mean only three times in four. So the bootstrap supplies the standard error
alone, and Student's t supplies the width: the "t interval with bootstrap standard error" of
Hesterberg (2015), with the factor sqrt(n / (n - 1)) that undoes the bootstrap's narrowness.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

CONFIDENCE = 0.95
RESAMPLES = 4000
RESAMPLED_AT_ONCE = 2**22
MOST_TABULATED = 256

Statistic = Callable[..., Any]
"""Turns a sample into one number. It is much faster if it takes `axis`, as `np.mean` does."""


class Interval(NamedTuple):
    """An estimate and its bounds, which are None when one value was all there was."""

    estimate: float
    low: float | None
    high: float | None

    @property
    def tested(self) -> bool:
        """Whether any value lies behind it."""
        return not np.isnan(self.estimate)

    def __format__(self, spec: str) -> str:
        """`f"{interval:.1f}"` gives `2.0 [1.5, 2.5]`, or `2.0 (no interval)`."""
        if self.low is None or self.high is None:
            return f"{self.estimate:{spec}} (no interval)"
        return f"{self.estimate:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


UNTESTED = Interval(np.nan, None, None)


def interquartile_mean(values: ArrayLike, axis: int = -1) -> Any:
    """The mean without the lowest and the highest quarter, rounded down (Agarwal et al., 2021)."""
    return stats.trim_mean(values, 0.25, axis=axis)


def interval(
    values: ArrayLike, statistic: Statistic = np.mean, seed: int = 0, among: int = 1
) -> Interval:
    """The statistic of independent `values` [n], such as one per seed or one per episode.

    If it is one `among` several, it is widened so that all of them hold at once (Bonferroni).
    """
    sample = _sample(values)
    return _around(statistic(sample), [sample], statistic, seed, among)


def difference(
    a: ArrayLike, b: ArrayLike, paired: bool = False, statistic: Statistic = np.mean, seed: int = 0
) -> Interval:
    """`statistic(a) - statistic(b)`, or, when a[i] and b[i] are `paired`, `statistic(a - b)`."""
    first, second = _sample(a), _sample(b)
    if not paired:
        return _around(statistic(first) - statistic(second), [first, second], statistic, seed)
    if len(first) != len(second):
        raise ValueError(f"Cannot pair {len(first)} values with {len(second)}.")
    return interval(first - second, statistic, seed)


def _sample(values: ArrayLike) -> np.ndarray:
    sample = np.asarray(values, dtype=np.float64)
    if sample.ndim != 1 or not sample.size:
        raise ValueError(f"An interval needs a list of values, not shape {sample.shape}.")
    return sample


def _around(
    estimate: float, samples: list[np.ndarray], statistic: Statistic, seed: int, among: int = 1
) -> Interval:
    """Bounds for an estimate whose error is the sum of the independent samples' errors."""
    estimate = float(estimate)
    sizes = np.array([len(sample) for sample in samples])
    if sizes.min() < 2:
        return Interval(estimate, None, None)
    variances = np.array([_variance(sample, statistic, seed) for sample in samples])
    total = variances.sum()
    if total == 0:
        return Interval(estimate, estimate, estimate)
    # Welch and Satterthwaite's degrees of freedom, which are n - 1 for a single sample.
    freedom = 1 / ((variances / total) ** 2 / (sizes - 1)).sum()
    reach = float(stats.t.ppf((2 * among - 1 + CONFIDENCE) / (2 * among), freedom) * np.sqrt(total))
    return Interval(estimate, estimate - reach, estimate + reach)


def _variance(sample: np.ndarray, statistic: Statistic, seed: int) -> float:
    n = len(sample)
    if (sample == sample[0]).all():
        return 0.0
    if statistic is np.mean and n <= MOST_TABULATED:
        return float((_resampling(n, seed) @ sample).var(ddof=1) * n / (n - 1))
    resampled = stats.bootstrap(
        (sample,),
        statistic,
        n_resamples=RESAMPLES,
        batch=max(1, RESAMPLED_AT_ONCE // n),
        method="percentile",
        rng=seed,
    )
    return float(resampled.standard_error**2 * n / (n - 1))


@lru_cache(maxsize=16)
def _resampling(n: int, seed: int) -> np.ndarray:
    """`[resample, n]`: each value's weight in the means of SciPy's resamples.

    A page has thousands of intervals, and drawing their resamples anew would take half its time.
    """
    picks = np.random.default_rng(seed).integers(n, size=(RESAMPLES, n))
    cells = (picks + n * np.arange(RESAMPLES)[:, None]).ravel()
    return np.bincount(cells, minlength=picks.size).reshape(picks.shape) / n
