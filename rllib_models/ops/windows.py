"""The cells around an agent, read from a plain or a packed grid without touching the rest."""

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray
from torch import Tensor

from rllib_models.ops.bits import Bits, differing_bits
from rllib_models.ops.rows import compiled


def cut_windows(
    grids: Tensor | Bits, markers: NDArray, cells: NDArray, outside: NDArray
) -> tuple[Tensor, Tensor]:
    """The windows `[..., batch, cell, channel]`, and the number of the cell at each one's middle.

    That is the first cell that is greatest in the agent's channel of `markers`, `[agent]`.
    `cells`, `[middle, cell]`, numbers each window's cells, with -1 for those off the grid,
    which get the channels `outside`.
    """
    *leading, rows, columns, size = grids.shape
    if isinstance(grids, Bits):
        low, channels = grids.low.reshape(-1, size), np.arange(grids.low.size) % size
        masks = differing_bits(channels[None, None] == markers[None, :, None], channels < 0)[0]
        words = grids.words.reshape(len(markers), *grids.words.shape[-2:])
        windows, middles = _cut_bits(words, masks, low, cells, outside.astype(low.dtype))
    else:
        plain = grids.reshape(len(markers), leading[-1], rows * columns, size).numpy()
        windows, middles = _cut_plain(plain, markers, cells, outside.astype(plain.dtype))
    windows = windows.reshape(*leading, *windows.shape[2:])
    return torch.from_numpy(windows), torch.from_numpy(middles.reshape(leading))


@compiled
def _cut_plain(
    grids: NDArray, markers: NDArray, cells: NDArray, outside: NDArray
) -> tuple[NDArray, NDArray]:
    agents, batch, _, channels = grids.shape
    windows = np.empty((agents, batch, cells.shape[1], channels), grids.dtype)
    middles = np.zeros((agents, batch), np.int64)
    for agent, b in np.ndindex(agents, batch):
        own, window = grids[agent, b], windows[agent, b]
        marks, middle = own[:, markers[agent]], 0
        greatest = marks[0]
        for cell in range(len(marks)):
            if marks[cell] > greatest:
                middle, greatest = cell, marks[cell]
        middles[agent, b] = middle
        for place, cell in enumerate(cells[middle]):
            for channel in range(channels):
                window[place, channel] = outside[channel] if cell < 0 else own[cell, channel]
    return windows, middles


@compiled
def _cut_bits(
    words: NDArray, masks: NDArray, low: NDArray, cells: NDArray, outside: NDArray
) -> tuple[NDArray, NDArray]:
    (agents, batch, length), channels = words.shape, low.shape[1]
    windows = np.empty((agents, batch, cells.shape[1], channels), low.dtype)
    middles = np.zeros((agents, batch), np.int64)
    for sample in range(agents * batch):
        agent, b = sample // batch, sample % batch
        own, window = words[agent, b], windows[agent, b]
        for i in range(length):
            marked = own[i] & masks[agent, i]
            if marked:
                bit = 64 * i + np.int64(trailing_zeros(marked))  # type: ignore[call-arg]
                middles[agent, b] = bit // channels
                break
        for place, cell in enumerate(cells[middles[agent, b]]):
            for channel in range(channels):
                if cell < 0:
                    window[place, channel] = outside[channel]
                else:
                    at = np.uint64(cell * channels + channel)
                    is_set = own[at >> np.uint64(6)] >> (at & np.uint64(63)) & np.uint64(1)
                    window[place, channel] = low[cell, channel] + np.int8(is_set)
    return windows, middles
