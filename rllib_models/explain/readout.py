"""A linear probe: how well some numbers can be read from others, on episodes that it never saw."""

import numpy as np
from numpy.typing import NDArray

FOLDS = 5
RIDGES = np.array([1000, 30, 10, 3, 1, 0.3, 0.1, 0.01, 0.001])
"""The penalties that are tried on the weights of standardised features, for each sample."""
FAINT = 1e-3
"""A feature that varies by less than this share of the liveliest is not scaled up. It may be
nothing but rounding."""


def held_out_r2(features: NDArray, targets: NDArray, episode: NDArray) -> NDArray:
    """From features `[n, feature]` and targets `[n, target]`, `[episode, target]`.

    The mean over the episodes is R²: the share of a target's variance that a ridge regression,
    fitted on other episodes, accounts for. Their spread gives its standard error, by the delta
    method. Each target's penalty is chosen by cross-validation among those other episodes. A target
    that never varies has NaN.
    """
    x, y = _standardised(features, targets)
    _, index = np.unique(episode, return_inverse=True)
    folds = [index % FOLDS == fold for fold in np.unique(index % FOLDS)]
    grams = np.array([x[held].T @ x[held] for held in folds])
    products = np.array([x[held].T @ y[held] for held in folds])
    errors = np.zeros((2, index.max() + 1, y.shape[1]))  # of the mean alone, and of the probe
    for fold, held in enumerate(folds):
        weights = _tuned(np.delete(grams, fold, 0), np.delete(products, fold, 0))
        seen = y[~held]
        # One wild guess for a feature that was rare in the fit would outweigh all the good ones.
        guess = (x[held] @ weights).clip(seen.min(0), seen.max(0))
        for total, each in zip(errors, (seen.mean(0), guess), strict=True):
            np.add.at(total, index[held], (y[held] - each) ** 2)
    blind, probed = errors / np.where(np.ptp(y, 0) > 0, errors[0].mean(0), np.nan)
    unexplained = probed.mean(0)
    return 1 - unexplained - (probed - unexplained * blind)


def fitted_r2(features: NDArray, targets: NDArray) -> NDArray:
    """`[target]`: the R² of a probe on the very samples that it was fitted to.

    It flatters, as the held-out R² understates. With few episodes the two lie far apart.
    """
    x, y = _standardised(features, targets)
    guess = x @ _fit(x.T @ x, x.T @ y)[-1]
    return 1 - ((y - guess) ** 2).mean(0) / np.where(np.ptp(y, 0) > 0, y.var(0), np.nan)


def _standardised(features: NDArray, targets: NDArray) -> tuple[NDArray, NDArray]:
    """The features gain a first column of ones, for the intercept."""
    features, targets = features.astype(float), targets.astype(float)
    spread = features.std(0)
    x = (features - features.mean(0)) / np.maximum(spread, FAINT * max(spread.max(), FAINT))
    return np.c_[np.ones(len(x)), x], targets - targets.mean(0)


def _tuned(grams: NDArray, products: NDArray) -> NDArray:
    """Weights `[feature, target]` from each fold's XᵀX and XᵀY, under the best penalties."""
    gram, product = grams.sum(0), products.sum(0)
    errors = np.zeros((len(RIDGES), product.shape[1]))  # squared, less what no weight changes
    if len(grams) > 1:
        for held_gram, held_product in zip(grams, products, strict=True):
            weights = _fit(gram - held_gram, product - held_product)
            errors += (weights * (held_gram @ weights - 2 * held_product)).sum(1)
    return np.take_along_axis(_fit(gram, product), errors.argmin(0)[None, None], 0)[0]


def _fit(gram: NDArray, product: NDArray) -> NDArray:
    """Weights `[ridge, feature, target]` from XᵀX and XᵀY. The intercept has no penalty."""
    count, means = gram[0, 0], gram[0, 1:] / gram[0, 0]
    spreads, axes = np.linalg.eigh(gram[1:, 1:] - count * np.outer(means, means))
    along = axes.T @ (product[1:] - np.outer(means, product[0]))
    slopes = axes @ (along / (spreads + count * RIDGES[:, None])[..., None])
    return np.concatenate([(product[0] / count - means @ slopes)[:, None], slopes], 1)
