"""Taking a view of the whole map apart: the window around the agent, and where it stands.

DA6-X (Motokawa and Sugawara, 2023, arXiv 2304.10375) does so with a transformer for each part. Here
the place is a fixed vector of features, which each encoder reads with one linear map.
"""

from typing import Any, Self

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn

from collectgame.settings import Settings, UsageError
from rllib_models.networks.embedders import background_cell
from rllib_models.ops.bits import Bits
from rllib_models.ops.linear import runs_eagerly
from rllib_models.ops.windows import cut_windows

SPACING = 4
"""In cells, between the Gaussian bumps that describe a place."""
MOST_BUMPS = 12
"""Along a side. On a larger map they lie further apart."""


class CentringSettings(Settings):
    centred: bool = False
    """Whether to read only the window around the agent, and its place."""
    window: PositiveInt | None = None
    """The side of that window."""
    own_channel: NonNegativeInt | None = None
    """The channel that marks the agent's own cell."""
    background: tuple[float, ...] | None = None
    """The commonest cell of a grid. It saves time, and stands for what lies beyond the edge."""

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.centred and (self.window is None or self.own_channel is None):
            raise ValueError(
                "centred needs `window` and `own_channel`, and the game's layout does not give "
                "them. Set both."
            )
        if self.centred and self.window and self.window % 2 == 0:
            raise ValueError(f"window={self.window} has no middle cell. Use an odd number.")
        return self

    def centring(self, shape: tuple[int, ...]) -> "Centring | None":
        return Centring(shape, self) if self.centred else None


class Centring(nn.Module):
    stackable = True
    marker: Tensor
    cells: Tensor
    places: Tensor
    outside: Tensor

    def __init__(self, shape: tuple[int, ...], settings: Any) -> None:
        super().__init__()
        if len(shape) != 3 or settings.own_channel >= shape[2]:
            raise UsageError(
                f"centred needs a [row, column, channel] grid with a channel "
                f"{settings.own_channel}, not shape {shape}."
            )
        side, sides = settings.window, np.array(shape[:2])
        self.shape = side, side, shape[2]
        """Of a window."""
        middles = np.indices(shape[:2]).reshape(2, -1).T
        around = middles[:, None] + np.indices((side, side)).reshape(2, -1).T - side // 2
        inside = ((around >= 0) & (around < sides)).all(-1)
        self.structure = outside = background_cell(shape, settings.background)
        """What lies off the map, as plain values, so that agents that differ are not stacked."""
        constants = {
            "cells": np.where(inside, around @ [shape[1], 1], -1),
            "places": _place_features(middles, sides),
            "outside": np.array(outside, np.float32),
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)
        self.place_size = self.places.shape[1]
        # It differs from agent to agent, so it is kept with the weights, and stacked with them.
        self.register_buffer("marker", torch.eye(shape[2])[settings.own_channel].clone())

    def forward(self, observations: Tensor | Bits) -> tuple[Tensor, Tensor]:
        """The windows `[..., batch, side, side, channel]`, and their places `[..., batch, n]`."""
        whole_numbers = isinstance(observations, Bits) or not observations.is_floating_point()
        if whole_numbers and runs_eagerly(self.places):
            markers = self.marker.numpy().argmax(-1).reshape(-1)
            constants = self.cells.numpy(), self.outside.numpy()
            windows, middles = cut_windows(observations, markers, *constants)
        else:
            grids = observations.float() if isinstance(observations, Bits) else observations
            cells = self.cells[middles := self.middles(grids)].unsqueeze(-1)
            index = cells.clamp(min=0).expand(*cells.shape[:-1], self.shape[2])
            windows = grids.flatten(-3, -2).gather(-2, index)
            windows = windows.where(cells >= 0, self.outside.to(windows.dtype))
        return windows.unflatten(-2, self.shape[:2]), self.places[middles]

    def middles(self, grids: Tensor) -> Tensor:
        """`[..., batch]`: the number of the agent's cell, counting row by row."""
        cells = grids.flatten(-3, -2)
        channel = self.marker.argmax(-1)[..., None, None, None].expand(*cells.shape[:-1], 1)
        return cells.gather(-1, channel).squeeze(-1).argmax(-1)

    def paste(self, windows: Tensor, grids: Tensor) -> Tensor:
        """`grids`, `[batch, ...]`, with `windows` around the agent. What overhangs is lost."""
        cells, count = self.cells[self.middles(grids)], len(self.cells)
        index = cells.where(cells >= 0, count).unsqueeze(-1).expand(-1, -1, self.shape[2])
        spare = nn.functional.pad(grids.flatten(1, 2).to(windows.dtype), (0, 0, 0, 1))
        return spare.scatter(1, index, windows.flatten(1, 2))[:, :count].reshape(grids.shape)


def _place_features(cells: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """`[cell, n]`: a Gaussian bump around each point of a lattice, and the two coordinates."""
    counts = np.minimum(np.ceil((sides - 1) / SPACING).astype(int) + 1, MOST_BUMPS)
    steps = np.maximum((sides - 1) / np.maximum(counts - 1, 1), 1)
    offsets = cells[:, None] / steps - np.indices(counts).reshape(2, -1).T
    bumps = np.exp(-(offsets**2).sum(-1))
    return np.hstack([bumps, 2 * cells / np.maximum(sides - 1, 1) - 1]).astype(np.float32)
