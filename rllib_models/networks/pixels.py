"""An encoder for pictures, after Mnih et al. (2015), that fits itself to their size."""

import math
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box
from pydantic import PositiveInt
from torch import Tensor, nn

from collectgame.settings import Settings, UsageError
from rllib_models.networks.encoder import ACTIVATIONS, Activation, Encoder, Encoding
from rllib_models.ops.linear import LargeLinear

MOST_CELLS = 32 * 32
"""A larger grid is taken for a picture, whatever it holds."""
LAST_CELLS = 8 * 8


def is_picture(space: Box) -> bool:
    if len(space.shape) not in (2, 3):
        return False
    *_, short, long = sorted(space.shape)
    if space.dtype == np.uint8 and space.high.max() == 255 and short >= 12:
        return True
    return len(space.shape) == 3 and short * long > MOST_CELLS


class PixelsSettings(Settings):
    channels: PositiveInt = 16
    """Of the first convolution. The others have twice as many."""
    width: PositiveInt = 128
    activation: Activation = "relu"


class Pixels(Encoder):
    """Strided convolutions down to at most 64 cells, and a dense layer.

    The channels are on the shorter of the first and the last axis. A grey picture needs none.
    """

    settings_class: ClassVar[type[Settings]] = PixelsSettings

    def __init__(self, shape: tuple[int, ...], **values: Any) -> None:
        super().__init__()
        self.settings = settings = self.parse_settings(values)
        if len(shape) not in (2, 3):
            raise UsageError(f"pixels needs a picture, not shape {shape}. Use mlp.")
        self.shape = shape = shape if len(shape) == 3 else (*shape, 1)
        self.channels_last = shape[2] <= shape[0]
        channels, *sides = (shape[2], *shape[:2]) if self.channels_last else shape
        self.width, activation = settings.width, ACTIVATIONS[settings.activation]
        self.convolutions = nn.Sequential()
        stride, outputs = 4 if min(sides) >= 48 else 2, settings.channels
        while not self.convolutions or math.prod(sides) > LAST_CELLS:
            layer = nn.Conv2d(channels, outputs, stride + 1, stride, padding=stride // 2)
            self.convolutions.extend([layer, activation()])
            sides = [math.ceil(side / stride) for side in sides]
            channels, stride, outputs = outputs, 2, 2 * settings.channels
        self.dense = nn.Sequential(
            LargeLinear(math.prod(sides) * channels, self.width), activation()
        )

    def forward(self, observations: Tensor) -> Encoding:
        pictures = observations.reshape(-1, *self.shape)
        maps = self.convolutions(pictures.permute(0, 3, 1, 2) if self.channels_last else pictures)
        return Encoding(self.dense(maps.flatten(1)))
