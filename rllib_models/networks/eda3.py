"""eDA3-X's encoder (Motokawa and Sugawara, 2023, section 4).

    h₀ = [saliency vector; α · embedded tokens] + β · position embeddings        (equation 5)

goes through L pre-norm transformer blocks, and only the saliency token goes on to the head. Its
attention in the last block is the heatmap: standard for (α, β) = (1, 1), positional for (0, 1) and
class for (1, 0).

The centred form cuts the window around the agent out of the map, and takes its cells for tokens.
The agent's place is added to the saliency token, and counts as a position.
"""

import math
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor, nn

from collectgame.layout import Entity
from collectgame.settings import Settings, UsageError
from rllib_models.networks.centring import CentringSettings
from rllib_models.networks.embedders import EntityEmbedder, PatchEmbedder
from rllib_models.networks.encoder import (
    ACTIVATIONS,
    Activation,
    Encoder,
    Encoding,
    as_dense,
    can_tabulate,
)
from rllib_models.networks.promises import declares
from rllib_models.networks.stacking import is_layer_norm, is_linear, is_pure
from rllib_models.ops.bits import Bits
from rllib_models.ops.lookup import attend_to_rows
from rllib_models.ops.patches import Patches, patch_finder
from rllib_models.ops.tokens import attend, attend_normalised, expand, sequence


