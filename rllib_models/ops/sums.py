"""Weighted sums of a table's rows: `F.embedding_bag`, with a table for each agent.

Torch's own takes one table, and its backward pass sorts the indices, at many times the cost.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rllib_models.ops.rows import as_rows, compiled, load, store, total, zero_row


def weighted_sums(table: Tensor, rows: NDArray, starts: NDArray, weights: Any) -> Tensor:
    """Sum `i` is over `weights[j] * table[rows[j]]`, for `j` from `starts[i]` to `starts[i + 1]`.

    `table` is `[agent, row, C]`, `rows` `[agent, j]`, `starts` `[agent, sum + 1]` and `weights`
    `[agent, head, j]`. The result is `[agent, head, sum, C]`.
    """
    return _Sums.run(table, rows, starts, weights)


def take(table: Tensor, rows: NDArray) -> Tensor:
    """The `rows`, `[agent, n]`, of `table`, `[agent, row, C]`, as `[agent, 1, n, C]`."""
    return _Sums.run(table, rows, None, None)


class _Sums(torch.autograd.Function):
    @classmethod
    def run(cls, *given: Any) -> Tensor:
        return cls.apply(*given) if torch.is_grad_enabled() else cls.forward(None, *given)

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: NDArray, starts: Any, weights: Any) -> Tensor:
        if ctx:
            ctx.save_for_backward(table)
            ctx.indices = rows, starts, _array(weights)
        heads, sums = (
            (1, rows.shape[1]) if starts is None else (weights.shape[1], starts.shape[1] - 1)
        )
        out = np.empty((len(rows), heads, sums, table.shape[2]), np.float32)
        _sum(as_rows(out), as_rows(_array(table)), rows, starts, _array(weights))
        return torch.from_numpy(out)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> Any:
        (table,), (rows, starts, weights) = ctx.saved_tensors, ctx.indices
        d_table = np.zeros(table.shape, np.float32)
        d_weights = np.zeros(weights.shape, np.float32) if ctx.needs_input_grad[3] else None
        tables = as_rows(d_table), as_rows(_array(table))
        _sum_backward(as_rows(_array(d_out)), *tables, rows, starts, weights, d_weights)
        wanted = None if d_weights is None else torch.from_numpy(d_weights)
        return torch.from_numpy(d_table), None, None, wanted


def _array(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x
    return (x if x.stride(-1) == 1 else x.contiguous()).detach().numpy()


@compiled
def _sum(out: NDArray, table: NDArray, rows: NDArray, starts: Any, weights: Any) -> None:
    for agent, head in np.ndindex(out.shape[:2]):
        own, into, at = table[agent], out[agent, head], rows[agent]
        for i in range(len(into)):
            if starts is None:
                store(into, i, load(own, at[i]))
                continue
            row = zero_row(own)
            for j in range(np.uint64(starts[agent, i]), np.uint64(starts[agent, i + 1])):
                row += load(own, at[j]) * weights[agent, head, j]
            store(into, i, row)


@compiled
def _sum_backward(
    d_out: NDArray,
    d_table: NDArray,
    table: NDArray,
    rows: NDArray,
    starts: Any,
    weights: Any,
    d_weights: Any,
) -> None:
    for agent, head in np.ndindex(d_out.shape[:2]):
        own, d_own, d_sums, at = table[agent], d_table[agent], d_out[agent, head], rows[agent]
        for i in range(len(d_sums)):
            d = load(d_sums, i)
            if starts is None:
                store(d_own, at[i], load(d_own, at[i]) + d)
                continue
            for j in range(np.uint64(starts[agent, i]), np.uint64(starts[agent, i + 1])):
                store(d_own, at[j], load(d_own, at[j]) + d * weights[agent, head, j])
                if d_weights is not None:
                    d_weights[agent, head, j] = total(d * load(own, at[j]))
