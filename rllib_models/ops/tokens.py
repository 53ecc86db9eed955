"""What a transformer does with its tokens, on a table of `Patches` or in plain torch.

Plain tokens are `[..., batch, token, C]`. A table's are `[..., 1, row, C]`, so whatever treats
tokens one by one takes either. The dots stand for an agent axis, or for nothing.
"""

import numpy as np
import torch
from torch import Tensor

from rllib_models.ops.patches import Patches
from rllib_models.ops.sums import take, weighted_sums


def project(patches: Patches | Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Each patch's entries times `weight`, `[..., entry, C]`, plus `bias`, `[..., C]`."""
    bias = bias.unsqueeze(-2)
    if isinstance(patches, Tensor):
        return (patches.flatten(-3, -2) @ weight + bias).unflatten(-2, patches.shape[-3:-1])
    rows = weighted_sums(_tables(weight), patches.columns, patches.starts, patches.changes[:, None])
    if patches.background is not None:
        each = patches.background.expand(*weight.shape[:-2], -1, -1)
        bias = (torch.addmm if weight.ndim == 2 else torch.baddbmm)(bias, each, weight)
    return _like(rows, weight.ndim + 1) + bias.unsqueeze(-3)


def by_place(x: Tensor, patches: Patches | None) -> Tensor:
    """`x`, `[..., token, C]`, in a form that can be added to tokens."""
    return _like(take(_tables(x), patches.places), x.ndim + 1) if patches else x.unsqueeze(-3)


def expand(x: Tensor, patches: Patches | None) -> Tensor:
    """Tokens in their plain form."""
    if patches is None:
        return x
    rows = take(_tables(x), patches.index.reshape(len(patches.index), -1))
    return rows.view(*x.shape[:-3], *patches.index.shape[1:], x.shape[-1])


def scores(probes: Tensor, x: Tensor, patches: Patches | None) -> Tensor:
    """Each token's products with `probes`, `[..., head, batch, C]`: `[..., head, batch, token]`.

    Where the probes are the same for the whole batch, as a table needs, their batch may be 1.
    """
    if probes.shape[-2] != 1:
        return (probes.transpose(-3, -2) @ x.mT).transpose(-3, -2)
    products = probes.squeeze(-2) @ x.flatten(-3, -2).mT
    if patches is None:
        return products.unflatten(-1, x.shape[-3:-1])
    index = torch.from_numpy(patches.index.reshape(*x.shape[:-3], 1, -1))
    chosen = products.gather(-1, index.expand(*products.shape[:-1], -1))
    return chosen.view(*products.shape[:-1], *patches.index.shape[1:])


def pool(weights: Tensor, x: Tensor, patches: Patches | None) -> Tensor:
    """The tokens' sums under `weights`, `[..., head, batch, token]`: `[..., head, batch, C]`."""
    if patches is None:
        return (weights.transpose(-3, -2) @ x).transpose(-3, -2)
    agents, batch, tokens = patches.index.shape
    starts = np.arange(0, (batch + 1) * tokens, tokens)[None].repeat(agents, 0)
    flat = weights.reshape(agents, weights.shape[-3], batch * tokens)
    return _like(weighted_sums(_tables(x), patches.index.reshape(agents, -1), starts, flat), x.ndim)


def _tables(x: Tensor) -> Tensor:
    return x if x.ndim == 3 else x.reshape(-1, *x.shape[-2:])


def _like(x: Tensor, ndim: int) -> Tensor:
    """Without the agent axis, if the caller has none."""
    return x if ndim == 4 else x.squeeze(0)
