"""eDA3's state embedder: a linear map from each token's entries to C numbers."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from collectgame.layout import Entity
from collectgame.settings import UsageError
from rllib_models.networks.tokens import entity_tokens, patch_tokens
from rllib_models.ops.patches import Patches
from rllib_models.ops.tokens import project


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

    stackable = True
    background: Tensor

    def __init__(
        self, shape: tuple[int, ...], size: int, width: int, background: Sequence[float] | None
    ) -> None:
        super().__init__()
        channels = shape[2]
        self.size = size
        self.tokens = patch_tokens(shape, size)
        # The paper's E, laid out with one contiguous row for each entry of a patch.
        linear = nn.Linear(size * size * channels, width)
        self.weight, self.bias = nn.Parameter(linear.weight.T.contiguous()), linear.bias
        cell = background_cell(shape, background)
        self.register_buffer("background", torch.tensor(cell), persistent=False)
        self.structure = cell if shape[0] % size or shape[1] % size else []
        """What fills an overhang, as plain values, so that agents that differ are not stacked."""

    def forward(self, observations: Tensor | Patches) -> Tensor:
        """`[..., batch, row, column, channel]` to tokens, `[..., batch, token, C]`."""
        patches = self._cut(observations) if isinstance(observations, Tensor) else observations
        return project(patches, self.weight, self.bias)

    def _cut(self, grids: Tensor) -> Tensor:
        *leading, height, width, channels = grids.shape
        (rows, columns), size = self.tokens.shape, self.size
        if (height, width) != (rows * size, columns * size):
            padded = self.background.repeat(*leading, rows * size, columns * size, 1)
            padded[..., :height, :width, :] = grids
            grids = padded
        patches = grids.reshape(*leading, rows, size, columns, size * channels).transpose(-3, -2)
        return patches.reshape(*leading, rows * columns, size * size * channels)


class EntityEmbedder(nn.Module):
    """Entities of one kind share a map, so class attention cannot tell them apart by index."""

    stackable = True
    entries: Tensor
    order: Tensor

    def __init__(self, length: int, entities: Sequence[Entity], width: int) -> None:
        super().__init__()
        self.tokens = entity_tokens(length, entities)
        members: dict[str | None, list[int]] = {}
        for token in range(len(self.tokens)):
            kind = entities[token].kind if token < len(entities) else None
            members.setdefault(kind, []).append(token)

        by_kind = []
        for kind, tokens in members.items():
            entries = [np.flatnonzero(self.tokens.owner == token).tolist() for token in tokens]
            if len(sizes := {len(own) for own in entries}) > 1:
                raise UsageError(
                    f"Entities of kind {kind!r} differ in size: {sorted(sizes)}. "
                    "Give those of another size another kind."
                )
            by_kind.append(np.array(entries))
        self.linears = nn.ModuleList(nn.Linear(own.shape[1], width) for own in by_kind)
        self.shapes = [own.shape for own in by_kind]
        order = np.argsort([token for own in members.values() for token in own])
        for name, index in {"entries": np.concatenate(by_kind, None), "order": order}.items():
            self.register_buffer(name, torch.tensor(index), persistent=False)
        self.structure = [own.tolist() for own in by_kind], order.tolist()
        """The buffers as plain values, so that agents with other entities are not stacked."""
        self.in_order = bool((np.diff(order) > 0).all())

    def forward(self, observations: Tensor) -> Tensor:
        """`[..., batch, entry]` to `[..., batch, token, C]`."""
        sizes = [count * size for count, size in self.shapes]
        kinds = observations.index_select(-1, self.entries).split_with_sizes(sizes, -1)
        parts = zip(self.linears, kinds, self.shapes, strict=True)
        tokens = torch.cat([embed(x.view(*x.shape[:-1], *shape)) for embed, x, shape in parts], -2)
        return tokens if self.in_order else tokens.index_select(-2, self.order)
