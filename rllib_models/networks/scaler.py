"""Bringing a game's observations to the scale that a network can learn from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from numpy.typing import NDArray
from torch import Tensor, nn

from rllib_models.ops.linear import runs_eagerly

REACH = 2.0
"""Half of the range that an entry of a vector was seen to cover becomes this."""
LARGEST = 8.0
BRIGHTEST_CODE = 16
"""Bytes that stay below this are codes, as in Minigrid. Others are a picture's intensities."""


class Scaler(nn.Module):
    """x · scale + shift, fixed before training. Beyond ±LARGEST it grows only as a logarithm.

    Running statistics would move the meaning of every input under the target network and under
    PPO's recorded probabilities. The logarithm takes care of what the first look did not see.
    """

    stackable = True
    scale: Tensor
    shift: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        own = (1, 1, shape[2]) if len(shape) == 3 else shape  # All cells are scaled alike.
        self.register_buffer("scale", torch.ones(1, *own))
        self.register_buffer("shift", torch.zeros(1, *own))

    def forward(self, observations: Tensor) -> Tensor:
        x = torch.addcmul(self.shift, observations, self.scale)
        if runs_eagerly(x) and (not x.numel() or x.abs().max().item() <= LARGEST):
            return x
        within = x.clamp(-LARGEST, LARGEST)
        return within + torch.sign(x) * torch.log1p((x - within).abs())

    def set(self, scale: Any, shift: Any) -> None:
        for buffer, values in ((self.scale, scale), (self.shift, shift)):
            buffer.copy_(torch.tensor(values).view_as(buffer))


def needs_scaler(space: Box) -> bool:
    """Small whole numbers need none, and may be packed into bits."""
    small = space.low.min() >= -LARGEST and space.high.max() <= LARGEST
    return not (space.low.dtype.kind in "iu" and small)


def scaling(space: Box, seen: NDArray, entities: Sequence[Any] = ()) -> tuple[NDArray, NDArray]:
    """The scale and the shift, from the lowest, mean and highest values that were `seen`.

    Ranges are used, and not deviations, which would blow up an entry that is rarely 1. `entities`
    are as `Agent.entity_spans`.
    """
    low, mean, high = seen.astype(float).reshape(3, *space.shape or (1,))
    declared = np.abs(np.array([space.low, space.high], float)).max(0).reshape(low.shape)
    if len(space.shape) == 3:
        size, declared = np.maximum(-low, high).max((0, 1)), declared.max((0, 1))
    else:
        size = np.maximum(-low, high)
    if len(space.shape) > 1 and space.dtype == np.uint8 and not 0 < size.max() < BRIGHTEST_CODE:
        return np.full_like(size, 1 / declared.max()), np.zeros_like(size)
    # Of an entry that was always 0, nothing is known but its bounds.
    unknown = np.where((declared > 10 * LARGEST) & (declared < 1e6), declared / LARGEST, 1)
    if len(space.shape) == 3:  # Empty cells stay 0, and counts stay counts.
        fits = (size >= 1 / LARGEST) & (size <= LARGEST)
        return 1 / np.where(size == 0, unknown, np.where(fits, 1, size)), np.zeros_like(size)

    for kind in {kind for kind, *_ in entities}:  # They share an embedding, and so a scale.
        same = np.array([range(start, stop) for own, start, stop, _ in entities if own == kind])
        low[same], mean[same], high[same] = low[same].min(0), mean[same].mean(0), high[same].max(0)
    constant = np.where(size == 0, unknown, np.maximum(size, 1))
    unit = np.where(high > low, (high - low) / (2 * REACH), constant)
    mean[[flag for *_, flag in entities if flag is not None]] = 0  # A flag is read by its sign.
    return 1 / unit, -mean / unit
