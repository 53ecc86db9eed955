"""What users can set in the collection game."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from collectgame.collect.map import PAPER_MAP, parse_map
from collectgame.settings import Settings

Reward = Annotated[float, Field(ge=-1e6, le=1e6)]


class CollectSettings(Settings):
    """The defaults are the game of the paper's section 5.1."""

    view: Literal["local", "relative"] = "relative"
    """The window alone, centred on the observer, or the window at its place on the map."""
    window: Annotated[int, Field(ge=1, le=63)] = 7
    """The side of the square that a collector sees, in cells. It must be odd."""
    num_objects: NonNegativeInt = 40
    """How many objects lie on the map at all times."""
    collect_anywhere: bool = False
    """Whether collectors also take objects outside their own regions."""
    object_reward: Reward = 1.0
    """For taking an object."""
    agent_collision_reward: Reward = -1.0
    """For walking into a collector or a roamer."""
    wall_collision_reward: Reward = -1.0
    """For walking into a wall."""
    max_cycles: PositiveInt = 200
    """Steps after which an episode is truncated."""
    map: str = PAPER_MAP
    """The map as lines of text, or the path of a file that holds them."""

    @field_validator("window")
    @classmethod
    def _check_window(cls, window: int) -> int:
        if window % 2 == 0:
            raise ValueError(f"{window} has no centre cell. Use an odd number, as {window + 1}.")
        return window

    @field_validator("map", mode="before")
    @classmethod
    def _read_file(cls, given: object) -> object:
        is_drawing = isinstance(given, str) and ("\n" in given or given.lstrip()[:1] in ("#", ""))
        if is_drawing or not isinstance(given, str | Path):
            return given
        try:
            return Path(given).expanduser().read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise ValueError(
                f"cannot read {str(given)!r} ({error}). Name a UTF-8 text file, or give the "
                "map's rows as lines of text."
            ) from None

    @field_validator("map")
    @classmethod
    def _check_map(cls, text: str) -> str:
        return parse_map(text).text

    @model_validator(mode="after")
    def _check_room(self) -> Self:
        board = parse_map(self.map)
        if self.num_objects > board.capacity:
            raise ValueError(
                f"num_objects={self.num_objects} is more than the map holds: it has "
                f"{len(board.spawns)} region cells, and {len(board.starts)} agents may stand on "
                f"them. Use at most {board.capacity}, or draw larger regions."
            )
        return self
