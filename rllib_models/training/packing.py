"""Observations as replay keeps them, and the counts that are taken on the way there."""

import numpy as np
from numpy.typing import NDArray

from collectgame.batched import BatchedGame
from collectgame.kernels import kernel
from collectgame.padding import common_shape
from rllib_models.fused.changes import differing_bits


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
        self.low = first.low.ravel() if alike else None

    def pack(self, observations: NDArray) -> NDArray:
        """`[env, agent, *shape]` to `[env, agent, n]`."""
        flat = observations.reshape(*observations.shape[:2], np.prod(self.shape, dtype=int))
        if self.low is None:
            return flat
        words = differing_bits(flat.reshape(-1, len(self.low)), self.low)
        return words.reshape(*flat.shape[:2], words.shape[1])

    def unpack(self, packed: NDArray) -> NDArray:
        """`[batch, n]` to `[batch, *shape]`."""
        if self.low is not None:
            bits = np.unpackbits(packed.view(np.uint8), -1, len(self.low), bitorder="little")
            packed = bits.view(self.low.dtype)
            packed += self.low
        return packed.reshape(len(packed), *self.shape)


@kernel
def count_nonzero(counts: NDArray, observations: NDArray, alive: NDArray) -> None:
    """Add to `counts`, `[agent, entry]`, what the living saw in `[env, agent, entry]`."""
    for env in range(observations.shape[0]):
        for agent in range(observations.shape[1]):
            if alive[env, agent]:
                for entry in range(observations.shape[2]):
                    counts[agent, entry] += observations[env, agent, entry] != 0
