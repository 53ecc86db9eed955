"""What a trial reports after each iteration, and the log that holds it."""

import csv
import io
import json
import math
from collections.abc import Mapping
from typing import Any

from collectgame.settings import UsageError
from rllib_models.storage import Location

RETURN = "env_runners/episode_return_mean"
STEPS = "num_env_steps_sampled_lifetime"
ITERATION = "training_iteration"
CHECKPOINT = "checkpoint_dir_name"
"""In a result: the name of the checkpoint that was made after it."""
SUMMED = "sum_of_agent_returns"
"""Beside the return of a team under a stock algorithm: what RLlib itself calls the return."""

Result = dict[str, Any]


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


def numbers(result: Mapping[str, Any]) -> dict[str, float]:
    """The finite numbers of a result, by slash-joined key."""
    flat = flatten({key: value for key, value in result.items() if key != "config"})
    return {k: v for k, v in flat.items() if type(v) in (int, float) and math.isfinite(v)}


def figures(result: Mapping[str, Any]) -> dict[str, float]:
    """Those of a result's `numbers` that can be set beside another trial's.

    Cameras and targets share their reward, and RLlib's own runner counts it once for each of them.
    Its sum is left out, wherever the game's own return has not taken its place.
    """
    found = numbers(result)
    for group in ("env_runners/", "evaluation/env_runners/"):
        sharing = (f"{group}module_episode_returns_mean/{name}_0" for name in ("camera", "target"))
        if group + SUMMED not in found and any(key in found for key in sharing):
            found = {k: v for k, v in found.items() if not k.startswith(f"{group}episode_return_")}
    return found


def precedes(earlier: Result, later: Result) -> bool:
    """Whether one result is from earlier in a training than the other, as far as they say."""
    for key in (ITERATION, STEPS):
        if earlier.get(key) is not None and later.get(key) is not None:
            return earlier[key] < later[key]
    return True


def read_log(file: Location) -> list[Result]:
    """Each iteration once, in order. A log may be missing or cut short."""
    results: list[Result] = []
    text = file.read_bytes().decode("utf-8-sig", "replace") if file.is_file() else ""
    for number, line in enumerate(text.split("\n"), 1):
        try:
            result = {**json.loads(line)}
        except (ValueError, TypeError):
            if line.startswith("{") or not line.strip("\0\r\t "):  # torn by a kill, or empty
                continue
            raise UsageError(f"{file}: line {number} is not a result. Remove that line.") from None
        # A resumed trial goes back to its checkpoint, and what it had done since then is void.
        while results and not precedes(results[-1], result):
            results.pop()
        results.append(result)
    return results


def as_csv(rows: list[dict[str, Any]]) -> bytes:
    """A table with a column for every key of any row."""
    table = io.StringIO()
    writer = csv.DictWriter(table, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows(rows)
    return table.getvalue().encode()
