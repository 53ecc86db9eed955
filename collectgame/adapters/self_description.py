"""What a PettingZoo environment says of itself, under the names that `BatchedGame` has."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pettingzoo import ParallelEnv

from collectgame.adapters.to_pettingzoo import ParallelGame
from collectgame.batched import NOWHERE, BatchedGame, Intervention
from collectgame.layout import Grid, Layout
from collectgame.settings import UsageError, located
from collectgame.sides import resolve

STEPS_COMPARED = 12


class SelfDescription:
    """Looks through wrappers, but believes nothing about observations that one has changed.

    Other libraries use these names for other things, so only what has the right type counts.
    """

    def __init__(self, envs: Sequence[ParallelEnv], ids: Sequence[Any]) -> None:
        self.envs, self.ids = envs, {str(agent): agent for agent in ids}
        self.cores = [getattr(env, "unwrapped", env) for env in envs]
        core = self.cores[0]
        same_agents = list(getattr(core, "possible_agents", ())) == list(ids)
        self.batched: BatchedGame | None = None
        """The batched game that it is a form of."""
        if same_agents and isinstance(core, ParallelGame):
            self.batched = core.game
        self._methods: dict[tuple[str, int], Callable[..., Any] | None] = {}

    @cached_property
    def sides(self) -> Mapping[str, Sequence[str]] | None:
        if not isinstance(given := self._attribute("sides"), Mapping):
            return None
        if set(map(str, given)) == self.ids.keys() and all(map(np.isscalar, given.values())):
            names = {a: x if str(x).isidentifier() else f"side_{x}" for a, x in given.items()}
            given = {side: [a for a in names if names[a] == side] for side in names.values()}
        with located("The game"):
            return resolve(given, list(self.ids))

    @cached_property
    def grid(self) -> Grid | None:
        if not isinstance(grid := self._attribute("grid"), Grid):
            return None
        return grid if self.shows_same_values else grid._replace(regions=None)

    @cached_property
    def shows_same_values(self) -> bool:
        """Whether an observation gets through the wrappers as it was made."""
        env, core = self.envs[0], self.cores[0]
        if env is core:
            return True
        if not (self._same_spaces(core) and callable(getattr(core, "observe", None))):
            return False
        shown = env.reset(seed=0)[0]
        for _ in range(STEPS_COMPARED):
            made = core.observe()
            if not all(np.array_equal(shown[agent], made.get(agent)) for agent in env.agents):
                return False
            if env.agents:
                shown = env.step({a: env.action_space(a).sample() for a in env.agents})[0]
        return True

    def layout(self, agent: str) -> Layout | None:
        method = self._method("layout", 0)
        if method is None or not self._same_spaces(getattr(method, "__self__", self.envs[0])):
            return None
        return layout if isinstance(layout := method(self.ids[agent]), Layout) else None

    def positions(self) -> NDArray | None:
        if self._method("positions", 0) is None:
            return None
        each = [self._call("positions", index) for index in range(len(self.envs))]
        if not isinstance(each[0], Mapping):
            return None
        return np.array([[own.get(agent, NOWHERE) for agent in self.ids.values()] for own in each])

    def scripted_actions(self, env: int) -> Mapping[Any, Any] | None:
        """None also where a wrapper has changed the actions for which the script was written."""
        method, outer = self._method("scripted_actions", env), self.envs[env]
        inner = getattr(method, "__self__", outer)
        if method is None or not (inner is outer or self._same_actions(inner)):
            return None
        return method()

    def locate(self, agent: str, env: int) -> dict[str, NDArray] | None:
        return self._call("locate", env, self.ids[agent]) if self.layout(agent) else None

    def to_pixels(self, points: ArrayLike) -> NDArray | None:
        # The game's own code has never seen the NaN of an agent that it did not place.
        return self._call("to_pixels", 0, np.nan_to_num(points))

    def snapshot(self) -> dict[str, NDArray] | None:
        if not self._method("interventions", 0) or (self.batched and not self.batched.snapshot()):
            return None
        each = [self._call("snapshot", index) for index in range(len(self.envs))]
        return {name: np.stack([own[name] for own in each]) for name in each[0] or ()} or None

    def restore(self, snapshot: Mapping[str, NDArray]) -> list[Mapping[Any, Any]]:
        """Returns each environment's observations."""
        for index in range(len(self.envs)):
            self._call("restore", index, {name: x[index].copy() for name, x in snapshot.items()})
        return [self._observe(index) for index in range(len(self.envs))]

    def interventions(self, agent: str) -> Iterable[Intervention]:
        return self._call("interventions", 0, self.ids[agent]) or ()

    def stage(self, env: int, agents: Any, objects: Any) -> Mapping[Any, Any]:
        """Returns the environment's observations."""
        self._call("stage", env, agents, objects)
        return self._observe(env)

    def _observe(self, index: int) -> Mapping[Any, Any]:
        if not (self._method("restore", index) and self._method("observe", index)):
            raise UsageError("To be edited, the game needs `snapshot`, `restore` and `observe`.")
        return self._call("observe", index)

    def _attribute(self, name: str, index: int = 0) -> Any:
        return getattr(self.envs[index], name, getattr(self.cores[index], name, None))

    def _method(self, name: str, index: int) -> Callable[..., Any] | None:
        if (name, index) not in self._methods:
            found = self._attribute(name, index)
            self._methods[name, index] = found if callable(found) else None
        return self._methods[name, index]

    def _call(self, name: str, index: int, *arguments: Any) -> Any:
        method = self._method(name, index)
        return method(*arguments) if method else None

    def _same_spaces(self, inner: Any) -> bool:
        env = self.envs[0]
        return inner is env or (
            self._same_actions(inner)
            and all(
                env.observation_space(a) == inner.observation_space(a) for a in self.ids.values()
            )
        )

    def _same_actions(self, inner: Any) -> bool:
        return all(
            agent in inner.possible_agents
            and self.envs[0].action_space(agent) == inner.action_space(agent)
            for agent in self.ids.values()
        )
