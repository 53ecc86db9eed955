"""Observations as replay keeps them, and the counts that are taken on the way there."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from collectgame.batched import BatchedGame
from collectgame.kernels import kernel
from collectgame.padding import common_shape
from rllib_models.ops.bits import Bits, differing_bits


class Packer:
    """One bit an entry where every entry has only two values; otherwise unchanged."""

    def __init__(self, game: BatchedGame) -> None:
        spaces = list(game.observation_spaces.values())
        first = spaces[0]
        self.shape = common_shape(space.shape for space in spaces)
        two_valued = first.dtype in (np.int8, np.uint8) and (first.high - 1.0 <= first.low).all()
        # Comparing large spaces is slow, and those that share their bounds need no comparing.
        distinct = {(id(space.low), id(space.high)): space for space in spaces}.values()
        alike = two_valued and (len(distinct) == 1 or all(space == first for space in distinct))
        self.low = first.low if alike else None

    def pack(self, observations: NDArray) -> NDArray:
        """`[env, agent, *shape]` to `[env, agent, n]`."""
        flat = observations.reshape(*observations.shape[:2], math.prod(self.shape))
        return flat if self.low is None else differing_bits(flat, self.low.ravel())

    def unpack(self, packed: NDArray, device: torch.device) -> torch.Tensor | Bits:
        """`[..., n]` as a network's input."""
        if self.low is not None:
            return Bits(packed, self.low, device)
        return torch.from_numpy(packed.reshape(*packed.shape[:-1], *self.shape)).to(device)


@kernel
def count_nonzero(counts: NDArray, observations: NDArray, alive: NDArray) -> None:
    """Add to `counts`, `[agent, entry]`, what the living saw in `[env, agent, entry]`."""
    for env in range(observations.shape[0]):
        for agent in range(observations.shape[1]):
            if alive[env, agent]:
                for entry in range(observations.shape[2]):
                    counts[agent, entry] += observations[env, agent, entry] != 0
