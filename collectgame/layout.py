"""What a game can say about its observations, its actions and its map."""

from typing import NamedTuple, Self

from numpy.typing import NDArray
from pydantic import NonNegativeInt, PositiveInt, model_validator

from collectgame.settings import Settings


class Entity(Settings):
    """One thing in a vector observation: the entries `[start, stop)`."""

    name: str
    kind: str
    """Entities of one kind have the same entries in the same order."""
    start: NonNegativeInt
    stop: PositiveInt
    visible: NonNegativeInt | None = None
    """The index, in the whole observation, of a flag that is positive while the entity is seen."""
    hidden: tuple[float, ...] | None = None
    """What the entries hold while the entity is not seen. Zeros, if omitted."""

    @model_validator(mode="after")
    def _check_span(self) -> Self:
        if self.stop <= self.start:
            raise ValueError(f"{self.name!r} is empty: stop={self.stop} must exceed start.")
        if self.visible is not None and not self.start <= self.visible < self.stop:
            raise ValueError(
                f"the flag of {self.name!r}, visible={self.visible}, must be one of its own "
                f"entries, {self.start} to {self.stop - 1}."
            )
        if self.hidden is not None and len(self.hidden) != self.stop - self.start:
            raise ValueError(
                f"{self.name!r} has {len(self.hidden)} hidden values. "
                f"Give one for each of its {self.stop - self.start} entries."
            )
        return self


class Layout(Settings):
    """The structure of one agent's observation. Models take their defaults from it."""

    channels: tuple[str, ...] = ()
    """Grids: the name of each channel."""
    channel_kinds: tuple[str, ...] = ()
    """Grids: what each is to the agent, as "self", "coworker", "roamer", "object" or "wall"."""
    follows_agent: bool = False
    """Grids: whether the agent is always in the middle. Otherwise the grid is the whole map."""
    window: PositiveInt | None = None
    """Grids of the whole map: the side of the square around the agent that holds all it sees."""
    background: tuple[float, ...] | None = None
    """Grids: the channels of the commonest cell."""
    patch_size: PositiveInt = 1
    """Grids: the side of a patch that makes a good token."""
    entities: tuple[Entity, ...] = ()
    """Vectors: the things that the entries describe."""
    entries: tuple[str, ...] = ()
    """Vectors: the name of each entry. "goal.x" and "goal.y" are parts of one thing, the goal."""
    actions: tuple[str, ...] = ()
    """The name of each action, or of each entry of a continuous one."""
    scaled: bool = False
    """Whether the values already suit a network, so that none need be rescaled."""
    state: "Layout | None" = None
    """The entities, entries or channels of the game's `state`, which the agent may tell of."""


class Grid(NamedTuple):
    """The map of a game whose positions are cells: (row, column) from the top left."""

    walls: NDArray
    """`[row, column]`"""
    cell_pixels: int
    """The side of a cell in a frame, which has no margin."""
    collected: str | None = None
    """The measure that counts what an agent picks up where it stands."""
    regions: NDArray | None = None
    """`[agent, row, column]`: where each may collect. This and the rest are for `stage`."""
    starts: tuple[tuple[int, int], ...] = ()
    homes: tuple[object, ...] = ()
    """For each agent, something that is equal among those who work together most."""
    roamers: tuple[str, ...] = ()
    """Those who move about without being agents."""
    moves: tuple[tuple[int, int], ...] = ()
    """For each action, (down, right)."""
