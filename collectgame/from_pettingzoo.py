"""Other people's environments behind the batched interface."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from pettingzoo import ParallelEnv

from collectgame.batched import BatchedGame, Mask, Outcome
from collectgame.layout import Layout
from collectgame.padding import common_shape, own_part
from collectgame.settings import UsageError
from collectgame.to_pettingzoo import ParallelGame, cast_box


class AdaptedGame(BatchedGame):
    """Copies of one ParallelEnv, stepped one after another.

    Observations must be Boxes, and actions all Discrete or all Boxes. Discrete actions count from
    0 whatever their space's `start`; Box actions are clipped to their bounds. An agent's flags are
    raised only on the step that ends its episode, and after that step it observes zeros.
    `max_cycles`, if set, is a limit on top of the environment's own.
    """

    def __init__(self, envs: Sequence[ParallelEnv], name: str, settings: Mapping[str, Any]) -> None:
        self.envs, self.name, self.settings = list(envs), name, dict(settings)
        self.num_envs = len(envs)
        env = envs[0]
        self._ids = list(getattr(env, "possible_agents", ()))
        if not self._ids:
            raise UsageError(f"{name} has no possible_agents. List in it all who may ever act.")
        self.agents = tuple(map(str, self._ids))
        seen = dict(zip(self.agents, map(env.observation_space, self._ids), strict=True))
        self._given_actions = dict(zip(self.agents, map(env.action_space, self._ids), strict=True))
        _check_spaces(name, seen, self._given_actions)

        dtype = np.result_type(*(space.dtype for space in seen.values()))
        dtype = dtype if dtype in (np.int8, np.uint8) else np.dtype(np.float32)
        self.observation_spaces = {agent: cast_box(space, dtype) for agent, space in seen.items()}
        self.action_spaces = {
            agent: Discrete(int(space.n)) if isinstance(space, Discrete) else space
            for agent, space in self._given_actions.items()
        }
        if isinstance(state_space := getattr(env, "state_space", None), Box):
            self.state_space = cast_box(state_space)
        self.render_fps = getattr(env, "metadata", {}).get("render_fps") or self.render_fps
        # A factory may only preset one of our games, which should then be scored as usual.
        self._own = env.game if isinstance(env, ParallelGame) else None
        if self._own:
            self.measures, self.version = self._own.measures, self._own.version

        shape = (self.num_envs, len(self.agents))
        slot = common_shape(space.shape for space in seen.values())
        self._observations = np.zeros((*shape, *slot), dtype)
        self._alive = np.zeros(shape, bool)
        self._ended = np.zeros(shape, bool)
        self._steps = np.zeros(self.num_envs, np.int64)

    def restart(self, which: Mask) -> None:
        for index in np.flatnonzero(which).tolist():
            # Every episode is seeded, since many environments forget their seed at each reset.
            seed = int(self._streams[index].integers(2**31))
            observations, _ = self.envs[index].reset(seed=seed)
            self._alive[index] = self._present(index)
            self._store(index, observations, self._alive[index])
        self._ended[which], self._steps[which] = False, 0

    def observe(self) -> NDArray:
        return self._observations.copy()

    def alive(self) -> Mask:
        return self._alive.copy()

    def state(self) -> NDArray:
        if self.state_space is None:
            return super().state()
        return np.array([env.state() for env in self.envs], np.float32)

    def frame(self, env: int = 0) -> NDArray[np.uint8]:
        drawn = getattr(self.envs[env], "render_mode", None) == "rgb_array"
        if not drawn or not isinstance(picture := self.envs[env].render(), np.ndarray):
            raise UsageError(f"{self.name} gives no picture. It needs render_mode='rgb_array'.")
        return picture.astype(np.uint8)

    @property
    def teams(self) -> tuple[int, ...]:
        return self._own.teams if self._own else super().teams

    def positions(self) -> NDArray | None:
        if self._own is None or self._own.positions() is None:
            return None
        return np.concatenate([env.game.positions() for env in self.envs])

    def layout(self, agent: str) -> Layout:
        return self._own.layout(agent) if self._own else super().layout(agent)

    def summarize(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        return self._own.summarize(totals) if self._own else super().summarize(totals)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _seed(self, seeds: NDArray[np.uint64]) -> None:
        self._streams = [np.random.default_rng(seed) for seed in seeds]

    def _advance(self, actions: NDArray) -> Outcome:
        acted = self.alive()
        rewards = np.zeros(acted.shape, np.float32)
        terminated, truncated = np.zeros_like(acted), np.zeros_like(acted)
        measures = {name: np.zeros(acted.shape) for name in self.measures}
        for index in np.flatnonzero(acted.any(axis=1)).tolist():
            acting = [(slot, self._ids[slot]) for slot in np.flatnonzero(acted[index]).tolist()]
            observations, paid, ends, cuts, infos = self.envs[index].step(
                {agent: self._translate(slot, actions[index, slot]) for slot, agent in acting}
            )
            present = self._present(index)
            for slot, agent in acting:
                rewards[index, slot] = paid.get(agent, 0)
                truncated[index, slot] = cut = cuts.get(agent, False)
                # An agent that leaves without a flag has no future to bootstrap from.
                terminated[index, slot] = ends.get(agent, False) or not (cut or present[slot])
                for name, values in measures.items():
                    values[index, slot] = infos[agent][name]
            self._steps[index] += 1
            if self.max_cycles is not None and self._steps[index] >= self.max_cycles:
                truncated[index] |= acted[index] & ~terminated[index]
                present[:] = False
            self._ended[index] |= terminated[index] | truncated[index]
            self._alive[index] = present & ~self._ended[index]
            last_look = acted[index] & [agent in observations for agent in self._ids]
            self._store(index, observations, self._alive[index] | last_look)
        finished = self._alive.sum(axis=1) == 0
        return Outcome(rewards, terminated, truncated, finished, measures)

    def _present(self, index: int) -> Mask:
        agents = set(self.envs[index].agents)
        return np.array([agent in agents for agent in self._ids])

    def _translate(self, slot: int, action: NDArray) -> Any:
        """One agent's slot of the batch, as a member of its own action space."""
        space = self._given_actions[self.agents[slot]]
        if isinstance(space, Discrete):
            return int(action + space.start)
        own = action[: space.low.size].reshape(space.shape).clip(space.low, space.high)
        return np.asarray(own if space.dtype.kind == "f" else own.round(), space.dtype)

    def _store(self, index: int, observations: Mapping[Any, Any], observers: Mask) -> None:
        self._observations[index] = 0
        for slot in np.flatnonzero(observers).tolist():
            agent, given = self.agents[slot], observations.get(self._ids[slot])
            shape = self.observation_spaces[agent].shape
            if given is None or np.shape(given) != shape:
                found = "no observation" if given is None else f"shape {np.shape(given)}"
                raise UsageError(
                    f"{self.name} gave {found} for {agent}, whose observation_space has shape "
                    f"{shape}. Make the two agree."
                )
            own_part(self._observations[index : index + 1, slot], shape)[0] = given


def _check_spaces(name: str, observations: Mapping[str, Any], actions: Mapping[str, Any]) -> None:
    for agent, space in observations.items():
        if not isinstance(space, Box):
            raise UsageError(
                f"{agent} of {name} observes {space!s:.200}. Wrap the environment so that each "
                "observation is one Box, for instance with gymnasium.spaces.flatten."
            )
    for agent, space in actions.items():
        if not isinstance(space, Discrete | Box):
            raise UsageError(
                f"{agent} of {name} acts in {space!s:.200}. Wrap the environment so that each "
                "action space is Discrete or a Box."
            )
    kinds = {isinstance(space, Box): f"{agent} acts in {space}" for agent, space in actions.items()}
    if len(kinds) > 1:
        raise UsageError(
            f"In {name}, {kinds[False]} but {kinds[True]}. Make all the action spaces Discrete, "
            "or all Boxes."
        )
