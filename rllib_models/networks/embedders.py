"""eDA3's state embedder: a linear map from each token's entries to C numbers."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from collectgame.layout import Entity
from collectgame.settings import UsageError
from rllib_models.networks.tokens import entity_tokens, patch_tokens


def background_cell(shape: tuple[int, ...], background: Sequence[float] | None) -> list[float]:
    """One value for each channel: zeros, if none is named."""
    if background is not None and len(background) != shape[2]:
        raise UsageError(
            f"background has {len(background)} values. Give one for each of the observation's "
            f"{shape[2]} channels."
        )
    return [float(value) for value in background or [0] * shape[2]]


class PatchEmbedder(nn.Module):
    """Patches that overhang the grid are filled up with the background cell."""

    background: Tensor

    def __init__(
        self, shape: tuple[int, ...], size: int, width: int, background: Sequence[float] | None
    ) -> None:
        super().__init__()
        channels = shape[2]
        self.size = size
        self.tokens = patch_tokens(shape, size)
        # The paper's E, laid out so that the fused pass adds one contiguous row for each entry.
        linear = nn.Linear(size * size * channels, width)
        self.weight, self.bias = nn.Parameter(linear.weight.T.contiguous()), linear.bias
        cell = torch.tensor(background_cell(shape, background))
        self.register_buffer("background", cell, persistent=False)

    def forward(self, observations: Tensor) -> Tensor:
        """`[batch, row, column, channel]` to `[batch, token, C]`."""
        batch, height, width, _ = observations.shape
        (rows, columns), size = self.tokens.shape, self.size
        if (height, width) != (rows * size, columns * size):
            padded = self.background.repeat(batch, rows * size, columns * size, 1)
            padded[:, :height, :width] = observations
            observations = padded
        patches = observations.reshape(batch, rows, size, columns, -1).transpose(2, 3)
        return F.linear(patches.reshape(batch, rows * columns, -1), self.weight.T, self.bias)

    def unseen(self, observations: Tensor) -> None:
        """A patch is never masked: that a cell is hidden is itself something to attend to."""


class EntityEmbedder(nn.Module):
    """Entities of one kind share a map, so class attention cannot tell them apart by index."""

    def __init__(self, length: int, entities: Sequence[Entity], width: int) -> None:
        super().__init__()
        self.tokens = entity_tokens(length, entities)
        members: dict[str | None, list[int]] = {}
        for token in range(len(self.tokens)):
            kind = entities[token].kind if token < len(entities) else None
            members.setdefault(kind, []).append(token)

        self.entries = []
        for kind, tokens in members.items():
            entries = [np.flatnonzero(self.tokens.owner == token).tolist() for token in tokens]
            if len(sizes := {len(own) for own in entries}) > 1:
                raise UsageError(
                    f"Entities of kind {kind!r} differ in size: {sorted(sizes)}. "
                    "Give those of another size another kind."
                )
            self.entries.append(torch.tensor(entries))
        self.linears = nn.ModuleList(nn.Linear(own.shape[1], width) for own in self.entries)
        self.order = torch.tensor([token for own in members.values() for token in own]).argsort()
        flags = {token: e.visible for token, e in enumerate(entities) if e.visible is not None}
        self.flagged, self.flags = list(flags), list(flags.values())

    def forward(self, observations: Tensor) -> Tensor:
        """`[batch, entry]` to `[batch, token, C]`."""
        kinds = zip(self.linears, self.entries, strict=True)
        return torch.cat([embed(observations[:, own]) for embed, own in kinds], 1)[:, self.order]

    def unseen(self, observations: Tensor) -> Tensor:
        """`[batch, token]`: the entities whose flag says that they are out of sight."""
        mask = observations.new_zeros((observations.shape[0], len(self.tokens)), dtype=torch.bool)
        mask[:, self.flagged] = observations[:, self.flags] <= 0
        return mask
