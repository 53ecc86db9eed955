"""Maps drawn as text."""

from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files
from string import ascii_letters

import numpy as np
from numpy.typing import NDArray

from collectgame.batched import Mask
from collectgame.settings import UsageError

PAPER_MAP = files(__package__).joinpath("paper_map.txt").read_text(encoding="utf-8").strip()
WALL, FLOOR, ROAMER, SHARED = "#", ".", "?", "b"
LONGEST_SIDE = 100
LEGEND = (
    "Use '#' for a wall, '.' for plain floor, a small letter for a region where objects appear, "
    "its capital for a collector's start, and '?' for a roamer's."
)


@dataclass(frozen=True, eq=False)
class Map:
    """A checked map. Cells are (row, column) from the top left.

    "Agents" are the collectors and then the roamers, each in reading order.
    """

    text: str
    ground: NDArray[np.str_]
    """`[row, column]`: '#', '.' or a region's letter."""
    starts: NDArray[np.int64]
    """`[agent, 2]`"""
    homes: tuple[str, ...]
    """The letter of each collector's own region."""

    @property
    def walls(self) -> Mask:
        """`[row, column]`"""
        return self.ground == WALL

    @property
    def spawns(self) -> NDArray[np.int64]:
        """`[cell, 2]`: where objects may appear."""
        return np.ascontiguousarray(np.argwhere(np.char.islower(self.ground)))

    @property
    def capacity(self) -> int:
        """The most objects that leave a free cell to respawn on, wherever the agents stand."""
        return max(len(self.spawns) - len(self.starts), 0)

    def regions(self, collect_anywhere: bool) -> Mask:
        """`[collector, row, column]`: its own region and the shared one, or all the floor."""
        by_home = {home: np.isin(self.ground, (home, SHARED)) for home in set(self.homes)}
        own = np.stack([by_home[home] for home in self.homes])
        return own | ~self.walls if collect_anywhere else own


@lru_cache(maxsize=16)
def parse_map(text: str) -> Map:
    """Read a map. Indentation, trailing spaces and blank lines do not count."""
    rows = [row for line in text.splitlines() if (row := line.strip())]
    _check_rows(rows)
    drawn = np.array([list(row) for row in rows])
    open_edge = drawn != WALL
    open_edge[1:-1, 1:-1] = False
    if open_edge.any():
        row, column = np.argwhere(open_edge)[0]
        raise UsageError(
            f"the map is open at row {row}, column {column} (counting from 0), which holds "
            f"{rows[row][column]!r}. Put '#' all around its edge."
        )
    collectors, roamers = np.char.isupper(drawn), drawn == ROAMER
    if not collectors.any():
        raise UsageError(f"the map has no collector. {LEGEND}")
    ground = np.where(collectors | roamers, FLOOR, drawn)
    for letter in dict.fromkeys(drawn[collectors].tolist()):
        if not np.isin(ground, (letter.lower(), SHARED)).any():
            raise UsageError(
                f"collector {letter!r} has nowhere to collect. Draw some {letter.lower()!r} "
                f"cells, or some {SHARED!r} cells, which all collectors share."
            )
    starts = np.concatenate([np.argwhere(collectors), np.argwhere(roamers)])
    ground.flags.writeable = starts.flags.writeable = False  # Games share the cached map.
    homes = tuple(letter.lower() for letter in drawn[collectors].tolist())
    return Map("\n".join(rows), ground, starts, homes)


def _check_rows(rows: list[str]) -> None:
    if not rows:
        raise UsageError(f"the map is empty. {LEGEND}")
    widths = [len(row) for row in rows]
    if max(len(rows), *widths) > LONGEST_SIDE:
        raise UsageError(
            f"the map has {len(rows)} rows and {max(widths)} columns. "
            f"Draw at most {LONGEST_SIDE} of each."
        )
    usual = max(widths, key=widths.count)
    for number, row in enumerate(rows):
        for column, mark in enumerate(row):
            if mark not in WALL + FLOOR + ROAMER + ascii_letters:
                raise UsageError(
                    f"the map has {mark!r} at row {number}, column {column} (counting from 0). "
                    + LEGEND
                )
        if len(row) != usual:
            raise UsageError(
                f"the map is ragged: row {number} (counting from 0), {row!r}, has {len(row)} "
                f"cells. Give it {usual}, like the others."
            )
