"""Telling an agent's last observation from one that it is to act on."""

from typing import Any

from pettingzoo.utils import BaseParallelWrapper


class Observations(dict):
    ended: frozenset[str] = frozenset()
    """The agents whose episodes ended with these observations."""


class MarksLastObservations(BaseParallelWrapper):
    """PettingZoo's `step` also returns the observations of the agents that it has ended."""

    def step(self, actions: dict[str, Any]) -> Any:
        seen, *rest = self.env.step(actions)
        observations = Observations(seen)
        observations.ended = frozenset(seen.keys() - set(self.env.agents))
        return observations, *rest
