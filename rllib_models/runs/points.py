"""A trial's place in a sweep."""

import json
from typing import Any

Point = dict[str, Any]
"""A value for each swept setting, by its dotted name."""


def describe(point: Point) -> str:
    """A point in few words, such as "lr=0.0003 seed=1"."""
    short = [name.rpartition(".")[2] for name in point]
    return " ".join(
        f"{name if short.count(last) > 1 or last.isdigit() else last}={_brief(value)}"
        for last, (name, value) in zip(short, point.items(), strict=True)
    )


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    plain = isinstance(value, str) and value.isprintable()
    return value if plain else json.dumps(value, separators=(",", ":"))
