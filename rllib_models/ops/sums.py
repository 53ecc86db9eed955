"""Weighted sums of a table's rows: `F.embedding_bag`, with a table for each agent.

Torch's own takes one table, and its backward pass sorts the indices, at many times the cost.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rllib_models.ops.rows import array_of, as_rows, compiled, load, run, store, zero_row


def weighted_sums(
    table: Tensor, rows: NDArray, starts: NDArray, weights: NDArray, bias: Tensor
) -> Tensor:
    """Sum `i` is over `weights[j] * table[rows[j]]`, for `j` from `starts[i]` to `starts[i + 1]`.

    `table` is `[agent, row, C]`, `rows` and `weights` `[agent, j]`, `starts` `[agent, sum + 1]`
    and `bias` `[agent, 1, C]`. The result is `[agent, 1, sum, C]`.
    """
    return run(_Sums, table, bias, rows, starts, weights)


def take(table: Tensor, rows: NDArray, added: Tensor | None = None) -> Tensor:
    """The `rows`, `[agent, n]`, of `table`, `[agent, row, C]`, as `[agent, 1, n, C]`.

    `added`, `[agent, n - 1, C]`, is added to all but the first.
    """
    return run(_Sums, table, added, rows, None, None)


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, table: Tensor, added: Any, rows: NDArray, starts: Any, weights: Any
    ) -> Tensor:
        if ctx:
            ctx.shape, ctx.indices = table.shape, (rows, starts, weights)
        sums = rows.shape[1] if starts is None else starts.shape[1] - 1
        out = np.empty((len(rows), 1, sums, table.shape[2]), np.float32)
        added = None if added is None else as_rows(array_of(added))
        _sum(as_rows(out), as_rows(array_of(table)), added, rows, starts, weights)
        return torch.from_numpy(out)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> Any:
        d_table, d_added = np.zeros(ctx.shape, np.float32), None
        _sum_backward(as_rows(array_of(d_out)), as_rows(d_table), *ctx.indices)
        if ctx.needs_input_grad[1]:
            d_added = d_out[:, 0, 1:] if ctx.indices[1] is None else d_out.sum(2)
        return torch.from_numpy(d_table), d_added, None, None, None


@compiled
def _sum(
    out: NDArray, table: NDArray, added: Any, rows: NDArray, starts: Any, weights: Any
) -> None:
    for agent in range(len(out)):
        own, into, at = table[agent], out[agent, 0], rows[agent]
        for i in range(len(into)):
            row = zero_row(own)
            if starts is None:
                row = load(own, at[i])
            else:
                for j in range(np.uint64(starts[agent, i]), np.uint64(starts[agent, i + 1])):
                    row += load(own, at[j]) * weights[agent, j]
            if added is not None:  # noqa: SIM102 (Numba drops a branch only on a test by itself)
                if i or starts is not None:
                    row += load(added[agent], i - 1 if starts is None else 0)
            store(into, i, row)


@compiled
def _sum_backward(
    d_out: NDArray, d_table: NDArray, rows: NDArray, starts: Any, weights: Any
) -> None:
    for agent in range(len(d_out)):
        d_own, d_sums, at = d_table[agent], d_out[agent, 0], rows[agent]
        for i in range(len(d_sums)):
            d = load(d_sums, i)
            if starts is None:
                store(d_own, at[i], load(d_own, at[i]) + d)
                continue
            for j in range(np.uint64(starts[agent, i]), np.uint64(starts[agent, i + 1])):
                store(d_own, at[j], load(d_own, at[j]) + d * weights[agent, j])
