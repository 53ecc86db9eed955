"""Agents of unequal shape in one array: flattened, and padded with zeros to the longest."""

import math
from collections.abc import Iterable
from typing import Any, TypeVar

Array = TypeVar("Array", bound=Any)


def common_shape(shapes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """The shape of one agent's slot in an array that holds all of them."""
    distinct = set(shapes)
    return distinct.pop() if len(distinct) == 1 else (max(map(math.prod, distinct)),)


def own_part(slots: Array, shape: tuple[int, ...]) -> Array:
    """One agent's slots `[n, *common_shape]`, as `[n, *shape]`.

    For NumPy arrays and torch tensors alike. The result is a view, so it can be written to.
    """
    if tuple(slots.shape[1:]) == shape:
        return slots
    return slots[:, : math.prod(shape)].reshape(slots.shape[0], *shape)
