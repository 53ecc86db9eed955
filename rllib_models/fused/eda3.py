"""eDA3 with one block. `rllib_models.networks.eda3` has the same steps in torch."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rllib_models.fused.attention import attend
from rllib_models.fused.changes import Changes
from rllib_models.fused.layers import add_row, chain, layer_norm, linear, linear_gelu, sum_rows
from rllib_models.fused.weights import Pass, Weights


def eda3(
    w: Weights, changes: Changes, empty_patch: NDArray, heads: int
) -> tuple[NDArray, NDArray, Callable]:
    """Features `[batch, C]` and attention `[head, token, batch]`."""
    (block,), embedder = w.blocks, w.embedder
    h = w.positions.value.copy()
    h[:1] += w.saliency.value
    h[1:] += empty_patch @ embedder.weight.value + embedder.bias.value
    probes, pull_probes = _probes(block, h[:1], heads)
    attention, pooled, pull_attention = attend(embedder.weight, h, probes, changes)
    x, pull_values = chain(pooled, (_values, block), (linear, block.out))
    add_row(x, h[0])
    features, pull_rest = chain(x, (_residual_mlp, block.mlp), (layer_norm, w.norm))

    def pull(d_features: NDArray, d_attention: NDArray | float = 0.0) -> None:
        d_x = pull_rest(d_features)
        d_h, d_probes = pull_attention(d_attention, pull_values(d_x))
        sum_rows(d_h[0], d_x)
        d_h[:1] += pull_probes(d_probes)
        d_patch = d_h[1:].sum(0)
        w.positions.grad[...] += d_h
        w.saliency.grad[...] += d_h[:1]
        embedder.bias.grad[...] += d_patch
        embedder.weight.grad[...] += np.outer(empty_patch, d_patch)

    return features, attention, pull


def _probes(block: Weights, saliency: NDArray, heads: int) -> Pass:
    """The saliency token's query, folded into the keys: `[1, C]` to `[head, C]`."""
    x, pull_norm = layer_norm(block.norm, saliency)
    query = (x @ block.query.weight.value.T).reshape(heads, 1, -1)
    keys = block.key.weight.value.reshape(heads, -1, x.shape[1])
    scale, gain = 1 / math.sqrt(query.shape[-1]), block.norm.weight
    folded = scale * (query @ keys)[:, 0]

    def pull(d: NDArray) -> NDArray:
        gain.grad[...] += (d * folded).sum(0)
        d_folded = (scale * d * gain.value)[:, None]
        block.key.weight.grad[...] += (query.mT * d_folded).reshape(x.size, -1)
        d_query = (d_folded @ keys.mT).reshape(1, -1)
        block.query.weight.grad[...] += d_query.T * x
        return pull_norm(d_query @ block.query.weight.value)

    return folded * gain.value, pull


def _values(block: Weights, pooled: NDArray) -> Pass:
    """From each head's mean of z, `[head, batch, C]`, its values, joined as `[batch, C]`."""
    (heads, batch, width), weight = pooled.shape, block.value.weight
    gain, bias = block.norm.weight, block.norm.bias
    folded = (weight.value * gain.value).reshape(heads, -1, width)
    values = np.empty((batch, width), np.float32)

    def by_head(x: NDArray) -> NDArray:
        return x.reshape(batch, heads, width // heads).transpose(1, 0, 2)

    np.matmul(pooled, folded.mT, out=by_head(values))
    add_row(values, weight.value @ bias.value)

    def pull(d: NDArray) -> NDArray:
        d_folded, d_shift = (by_head(d).mT @ pooled).reshape(width, width), d.sum(0)
        weight.grad[...] += d_folded * gain.value + d_shift[:, None] * bias.value
        gain.grad[...] += (d_folded * weight.value).sum(0)
        bias.grad[...] += d_shift @ weight.value
        return by_head(d) @ folded

    return values, pull


def _residual_mlp(mlp: Weights, x: NDArray) -> Pass:
    y, pull = chain(x, *zip((layer_norm, linear_gelu, linear), mlp, strict=True))
    y += x
    return y, lambda d: pull(d) + d
