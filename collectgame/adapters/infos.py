"""The numbers in a game's infos."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_NUMBERS = (int, float, np.bool_, np.integer, np.floating)


def numbers_in(info: Any) -> Iterator[tuple[str, float]]:
    """Those that stand alone under a name that could be a result's."""
    for name, value in info.items() if isinstance(info, Mapping) else ():
        if isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biuf":
            value = value.item()
        if isinstance(value, _NUMBERS) and is_reportable(name):
            yield name, float(value)


def is_reportable(name: Any) -> bool:
    return isinstance(name, str) and name.isidentifier() and not name.startswith("_")
