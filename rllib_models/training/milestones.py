"""A few saved teams from along the way, evenly spread however long the run turns out to be."""

from collections.abc import Callable

MOST = 6


class Milestones:
    def __init__(self) -> None:
        self.teams: dict[int, bytes] = {}
        """Each team file's content, by the steps it was trained for."""
        self._offers = 0
        self._stride = 1

    def offer(self, steps: int, team: Callable[[], bytes]) -> None:
        """Call at even intervals. When too many are held, every second one goes."""
        if self._offers % self._stride == 0:
            self.teams[steps] = team()
        self._offers += 1
        if len(self.teams) > MOST:
            self.teams = dict(list(self.teams.items())[::2])
            self._stride *= 2
