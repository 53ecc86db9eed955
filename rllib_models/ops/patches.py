"""A batch of grids as a table of its distinct patches."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray
from torch import Tensor

from rllib_models.ops.bits import Bits, differing_bits
from rllib_models.ops.rows import compiled

ROUND = 128
"""Long tables of windows have a multiple of this many rows, so that few shapes occur."""


class Patches(NamedTuple):
    """The first rows hold the background. Each agent's table is padded to the longest."""

    index: NDArray  # type: ignore[assignment]
    """`[agent, batch, token]`: the row that holds each patch."""
    places: NDArray
    """`[agent, row]`: the token at which each row stands."""
    starts: NDArray
    """`[agent, row + 1]`: where each row's part of `columns` and `changes` begins."""
    columns: NDArray
    """`[agent, change]`: which entry of a patch is not the background's."""
    changes: NDArray
    """`[agent, change]`: by how much."""
    background: Tensor | None
    """`[1, entry]`, or None for zeros."""


class PatchFinder:
    """For squares of `size` cells, in grids of `shape` whose commonest cell is `cell`.

    With `placed`, equal patches at different tokens get different rows. `index` and `places` then
    also count a token and a row 0, which the caller puts before the patches' own.
    """

    def __init__(self, shape: tuple[int, ...], cell: Sequence[float], size: int, placed: bool):
        self.shape, self.placed = shape, placed
        row, column, channel = np.indices(shape).reshape(3, -1)
        down, across = (math.ceil(side / size) for side in shape[:2])
        self.count = down * across
        self.tokens = (row // size * across + column // size).astype(np.uint32)
        self.columns = ((row % size * size + column % size) * shape[2] + channel).astype(np.uint32)
        self.background = np.array(cell, np.float32)[channel]
        patch = np.tile(np.array(cell, np.float32), (1, size * size))
        self.patch, self.width = torch.from_numpy(patch) if patch.any() else None, patch.size
        whole = self.background.astype(np.int8)  # compared four times as fast with a game's int8
        self._compared = whole if np.array_equal(whole, self.background) else self.background
        self._low: Any = None

    def __call__(self, grids: Tensor | Bits) -> Patches:
        """From `[batch, row, column, channel]`, with or without a leading agent axis."""
        made = grids.tables if isinstance(grids, Bits) else {}
        if self not in made:
            made[self] = self._find(grids)
        return made[self]

    def _find(self, grids: Tensor | Bits) -> Patches:
        if tuple(grids.shape[-3:]) != self.shape:
            raise ValueError(f"Observations of shape {tuple(grids.shape[-3:])}, not {self.shape}.")
        leading = math.prod(grids.shape[:-4]), grids.shape[-4]
        if isinstance(grids, Bits) and (two_valued := self._two_valued(grids.low)):
            background, other = two_valued
            words = (grids.words ^ background).reshape(*leading, len(background))
            values = np.broadcast_to(other, (*leading, len(other)))
        else:
            plain = isinstance(grids, Tensor) and not grids.is_floating_point()
            values = (grids if plain else grids.float()).numpy()  # type: ignore[union-attr]
            values = values.reshape(*leading, len(self.background))
            words = differing_bits(values, self._compared)
        layout = self.tokens, self.columns, self.count, self.width, self.placed
        return Patches(*_tabulate(words, values, self.background, *layout), self.patch)  # type: ignore[call-arg]

    def _two_valued(self, low: NDArray) -> tuple[NDArray, NDArray] | None:
        """The background's bits and each entry's other value, if the background is made of bits."""
        if self._low is None or self._low[0] is not low:
            high = self.background - low.ravel()
            bits = differing_bits(self.background[None, None], low.ravel())[0, 0]
            fits = np.isin(high, (0, 1)).all()
            self._low = low, (bits, self.background + 1 - 2 * high) if fits else None
        return self._low[1]


patch_finder = lru_cache(maxsize=8)(PatchFinder)
"""Its tables are many times the size of an observation, so encoders of one shape share them."""


@compiled
def _tabulate(
    words: NDArray,
    values: NDArray,
    background: NDArray,
    token_of: NDArray,
    column_of: NDArray,
    tokens: int,
    width: int,
    placed: bool,
) -> tuple[NDArray, ...]:
    """A patch with a single change, the commonest kind, shares a row with those that equal it."""
    (agents, batch, _), lead, blank = words.shape, int(placed), tokens if placed else 1
    most = 0
    for a in range(agents):
        most = max(most, _count_bits(words[a].ravel()))
    index = np.empty((agents, batch, lead + tokens), np.int64)
    places = np.zeros((agents, lead + blank + min(most, batch * tokens)), np.int64)
    starts = np.zeros((agents, places.shape[1] + 1), np.int64)
    columns, changes = np.empty((agents, most), np.int64), np.empty((agents, most), np.float32)
    found, counts = np.empty(len(background), np.uint32), np.zeros(tokens, np.uint32)
    next_free, used = np.empty(tokens, np.uint64), np.empty(agents, np.int64)
    for a in range(agents):
        places[a, : lead + blank] = np.arange(lead + blank)
        own_starts, own_columns, own_changes = starts[a], columns[a], changes[a]
        row_of_single, rows = np.zeros((blank, width), np.uint32), blank
        for b in range(batch):
            own_values, own_index = values[a, b], index[a, b, lead:]
            for token in range(lead + tokens):
                index[a, b, token] = token * lead
            entries = found[: _list_bits(words[a, b], found)]
            for entry in entries:
                counts[token_of[entry]] += 1
            for entry in entries:
                token, column = token_of[entry], column_of[entry]
                change = np.float32(own_values[entry]) - background[entry]
                if counts[token]:  # This is the patch's first change.
                    count, counts[token] = counts[token], 0
                    if count == 1:
                        row = row_of_single[token * lead, column]
                        if row and own_changes[own_starts[row]] == change:
                            own_index[token] = lead + row
                            continue
                        row_of_single[token * lead, column] = rows
                    own_index[token], places[a, lead + rows] = lead + rows, lead + token
                    next_free[token] = own_starts[rows]
                    own_starts[rows + 1] = own_starts[rows] + count
                    rows += 1
                free = next_free[token]
                own_columns[free], own_changes[free] = column, change
                next_free[token] = free + np.uint64(1)
        own_starts[rows:], used[a] = own_starts[rows], rows
    rows = int(used.max())
    return index, places[:, : lead + rows].copy(), starts[:, : rows + 1].copy(), columns, changes


@compiled
def _count_bits(words: NDArray) -> int:
    count = 0
    for word in words:
        while word:  # The compiler makes one instruction of this loop.
            word &= word - np.uint64(1)
            count += 1
    return count


@compiled
def _list_bits(words: NDArray, into: NDArray) -> Any:
    count = np.uint64(0)
    for i in range(len(words)):
        word = words[i]
        while word:
            into[count] = 64 * i + np.int64(trailing_zeros(word))  # type: ignore[call-arg]
            word &= word - np.uint64(1)
            count += np.uint64(1)
    return count


@compiled
def distinct_windows(index: NDArray, size: int, stride: int) -> tuple[NDArray, NDArray]:
    """The distinct squares of `index`, `[agent, batch, row, column]`, and which is at each place.

    They are `[agent, window, size * size]`. Window 0 is all zeros, as are those that pad a table.
    """
    agents, batch, height, width = index.shape
    down, across = (height - size) // stride + 1, (width - size) // stride + 1
    found, most = np.zeros((agents, batch, down, across), np.int64), 0
    for own in index:
        most = max(most, int(np.count_nonzero(own)) * (-(-size // stride)) ** 2)
    most = 1 + min(most, batch * down * across)
    windows, count = np.zeros((agents, most + ROUND, size * size), np.int64), 0
    for a in range(agents):
        count = max(count, _list_windows(index[a], size, stride, most, windows[a], found[a]))
    return windows[:, : count if count < 2 * ROUND else -(-count // ROUND) * ROUND].copy(), found


@compiled
def _list_windows(
    index: NDArray, size: int, stride: int, most: int, windows: NDArray, found: NDArray
) -> int:
    """Fill in one agent's `windows` and `found`, and count the windows."""
    slots = np.zeros(1 << int(np.log2(most) + 2), np.uint32)  # a hash table of windows' numbers
    count = 1
    for b, y, x in np.ndindex(found.shape):
        key, top, left = 0, np.uint64(y * stride), np.uint64(x * stride)
        for i in range(np.uint64(size)):
            for j in range(np.uint64(size)):
                key |= index[b, top + i, left + j]
        if key:
            for i in range(size):
                for j in range(size):
                    windows[count, i * size + j] = row = index[b, y * stride + i, x * stride + j]
                    key = (key * 1_000_003 + row) & 0xFFFFFFFFFF
            slot = (key * 2_654_435 >> 16) & (len(slots) - 1)
            while slots[slot] and not _equal_rows(windows, slots[slot], count):
                slot = (slot + 1) & (len(slots) - 1)
            if not slots[slot]:
                slots[slot], count = count, count + 1
            found[b, y, x] = slots[slot]
    windows[count] = 0
    return count


@compiled
def _equal_rows(x: NDArray, first: int, second: int) -> bool:
    differences = 0
    for i in range(x.shape[1]):
        differences |= x[first, i] ^ x[second, i]
    return differences == 0
