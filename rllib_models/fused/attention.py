"""The saliency token's attention in a first block, computed from a batch's `Changes`.

An all-background observation gives the same tokens in every sample, so they are computed once. A
sample then costs only its changed patches, and each of those only its changed entries. An input
with no background simply has every patch changed.

All normalised tokens z stand in one table: first the background's, one for each place in the
sequence, then the changed patches'.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rllib_models.fused.changes import Changes, add_products, add_rows
from rllib_models.fused.layers import exp_of_negative, normalize, normalize_backward
from rllib_models.fused.rows import Rows, compiled, kernel, load, store, total
from rllib_models.fused.weights import Weight


def attend(
    embedding: Weight, h: NDArray, probes: NDArray, changes: Changes
) -> tuple[NDArray, NDArray, Callable]:
    """From the background's tokens `h` `[token, C]` and the `probes` `[head, C]`, the attention
    `[head, token, batch]` and its mean of z, `[head, batch, C]`.

    The pullback takes the gradients of those two, and returns those of `h` and `probes`.
    """
    length, width = h.shape
    tokens, samples = changes.places + np.uint32(1), changes.samples
    z = h.take(np.concatenate([np.arange(length), tokens]), 0)
    empty = z[:length]
    add_products(z[length:], changes.rows, changes.values, embedding.value, changes.columns)
    scales = normalize(z, z, width)
    attention = _softmax(probes @ z.T, tokens, samples, changes.batch)
    pooled = attention.mT @ empty
    _pool_changes(pooled, attention, z, tokens, samples)

    def pull(d_attention: NDArray | float, d_pooled: NDArray) -> tuple[NDArray, NDArray]:
        d_weights = empty @ d_pooled.mT
        d_weights += d_attention
        d_z = np.empty_like(z)
        d_z[:length] = (attention @ d_pooled).sum(0)
        _pool_changes_backward(d_weights, d_z, d_pooled, attention, z, tokens, samples)
        d_scores = _softmax_backward(d_weights, attention, tokens, samples)
        d_z += d_scores.T @ probes
        normalize_backward(d_z, z, scales, width)
        d_h, d_changed = d_z[:length], d_z[length:]
        add_rows(d_h, tokens, d_changed)
        add_products(embedding.grad, changes.columns, changes.values, d_changed, changes.rows)
        return d_h, d_scores @ z

    return attention, pooled, pull


@compiled
def _softmax(scores: NDArray, tokens: NDArray, samples: NDArray, batch: int) -> NDArray:
    """From the table's scores `[head, row]`. The batch is last, so that the loops vectorise."""
    heads, length = len(scores), scores.shape[1] - len(tokens)
    attention = np.empty((heads, length, batch), np.float32)
    for head in range(heads):
        a = attention[head]
        for t in range(length):
            a[t] = scores[head, t]
        for m in range(len(tokens)):
            a[tokens[m], samples[m]] = scores[head, length + m]
        peaks, sums = a[0].copy(), np.zeros(batch, np.float32)
        for t in range(length):
            for b in range(batch):
                peaks[b] = a[t, b] if a[t, b] > peaks[b] else peaks[b]
        for t in range(length):
            for b in range(batch):
                a[t, b] = weight = exp_of_negative(a[t, b] - peaks[b])
                sums[b] += weight
        for t in range(length):
            for b in range(batch):
                a[t, b] /= sums[b]
    return attention


@compiled
def _softmax_backward(
    d_attention: NDArray, attention: NDArray, tokens: NDArray, samples: NDArray
) -> NDArray:
    heads, length, batch = attention.shape
    d_scores = np.empty((heads, length + len(tokens)), np.float32)
    for head in range(heads):
        a, d, means = attention[head], d_attention[head], np.zeros(batch, np.float32)
        for t in range(length):
            for b in range(batch):
                means[b] += a[t, b] * d[t, b]
        for t in range(length):
            for b in range(batch):
                d[t, b] = a[t, b] * (d[t, b] - means[b])
        for m in range(len(tokens)):
            d_scores[head, length + m], d[tokens[m], samples[m]] = d[tokens[m], samples[m]], 0
        for t in range(length):
            over_batch = np.float32(0)
            for b in range(batch):
                over_batch += d[t, b]
            d_scores[head, t] = over_batch
    return d_scores


@kernel
def _pool_changes(
    pooled: Rows, attention: NDArray, z: Rows, tokens: NDArray, samples: NDArray
) -> None:
    """In the mean of the background's z, put each changed patch in its token's place."""
    heads, length, batch = attention.shape
    for m in range(len(tokens)):
        token, b = tokens[m], samples[m]
        change = load(z, length + m) - load(z, token)
        for head in range(heads):
            at = head * batch + b
            store(pooled, at, load(pooled, at) + change * attention[head, token, b])


@kernel
def _pool_changes_backward(
    d_attention: NDArray,
    d_z: Rows,
    d_pooled: Rows,
    attention: NDArray,
    z: Rows,
    tokens: NDArray,
    samples: NDArray,
) -> None:
    heads, length, batch = attention.shape
    for m in range(len(tokens)):
        token, b = tokens[m], samples[m]
        change = load(z, length + m) - load(z, token)
        for head in range(heads):
            d_attention[head, token, b] += total(load(d_pooled, head * batch + b) * change)
        d_change = load(d_pooled, b) * attention[0, token, b]
        for head in range(1, heads):
            d_change += load(d_pooled, head * batch + b) * attention[head, token, b]
        store(d_z, length + m, d_change)
        store(d_z, token, load(d_z, token) - d_change)
