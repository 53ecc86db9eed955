"""The memory that one trial will need, and whether a machine has it. docs/memory.md explains."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig

from collectgame.settings import UsageError
from rllib_models.experiment.memory_parts import Part, stock_parts, team_parts
from rllib_models.machine import format_bytes
from rllib_models.networks.size_settings import to_lower
from rllib_models.training.config import TeamConfig


@dataclass(frozen=True)
class Memory:
    """The peak of one trial, over all its processes."""

    parts: Mapping[str, Part]

    @property
    def total(self) -> int:
        """In bytes."""
        return sum(part.bytes for part in self.parts.values())

    def summary(self) -> dict[str, int]:
        """The bytes of each part, and their "total"."""
        return {name: part.bytes for name, part in self.parts.items()} | {"total": self.total}

    def __str__(self) -> str:
        """Such as "1.1 GB (processes 700 MB, replay 296 MB, batches 60 MB)"."""
        shown = [name for name in self._largest_first if self.parts[name].bytes >= self.total / 50]
        parts = ", ".join(f"{name} {format_bytes(self.parts[name].bytes)}" for name in shown)
        return f"{format_bytes(self.total)} ({parts})"

    def check(self, available_bytes: int) -> None:
        """Raise a `UsageError` that names the settings to lower, unless the trial fits."""
        if self.total <= available_bytes:
            return
        remedies, left = [], self.total
        for name in self._largest_first:
            part = self.parts[name]
            if part.settings and left > available_bytes:
                remedies += to_lower(part.settings)
                left -= part.bytes
        raise UsageError(
            f"a trial needs more memory than this machine's {format_bytes(available_bytes)}: "
            f"about {self}. Lower {' or '.join(dict.fromkeys(remedies))}."
        )

    @property
    def _largest_first(self) -> list[str]:
        return sorted(self.parts, key=lambda name: -self.parts[name].bytes)


def estimate(params: Mapping[str, Any], config: AlgorithmConfig) -> Memory:
    """`config` is `trial_config.algorithm_config(params)`. Nothing large is built."""
    return Memory(
        team_parts(config) if isinstance(config, TeamConfig) else stock_parts(params, config)
    )
