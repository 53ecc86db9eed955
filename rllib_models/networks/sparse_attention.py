"""The saliency token's attention in a first block, computed from a batch's `Changes`.

An all-background observation gives the same tokens in every sample, so they are computed once. A
sample then costs only its changed patches, and each of those only its changed entries. Nothing is
approximated: an input with no background simply has every patch changed. CPU only.

The kernels keep all normalised tokens z in one table: first the background's, one for each place
in the sequence, then the changed patches'.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from rllib_models.networks.changes import Changes

# Reordering sums lets the loops vectorise. The flags that assume finite numbers stay off, so a
# diverged network still shows its NaNs.
kernel: Any = njit(cache=True, fastmath={"reassoc", "contract", "arcp"}, error_model="numpy")
LAYER_NORM_EPSILON = 1e-5


class SparseAttention(torch.autograd.Function):
    """Takes the patch `embedding` `[entry, C]`, the background's tokens `h` `[token, C]` and the
    `probes` `[head, C]`. Returns the attention `[head, batch, token]` and its mean of z,
    `[head, batch, C]`.
    """

    @staticmethod
    def forward(
        ctx: Any, embedding: Tensor, h: Tensor, probes: Tensor, changes: Changes
    ) -> tuple[Tensor, Tensor]:
        z, scales = _embed(_array(embedding), _array(h), *changes[:4])
        arrays = _attend(z, _array(probes), changes.tokens, changes.starts)
        attention, pooled, z_empty = map(torch.from_numpy, (*arrays, z[: len(h)]))
        pooled.flatten(0, 1).addmm_(attention.flatten(0, 1), z_empty)
        ctx.save_for_backward(attention, probes, z_empty)
        ctx.arrays = z, scales, changes, len(embedding)
        return attention, pooled

    @staticmethod
    def backward(ctx: Any, d_attention: Tensor, d_pooled: Tensor) -> tuple[Tensor | None, ...]:
        attention, probes, z_empty = ctx.saved_tensors
        z, scales, changes, entries = ctx.arrays
        d_pooled = d_pooled.contiguous()
        d_attention = d_attention + d_pooled @ z_empty.T
        d_z = np.zeros_like(z)
        d_z[: len(z_empty)] = _array(attention.flatten(0, 1).T @ d_pooled.flatten(0, 1))
        arrays = map(_array, (d_attention, d_pooled, attention, probes))
        d_probes = _attend_backward(d_z, *arrays, z, changes.tokens, changes.starts)
        d_embedding, d_h = _embed_backward(d_z, z, scales, *changes[:4], entries)
        return *map(torch.from_numpy, (d_embedding, d_h, d_probes)), None


def _array(tensor: Tensor) -> NDArray:
    return np.ascontiguousarray(tensor.numpy(force=True))


@kernel
def _embed(
    embedding: NDArray,
    h: NDArray,
    rows: NDArray,
    columns: NDArray,
    values: NDArray,
    tokens: NDArray,
) -> tuple[NDArray, NDArray]:
    """The table z, and the factor by which each row was scaled."""
    (length, width), real = h.shape, h.dtype.type
    z = np.empty((length + len(tokens), width), h.dtype)
    for m in range(len(z)):
        source = np.uint32(m) if m < length else tokens[m - length]
        for c in range(width):
            z[m, c] = h[source, c]
    changed = z[length:]
    for k in range(len(values)):
        row, column, value = rows[k], columns[k], values[k]
        for c in range(width):
            changed[row, c] += value * embedding[column, c]

    scales = np.empty(len(z), h.dtype)
    for m in range(len(z)):
        mean = variance = real(0)
        for c in range(width):
            mean += z[m, c]
        mean /= real(width)
        for c in range(width):
            variance += (z[m, c] - mean) * (z[m, c] - mean)
        scales[m] = scale = real(1) / np.sqrt(variance / real(width) + real(LAYER_NORM_EPSILON))
        for c in range(width):
            z[m, c] = (z[m, c] - mean) * scale
    return z, scales


@kernel
def _attend(
    z: NDArray, probes: NDArray, tokens: NDArray, starts: NDArray
) -> tuple[NDArray, NDArray]:
    """The attention, and what the changed patches add to its mean of the background's z."""
    (heads, width), batch, length = probes.shape, len(starts) - 1, len(z) - len(tokens)
    scores = np.empty((heads, len(z)), z.dtype)
    for m in range(len(z)):
        for h in range(heads):
            score = z.dtype.type(0)
            for c in range(width):
                score += probes[h, c] * z[m, c]
            scores[h, m] = score

    attention = np.empty((heads, batch, length), z.dtype)
    pooled = np.zeros((heads, batch, width), z.dtype)
    changed = z[length:]
    for b in range(batch):
        for h in range(heads):
            for t in range(length):
                attention[h, b, t] = scores[h, t]
            for m in range(starts[b], starts[b + 1]):
                attention[h, b, tokens[m]] = scores[h, length + m]
            peak, total = attention[h, b, 0], z.dtype.type(0)
            for t in range(length):
                peak = max(peak, attention[h, b, t])
            for t in range(length):
                attention[h, b, t] = np.exp(attention[h, b, t] - peak)
                total += attention[h, b, t]
            for t in range(length):
                attention[h, b, t] /= total
            for m in range(starts[b], starts[b + 1]):
                token = tokens[m]
                weight = attention[h, b, token]
                for c in range(width):
                    pooled[h, b, c] += weight * (changed[m, c] - z[token, c])
    return attention, pooled


