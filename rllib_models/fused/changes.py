"""A batch of grids, as the few entries in which their patches differ from the background."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from rllib_models.fused.rows import Rows, compiled, kernel, load, store

NOWHERE = np.uint32(2**32 - 1)


class Changes(NamedTuple):
    """A sparse matrix with a row for each changed patch and a column for each entry of a patch.

    Indices are unsigned, which spares the kernels a test for negative ones at every access.
    """

    rows: NDArray
    columns: NDArray
    values: NDArray
    """Less the background's."""
    places: NDArray
    """`[changed patch]`: which of the grid's patches it is, counted row by row."""
    samples: NDArray
    """`[changed patch]`: whose it is."""
    batch: int


class ChangeFinder:
    """For `grid` = (rows, columns) patches of `size` × `size` cells, `stride` apart."""

    def __init__(
        self,
        shape: tuple[int, ...],
        cell: Sequence[float],
        grid: Sequence[int],
        size: int,
        stride: int,
    ) -> None:
        self.shape, self.grid = tuple(shape), tuple(grid)
        row, column, channel = np.indices(shape).reshape(3, -1)
        self.background = np.array(cell, np.float32)[channel]
        self.empty_patch = np.tile(np.array(cell, np.float32), size * size)
        whole = self.background.astype(np.int8)  # compared four times as fast with a game's int8
        self._compared = whole if np.array_equal(whole, self.background) else self.background

        holders = []  # for each entry, the patches that hold it and its column in each
        for up, left in product(range(-(-size // stride)), repeat=2):
            top, side = row // stride - up, column // stride - left
            down, across = row - top * stride, column - side * stride
            inside = (top >= 0) & (top < grid[0]) & (side >= 0) & (side < grid[1])
            place = np.where(
                inside & (down < size) & (across < size), top * grid[1] + side, NOWHERE
            )
            holders.append([place, (down * size + across) * shape[2] + channel])
        self._holders = np.array(holders, np.uint32).transpose(2, 0, 1).copy()

    def __call__(self, observations: NDArray) -> Changes:
        """From `[batch, row, column, channel]`."""
        if observations.shape[1:] != self.shape:
            raise ValueError(f"Observations of shape {observations.shape[1:]}, not {self.shape}.")
        flat = np.ascontiguousarray(observations).reshape(len(observations), len(self.background))
        samples, entries = _set_bits(differing_bits(flat, self._compared))
        values = flat[samples, entries].astype(np.float32) - self.background[entries]
        return self._group(samples, entries, values, len(flat))

    def from_bits(self, differing: NDArray, differences: NDArray) -> Changes:
        """From two-valued grids' `differing_bits`, and by how much each `[entry]` would differ."""
        samples, entries = _set_bits(differing)
        return self._group(samples, entries, differences.take(entries), len(differing))

    def _group(self, samples: NDArray, entries: NDArray, values: NDArray, batch: int) -> Changes:
        patches = self.grid[0] * self.grid[1]
        return Changes._make((*_group(samples, entries, values, self._holders, patches), batch))


@compiled
def differing_bits(rows: NDArray, reference: NDArray) -> NDArray:
    """Where `rows`, `[batch, n]`, are not `reference`: a bit for each entry, in 64-bit words."""
    words = np.empty((len(rows), (len(reference) + 63) // 64), np.uint64)
    packed, differs = words.view(np.uint8), np.zeros(64 * words.shape[1], np.uint8)
    eights = differs.view(np.uint64)
    for b in range(len(rows)):
        for i in range(len(reference)):
            differs[i] = rows[b, i] != reference[i]
        for i in range(len(eights)):  # the product gathers eight bytes' low bits in its top byte
            packed[b, i] = eights[i] * np.uint64(0x0102040810204080) >> np.uint64(56)
    return words


@compiled
def _set_bits(words: NDArray) -> tuple[NDArray, NDArray]:
    flat, length = words.reshape(-1), np.uint32(words.shape[1])
    # Each index is written, and kept only if its word is not 0. A branch would be mispredicted.
    busy, count = np.empty(len(flat), np.uint32), np.uint64(0)
    for i in range(len(flat)):
        busy[count] = i
        count += np.uint64(flat[i] != 0)
    samples, entries = np.empty(64 * count, np.uint32), np.empty(64 * count, np.uint32)
    found = np.uint64(0)
    for i in busy[:count]:
        word, sample, first = flat[i], np.uint32(i // length), np.uint32(i % length * 64)
        while word:
            samples[found] = sample
            entries[found] = first + trailing_zeros(word)  # type: ignore[call-arg]
            word &= word - np.uint64(1)
            found += np.uint64(1)
    return samples[:found], entries[:found]


@compiled
def _group(
    samples: NDArray, entries: NDArray, values: NDArray, holders: NDArray, patches: int
) -> tuple[NDArray, ...]:
    most = len(entries) * holders.shape[1]
    rows, columns = np.empty(most, np.uint32), np.empty(most, np.uint32)
    places, owners = np.empty(most, np.uint32), np.empty(most, np.uint32)
    amounts = np.empty(most, np.float32)
    row_of, last_sample = np.zeros(patches, np.uint32), np.full(patches, NOWHERE, np.uint32)
    count = changed = np.uint64(0)
    for k in range(len(entries)):
        sample, entry = samples[k], entries[k]
        for holder in range(holders.shape[1]):
            place = holders[entry, holder, 0]
            if place == NOWHERE:
                continue
            if last_sample[place] != sample:
                row_of[place], last_sample[place] = changed, sample
                places[changed], owners[changed] = place, sample
                changed += np.uint64(1)
            rows[count], columns[count] = row_of[place], holders[entry, holder, 1]
            amounts[count] = values[k]
            count += np.uint64(1)
    return rows[:count], columns[:count], amounts[:count], places[:changed], owners[:changed]


@kernel
def add_products(into: Rows, at: NDArray, factors: NDArray, x: Rows, of: NDArray) -> None:
    """A sparse matrix times `x`. Swap `at` and `of` for its transpose."""
    for k in range(len(at)):
        store(into, at[k], load(into, at[k]) + load(x, of[k]) * factors[k])


@kernel
def add_rows(into: Rows, at: NDArray, x: Rows) -> None:
    for k in range(len(at)):
        store(into, at[k], load(into, at[k]) + load(x, k))
