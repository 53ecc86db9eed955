"""The collection game behind the batched interface."""

import copy
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike, NDArray

from collectgame.batched import Intervention, Mask, Outcome
from collectgame.collect import drawing, observations, rules, scripted
from collectgame.collect.map import parse_map
from collectgame.collect.rules import ABSENT, Board, Ints, World
from collectgame.collect.settings import CollectSettings
from collectgame.kernel_game import KernelGame
from collectgame.layout import Grid, Layout
from collectgame.settings import UsageError, suggest
from collectgame.sides import ONE

Cell = Sequence[int] | NDArray[np.integer]


class CollectGame(KernelGame):
    """Collectors gather objects in their own regions, among walls and aimless roamers.

    Cells are (row, column) from the top left. docs/collect.md gives the rules.
    """

    name = "collect_v0"
    measures = rules.MEASURES
    action_names = rules.ACTIONS
    cell_pixels = drawing.CELL_PIXELS
    world: World

    def __init__(self, num_envs: int, config: CollectSettings) -> None:
        super().__init__(num_envs)
        self.config = config
        self.settings = config.model_dump()
        self.max_cycles = config.max_cycles
        self.map = parse_map(config.map)

        walls, regions = self.map.walls, self.map.regions(config.collect_anywhere)
        payoffs = config.object_reward, config.agent_collision_reward, config.wall_collision_reward
        starts = self.map.starts.copy()
        self.board = Board(walls, regions, self.map.spawns, starts, np.array(payoffs))
        self.world = World(
            agents=np.tile(starts, (num_envs, 1, 1)),
            objects=np.zeros((num_envs, *walls.shape), bool),
            steps=np.zeros(num_envs, np.int64),
            streams=np.zeros(num_envs, np.uint64),
        )

        self.agents = tuple(f"agent_{index}" for index in range(len(regions)))
        num_roamers = len(starts) - len(regions)
        self.roamers = tuple(f"roamer_{index}" for index in range(num_roamers))
        self.channels = (*self.agents, *self.roamers, "objects", "walls")
        view = (config.window, config.window) if config.view == "local" else walls.shape
        # The copies share their bounds, which are as large as an observation.
        space = self._grid_space(view)
        self.observation_spaces = {agent: copy.copy(space) for agent in self.agents}
        self.action_spaces = {agent: Discrete(len(rules.ACTIONS)) for agent in self.agents}
        self.state_space = self._grid_space(walls.shape)
        self.sides = {ONE: self.agents}
        self.grid = Grid(
            walls,
            self.cell_pixels,
            "objects_collected",
            regions,
            starts=tuple(map(tuple, starts.tolist())),
            homes=tuple(self.map.homes),
            roamers=self.roamers,
            moves=tuple(rules.MOVES),
        )

    @cached_property
    def _sight(self) -> observations.Sight:
        """Worked out when first needed: a game that is only asked for its spaces never does."""
        return _sight_table(self.map.text, self.config.window)

    def restart(self, which: Mask) -> None:
        if np.shape(which) != (self.num_envs,):
            raise UsageError(
                f"The mask has shape {np.shape(which)}. Give a flag for each environment: "
                f"shape ({self.num_envs},)."
            )
        rules.restart(self.world, self.board, np.asarray(which, bool), self.config.num_objects)

    def observe(self) -> NDArray[np.int8]:
        self._require_start()
        local = self.config.view == "local"
        return observations.observe(self.world, self._sight, len(self.agents), local)

    def state(self) -> NDArray[np.int8]:
        self._require_start()
        return observations.overview(self.world, self.board.walls)

    def scripted_actions(self) -> Ints:
        """Each collector walks to the nearest object in its own share of the map."""
        self._require_start()
        anywhere = self.config.collect_anywhere
        return scripted.choose_actions(self.world, self.board, self.map, anywhere)

    def positions(self) -> Ints:
        return self.world.agents[:, : len(self.agents)].copy()

    def layout(self, agent: str) -> Layout:
        local = self.config.view == "local"
        background = (0,) * (len(self.channels) - 1) + (0 if local else -1,)
        return Layout(
            channels=self.channels,
            channel_kinds=self.channel_kinds(agent),
            follows_agent=local,
            window=None if local else self.config.window,
            background=background,
            patch_size=1 if local else 5,
            actions=self.action_names,
            scaled=True,
            state=Layout(channels=self.channels),
        )

    def to_pixels(self, points: ArrayLike) -> NDArray[np.float64]:
        return (np.asarray(points)[..., ::-1] + 0.5) * self.cell_pixels

    def interventions(self, agent: str) -> Iterator[Intervention]:
        """Each other agent and each object, taken off the board."""
        own, agents, objects = self._slot(agent), self.world.agents[0], self.world.objects[0]
        seen = self.observe()[0, own]
        top, left = agents[own] - self.config.window // 2 if self.config.view == "local" else (0, 0)

        def entry(cell: Sequence[int], channel: int) -> int | None:
            at = cell[0] - top, cell[1] - left, channel
            inside = 0 <= at[0] < seen.shape[0] and 0 <= at[1] < seen.shape[1]
            return int(np.ravel_multi_index(at, seen.shape)) if inside and seen[at] else None

        for other, cell in enumerate(agents.tolist()):
            if other != own:
                rest = agents.copy()
                rest[other] = ABSENT
                yield Intervention(entry(cell, other), {"agents": rest})
        for cell in np.argwhere(objects).tolist():
            rest = objects.copy()
            rest[tuple(cell)] = False
            yield Intervention(entry(cell, self.channels.index("objects")), {"objects": rest})

    def frame(self, env: int = 0) -> NDArray[np.uint8]:
        """The cells that some collector sees are lit."""
        one = World._make(array[[env]] for array in self.world)
        views = observations.observe(one, self._sight, len(self.agents), False)
        seen = (views[0, ..., -1] == 0).any(axis=0)
        return drawing.draw_frame(self.map, one.agents[0], one.objects[0], seen)

    def text(self, env: int = 0) -> str:
        return drawing.draw_text(self.map, self.world.agents[env], self.world.objects[env])

    def channel_kinds(self, agent: str) -> tuple[str, ...]:
        """What each channel is to `agent`: "self", "coworker", "roamer", "object" or "wall"."""
        kinds = ["coworker"] * len(self.agents) + ["roamer"] * len(self.roamers)
        kinds[self._slot(agent)] = "self"
        return (*kinds, "object", "wall")

    def agent_cells(self, env: int = 0) -> dict[str, tuple[int, int] | None]:
        """The cell of each collector and roamer, or None if it is staged off the map."""
        cells = self.world.agents[env].tolist()
        return {
            agent: None if row == ABSENT else (row, column)
            for agent, (row, column) in zip(self.agents + self.roamers, cells, strict=True)
        }

    def object_cells(self, env: int = 0) -> list[tuple[int, int]]:
        """The cell of each object, in reading order."""
        return [(row, column) for row, column in np.argwhere(self.world.objects[env]).tolist()]

    def stage(
        self,
        agents: Mapping[str, Cell | None] | None = None,
        objects: Iterable[Cell] | None = None,
        *,
        env: int = 0,
    ) -> None:
        """Set up a situation in one environment, to `observe` or to play on from.

        `agents` moves the named collectors and roamers to cells, or off the map with None; there
        they see nothing and do nothing. `objects`, a list of cells, replaces all the objects. The
        rest stays as it is, and the next episode starts as usual.
        """
        self._require_start()
        cells, grid = self.world.agents[env].copy(), self.world.objects[env].copy()
        for agent, cell in (agents or {}).items():
            cells[self._slot(agent)] = ABSENT if cell is None else self._floor([cell], agent)[0]
        if objects is not None:
            grid[:] = False
            grid[tuple(self._floor(objects, "an object").T)] = True
        self._check({"agents": cells[None], "objects": grid[None]})
        self.world.agents[env], self.world.objects[env] = cells, grid

    def play(self, actions: NDArray) -> Outcome:
        limit = np.inf if self.max_cycles is None else float(self.max_cycles)
        rewards, terminated, truncated, finished, *counts = rules.advance(
            self.world, self.board, actions, limit
        )
        measures = dict(zip(self.measures, counts, strict=True))
        return Outcome(rewards, terminated, truncated, finished, measures)

    def _check(self, snapshot: Mapping[str, NDArray]) -> None:
        for agents, objects in zip(snapshot["agents"], snapshot["objects"], strict=True):
            self._floor(agents[(agents != ABSENT).any(axis=1)], "an agent")
            count = len(self._floor(np.argwhere(objects), "an object"))
            if count > self.map.capacity:
                raise UsageError(
                    f"{count} objects leave no room to respawn. Use at most {self.map.capacity}."
                )

    def _floor(self, given: Iterable[Cell], what: str) -> Ints:
        """`[cell, 2]`, checked to be floor and all different."""
        walls = self.board.walls
        height, width = walls.shape
        cells: dict[tuple[int, int], None] = {}
        for cell in given.tolist() if isinstance(given, np.ndarray) else given:
            try:
                row, column = map(operator.index, cell)
            except (TypeError, ValueError):
                raise UsageError(
                    f"Cannot put {what} on {cell!r}. A cell is two integers: (row, column)."
                ) from None
            if not (0 <= row < height and 0 <= column < width) or walls[row, column]:
                raise UsageError(
                    f"Cannot put {what} on {row, column}. Choose a floor cell (row, column) of "
                    f"the {height} × {width} map."
                )
            if (row, column) in cells:
                raise UsageError(f"Cannot put {what} on {row, column} with another. Move one.")
            cells[row, column] = None
        return np.array(list(cells), np.int64).reshape(-1, 2)

    def _slot(self, agent: str) -> int:
        everyone = self.agents + self.roamers
        if agent not in everyone:
            raise UsageError(f"There is no agent {agent!r}. {suggest(agent, everyone)}")
        return everyone.index(agent)

    def _grid_space(self, size: tuple[int, ...]) -> Box:
        low = np.zeros((*size, len(self.channels)), np.int8)
        low[..., -1] = -1
        return Box(low, low + 1, dtype=np.int8)


@lru_cache(maxsize=4)
def _sight_table(map_text: str, window: int) -> observations.Sight:
    """Games share it. The largest takes seconds to work out, and 79 MB."""
    return observations.sight(parse_map(map_text).walls, window)
