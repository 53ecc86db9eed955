"""A Gymnasium `VectorEnv` as a batched game of one agent."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from collectgame.adapters.from_gymnasium import AGENT
from collectgame.adapters.infos import is_reportable
from collectgame.adapters.spaces import Bounds, Spaces, about, usable_masks
from collectgame.batched import BatchedGame, Mask, Outcome
from collectgame.forms import MASK, GameForms
from collectgame.layout import Layout
from collectgame.settings import UsageError


class VectorGame(BatchedGame):
    """It follows the environment's own way of starting new episodes.

    In Gymnasium's usual mode that takes a step, whose action is ignored. The agent is not alive for
    it, so nothing is learned from it. `max_cycles`, if set, is a limit on top of the environment's.
    """

    agents = (AGENT,)

    def __init__(self, env: VectorEnv, name: str, settings: Mapping[str, Any]) -> None:
        self.env, self.name, self.settings = env, name, dict(settings)
        self.num_envs = env.num_envs
        if "autoreset_mode" not in env.metadata:
            raise UsageError(
                f"{name} does not say how it starts new episodes. Set metadata['autoreset_mode'] "
                "to one of gymnasium.vector.AutoresetMode."
            )
        self._mode = AutoresetMode(env.metadata["autoreset_mode"])
        self._spaces = Spaces(
            name, {AGENT: env.single_observation_space}, {AGENT: env.single_action_space}
        )
        self.observation_spaces = self._spaces.observations
        self.action_spaces = self._spaces.actions
        self._forms, self._bounds = self._spaces.forms[AGENT], Bounds(name, self.observation_spaces)
        self._resetting = np.zeros(self.num_envs, bool)
        self._seed: int | None = None

    def start(self, seeds: NDArray[np.uint64] | None) -> None:
        super().start(seeds)
        self._seed = int(self.rng.integers(2**31 - self.num_envs))
        self._over = np.zeros(self.num_envs, bool)
        self._ended_itself = np.zeros(self.num_envs, bool)

    def restart(self, which: Mask) -> None:
        self._over, self._cycles = self._over & ~which, self._cycles * ~which
        if self._seed is not None:
            seen, info = self.env.reset(seed=self._seed)
            self._seed, self._resetting = None, np.zeros(self.num_envs, bool)
            if MASK in info and not self._forms.mask:
                self._forms = self._forms.model_copy(update={"mask": "info"})
            self._observations, self._legal = self._read(seen, info, (self.num_envs,))
            return
        automatic = which & self._ended_itself & (self._mode is not AutoresetMode.DISABLED)
        self._ended_itself = self._ended_itself & ~which
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = self._resetting & ~which | automatic
        elif automatic.any():
            self._show(automatic, *self._following)
        if (by_hand := which & ~automatic).any():
            self._reset(by_hand)

    def observe(self) -> NDArray:
        return self._observations.copy()

    def alive(self) -> Mask:
        return ~self._resetting[:, None]

    def legal(self) -> Mask | None:
        if not self._forms.mask:
            return None
        acting = self.alive() & ~self._over[:, None]
        return usable_masks(self.name, {AGENT: self._forms.counts}, self._legal.copy(), acting)

    def play(self, actions: NDArray) -> Outcome:
        own, space = actions[:, 0], self.action_spaces[AGENT]
        if isinstance(space, Box):
            own = own.clip(space.low.ravel(), space.high.ravel())
        batch = (self.num_envs,)
        seen, rewards, terminated, truncated, info = self.env.step(self._forms.decode(own, batch))
        finished = np.asarray(terminated, bool) | np.asarray(truncated, bool)
        self._observations, self._legal = self._read(seen, info, batch)
        infos = _numbers(info, batch)
        if self._mode is AutoresetMode.SAME_STEP and finished.any():
            self._following = self._observations.copy(), self._legal.copy()
            self._take_last(info, finished, infos)
        skipped, self._resetting = self._resetting, np.zeros(self.num_envs, bool)
        self._ended_itself, self._cycles = finished, self._cycles + (~skipped).astype(np.int64)
        cut = ~finished & (self._cycles >= (self.max_cycles or np.inf))
        truncated = np.asarray(truncated, bool) | cut
        return Outcome(rewards, terminated, truncated, finished | cut, {}, infos, skipped)

    @cached_property
    def forms(self) -> GameForms:
        self._require_start()
        return GameForms(agents={AGENT: self._forms}, container="single")

    def layout(self, agent: str) -> Layout:
        return self._spaces.layout(agent)

    def frame(self, env: int = 0) -> NDArray[np.uint8]:
        pictures: Any = self.env.render() if self.env.render_mode == "rgb_array" else None
        if not pictures:
            raise UsageError(f"{self.name} gives no picture. It needs render_mode='rgb_array'.")
        return np.asarray(pictures[env], np.uint8)

    def close(self) -> None:
        self.env.close()

    def _completed(self, outcome: Outcome) -> Outcome:
        self._over = outcome.finished
        return self._in_shape(outcome)

    def _reset(self, which: Mask) -> None:
        # Any other environment may ignore the mask, and end the episodes that are still going.
        obeys = isinstance(self.env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        if not (obeys or which.all() or self._mode is AutoresetMode.DISABLED):
            raise UsageError(
                f"{self.name} cannot start some episodes anew before their end. Leave max_cycles "
                "unset, and limit the episodes in the environment itself."
            )
        seen, info = self.env.reset(options={"reset_mask": np.array(which)})
        self._show(which, *self._read(seen, info, (self.num_envs,)))

    def _show(self, which: Mask, observations: NDArray, legal: NDArray) -> None:
        self._observations[which], self._legal[which] = observations[which], legal[which]

    def _read(self, seen: Any, info: Any, batch: tuple[int, ...]) -> tuple[NDArray, NDArray]:
        """Observations and masks, each `[env, agent, ...]`."""
        with about(f"The observation of {AGENT} in {self.name}"):
            values, legal = self._forms.encode(seen, batch), self._forms.legal(seen, info, batch)
        count = batch[0] if batch else 1
        observations = self._bounds.cast(values.reshape(count, 1, *self._forms.shape))
        self._bounds.check(observations, np.ones((count, 1), bool))
        if legal is None:
            return observations, np.ones((count, 1, sum(self._forms.counts)), bool)
        if not self._forms.mask:
            raise UsageError(f"{self.name} must give its action_mask from `reset` on.")
        return observations, legal.reshape(count, 1, -1)

    def _take_last(self, info: Any, finished: Mask, infos: dict[str, NDArray]) -> None:
        """Where new episodes have already begun, go back to how the old ones ended."""
        if "final_obs" not in info:
            raise UsageError(f"{self.name} resets in the same step, so its info needs 'final_obs'.")
        last = info.get("final_info", {})
        for env in np.flatnonzero(finished).tolist():
            masks = {MASK: last[MASK][env]} if MASK in last else {}
            (self._observations[env],), (self._legal[env],) = self._read(
                info["final_obs"][env], masks, ()
            )
        ending, nothing = _numbers(last, finished.shape), np.full(finished.shape, np.nan)
        for name in infos | ending:
            infos[name] = np.where(finished, ending.get(name, nothing), infos.get(name, nothing))


def _numbers(info: Mapping[str, Any], batch: tuple[int, ...]) -> dict[str, NDArray]:
    return {
        name: np.where(info.get(f"_{name}", True), values, np.nan)
        for name, values in info.items()
        if is_reportable(name)
        and isinstance(values, np.ndarray)
        and (values.shape, values.dtype.kind in "biuf") == (batch, True)
    }
