"""Copies of a PettingZoo environment behind the batched interface."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray
from pettingzoo import ParallelEnv

from collectgame.adapters.infos import numbers_in
from collectgame.adapters.mpe_names import mpe_layout
from collectgame.adapters.self_description import SelfDescription
from collectgame.adapters.spaces import Bounds, Spaces, cast_box, usable_masks
from collectgame.batched import BatchedGame, Intervention, Mask, Outcome
from collectgame.forms import MASK, GameForms
from collectgame.layout import Layout
from collectgame.settings import UsageError


class AdaptedGame(BatchedGame):
    """Copies of one ParallelEnv, stepped one after another.

    Discrete actions count from 0 whatever their space's `start`, and Box actions are clipped to
    their bounds. Whoever is in `env.agents` acts, and the others observe zeros, but for the step
    that ends their episode. `max_cycles`, if set, is a limit on top of the environment's own.
    """

    independent_streams = stepped_singly = True

    def __init__(self, envs: Sequence[ParallelEnv], name: str, settings: Mapping[str, Any]) -> None:
        self.envs, self.name, self.settings = list(envs), name, dict(settings)
        self.num_envs, env = len(envs), envs[0]
        self._ids = list(getattr(env, "possible_agents", ()))
        if not self._ids:
            raise UsageError(f"{name} has no possible_agents. List in it all who may ever act.")
        self.agents = tuple(map(str, self._ids))
        self._slots = {agent: slot for slot, agent in enumerate(self._ids)}
        self._spaces = Spaces(
            name,
            dict(zip(self.agents, map(env.observation_space, self._ids), strict=True)),
            dict(zip(self.agents, map(env.action_space, self._ids), strict=True)),
        )
        self._forms = list(self._spaces.forms.values())
        self.observation_spaces = self._spaces.observations
        self.action_spaces = self._spaces.actions
        if isinstance(state_space := getattr(env, "state_space", None), Box):
            self.state_space = cast_box(state_space)
        self.render_fps = getattr(env, "metadata", {}).get("render_fps") or self.render_fps

        self._says = SelfDescription(self.envs, self._ids)
        self.sides, self.grid = self._says.sides, self._says.grid
        if core := self._says.batched:  # It is then scored as usual, and replayed in little room.
            self.measures, self.version = core.measures, core.version
            self.usual_length = core.usual_length or core.max_cycles
            if self._says.shows_same_values:
                self.observation_spaces = core.observation_spaces

        shape, self._bounds = self.action_shape[:2], Bounds(name, self.observation_spaces)
        self._observations = np.zeros((*shape, *self._bounds.shape), self._bounds.dtype)
        self._entries = self._observations.reshape(*shape, -1)
        self._legal = np.ones((*shape, self.action_format.mask_size), bool)
        self._alive = np.zeros(shape, bool)
        self._flagged: list[set[Any]] = [set() for _ in envs]
        self._steps = [0] * self.num_envs
        self._masked: bool | None = None

    def seed(self, seeds: NDArray[np.uint64]) -> None:
        self._streams = [np.random.default_rng(seed) for seed in seeds]

    def restart(self, which: Mask) -> None:
        for index in np.flatnonzero(which).tolist():
            # Every episode is seeded, since many environments forget their seed at each reset.
            seed = int(self._streams[index].integers(2**31))
            observations, infos = self._answer("reset", self.envs[index].reset(seed=seed), 2)
            if not (present := list(self.envs[index].agents)):
                raise UsageError(f"{self.name} has no `agents` after reset. List who acts first.")
            if self._masked is None:
                self._notice_masks(infos)
            self._flagged[index], self._steps[index] = set(), 0
            self._store(index, observations, infos, present, ())
        self._bounds.check(self._observations, self._alive & which[:, None])

    def observe(self) -> NDArray:
        return self._observations.copy()

    def alive(self) -> Mask:
        return self._alive.copy()

    def legal(self) -> Mask | None:
        if not self._masked:
            return None
        parts = dict(zip(self.agents, self.action_format.parts, strict=True))
        return usable_masks(self.name, parts, self._legal.copy(), self._alive)

    def play(self, actions: NDArray) -> Outcome:
        shape = self._alive.shape
        rewards, terminated, truncated = np.zeros(shape, np.float32), *np.zeros((2, *shape), bool)
        numbers: dict[str, NDArray] = defaultdict(lambda: np.full(shape, np.nan))
        for index, chosen in enumerate(self._decoded(actions)):
            if not chosen:
                continue
            acted, step = list(chosen), self.envs[index].step(chosen)
            observations, paid, ends, cuts, infos = self._answer("step", step, 5)
            for agent, reward in paid.items():
                if (slot := self._slots.get(agent)) is not None:
                    rewards[index, slot] = self._number(agent, reward)
            ended = self._mark(ends, terminated[index]) | self._mark(cuts, truncated[index])
            for slot in (self._slots[agent] for agent in ended.difference(acted, observations)):
                # It has no observation to bootstrap from.
                terminated[index, slot], truncated[index, slot] = True, False
            # Some games keep listing an agent that has ended. A flag that is lowered revives it.
            self._flagged[index] = self._flagged[index].difference(ends, cuts) | ended
            present = self._still_present(index, observations)
            self._steps[index] += 1
            if self.max_cycles is not None and self._steps[index] >= self.max_cycles:
                for slot in (self._slots[agent] for agent in present if agent in acted):
                    truncated[index, slot] = not terminated[index, slot]
                    ended.add(self._ids[slot])
                present = []
            for agent, info in infos.items():
                for name, value in numbers_in(info) if info and agent in self._slots else ():
                    numbers[name][index, self._slots[agent]] = value
            self._store(index, observations, infos, present, ended, acted)
        self._bounds.check(self._observations, self._alive)
        measures = {name: np.nan_to_num(numbers[name]) for name in self.measures}
        others = {name: values for name, values in numbers.items() if name not in measures}
        return Outcome(rewards, terminated, truncated, ~self._alive.any(1), measures, others)

    @cached_property
    def forms(self) -> GameForms:
        self._require_start()
        container = getattr(self.envs[0], "container", "dict")
        each = dict(zip(self.agents, self._forms, strict=True))
        return GameForms(agents=each, container=container)

    def state(self) -> NDArray:
        if self.state_space is None:
            return super().state()
        return np.array([env.state() for env in self.envs], np.float32)

    def frame(self, env: int = 0) -> NDArray[np.uint8]:
        drawn = getattr(self.envs[env], "render_mode", None) == "rgb_array"
        try:
            picture = self.envs[env].render() if drawn else None
        except Exception as error:  # Many games need a display, and each library fails in its way.
            raise UsageError(f"{self.name} could not draw itself: {error!r:.200}") from error
        if not isinstance(picture, np.ndarray):
            raise UsageError(f"{self.name} gives no picture. It needs render_mode='rgb_array'.")
        return picture.astype(np.uint8)

    def layout(self, agent: str) -> Layout:
        title = str(getattr(self.envs[0], "metadata", {}).get("name"))
        known = self._says.layout(agent) or mpe_layout(title, self._spaces, agent)
        return known or self._spaces.layout(agent)

    def scripted_actions(self) -> NDArray | None:
        actions = np.zeros(self.action_shape, float if self.action_format.counts is None else int)
        slots = actions.reshape(*self._alive.shape, -1)
        for index in np.flatnonzero(self._alive.any(1)).tolist():
            if (given := self._says.scripted_actions(index)) is None:
                return None
            for slot in np.flatnonzero(self._alive[index]).tolist():
                own = self._encoded(given, slot)
                slots[index, slot, : len(own)] = own
        return actions

    def positions(self) -> NDArray | None:
        return self._says.positions()

    def locate(self, agent: str, env: int = 0) -> dict[str, NDArray] | None:
        return self._says.locate(agent, env)

    def to_pixels(self, points: ArrayLike) -> NDArray | None:
        return self._says.to_pixels(points)

    def snapshot(self) -> dict[str, NDArray] | None:
        return self._says.snapshot()

    def restore(self, snapshot: Mapping[str, NDArray]) -> None:
        for index, observations in enumerate(self._says.restore(snapshot)):
            self._store(index, observations, {}, list(observations), ())

    def interventions(self, agent: str) -> Iterable[Intervention]:
        return self._says.interventions(agent)

    def stage(self, agents: Any = None, objects: Any = None, *, env: int = 0) -> None:
        observations = self._says.stage(env, agents, objects)
        self._store(env, observations, {}, list(observations), ())

    def summarize(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        core = self._says.batched
        return core.summarize(totals) if core else super().summarize(totals)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _completed(self, outcome: Outcome) -> Outcome:
        return outcome

    def _mark(self, flags: Mapping[Any, Any], marks: Mask) -> set[Any]:
        """The agents whose `flags` are raised. They are also set in `marks`, `[agent]`."""
        raised = {agent for agent, flag in flags.items() if flag and agent in self._slots}
        for agent in raised:
            marks[self._slots[agent]] = True
        return raised

    def _still_present(self, index: int, observations: Mapping[Any, Any]) -> list[Any]:
        """Who acts next. One that has ended does too, while it is observed and others play on."""
        flagged = self._flagged[index]
        present = [a for a in self.envs[index].agents if a not in flagged or a in observations]
        flagged.intersection_update(present)
        return [] if len(flagged) == len(present) else present

    def _decoded(self, actions: NDArray) -> list[dict[Any, Any]]:
        """For each environment, the actions of those who act, as members of their own spaces."""
        columns = []
        for slot, (forms, space) in enumerate(
            zip(self._forms, self.action_format.spaces, strict=True)
        ):
            own = actions[:, slot]
            if forms.start is not None:
                columns.append((own.reshape(len(own), -1)[:, 0] + forms.start).tolist())
                continue
            if isinstance(space, Box):
                own = own[:, : space.low.size].clip(space.low.ravel(), space.high.ravel())
            columns.append(list(map(forms.decode, own)))
        return [
            {agent: x for agent, x, acts in zip(self._ids, row, alive, strict=True) if acts}
            for row, alive in zip(zip(*columns, strict=True), self._alive.tolist(), strict=True)
        ]

    def _encoded(self, actions: Mapping[Any, Any], slot: int) -> NDArray:
        """The reverse of `_decoded`, for one agent of one environment: `[entry]`."""
        agent, parts = self._ids[slot], []
        try:
            for leaf in self._forms[slot].action:
                own = np.reshape(leaf.find(actions[agent]), leaf.size)
                whole = own.astype(np.int64 if leaf.counts else float, casting="same_kind")
                parts.append(whole - (leaf.starts or 0))
        except (KeyError, IndexError, TypeError, ValueError):
            raise UsageError(
                f"`scripted_actions` of {self.name} gave {actions!r:.80}. Give a dict by agent, "
                f"with an action for {agent} from {self.envs[0].action_space(agent)!s:.200}."
            ) from None
        return np.concatenate(parts)

    def _store(
        self,
        index: int,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any],
        present: Sequence[Any],
        ended: Iterable[Any],
        acted: Sequence[Any] = (),
    ) -> None:
        """An agent that has `ended` without a last observation keeps the one before."""
        entries, alive = self._entries[index], self._alive[index]
        observers = dict.fromkeys([*present, *(a for a in ended if a in observations)])
        if len(observers) < len(self._ids):
            kept = [self._slots[agent] for agent in ended if agent in acted]
            entries[[slot not in kept for slot in range(len(entries))]] = 0
        alive[:] = False
        for agent in observers:
            if (slot := self._slots.get(agent)) is None:
                raise UsageError(f"{agent!r} acts in {self.name}, but is not in possible_agents.")
            forms, given = self._forms[slot], observations.get(agent)
            if given is None:
                raise UsageError(f"{self.name} gave no observation for {agent}, who is to act.")
            try:
                seen, legal = forms.encode(given), forms.legal(given, infos.get(agent))
            except UsageError as error:
                raise UsageError(f"The observation of {agent} in {self.name} {error}") from None
            if entries.itemsize == 1 and seen.dtype != entries.dtype:
                seen = self._bounds.cast(seen, slot)
            entries[slot, : seen.size] = seen.ravel()
            if self._masked:
                self._legal[index, slot] = True
            if legal is not None:
                self._store_mask(index, slot, legal)
        alive[[self._slots[agent] for agent in present]] = True

    def _store_mask(self, index: int, slot: int, legal: NDArray) -> None:
        if not self._masked:
            raise UsageError(
                f"{self.name} gives {self.agents[slot]} an action_mask after a step, but gave none "
                "at the first reset. Put it in the infos of `reset` too."
            )
        self._legal[index, slot, : len(legal)] = legal

    def _notice_masks(self, infos: Mapping[Any, Any]) -> None:
        if any(isinstance(info, Mapping) and info.get(MASK) is not None for info in infos.values()):
            self._forms = [f.model_copy(update={"mask": f.mask or "info"}) for f in self._forms]
        self._masked = any(forms.mask for forms in self._forms)

    def _answer(self, method: str, answer: Any, length: int) -> Sequence[Mapping[Any, Any]]:
        parts: Any = (
            [{} if x is None else x for x in answer] if isinstance(answer, tuple | list) else []
        )
        if len(parts) != length or not all(isinstance(x, dict | Mapping) for x in parts):
            raise UsageError(
                f"`{method}` of {self.name} must return {length} dicts by agent, as PettingZoo's "
                "parallel API has it."
            )
        return parts

    def _number(self, agent: Any, reward: Any) -> float:
        if isinstance(reward, float | int):
            return reward
        try:
            return float(np.asarray(reward).item())
        except (TypeError, ValueError):
            raise UsageError(
                f"The reward of {agent} in {self.name} is {reward!r:.80}. Give one number."
            ) from None
