"""A few saved teams from along the way, evenly spread however long the run turns out to be."""

from collections.abc import Callable
from typing import Any

MOST = 6


class Milestones:
    def __init__(self) -> None:
        self.teams: dict[int, bytes] = {}
        """Each team file's content, by the steps it was trained for."""
        self.offers = 0
        self.stride = 1

    def offer(self, steps: int, team: Callable[[], bytes]) -> None:
        """Call at even intervals. When too many are held, every second one goes."""
        if self.offers % self.stride == 0:
            self.teams[steps] = team()
        self.offers += 1
        if len(self.teams) > MOST:
            self.teams = dict(list(self.teams.items())[::2])
            self.stride *= 2

    def state_dict(self) -> dict[str, Any]:
        return vars(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
