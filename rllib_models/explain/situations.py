"""Situations on a map that a user draws as text: the paper's Figure 4."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from string import digits
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from collectgame.layout import Grid, Layout
from collectgame.settings import Settings, UsageError, suggest
from collectgame.yaml_file import read_yaml
from rllib_models.explain.skipping import NotApplicable
from rllib_models.explain.windows import window_of
from rllib_models.play.team import Heatmap, Team, heatmaps, split

PAPER_CASES = tuple(sorted((Path(__file__).parent / "cases").glob("*.yaml")))
OBSERVER, FLOOR, OBJECT, COWORKER, ROAMER = "@", ".", "*", "C", "?"
LEGEND = (
    "Use '@' for the observer, '.' for floor, '*' for an object, 'C' for a coworker, '?' for a "
    "roamer, and a digit for the collector of that number."
)


class Situation(Settings):
    title: str = Field("", coerce_numbers_to_str=True)
    drawing: str
    """What stands around the observer. Spaces do not count, and the walls are the map's own."""
    observer: str = "agent_0"
    at: tuple[int, int] | None = None
    """The observer's (row, column). By default, open ground where it may collect."""

    @field_validator("drawing")
    @classmethod
    def _check_drawing(cls, drawing: str) -> str:
        rows = [row for line in drawing.splitlines() if (row := "".join(line.split()))]
        rows = [row.replace(COWORKER.lower(), COWORKER) for row in rows]
        if strange := set("".join(rows)) - {OBSERVER, FLOOR, OBJECT, COWORKER, ROAMER, *digits}:
            raise ValueError(f"{min(strange)!r} means nothing here. {LEGEND}")
        if drawing.count(OBSERVER) != 1:
            raise ValueError(f"it has {drawing.count(OBSERVER)} observers. Draw one {OBSERVER!r}.")
        if len(widths := {len(row) for row in rows}) > 1:
            raise ValueError(f"its rows have {sorted(widths)} cells. Make them equally long.")
        if len(rows) == 1:  # which is also what YAML makes of several lines without the bar
            raise ValueError("its lines run together. Write `drawing: |`, then two rows or more.")
        return "\n".join(rows) + "\n"

    def marks(self) -> dict[tuple[int, int], str]:
        """Each cell's mark, by its (down, right) from the observer."""
        grid = np.array([list(row) for row in self.drawing.split()])
        ((row, column),) = np.argwhere(grid == OBSERVER).tolist()
        return {(i - row, j - column): str(mark) for (i, j), mark in np.ndenumerate(grid)}


@dataclass(frozen=True)
class Staged:
    """What the observer of a situation saw, did and attended to."""

    title: str
    agent: str
    cell: tuple[int, int]
    observation: NDArray
    """`[row, column, channel]`"""
    kinds: tuple[str, ...]
    """What each channel is to the observer."""
    action: int
    action_name: str
    move: tuple[int, int]
    """The action's (down, right)."""
    preferences: NDArray
    """`[action]`: action values or logits."""
    heatmaps: dict[str, Heatmap]
    """"standard" and, from eDA3, "positional" and "class_"; each `[head, row, col]`."""
    patch_size: int


def read_situation(path: str | os.PathLike[str]) -> Situation:
    """A situation file. Its title defaults to its name."""
    situation = Situation.parse(read_yaml(path) or {}, str(path))
    return situation.model_copy(update={"title": situation.title or Path(path).stem})


def stage(team: Team, situation: Situation) -> Staged:
    """Put a fresh team into `situation`. Whoever is not drawn is taken off the map."""
    with closing(team.make_games(1)) as game:
        if (grid := game.grid) is None or grid.regions is None:
            raise NotApplicable(
                "Situations are staged on a map, as collect_v0's. This game has none."
            )
        if (agent := situation.observer) not in team.agents:
            raise UsageError(f"observer: there is no {agent!r}. {suggest(agent, team.agents)}")
        index, policy, layout = team.agents.index(agent), team.policy(agent), game.layout(agent)
        game.reset(0)
        cell = situation.at or _open_ground(team, grid, layout, situation)
        things = {
            (cell[0] + down, cell[1] + right): mark
            for (down, right), mark in situation.marks().items()
            if mark != FLOOR
        }
        objects = [at for at, mark in things.items() if mark == OBJECT]
        game.stage(_cast(team.agents, grid, index, things), objects)
        observations, actor = game.observe(), team.make_actor(1, 0)
        steps = actor.steps(observations, game.alive(), game.positions(), game.legal())
    decision = actor.decide(steps)
    action = int(decision.actions[0, index])
    attention, tokens = decision.forward.attention[index], policy.encoder.tokens
    if attention is None or tokens is None or len(tokens.shape) != 2:
        raise NotApplicable(f"{team.blueprint.encoder} has no attention over the grid to show.")
    found = heatmaps(policy, observations[:, index]) | {"standard": split(policy, attention)}
    return Staged(
        situation.title,
        agent,
        cell,
        window_of(policy, observations[:, index])[0],
        layout.channel_kinds,
        action,
        layout.actions[action],
        grid.moves[action],
        decision.preferences[index][0],
        {kind: Heatmap(h.weights[0], h.on_saliency[0]) for kind, h in found.items()},
        int((tokens.owner[0, :, 0] == 0).sum()),
    )


def _open_ground(team: Team, grid: Grid, layout: Layout, situation: Situation) -> tuple[int, int]:
    """Where the drawing fits the observer's regions, nearest to where it usually stands."""
    assert grid.regions is not None
    index = team.agents.index(situation.observer)
    region = {(row, column) for row, column in np.argwhere(grid.regions[index]).tolist()}
    offsets = situation.marks()
    fits = [(r, c) for r, c in sorted(region) if all((r + i, c + j) in region for i, j in offsets)]
    if not fits:
        raise NotApplicable(
            f"The drawing of {situation.title!r} fits nowhere in the regions of "
            f"{situation.observer}. Draw a smaller one, or place it with `at: [row, column]`."
        )
    usual: Any = grid.starts[index]
    counts = team.observation_counts.get(situation.observer)
    if counts is not None and not layout.follows_agent:
        stood = counts[..., layout.channel_kinds.index("self")] * grid.regions[index]
        usual = np.unravel_index(stood.argmax(), stood.shape) if stood.any() else usual
    return min(fits, key=lambda cell: float(np.linalg.norm(np.subtract(cell, usual))))


def _cast(
    agents: tuple[str, ...], grid: Grid, observer: int, things: dict[tuple[int, int], str]
) -> dict[str, tuple[int, int] | None]:
    """The cell of everyone in the game. Coworkers who share the observer's region come first."""
    cells: dict[str, tuple[int, int] | None] = dict.fromkeys(agents + grid.roamers)
    homes = grid.homes
    kin_first = sorted(range(len(homes)), key=lambda other: homes[other] != homes[observer])
    parts = {
        OBSERVER: [agents[observer]],
        **{str(number): [name] for number, name in enumerate(agents[:10])},
        COWORKER: [agents[other] for other in kin_first],
        ROAMER: list(grid.roamers),
    }
    for mark in (OBSERVER, *digits, COWORKER, ROAMER):
        for cell in (at for at, drawn in things.items() if drawn == mark):
            free = [name for name in parts.get(mark, ()) if cells[name] is None]
            if not free:
                raise NotApplicable(
                    f"The situation draws more of {mark!r} than the game can supply. It has "
                    f"{len(agents)} collectors, counting the observer, and "
                    f"{len(grid.roamers)} roamers."
                )
            cells[free[0]] = cell
    return cells
