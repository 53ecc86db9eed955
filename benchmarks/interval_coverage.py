"""How often a 95% interval over a few seeds holds the true value. Prints a Markdown table."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from rllib_models.explain.intervals import difference, interquartile_mean, interval

SAMPLES = 2000
SEEDS = (3, 5, 10)


def percentile(values: ArrayLike) -> tuple[float, float]:
    found = stats.bootstrap((values,), np.mean, n_resamples=2000, method="percentile", rng=0)
    return found.confidence_interval


def main() -> None:
    rng = np.random.default_rng(0)
    # The true value is 0 in every case.
    cases = {
        "Percentile interval of the mean, normal values": lambda n: percentile(rng.normal(size=n)),
        "Mean, normal values": lambda n: interval(rng.normal(size=n)),
        "IQM, normal values": lambda n: interval(rng.normal(size=n), interquartile_mean),
        "Difference, deviations 1 and 3": lambda n: difference(*rng.normal(0, [[1], [3]], (2, n))),
        "Mean, exponential values": lambda n: interval(rng.exponential(size=n) - 1),
    }
    print("| |", " | ".join(f"{n} seeds" for n in SEEDS), "|\n|---|" + "--:|" * len(SEEDS))
    for name, case in cases.items():
        shares = []
        for n in SEEDS:
            low, high = np.array([case(n)[-2:] for _ in range(SAMPLES)]).T
            shares.append(f"{np.mean((low <= 0) & (high >= 0)):.1%}")
        print(f"| {name} |", " | ".join(shares), "|")


if __name__ == "__main__":
    main()
