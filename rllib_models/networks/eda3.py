"""eDA3-X's encoder (Motokawa and Sugawara, 2023, section 4).

    h₀ = [saliency vector; α · embedded tokens] + β · position embeddings        (equation 5)

goes through L pre-norm transformer blocks, and only the saliency token goes on to the head. Its
attention in the last block is the heatmap: standard for (α, β) = (1, 1), positional for (0, 1) and
class for (1, 0).
"""

import math
from typing import Any, Self

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor, nn

from collectgame.layout import Entity
from collectgame.settings import Settings, UsageError
from rllib_models.fused.changes import Changes
from rllib_models.fused.eda3 import eda3
from rllib_models.fused.weights import Weights
from rllib_models.networks.embedders import EntityEmbedder, PatchEmbedder
from rllib_models.networks.encoder import Encoding, GridEncoder, change_finder


class EDA3Settings(Settings):
    width: PositiveInt = 64
    """C, the length of the saliency vector."""
    depth: PositiveInt = 1
    """L, the number of blocks."""
    heads: PositiveInt = 4
    mlp_width: PositiveInt = 256
    patch_size: PositiveInt = 1
    """P, for grids."""
    background: tuple[float, ...] | None = None
    """The commonest cell of a grid. It saves time, and fills patches that overhang the grid."""
    entities: tuple[Entity, ...] = ()
    """The tokens of a vector."""
    position_std: NonNegativeFloat | None = None
    """Of the initial position embeddings: 0.3 for single cells, which look alike, else 0.02."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"heads={self.heads} must divide width={self.width}.")
        return self


class Block(nn.Module):
    """A transformer block, whole or for the saliency token alone."""

    def __init__(self, width: int, heads: int, mlp_width: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, mlp_width), nn.GELU(), nn.Linear(mlp_width, width)
        )

    def forward(self, h: Tensor, visible: Tensor | None) -> Tensor:
        """Update every token of `[batch, token, C]`. `visible` is `[batch, token]`."""
        x = self.norm(h)
        q, k, v = (
            project(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        mask = None if visible is None else visible[:, None, None]
        h = h + self.out(F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2))
        return h + self.mlp(h)

    def probes(self, saliency: Tensor) -> Tensor:
        """The saliency token's query, folded into the keys: `[n, C]` to `[head, n, C]`.

        A token's score is then probe · z, where z is the token normalised without gain or bias.
        The bias would add the same to every score, which the softmax ignores.
        """
        query = self.query(self.norm(saliency)).unflatten(-1, (self.heads, -1)).transpose(0, 1)
        keys = self.key.weight.unflatten(0, (self.heads, -1))
        return torch.bmm(query, keys) * (self.norm.weight / math.sqrt(query.shape[-1]))

    def finish(self, saliency: Tensor, pooled: Tensor) -> Tensor:
        """The saliency token's output `[batch, C]`, from each head's mean of z, `[head, batch, C]`.

        Values are linear in z, so they are computed after the averaging: once, not once a token.
        """
        weight = (self.value.weight * self.norm.weight).unflatten(0, (self.heads, -1))
        bias = self.value(self.norm.bias).view(self.heads, 1, -1)
        values = torch.baddbmm(bias, pooled, weight.mT)
        h = saliency + self.out(values.transpose(0, 1).flatten(1))
        return h + self.mlp(h)


class EDA3(GridEncoder):
    settings_class = EDA3Settings

    def __init__(self, shape: tuple[int, ...], **values: Any) -> None:
        super().__init__()
        settings = EDA3Settings.parse(values)
        self.width = width = settings.width
        self.embedder = _embedder(shape, settings)
        self.tokens = tokens = self.embedder.tokens
        std = settings.position_std
        if std is None:
            std = 0.3 if len(shape) == 3 and settings.patch_size == 1 else 0.02
        # Class attention drops the saliency token's position embedding. If that outweighed the
        # saliency vector, the heatmap would answer a query that the agent never asks.
        stds = torch.tensor([min(std, 0.02), *[std] * len(tokens)])[:, None]
        self.saliency = nn.Parameter(max(std, 0.02) * torch.randn(1, width))
        self.positions = nn.Parameter(stds * torch.randn(len(stds), width))
        self.blocks = nn.ModuleList(
            Block(width, settings.heads, settings.mlp_width) for _ in range(settings.depth)
        )
        self.norm = nn.LayerNorm(width)
        # Deeper blocks mix the changed patches into all the others, so nothing is left to share.
        if len(shape) == 3 and settings.background and settings.depth == 1:
            cell, size = settings.background, settings.patch_size
            self.find_changes = change_finder(tuple(shape), cell, tokens.shape, size, size)

    def forward(self, observations: Tensor, alpha: float = 1, beta: float = 1) -> Encoding:
        if alpha == beta == 1 and (outputs := self.try_fused(observations)):
            features, attention = outputs
            return Encoding(features, attention.permute(2, 0, 1))
        saliency, pooled, attention = self._attend(observations, alpha, beta)
        return Encoding(self.norm(self._last.finish(saliency, pooled)), attention)

    def fused(self, weights: Weights, changes: Changes) -> tuple[Any, ...]:
        assert self.find_changes
        return eda3(weights, changes, self.find_changes.empty_patch, self._last.heads)

    @property
    def _last(self) -> Any:
        return self.blocks[-1]

    def _attend(self, observations: Tensor, alpha: float, beta: float) -> tuple[Tensor, ...]:
        observations = observations.to(self.saliency.dtype)
        saliency = self.saliency.expand(observations.shape[0], 1, -1)
        h = torch.cat([saliency, alpha * self.embedder(observations)], 1) + beta * self.positions
        unseen = self.embedder.unseen(observations) if alpha else None
        visible = None if unseen is None else F.pad(~unseen, (1, 0), value=True)
        for block in self.blocks[:-1]:
            h = block(h, visible)

        # In a first block the query is the same for every sample.
        saliency = h[:1, 0] if len(self.blocks) == 1 else h[:, 0]
        z = F.layer_norm(h, [self.width])
        scores = self._last.probes(saliency).transpose(0, 1) @ z.mT
        if visible is not None:
            scores = scores.masked_fill(~visible[:, None], -math.inf)
        attention = scores.softmax(-1)
        return saliency, (attention @ z).transpose(0, 1), attention


def _embedder(shape: tuple[int, ...], settings: EDA3Settings) -> PatchEmbedder | EntityEmbedder:
    if len(shape) == 3 and not settings.entities:
        return PatchEmbedder(shape, settings.patch_size, settings.width, settings.background)
    if len(shape) == 1 and settings.entities and settings.patch_size == 1:
        return EntityEmbedder(shape[0], settings.entities, settings.width)
    raise UsageError(
        f"eda3 cannot divide observations of shape {shape} into tokens. It takes a "
        "[row, column, channel] grid with `patch_size`, or a vector with `entities`. "
        "For anything else use mlp."
    )
