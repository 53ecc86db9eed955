"""How an observation divides into tokens: patches of a grid, or entities of a vector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from collectgame.layout import Entity
from collectgame.settings import UsageError


@dataclass(frozen=True, eq=False)
class Tokens:
    shape: tuple[int, ...]
    """`(row, col)` for patches, which count row by row, or `(entity,)`."""
    owner: NDArray[np.int64]
    """In the observation's shape: the token that each entry belongs to."""
    labels: tuple[str, ...] = ()
    """The entities' names."""

    def __len__(self) -> int:
        return math.prod(self.shape)


def patch_tokens(shape: tuple[int, ...], size: int) -> Tokens:
    """Square patches of a `[row, column, channel]` grid. The last ones may overhang its edge."""
    if size > max(shape[:2]):
        raise UsageError(
            f"patch_size={size} is larger than the {shape[0]} × {shape[1]} observation. "
            f"Use 1 to {max(shape[:2])}."
        )
    rows, columns = (math.ceil(side / size) for side in shape[:2])
    row, column, _ = np.indices(shape, sparse=True)
    return Tokens((rows, columns), np.broadcast_to(row // size * columns + column // size, shape))


def entity_tokens(length: int, entities: Sequence[Entity]) -> Tokens:
    """One token for each entity, and a last one, "other", for any entries that none describes."""
    owner = np.full(length, len(entities))
    for token, entity in enumerate(entities):
        if entity.stop > length:
            raise UsageError(
                f"Entity {entity.name!r} has stop={entity.stop}, but the observation has only "
                f"{length} entries."
            )
        if (taken := owner[entity.start : entity.stop].min()) < token:
            raise UsageError(
                f"Entities {entities[taken].name!r} and {entity.name!r} overlap. "
                "Give each entry to one entity."
            )
        owner[entity.start : entity.stop] = token
    labels = (*(entity.name for entity in entities), "other")[: owner.max() + 1]
    return Tokens((len(labels),), owner, labels)
