"""One random stream for each environment: SplitMix64, whose whole state is one integer.

`streams` is a uint64 array `[env]` kept in a game's state. So an episode does not depend on how
many others run beside it, and a snapshot replays exactly.
"""

import numpy as np
from numpy.typing import NDArray

from collectgame.kernels import kernel

Streams = NDArray[np.uint64]


@kernel
def uniform(streams: Streams, env: int) -> float:
    """A number in [0, 1)."""
    streams[env] += np.uint64(0x9E3779B97F4A7C15)
    z = streams[env]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    return (z >> np.uint64(11)) * 2.0**-53


@kernel
def below(streams: Streams, env: int, bound: int) -> int:
    """An integer in [0, bound)."""
    return int(uniform(streams, env) * bound)


@kernel
def shuffle(streams: Streams, env: int, items: NDArray) -> None:
    """Put a one-dimensional array into a uniformly random order, in place."""
    for last in range(len(items) - 1, 0, -1):
        other = below(streams, env, last + 1)
        items[last], items[other] = items[other], items[last]
