"""The things that an observation or a state describes, by the names that the game gives."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectgame.layout import Layout
from collectgame.settings import UsageError
from rllib_models.explain.backgrounds import default_tokens

MOMENTS = ("count", "row", "column")
"""Of a grid's channel: the sum of its cells, and of their offsets from the middle."""


class Variable(NamedTuple):
    """An entity or an entry of a vector, or a channel of a grid."""

    name: str
    where: NDArray
    """Its indices in the flattened observation."""
    entries: tuple[str, ...]
    """The names of the numbers that describe it."""
    moments: NDArray | None = None
    """`[cell, moment]`, for a channel. No linear probe could read a position cell by cell."""

    def values(self, flat: NDArray) -> NDArray:
        """From flattened observations `[..., index]`, `[..., entry]`."""
        own = flat[..., self.where].astype(np.float32)
        return own if self.moments is None else own @ self.moments


def variables(shape: tuple[int, ...], layout: Layout) -> list[Variable]:
    if len(shape) == 3:
        return _channels(shape, layout)
    length = math.prod(shape)
    _check_count(layout.entries, "entries", length)
    entries = list(layout.entries or (f"entry {index}" for index in range(length)))
    if layout.entries:
        owners = [entry.rpartition(".")[0] or entry for entry in entries]
    else:
        runs = default_tokens((length,), Layout())
        owners = [runs.labels[run] for run in runs.owner]
    for entity in layout.entities:
        for index in range(entity.start, entity.stop):
            owners[index] = entity.name
            entries[index] = (
                entries[index] if layout.entries else f"{entity.name}.{index - entity.start}"
            )
    members = defaultdict(list)
    for index, owner in enumerate(owners):
        members[owner].append(index)
    return [
        Variable(name, np.array(where), tuple(entries[index] for index in where))
        for name, where in members.items()
    ]


def _channels(shape: tuple[int, ...], layout: Layout) -> list[Variable]:
    rows, columns, count = shape
    _check_count(layout.channels, "channels", count)
    row, column = np.indices((rows, columns)).reshape(2, -1)
    offsets = [np.ones(len(row)), row - (rows - 1) / 2, column - (columns - 1) / 2]
    moments, cells = np.stack(offsets, 1, dtype=np.float32), count * np.arange(len(row))
    names = layout.channels or [f"channel {index}" for index in range(count)]
    return [
        Variable(name, cells + index, tuple(f"{name}.{moment}" for moment in MOMENTS), moments)
        for index, name in enumerate(names)
    ]


def _check_count(names: tuple[str, ...], what: str, count: int) -> None:
    if names and len(names) != count:
        raise UsageError(
            f"A layout of the game names {len(names)} {what}, from {names[0]!r} on. By its space "
            f"it needs {count}."
        )