class EDA3Settings(CentringSettings):
    width: PositiveInt = 64
    """C, the length of the saliency vector."""
    depth: PositiveInt = 1
    """L, the number of blocks."""
    heads: PositiveInt = 4
    mlp_width: PositiveInt = 256
    activation: Activation = "gelu"
    """In each block's MLP."""
    patch_size: PositiveInt = 1
    """P, for grids."""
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
    """A pre-norm transformer block. The last one updates only the saliency token."""

    stackable = True

    def __init__(self, settings: EDA3Settings) -> None:
        super().__init__()
        width, self.heads = settings.width, settings.heads
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, settings.mlp_width),
            ACTIVATIONS[settings.activation](),
            nn.Linear(settings.mlp_width, width),
        )

    def forward(
        self,
        h: Tensor,
        unseen: Tensor | None,
        patches: Patches | None,
        first: bool,
        last: bool,
        place: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The new tokens, and the attention `[..., batch, head, token]` of the saliency token.

        `h` is `[..., batch, token, C]`, or the rows of `patches`. The last block returns
        `[..., batch, C]`. `unseen`, `[..., batch, token]`, marks tokens that get no attention.
        `first` allows the shortcut of a first block, whose query is the same for every sample.
        `place`, `[..., batch, C]`, is still to be added to a table's saliency token. Only a block
        that is unchanged and the only one is given it.
        """
        kept = h.select(-2, 0) if last else expand(h, patches)
        if place is not None and patches:
            kept = kept + place
            values, attention = self._attend_from_place(kept, h, patches)
        elif last and self._can_fold():
            values, attention = self._attend_folded(kept, h, unseen, patches, first)
        else:
            values, attention = self._attend(self.norm(h), unseen, patches, last)
        h = kept + self.out(values)
        return h + self.mlp(h), attention

    def reads_tables(self) -> bool:
        layers = self.norm, self.query, self.key, self.value
        return is_pure(self) or (declares(self, "stackable") and all(map(is_pure, layers)))

    def _can_fold(self) -> bool:
        linear = all(is_linear(layer) and layer.bias is None for layer in (self.key, self.value))
        return linear and declares(self, "stackable")

    def _attend(
        self, x: Tensor, unseen: Tensor | None, patches: Patches | None, last: bool
    ) -> tuple[Tensor, Tensor]:
        """After changing this, set `stackable = False`, or the last block folds as before."""
        scale = (x.shape[-1] // self.heads) ** -0.5
        q, k, v = (
            expand(rows, patches).unflatten(-1, (self.heads, -1)).transpose(-3, -2)
            for rows in (self.query(x) * scale, self.key(x), self.value(x))
        )
        logits = (q[..., :1, :] if last else q) @ k.mT
        if unseen is not None:
            logits = logits.masked_fill(unseen[..., None, None, :], -math.inf)
        attention = logits.softmax(-1)
        values = (attention @ v).transpose(-3, -2).flatten(-2)
        return values.squeeze(-2) if last else values, attention.select(-2, 0)

    def _attend_from_place(
        self, saliency: Tensor, rows: Tensor, patches: Patches
    ) -> tuple[Tensor, Tensor]:
        """The same for a query of each sample's own, with keys and values only for the table."""
        (agents, batch, _), count = patches.index.shape, rows.shape[-2]
        x = self.norm(torch.cat([rows.squeeze(-3), saliency], -2))
        index = patches.index.copy()
        index[..., 0] = count + np.arange(batch)
        q, k, v = (
            y.view(agents, y.shape[-2], self.heads, -1)
            for y in (self.query(x[..., count:, :]), self.key(x), self.value(x))
        )
        values, attention = attend_to_rows(q * q.shape[-1] ** -0.5, k, v, index)
        return values.view(saliency.shape), attention.view(*saliency.shape[:-1], self.heads, -1)

    def _attend_folded(
        self,
        saliency: Tensor,
        h: Tensor,
        unseen: Tensor | None,
        patches: Patches | None,
        first: bool,
    ) -> tuple[Tensor, Tensor]:
        """The same for one query, with no key or value computed for any token.

        Both maps are linear. So q · (K x) = (Kᵀ q) · x, and the mean of V x is V times that of x.
        """
        heads = self.heads, -1

        def probes(x: Tensor) -> Tensor:
            q = self.query(x)
            q = q.view(*q.shape[:-1], *heads).transpose(-3, -2)
            return (q * q.shape[-1] ** -0.5) @ torch.unflatten(self.key.weight, -2, heads)

        # No observation has reached a first block's saliency token, so one query serves the batch.
        one_query = patches or (first and self.reads_tables() and h.numel())
        if one_query and is_layer_norm(self.norm):
            query = probes(self.norm(saliency if patches else saliency[..., :1, :]))
            pooled, attention = attend_normalised(query, h, self.norm, unseen, patches)
        else:
            x = expand(self.norm(h), patches)
            pooled, attention = attend(probes(x.select(-2, 0)), x, unseen)
        values = pooled @ torch.unflatten(self.value.weight, -2, heads).mT
        return values.transpose(-3, -2).flatten(-2), attention


class EDA3(Encoder):
    settings_class: ClassVar[type[Settings]] = EDA3Settings
    stackable = reads_packed = True
    alpha = beta = 1
    flags: Tensor
    flagged: Tensor

    def __init__(self, shape: tuple[int, ...], **values: Any) -> None:
        super().__init__()
        self.settings = settings = self.parse_settings(values)
        self.width = width = settings.width
        self.to_window, background = settings.centring(shape), settings.background
        if self.to_window:
            # In a window, the commonest cell is an empty one.
            shape, background = self.to_window.shape, (0.0,) * shape[2]
            self.place = nn.Linear(self.to_window.place_size, width, bias=False)
        self.embedder = _embedder(shape, settings, background)
        self.tokens = tokens = self.embedder.tokens
        std = settings.position_std
        if std is None:
            std = 0.3 if len(shape) == 3 and settings.patch_size == 1 else 0.02
        # Class attention drops the saliency token's position embedding. If that outweighed the
        # saliency vector, the heatmap would answer a query that the agent never asks.
        stds = torch.tensor([min(std, 0.02), *[std] * len(tokens)])[:, None]
        self.saliency = nn.Parameter(max(std, 0.02) * torch.randn(1, width))
        self.positions = nn.Parameter(stds * torch.randn(len(stds), width))
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.depth))
        self.norm = nn.LayerNorm(width)

        self.rows_per_sample = len(stds) if settings.depth > 1 else 1
        self.find_patches = None
        if len(shape) == 3 and background:
            self.find_patches = patch_finder(
                tuple(shape), background, settings.patch_size, placed=True
            )
        # A patch is never masked: that a cell is hidden is itself something to attend to.
        flags = [None, *(entity.visible for entity in settings.entities), None][: len(stds)]
        self.has_flags = any(flag is not None for flag in flags)
        self.structure = [-1 if flag is None else flag for flag in flags]
        """The buffers as plain values, so that agents with other flags are not stacked."""
        self.register_buffer("flags", torch.tensor([f or 0 for f in flags]), persistent=False)
        flagged = torch.tensor([flag is not None for flag in flags])
        self.register_buffer("flagged", flagged, persistent=False)

    def forward(self, observations: Tensor | Bits) -> Encoding:
        quick, unseen = can_tabulate(observations, self.saliency), None
        place = None
        if self.to_window is not None:
            observations, place = self.to_window(observations)
            place = self.place(place) if self.beta == 1 else self.beta * self.place(place)
        patches = self._tabulate(observations) if quick else None
        if patches is None:
            observations = as_dense(observations, self.saliency)
            if self.has_flags and self.alpha:
                unseen = (observations.index_select(-1, self.flags) <= 0) & self.flagged
        tokens, positions = self.embedder(patches or observations), cast(Tensor, self.positions)
        if (self.alpha, self.beta) != (1, 1):
            tokens, positions = self.alpha * tokens, self.beta * positions
        h = sequence(self.saliency, tokens, positions, patches)
        if place is not None and patches and len(self.blocks) == 1 and is_pure(self.blocks):
            h, attention = next(iter(self.blocks))(h, unseen, patches, True, True, place)
            return Encoding(self.norm(h), attention)
        if place is not None:
            h, patches, quick = expand(h, patches), None, False
            h = torch.cat([h[..., :1, :] + place.unsqueeze(-2), h[..., 1:, :]], -2)
        for i, block in enumerate(self.blocks, 1):
            h, attention = block(h, unseen, patches, quick and i == 1, i == len(self.blocks))
            patches = None  # The block has mixed each sample's patches into all of its tokens.
        return Encoding(self.norm(h), attention)

    def heatmaps(self, observations: Tensor) -> dict[str, Tensor]:
        found, usual = super().heatmaps(observations), (self.alpha, self.beta)
        try:
            for kind, (alpha, beta) in {"positional": (0, 1), "class_": (1, 0)}.items():
                self.alpha, self.beta = alpha * usual[0], beta * usual[1]
                found |= {kind: super().heatmaps(observations)["standard"]} if found else {}
        finally:
            self.alpha, self.beta = usual
        return found

    def _tabulate(self, observations: Tensor | Bits) -> Patches | None:
        """The batch's distinct patches, if all that comes before attention treats them singly."""
        if self.find_patches is None:
            return None
        exact = is_pure(self)
        if not exact and isinstance(first := next(iter(self.blocks)), Block):
            exact = is_pure(self.embedder) and first.reads_tables()
        exact = exact and isinstance(self.embedder, PatchEmbedder)
        return self.find_patches(observations) if exact else None


def _embedder(
    shape: tuple[int, ...], settings: EDA3Settings, background: tuple[float, ...] | None
) -> PatchEmbedder | EntityEmbedder:
    if len(shape) == 3 and not settings.entities:
        return PatchEmbedder(shape, settings.patch_size, settings.width, background)
    if len(shape) == 1 and settings.entities and settings.patch_size == 1:
        return EntityEmbedder(shape[0], settings.entities, settings.width)
    raise UsageError(
        f"eda3 cannot divide observations of shape {shape} into tokens. It takes a "
        "[row, column, channel] grid with `patch_size`, or a vector with `entities`. "
        "For anything else use mlp."
    )