@kernel
def _attend_backward(
    d_z: NDArray,
    d_attention: NDArray,
    d_pooled: NDArray,
    attention: NDArray,
    probes: NDArray,
    z: NDArray,
    tokens: NDArray,
    starts: NDArray,
) -> NDArray:
    """Adds to `d_z`, uses `d_attention` as scratch, and returns the probes' gradient."""
    (heads, batch, length), width = attention.shape, probes.shape[1]
    d_scores = np.zeros((heads, len(z)), z.dtype)
    changed, d_changed, d = z[length:], d_z[length:], d_attention
    for b in range(batch):
        for h in range(heads):
            for m in range(starts[b], starts[b + 1]):
                token, through_mean = tokens[m], z.dtype.type(0)
                weight = attention[h, b, token]
                for c in range(width):
                    through_mean += d_pooled[h, b, c] * (changed[m, c] - z[token, c])
                d[h, b, token] += through_mean
                for c in range(width):
                    d_changed[m, c] += weight * d_pooled[h, b, c]
                for c in range(width):
                    d_z[token, c] -= weight * d_pooled[h, b, c]
            mean = z.dtype.type(0)
            for t in range(length):
                mean += attention[h, b, t] * d[h, b, t]
            for t in range(length):
                d[h, b, t] = attention[h, b, t] * (d[h, b, t] - mean)
            for m in range(starts[b], starts[b + 1]):
                d_scores[h, length + m], d[h, b, tokens[m]] = d[h, b, tokens[m]], 0
            for t in range(length):
                d_scores[h, t] += d[h, b, t]

    d_probes = np.zeros_like(probes)
    for m in range(len(z)):
        for h in range(heads):
            d_score = d_scores[h, m]
            for c in range(width):
                d_z[m, c] += d_score * probes[h, c]
            for c in range(width):
                d_probes[h, c] += d_score * z[m, c]
    return d_probes


@kernel
def _embed_backward(
    d: NDArray,
    z: NDArray,
    scales: NDArray,
    rows: NDArray,
    columns: NDArray,
    values: NDArray,
    tokens: NDArray,
    entries: int,
) -> tuple[NDArray, NDArray]:
    """From the gradient `d` of z, which it overwrites, those of the embedding and of h."""
    length, width, real = len(z) - len(tokens), z.shape[1], z.dtype.type
    for m in range(len(z)):
        mean = along = real(0)
        for c in range(width):
            mean += d[m, c]
            along += d[m, c] * z[m, c]
        mean, along, scale = mean / real(width), along / real(width), scales[m]
        for c in range(width):
            d[m, c] = scale * (d[m, c] - mean - along * z[m, c])

    d_h, d_changed = d[:length].copy(), d[length:]
    for m in range(len(tokens)):
        token = tokens[m]
        for c in range(width):
            d_h[token, c] += d_changed[m, c]
    d_embedding = np.zeros((entries, width), z.dtype)
    for k in range(len(values)):
        row, column, value = rows[k], columns[k], values[k]
        for c in range(width):
            d_embedding[column, c] += value * d_changed[row, c]
    return d_embedding, d_h
