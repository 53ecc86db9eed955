"""The CNN baseline, computed only where a grid differs from its background.

Without padding, the background gives the same activations at every place. So each layer is a
table: row 0 is the background's activation, and the other rows are the changed cells'.
"""

from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

from rllib_models.fused.changes import Changes, add_products, add_rows
from rllib_models.fused.layers import add_row, relu, relu_backward, sum_rows
from rllib_models.fused.rows import compiled
from rllib_models.fused.weights import Pass, Weight, Weights

CORNERS = list(product(range(2), repeat=2))
Links = Sequence[tuple[NDArray, NDArray]]
"""For each tap of a layer, the rows that it reads and those that it adds to. All have 0 → 0."""


def cnn(w: Weights, changes: Changes, empty_patch: NDArray, grid: tuple[int, ...]) -> Pass:
    """Features `[batch, width]`. A patch is the 3 × 3 cells that one pooled cell of `grid` sees."""
    (first, second), (dense,) = w.convolutions, w.dense
    to_maps, to_features, cells = _links(changes, grid)
    pooled, pull_pooled = _convolve_and_pool(first, changes, empty_patch)
    taps = [second.weight.part(np.s_[..., i, j]) for i, j in CORNERS]
    maps, pull_maps = _linked_layer(taps, second.bias, pooled, to_maps, cells)
    starts = range(0, dense.weight.value.shape[1], step := maps.shape[1])
    taps = [dense.weight.part(np.s_[:, start : start + step]) for start in starts]
    features, pull = _linked_layer(taps, dense.bias, maps, to_features, 1 + changes.batch)
    return features[1:], lambda d: pull_pooled(pull_maps(pull(np.pad(d, ((1, 0), (0, 0))))))


def _convolve_and_pool(w: Weights, changes: Changes, empty_patch: NDArray) -> Pass:
    """One linear map gives a patch's four convolutions, of which each channel keeps the largest."""
    weight = w.weight.value.transpose(2, 3, 1, 0)
    spread = np.zeros((3, 3, weight.shape[2], 4, weight.shape[3]), np.float32)
    for corner, (i, j) in enumerate(CORNERS):
        spread[i : i + 2, j : j + 2, :, corner] = weight
    matrix = spread.reshape(len(empty_patch), -1)
    four = np.tile(empty_patch @ matrix, (1 + len(changes.places), 1))
    add_products(four[1:], changes.rows, changes.values, matrix, changes.columns)
    pooled = _largest(four)
    relu(pooled, w.bias.value)

    def pull(d: NDArray) -> None:
        sum_rows(w.bias.grad, relu_backward(d, pooled))
        d_four, d_empty = _to_largest(d, four), np.zeros(four.shape[1], np.float32)
        sum_rows(d_empty, d_four)
        d_matrix = np.outer(empty_patch, d_empty)
        add_products(d_matrix, changes.columns, changes.values, d_four[1:], changes.rows)
        for corner, (i, j) in enumerate(CORNERS):
            d_weight = d_matrix.reshape(spread.shape)[i : i + 2, j : j + 2, :, corner]
            w.weight.grad[...] += d_weight.transpose(3, 2, 0, 1)

    return pooled, pull


def _linked_layer(taps: list[Weight], bias: Weight, x: NDArray, links: Links, rows: int) -> Pass:
    """A linear layer and a ReLU: the background's output, plus what each changed input adds."""
    differences = x.copy()
    add_row(differences[1:], -x[0])
    y = np.zeros((rows, len(bias.value)), np.float32)
    for tap, (sources, targets) in zip(taps, links, strict=True):
        add_rows(y, targets, differences.take(sources, 0) @ tap.value.T)
    add_row(y[1:], y[0])
    relu(y, bias.value)

    def pull(d: NDArray) -> NDArray:
        sum_rows(d[0], relu_backward(d, y)[1:])
        bias.grad[...] += d[0]
        d_x, d_background = np.zeros_like(x), np.zeros_like(x[0])
        for tap, (sources, targets) in zip(taps, links, strict=True):
            d_targets = d.take(targets, 0)
            tap.grad[...] += d_targets.T @ differences.take(sources, 0)
            add_rows(d_x, sources, d_targets @ tap.value)
        sum_rows(d_background, d_x[1:])
        d_x[0] -= d_background
        return d_x

    return y, pull


def _links(changes: Changes, grid: tuple[int, ...]) -> tuple[Links, Links, int]:
    """Those of the second convolution and of the dense layer, and the rows between the two."""
    pooled = np.zeros((*grid, 1 + changes.batch), np.uint32)  # each cell's row; sample 0 is empty
    pooled.reshape(-1, 1 + changes.batch)[changes.places, changes.samples + 1] = np.arange(
        1, 1 + len(changes.places)
    )
    windows = [pooled[i : grid[0] - 1 + i, j : grid[1] - 1 + j].ravel() for i, j in CORNERS]
    changed = np.flatnonzero(windows[0] | windows[1] | windows[2] | windows[3])
    to_maps = []
    for window in windows:
        sources = window.take(changed)
        targets = np.flatnonzero(sources)
        to_maps.append((np.append(0, sources.take(targets)), np.append(0, targets + 1)))
    # Each place's links start with the background's, which are those of sample 0.
    firsts = np.searchsorted(changed, np.arange(0, len(windows[0]), 1 + changes.batch))
    sources = np.insert(np.arange(1, 1 + len(changed)), firsts, 0)
    targets = np.insert(changed % (1 + changes.batch), firsts, 0)
    bounds = [*(firsts + np.arange(len(firsts))).tolist(), len(sources)]
    to_features = [(sources[a:b], targets[a:b]) for a, b in pairwise(bounds)]
    return to_maps, to_features, 1 + len(changed)


@compiled
def _largest(four: NDArray) -> NDArray:
    corners = four.reshape(len(four), 4, -1)
    y = np.empty((len(four), corners.shape[2]), np.float32)
    for m in range(len(y)):
        for c in range(y.shape[1]):
            top, bottom = (
                np.maximum(corners[m, 0, c], corners[m, 1, c]),
                np.maximum(corners[m, 2, c], corners[m, 3, c]),
            )
            y[m, c] = np.maximum(top, bottom)
    return y


@compiled
def _to_largest(d: NDArray, four: NDArray) -> NDArray:
    """The gradient goes to the first of the largest, as in torch."""
    corners = four.reshape(len(four), 4, -1)
    d_corners, largest = np.empty_like(corners), _largest(four)
    for m in range(len(d)):
        for corner in range(4):
            for c in range(d.shape[1]):
                share = d[m, c] * np.float32(corners[m, corner, c] == largest[m, c])
                d_corners[m, corner, c] = share
                d[m, c] -= share
    return d_corners.reshape(four.shape)
