"""Observations whose entries have two values each, at one bit an entry."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rllib_models.ops.rows import compiled


@dataclass(frozen=True, eq=False)
class Bits:
    words: NDArray
    """`[..., word]`: a bit is set where the entry is one more than `low`."""
    low: NDArray
    """In the shape of one observation."""
    device: torch.device
    tables: dict[Any, Any] = field(default_factory=dict, init=False)
    """What has been made of them, since online and target networks read the same ones."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.words.shape[:-1] + self.low.shape

    def __getitem__(self, index: Any) -> Self:
        return replace(self, words=self.words[index])

    def reshape(self, *shape: int) -> Self:
        """As a tensor's. Only the axes before those of one observation may change."""
        leading = shape[: len(shape) - self.low.ndim]
        return replace(self, words=self.words.reshape(*leading, self.words.shape[-1]))

    def transpose(self, first: int, second: int) -> Self:
        return replace(self, words=np.ascontiguousarray(self.words.swapaxes(first, second)))

    def float(self) -> Tensor:
        bits = np.unpackbits(self.words.view(np.uint8), -1, self.low.size, bitorder="little")
        entries = bits.view(self.low.dtype).reshape(self.shape) + self.low
        return torch.from_numpy(entries).to(self.device).float()


@compiled
def differing_bits(x: NDArray, reference: NDArray) -> NDArray:
    """Where `x`, `[m, n, entry]`, is not `reference`: a bit for each entry, in 64-bit words."""
    words = np.empty((*x.shape[:2], (len(reference) + 63) // 64), np.uint64)
    packed, differs = words.view(np.uint8), np.zeros(64 * words.shape[2], np.uint8)
    eights = differs.view(np.uint64)
    for m, n in np.ndindex(x.shape[:2]):
        row = np.ascontiguousarray(x[m, n])
        for i in range(len(reference)):
            differs[i] = row[i] != reference[i]
        for i in range(len(eights)):  # the product gathers eight bytes' low bits in its top byte
            packed[m, n, i] = eights[i] * np.uint64(0x0102040810204080) >> np.uint64(56)
    return words
