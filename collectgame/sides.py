"""Who plays with whom."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from collectgame.settings import UsageError, suggest

Sides = Mapping[str, Sequence[str]]
ONE = "team"
"""The name of the only side, where there is one."""


def _as_names(value: Any) -> Any:
    """One name needs no list, and YAML reads an agent's name 0 as a number."""
    names = value if isinstance(value, list | tuple) else [value]
    return [str(name) if type(name) is int else name for name in names]


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names), Field(min_length=1)]
"""The type of a setting that names agents or sides."""


def resolve(given: Sides | Literal["one"], agents: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Each side's agents, from names and patterns such as "adversary_*"."""
    if given == "one":
        return {ONE: tuple(agents)}
    if not isinstance(given, Mapping):
        raise UsageError(
            f"sides: {given!r:.60} is not understood. Use `one`, or map each side's name to "
            "its agents."
        )
    sides = {}
    for side, patterns in given.items():
        if not str(side).isidentifier() or side == "episode":
            raise UsageError(
                f"sides: {side!r} cannot name a side. Use a word of letters, digits and "
                "underscores, other than 'episode'."
            )
        patterns = [patterns] if isinstance(patterns, str | int) else patterns
        if not patterns:
            raise UsageError(f"sides.{side}: it is empty. List its agents, or remove it.")
        sides[side] = matching(list(map(str, patterns)), agents, f"sides.{side}")
    for agent in agents:
        own = [side for side, names in sides.items() if agent in names]
        if len(own) != 1:
            found = f"both {own[0]} and {own[1]}" if own else "no side"
            raise UsageError(f"sides: {agent} is on {found}. Put each agent on one.")
    return sides


def matching(patterns: Sequence[str], agents: Sequence[str], where: str) -> tuple[str, ...]:
    """The agents that any of `patterns` names, in the game's order."""
    found = set()
    for pattern in patterns:
        named = {pattern} & set(agents) or {a for a in agents if fnmatchcase(a, pattern)}
        if not named:
            raise UsageError(f"{where}: no agent is called {pattern!r}. {suggest(pattern, agents)}")
        found |= named
    return tuple(agent for agent in agents if agent in found)


def members(sides: Sides | None, agents: Sequence[str]) -> dict[str, list[int]]:
    """The indices of each side's agents. Without `sides`, all are on one."""
    named = resolve(sides or "one", agents)
    return {side: [agents.index(agent) for agent in own] for side, own in named.items()}


def side_numbers(sides: Sides | None, agents: Sequence[str]) -> tuple[int, ...]:
    """For each agent, the number of its side."""
    numbers = {i: n for n, own in enumerate(members(sides, agents).values()) for i in own}
    return tuple(numbers[index] for index in range(len(agents)))
