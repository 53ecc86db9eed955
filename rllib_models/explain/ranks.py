"""Rank correlation, for many small sets at once."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata


def rank_correlation(claim: NDArray, truth: NDArray, among: NDArray | bool = True) -> NDArray:
    """Spearman's ρ along the last axis, over the entries marked in `among`.

    It is NaN where `truth` has no order to recover, and 0 where only `claim` has none.
    """
    among = np.broadcast_to(among, truth.shape)
    middle = (among.sum(-1, keepdims=True) + 1) / 2
    a, b = (
        (rankdata(np.where(among, x, np.inf), axis=-1) - middle) * among for x in (claim, truth)
    )
    spread_a, spread_b = np.linalg.norm(a, axis=-1), np.linalg.norm(b, axis=-1)
    rho = (a * b).sum(-1) / np.maximum(spread_a * spread_b, 1e-9)
    return np.where(spread_b > 0, rho, np.nan)
