"""Encoders without attention."""

import math
from itertools import pairwise
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from collectgame.settings import Settings, UsageError
from rllib_models.networks.centring import CentringSettings
from rllib_models.networks.convolving import on_distinct_cells
from rllib_models.networks.embedders import background_cell
from rllib_models.networks.encoder import (
    ACTIVATIONS,
    Activation,
    Encoder,
    Encoding,
    as_dense,
    can_tabulate,
)
from rllib_models.networks.stacking import plain_layer
from rllib_models.ops.bits import Bits
from rllib_models.ops.linear import LargeLinear
from rllib_models.ops.patches import patch_finder
from rllib_models.ops.tokens import project


def dense_layers(*widths: int, activation: Activation = "relu") -> nn.Sequential:
    """Linear layers from `widths[0]` to `widths[-1]`, each followed by the activation."""
    layers = ((nn.Linear(*pair), ACTIVATIONS[activation]()) for pair in pairwise(widths))
    return nn.Sequential(*(module for layer in layers for module in layer))


class MLPSettings(CentringSettings):
    hiddens: tuple[PositiveInt, ...] = Field((128, 128), min_length=1)
    activation: Activation = "relu"
    init: Literal["orthogonal", "uniform"] = "orthogonal"
    """Torch's own uniform weights shrink the signal at every layer, and learn more slowly."""


class MLP(Encoder):
    settings_class: ClassVar[type[Settings]] = MLPSettings
    stackable = reads_packed = True

    def __init__(self, shape: tuple[int, ...], **values: Any) -> None:
        super().__init__()
        self.settings = settings = self.parse_settings(values)
        self.shape, self.width = shape, settings.hiddens[-1]
        self.to_window = window = settings.centring(shape)
        inputs = math.prod(window.shape) + window.place_size if window else math.prod(shape)
        widths = inputs, *settings.hiddens
        self.layers = dense_layers(*widths, activation=settings.activation)
        for layer in self.layers:
            if settings.init == "orthogonal" and isinstance(layer, nn.Linear):
                nn.init.orthogonal_(layer.weight, math.sqrt(2))
                nn.init.zeros_(layer.bias)

    def forward(self, observations: Tensor | Bits) -> Encoding:
        if self.to_window is not None:
            windows, place = self.to_window(observations)
            return Encoding(
                self.layers(torch.cat([windows.flatten(-3).to(place.dtype), place], -1))
            )
        real = isinstance(observations, Tensor) and observations.is_floating_point()
        x: Any = observations if real else observations.float()
        leading = x.shape[: x.ndim - len(self.shape)]
        return Encoding(self.layers(x.reshape(*leading, math.prod(self.shape))))


class CNNSettings(CentringSettings):
    channels: tuple[PositiveInt, PositiveInt] = (32, 64)
    width: PositiveInt = 128
    activation: Activation = "relu"


class CNN(Encoder):
    """The eDA3-X paper's baseline: 2 × 2 convolution, max-pooling, 2 × 2 convolution, dense."""

    settings_class: ClassVar[type[Settings]] = CNNSettings
    stackable_unedited = reads_packed = True
    _identity: Tensor

    def __init__(self, shape: tuple[int, ...], **values: Any) -> None:
        super().__init__()
        self.settings = settings = self.parse_settings(values)
        self.to_window, background = settings.centring(shape), settings.background
        beside = self.to_window.place_size if self.to_window else 0
        if self.to_window:
            shape, background = self.to_window.shape, (0.0,) * shape[2]
        if len(shape) != 3 or min(shape[:2]) < 5:
            raise UsageError(
                f"cnn needs a [row, column, channel] grid of at least 5 × 5, not shape {shape}. "
                "Use mlp."
            )
        first, second = settings.channels
        cells = math.prod((side - 1) // 2 - 1 for side in shape[:2])
        self.width, activation = settings.width, ACTIVATIONS[settings.activation]
        self.convolutions = nn.Sequential(
            nn.Conv2d(shape[2], first, 2),
            activation(),
            nn.MaxPool2d(2),
            nn.Conv2d(first, second, 2),
            activation(),
        )
        self.dense = nn.Sequential(LargeLinear(cells * second + beside, self.width), activation())
        self.rows_per_sample = cells
        self.register_buffer("_identity", torch.eye(shape[2]), persistent=False)
        self.find_patches = None
        if background:
            cell = tuple(background_cell(shape, background))
            self.find_patches = patch_finder(tuple(shape), cell, 1, placed=False)

    def forward(self, observations: Tensor | Bits) -> Encoding:
        place = None
        if self.to_window is not None:
            observations, place = self.to_window(observations)
        in_sequence = type(plain_layer(self.convolutions)) is nn.Sequential
        if self.find_patches and in_sequence and can_tabulate(observations, self._identity):
            cells = self.find_patches(observations)
            identity = self._identity.expand(len(cells.index), -1, -1)
            rows = project(cells, identity, torch.zeros(identity.shape[:2]))
            index = cells.index.reshape(observations.shape[:-1])
            maps = on_distinct_cells(list(self.convolutions), rows.squeeze(1), index)
        else:
            # Both moves are free: the channels stay last in memory throughout.
            maps = self.convolutions(as_dense(observations, self._identity).movedim(-1, -3))
        seen = maps.movedim(-3, -1).flatten(-3)
        return Encoding(self.dense(seen if place is None else torch.cat([seen, place], -1)))
