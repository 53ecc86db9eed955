"""The base of games whose whole state is a tuple of arrays that Numba kernels change in place."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from collectgame.batched import BatchedGame, Outcome
from collectgame.settings import UsageError


class KernelGame(BatchedGame):
    """A game that gets seeding, snapshots and restoring from its `world`."""

    world: Any
    """A NamedTuple of arrays `[env, ...]`, one of which is `streams`."""
    independent_streams = resumable = True

    def __init__(self, num_envs: int) -> None:
        if not (isinstance(num_envs, int | np.integer) and num_envs >= 1):
            raise UsageError(f"num_envs={num_envs!r} is not allowed. Use a whole number from 1 up.")
        self.num_envs = int(num_envs)

    def seed(self, seeds: NDArray[np.uint64]) -> None:
        self.world.streams[:] = seeds

    def snapshot(self) -> dict[str, NDArray]:
        self._require_start()
        return {name: array.copy() for name, array in self.world._asdict().items()}

    def restore(self, snapshot: Mapping[str, NDArray]) -> None:
        own = self.world._asdict()
        if set(snapshot) != set(own):
            raise UsageError(
                f"The snapshot holds {sorted(snapshot)}, but one of {self.name} holds "
                f"{sorted(own)}. Take it from the same game."
            )
        given = {name: np.asarray(snapshot[name]) for name in own}
        for name, array in given.items():
            if (array.shape, array.dtype) != (own[name].shape, own[name].dtype):
                raise UsageError(
                    f"The snapshot's {name!r} is {array.dtype} of shape {array.shape}, but this "
                    f"game needs {own[name].dtype} of shape {own[name].shape}. Take it from a "
                    "game with the same settings and number of environments."
                )
        self._check(given)
        for name, array in given.items():
            own[name][...] = array
        self._started = True

    def _check(self, snapshot: Mapping[str, NDArray]) -> None:
        """Raise a `UsageError` for values that would make a kernel index out of bounds."""

    def _completed(self, outcome: Outcome) -> Outcome:
        """Its kernels leave nothing to fill in."""
        return outcome
