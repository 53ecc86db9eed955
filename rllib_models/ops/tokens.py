"""What a transformer does with its tokens, on a table of `Patches` or in plain torch.

Plain tokens are `[..., batch, token, C]`. A table's are `[..., 1, row, C]`, so whatever treats
tokens one by one takes either. The dots stand for an agent axis, or for nothing.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rllib_models.ops.patches import Patches
from rllib_models.ops.pooling import Pool
from rllib_models.ops.rows import run
from rllib_models.ops.sums import take, weighted_sums

_FIRST = torch.zeros(1, dtype=torch.int64)


def project(patches: Patches | Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Each patch's entries times `weight`, `[..., entry, C]`, plus `bias`, `[..., C]`."""
    bias = bias.unsqueeze(-2)
    if isinstance(patches, Tensor):
        return (patches.flatten(-3, -2) @ weight + bias).unflatten(-2, patches.shape[-3:-1])
    sparse = patches.columns, patches.starts, patches.changes
    weights, bias = _by_agent(weight), _by_agent(bias)
    if patches.background is not None:
        bias = torch.baddbmm(bias, patches.background.expand(len(bias), -1, -1), weights)
    return _like(weighted_sums(weights, *sparse, bias), weight.ndim + 1)


def sequence(first: Tensor, tokens: Tensor, positions: Tensor, patches: Patches | None) -> Tensor:
    """`first`, `[..., 1, C]`, before `tokens`, plus `positions`, `[..., 1 + token, C]`."""
    if patches is None:
        first = first.unsqueeze(-3).expand(*tokens.shape[:-2], 1, -1)
        return torch.cat([first, tokens], -2) + positions.unsqueeze(-3)
    placed = positions.index_add(-2, _FIRST, first)
    return _like(take(_by_agent(placed), patches.places, _by_agent(tokens)), tokens.ndim)


def expand(x: Tensor, patches: Patches | None) -> Tensor:
    """Tokens in their plain form."""
    if patches is None:
        return x
    rows = take(_by_agent(x), patches.index.reshape(len(patches.index), -1))
    return rows.view(*x.shape[:-3], *patches.index.shape[1:], x.shape[-1])


def attend(probes: Tensor, x: Tensor, unseen: Tensor | None) -> tuple[Tensor, Tensor]:
    """Attention on plain tokens `x`, by their products with `probes`, `[..., head, batch, C]`.

    Returns their means `[..., head, batch, C]` and the attention `[..., batch, head, token]`.
    `unseen`, `[..., batch, token]`, marks tokens that get none.
    """
    logits = probes.transpose(-3, -2) @ x.mT
    if unseen is not None:
        logits = logits.masked_fill(unseen.unsqueeze(-2), -math.inf)
    attention = logits.softmax(-1)
    return (attention @ x).transpose(-3, -2), attention


def attend_normalised(
    probes: Tensor, h: Tensor, norm: Any, unseen: Tensor | None, patches: Patches | None
) -> tuple[Tensor, Tensor]:
    """`attend(probes, norm(expand(h)), unseen)`, for a `LayerNorm` and probes with a batch of 1."""
    gain, bias = _by_agent(norm.weight), _by_agent(norm.bias)
    if patches is None:
        index = (
            np.arange(h.shape[-3] * h.shape[-2]).reshape(1, *h.shape[-3:-1]).repeat(len(gain), 0)
        )
        index = index if unseen is None else np.where(unseen.numpy(), -1, index)
    tables = h.reshape(len(gain), -1, h.shape[-1]), probes.reshape(len(gain), -1, h.shape[-1])
    pooled, attention = run(
        Pool, patches.index if patches else index, norm.eps, *tables, gain, bias
    )
    return _like(pooled, h.ndim), _like(attention, h.ndim)


def _by_agent(x: Tensor) -> Tensor:
    return x if x.ndim == 3 else x.reshape(-1, x.shape[-2] if x.ndim > 1 else 1, x.shape[-1])


def _like(x: Tensor, ndim: int) -> Tensor:
    """Without the agent axis, if the caller has none."""
    return x if ndim == 4 else x.squeeze(0)
