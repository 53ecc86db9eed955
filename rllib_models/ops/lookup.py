"""Attention of each sample's own query over the rows of a table that the sample holds.

Tables are `[agent, row, head, d]`, queries and results `[agent, batch, head, d]`, scores and
weights `[agent, batch, head, token]`, and `index` is `[agent, batch, token]`. The two operations
are each other's gradients, so three loops serve both.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rllib_models.ops.rows import array_of, as_rows, compiled, load, run, store, total, zero_row


def attend_to_rows(q: Tensor, k: Tensor, v: Tensor, index: NDArray) -> tuple[Tensor, Tensor]:
    """The weighted means of the values, and the weights."""
    weights = run(_Scores, q, k, index).softmax(-1)
    return run(_Means, weights, v, index), weights


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, table: Tensor, index: NDArray) -> Tensor:
        if ctx:
            ctx.save_for_backward(q, table)
            ctx.index = index
        return _products(q, table, index)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d: Tensor) -> Any:
        q, table = ctx.saved_tensors
        return _gathered(d, table, ctx.index), _scattered(d, q, table.shape, ctx.index), None


class _Means(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, table: Tensor, index: NDArray) -> Tensor:
        if ctx:
            ctx.save_for_backward(weights, table)
            ctx.index = index
        return _gathered(weights, table, index)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d: Tensor) -> Any:
        weights, table = ctx.saved_tensors
        return _products(d, table, ctx.index), _scattered(weights, d, table.shape, ctx.index), None


def _products(x: Tensor, table: Tensor, index: NDArray) -> Tensor:
    out = np.empty((*x.shape[:3], index.shape[2]), np.float32)
    _multiply(out, _rows(x), _rows(table), index)
    return torch.from_numpy(out)


def _gathered(weights: Tensor, table: Tensor, index: NDArray) -> Tensor:
    out = np.empty((*weights.shape[:3], table.shape[3]), np.float32)
    _gather(as_rows(out), array_of(weights.contiguous()), _rows(table), index)
    return torch.from_numpy(out)


def _scattered(weights: Tensor, x: Tensor, shape: Any, index: NDArray) -> Tensor:
    out = np.zeros(shape, np.float32)
    _scatter(as_rows(out), array_of(weights.contiguous()), _rows(x), index)
    return torch.from_numpy(out)


def _rows(x: Tensor) -> NDArray:
    return as_rows(array_of(x.contiguous()))


@compiled
def _multiply(out: NDArray, x: NDArray, table: NDArray, index: NDArray) -> None:
    heads = x.shape[2]
    for agent in range(len(index)):
        rows = table[agent].reshape(-1)
        for b in range(index.shape[1]):
            own, at = x[agent, b], index[agent, b]
            for head in range(heads):
                row, into = load(own, head), out[agent, b, head]
                for token in range(len(at)):
                    into[token] = total(row * load(rows, at[token] * heads + head))


@compiled
def _gather(out: NDArray, weights: NDArray, table: NDArray, index: NDArray) -> None:
    heads = out.shape[2]
    for agent in range(len(index)):
        rows = table[agent].reshape(-1)
        for b in range(index.shape[1]):
            into, at = out[agent, b], index[agent, b]
            for head in range(heads):
                row, own = zero_row(rows), weights[agent, b, head]
                for token in range(len(at)):
                    row += load(rows, at[token] * heads + head) * own[token]
                store(into, head, row)


@compiled
def _scatter(table: NDArray, weights: NDArray, x: NDArray, index: NDArray) -> None:
    heads = x.shape[2]
    for agent in range(len(index)):
        rows = table[agent].reshape(-1)
        for b in range(index.shape[1]):
            given, at = x[agent, b], index[agent, b]
            for head in range(heads):
                row, own = load(given, head), weights[agent, b, head]
                for token in range(len(at)):
                    place = at[token] * heads + head
                    store(rows, place, load(rows, place) + row * own[token])
