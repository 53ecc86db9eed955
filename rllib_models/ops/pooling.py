"""Attention with one query for a whole batch, pooled over the normalised rows of a table.

Each row is normalised and scored once, however many samples hold it. `tokens.attend` says the same
in plain torch.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rllib_models.ops.rows import array_of, as_rows, compiled, load, store, total, zero_row

f32 = np.float32


class Pool(torch.autograd.Function):
    """From a table `[agent, row, C]`, probes `[agent, head, C]`, a gain and a bias `[agent, 1, C]`
    and each token's row `[agent, batch, token]`, which is -1 for a token that gets no attention:
    the means `[agent, head, batch, C]` and the attention `[agent, batch, head, token]`."""

    @staticmethod
    def forward(ctx: Any, index: NDArray, eps: float, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        table, probes, gain, bias = (as_rows(array_of(x)) for x in tensors)
        (agents, batch, tokens), heads, width = index.shape, probes.shape[1], tensors[0].shape[-1]
        z, scales = np.empty_like(table, order="C"), np.empty(table.shape, f32)
        pooled = np.empty((agents, heads, batch, width), f32)
        attention = np.empty((agents, batch, heads, tokens), f32)
        shared = z, scales, attention, probes, gain, index, f32(1 / width)
        _pool(as_rows(pooled), table, bias, f32(eps), *shared)
        outputs = torch.from_numpy(pooled), torch.from_numpy(attention)
        if ctx:
            ctx.shared = shared
            ctx.save_for_backward(*tensors, outputs[1])
            ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_pooled: Tensor | None, d_attention: Tensor | None) -> Any:
        *tensors, attention = ctx.saved_tensors
        if d_pooled is None:
            d_pooled = torch.zeros(*attention.transpose(1, 2).shape[:3], tensors[0].shape[-1])
        grads = [np.zeros(x.shape, f32) for x in tensors]
        given = as_rows(array_of(d_pooled)), array_of(d_attention)
        _pool_backward(*given, *map(as_rows, grads), *ctx.shared)
        return None, None, *map(torch.from_numpy, grads)


@compiled
def _pool(
    pooled: NDArray,
    table: NDArray,
    bias: NDArray,
    eps: f32,
    z: NDArray,
    scales: NDArray,
    attention: NDArray,
    probes: NDArray,
    gain: NDArray,
    index: NDArray,
    share: f32,
) -> None:
    agents, batch, heads, tokens = attention.shape
    scores = np.full((heads, table.shape[1] + 1), -np.inf, f32)  # The last is for row -1.
    for a in range(agents):
        rows, g, offset = z[a], load(gain[a], 0), load(bias[a], 0)
        for r in range(len(rows)):
            row = load(table[a], r) - total(load(table[a], r)) * share
            scales[a, r] = f32(1) / np.sqrt(total(row * row) * share + eps)
            store(rows, r, row * scales[a, r])
        for h in range(heads):
            probe = load(probes[a], h) * g  # The bias would add the same to every score.
            for r in range(len(rows)):
                scores[h, r] = total(load(rows, r) * probe)
        for b, h in np.ndindex(batch, heads):
            at, weights, own, peak = index[a, b], attention[a, b, h], scores[h], f32(-np.inf)
            for t in range(tokens):
                weights[t] = own[at[t]]
                peak = weights[t] if weights[t] > peak else peak
            for t in range(tokens):
                weights[t] -= peak
        flat = attention[a].reshape(-1)
        for i in range(len(flat)):
            flat[i] = _exp_of_negative(flat[i])
        for b, h in np.ndindex(batch, heads):
            at, weights, mean = index[a, b], attention[a, b, h], zero_row(rows)
            scale = f32(1) / weights.sum()
            for t in range(tokens):
                weights[t] *= scale
                mean += load(rows, max(at[t], 0)) * weights[t]
            store(pooled[a, h], b, mean * g + offset)


@compiled
def _pool_backward(
    d_pooled: NDArray,
    d_attention: Any,
    d_table: NDArray,
    d_probes: NDArray,
    d_gain: NDArray,
    d_bias: NDArray,
    z: NDArray,
    scales: NDArray,
    attention: NDArray,
    probes: NDArray,
    gain: NDArray,
    index: NDArray,
    share: f32,
) -> None:
    agents, batch, heads, tokens = attention.shape
    d_weights = np.empty(tokens, f32)
    for a in range(agents):
        rows, d_rows, g = z[a], d_table[a], load(gain[a], 0)
        d_scores = np.zeros((heads, len(rows)), f32)
        d_g, d_offset = zero_row(rows), zero_row(rows)
        for b, h in np.ndindex(batch, heads):
            at, weights, d_out = index[a, b], attention[a, b, h], load(d_pooled[a, h], b)
            d, mean, expected = d_out * g, zero_row(rows), f32(0)
            for t in range(tokens):
                r = max(at[t], 0)
                mean += load(rows, r) * weights[t]
                d_weights[t] = total(d * load(rows, r))
                if d_attention is not None:
                    d_weights[t] += d_attention[a, b, h, t]
                expected += weights[t] * d_weights[t]
                store(d_rows, r, load(d_rows, r) + d * weights[t])
            for t in range(tokens):
                d_scores[h, max(at[t], 0)] += weights[t] * (d_weights[t] - expected)
            d_g, d_offset = d_g + d_out * mean, d_offset + d_out
        for h in range(heads):
            probe, d_probe = load(probes[a], h) * g, zero_row(rows)
            for r in range(len(rows)):
                d_probe += load(rows, r) * d_scores[h, r]
                store(d_rows, r, load(d_rows, r) + probe * d_scores[h, r])
            store(d_probes[a], h, d_probe * g)
            d_g += d_probe * load(probes[a], h)
        for r in range(len(rows)):
            d, row = load(d_rows, r), load(rows, r)
            store(d_rows, r, (d - total(d) * share - row * (total(d * row) * share)) * scales[a, r])
        store(d_gain[a], 0, d_g)
        store(d_bias[a], 0, d_offset)


@compiled
def _exp_of_negative(x: f32) -> f32:
    """eˣ for x ≤ 0 in float32, and 0 below e⁻⁶⁰. Unlike the library's, it vectorises."""
    bounded = f32(-60) if x < -60 else x
    n = np.rint(bounded * f32(1 / math.log(2)))
    r = bounded - n * f32(math.log(2))
    high = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    two_to_the_n = np.int32((np.int32(n) + 127) << 23).view(f32)
    y = (f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * high))) * two_to_the_n
    return f32(0) if x < -60 else y
