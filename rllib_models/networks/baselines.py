"""Encoders without attention."""

import math
from itertools import pairwise
from typing import Any

from pydantic import Field, PositiveInt
from torch import Tensor, nn

from collectgame.settings import Settings, UsageError
from rllib_models.fused.changes import Changes
from rllib_models.fused.cnn import cnn
from rllib_models.fused.weights import Weights
from rllib_models.networks.embedders import background_cell
from rllib_models.networks.encoder import Encoder, Encoding, GridEncoder, change_finder


def dense_layers(*widths: int) -> nn.Sequential:
    """Linear layers from `widths[0]` to `widths[-1]`, each followed by a ReLU."""
    layers = ((nn.Linear(*pair), nn.ReLU(inplace=True)) for pair in pairwise(widths))
    return nn.Sequential(*(module for layer in layers for module in layer))


class MLPSettings(Settings):
    hiddens: tuple[PositiveInt, ...] = Field((128, 128), min_length=1)


class MLP(Encoder):
    settings_class = MLPSettings

    def __init__(self, shape: tuple[int, ...], **values: Any) -> None:
        super().__init__()
        hiddens = MLPSettings.parse(values).hiddens
        self.width = hiddens[-1]
        self.layers = dense_layers(math.prod(shape), *hiddens)

    def forward(self, observations: Tensor) -> Encoding:
        return Encoding(self.layers(observations.reshape(observations.shape[0], -1)))


class CNNSettings(Settings):
    channels: tuple[PositiveInt, PositiveInt] = (32, 64)
    width: PositiveInt = 128
    background: tuple[float, ...] | None = None
    """The commonest cell of a grid. Naming it saves time."""


class CNN(GridEncoder):
    """The eDA3-X paper's baseline: 2 × 2 convolution, max-pooling, 2 × 2 convolution, dense."""

    settings_class = CNNSettings

    def __init__(self, shape: tuple[int, ...], **values: Any) -> None:
        super().__init__()
        settings = CNNSettings.parse(values)
        if len(shape) != 3 or min(shape[:2]) < 5:
            raise UsageError(
                f"cnn needs a [row, column, channel] grid of at least 5 × 5, not shape {shape}. "
                "Use mlp."
            )
        first, second = settings.channels
        pooled = tuple((side - 1) // 2 for side in shape[:2])
        cells = math.prod(side - 1 for side in pooled)
        self.width = settings.width
        self.convolutions = nn.Sequential(
            nn.Conv2d(shape[2], first, 2),
            nn.MaxPool2d(2),
            nn.ReLU(),  # commutes with the pooling, and has a quarter of the work after it
            nn.Conv2d(first, second, 2),
            nn.ReLU(inplace=True),
        )
        self.dense = dense_layers(cells * second, self.width)
        if settings.background:
            cell = tuple(background_cell(shape, settings.background))
            self.find_changes = change_finder(tuple(shape), cell, pooled, size=3, stride=2)

    def forward(self, observations: Tensor) -> Encoding:
        if outputs := self.try_fused(observations):
            return Encoding(*outputs)
        grids = observations.to(next(self.parameters()).dtype)
        # Both permutations are free: the channels stay last in memory throughout.
        maps = self.convolutions(grids.permute(0, 3, 1, 2))
        return Encoding(self.dense(maps.permute(0, 2, 3, 1).flatten(1)))

    def fused(self, weights: Weights, changes: Changes) -> tuple[Any, ...]:
        assert self.find_changes
        return cnn(weights, changes, self.find_changes.empty_patch, self.find_changes.grid)
