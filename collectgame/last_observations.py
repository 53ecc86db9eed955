"""Telling an agent's last observation from one that it is to act on, and finding its mask."""

from typing import Any

from pettingzoo.utils import BaseParallelWrapper


class Observations(dict):
    ended: frozenset[str] = frozenset()
    """The agents whose episodes ended with these observations."""
    infos: Any = None
    """Those that came with them, and may hold action masks."""


class MarksLastObservations(BaseParallelWrapper):
    """PettingZoo's `step` also returns the observations of the agents that it has ended."""

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        seen, infos = self.env.reset(seed=seed, options=options)
        return self._marked(seen, infos), infos

    def step(self, actions: dict[str, Any]) -> Any:
        seen, *rest = self.env.step(actions)
        return self._marked(seen, rest[-1]), *rest

    def _marked(self, seen: Any, infos: Any) -> Observations:
        observations = Observations(seen)
        observations.ended = frozenset(seen.keys() - set(self.env.agents))
        observations.infos = infos
        return observations
