"""What a trial reports."""

from collections.abc import Mapping
from typing import Any

RETURN = "env_runners/episode_return_mean"
STEPS = "num_env_steps_sampled_lifetime"


def flatten(values: Mapping[Any, Any], separator: str = "/") -> dict[str, Any]:
    """Nested dicts as one, with joined keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict) and value:
            inner = flatten(value, separator)
            flat |= {f"{key}{separator}{name}": item for name, item in inner.items()}
        else:
            flat[str(key)] = value
    return flat
