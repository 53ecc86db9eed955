"""Encoders without attention."""

import math
from itertools import pairwise
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from collectgame.settings import Settings, UsageError
from rllib_models.networks.centring import CentringSettings
from rllib_models.networks.embedders import background_cell
from rllib_models.networks.encoder import (
    ACTIVATIONS,
    Activation,
    Encoder,
    Encoding,
    as_dense,
    can_tabulate,
)
from rllib_models.networks.promises import ELEMENTWISE, is_untouched
from rllib_models.ops.bits import Bits
from rllib_models.ops.linear import LargeLinear, linear
from rllib_models.ops.patches import distinct_windows, patch_finder
from rllib_models.ops.sums import take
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
    reads_packed = True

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
        self.find_patches = None
        if background:
            cell = tuple(background_cell(shape, background))
            self.find_patches = patch_finder(tuple(shape), cell, 1, placed=False)

    def forward(self, observations: Tensor | Bits) -> Encoding:
        layers, weight = self.convolutions, next(self.parameters())
        place = None
        if self.to_window is not None:
            observations, place = self.to_window(observations)
        local = type(layers) is nn.Sequential and is_untouched(layers)
        if self.find_patches and local and can_tabulate(observations, weight):
            cells, (*grids, channels) = self.find_patches(observations), observations.shape
            rows = project(cells, torch.eye(channels), torch.zeros(channels))[0]
            maps = _on_distinct_cells(list(layers), rows, cells.index.reshape(grids))
        else:
            # Both permutations are free: the channels stay last in memory throughout.
            maps = layers(as_dense(observations, weight).permute(0, 3, 1, 2))
        seen = maps.permute(0, 2, 3, 1).flatten(1)
        return Encoding(self.dense(seen if place is None else torch.cat([seen, place], -1)))


def _on_distinct_cells(layers: list[Any], rows: Tensor, index: NDArray) -> Tensor:
    """`layers` applied to the grids `rows[index]`, giving `[batch, channel, row, column]`.

    Equal windows give equal outputs, so each is computed once, up to the first layer that this
    function cannot see through. That layer and the rest run as they are.
    """
    while layers and is_untouched(layer := layers[0]):
        if square := _square_window(layer):
            windows, index = distinct_windows(index, *square)
            rows = take(rows[None], windows.reshape(1, -1)).view(*windows.shape, rows.shape[1])
            if isinstance(layer, nn.MaxPool2d):
                channels_last = rows[None].permute(0, 3, 1, 2)
                rows = F.max_pool2d(channels_last, (1, rows.shape[1]))[0, :, :, 0].T
            else:
                weight = layer.weight.permute(0, 2, 3, 1).flatten(1)
                rows = linear(rows.flatten(1), weight, layer.bias)
        elif type(layer) in ELEMENTWISE:
            rows = layer(rows)
        else:
            break
        layers = layers[1:]
    maps = take(rows[None], index.reshape(1, -1)).view(*index.shape, rows.shape[1])
    maps = maps.permute(0, 3, 1, 2)
    return nn.Sequential(*layers)(maps.clone()) if layers else maps


def _square_window(layer: Any) -> tuple[int, int] | None:
    """The size and the stride of a plain convolution or max-pooling without padding."""
    sides: Any
    if type(layer) is nn.Conv2d and layer.groups == 1:
        sides = zip(layer.kernel_size, layer.stride, layer.padding, layer.dilation, strict=False)
    elif type(layer) is nn.MaxPool2d and not layer.ceil_mode:
        sides = [(layer.kernel_size, layer.stride, layer.padding, layer.dilation)]
    else:
        return None
    (size, stride, *rest), *others = set(sides)
    return (
        (size, stride)
        if rest == [0, 1] and not others and {type(size), type(stride)} == {int}
        else None
    )
