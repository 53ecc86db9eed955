"""The actions of a batch of games as one array: its shape, what it may hold, and random ones."""

from collections.abc import Mapping

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.typing import ArrayLike, NDArray

from collectgame.settings import UsageError

ActionSpace = Discrete | MultiDiscrete | Box


def choice_counts(space: ActionSpace) -> tuple[int, ...]:
    """The number of choices in each part of an action. A Box has no parts."""
    if isinstance(space, Box):
        return ()
    return (int(space.n),) if isinstance(space, Discrete) else tuple(space.nvec.ravel().tolist())


class ActionFormat:
    def __init__(self, num_envs: int, spaces: Mapping[str, ActionSpace]) -> None:
        self.agents, self.spaces = list(spaces), list(spaces.values())
        self.parts = [choice_counts(space) for space in self.spaces]
        self.mask_size = max(map(sum, self.parts))
        """The length of each agent's slot in an array of legal actions."""
        sizes = [int(np.prod(s.shape or ())) for s in self.spaces if not isinstance(s, Discrete)]
        self.shape = (num_envs, len(spaces), *([max(sizes)] if sizes else []))
        self.counts: NDArray | None = None
        if self.mask_size:
            padded = [own + (1,) * (max(sizes, default=1) - len(own)) for own in self.parts]
            self.counts = np.array(padded, np.uint64).reshape(self.shape[1:])

    def checked(self, given: ArrayLike) -> NDArray:
        """Kernels index by action without checking bounds, so nothing unchecked may reach them."""
        actions, counts = np.asarray(given), self.counts
        if actions.shape != self.shape:
            raise UsageError(
                f"The actions have shape {actions.shape}. Give one for every environment and "
                f"agent: shape {self.shape}."
            )
        if actions.dtype.kind not in ("iuf" if counts is None else "iu"):
            wanted = "numbers" if counts is None else "integers"
            raise UsageError(
                f"The actions are {actions.dtype}, such as {actions.item(0)!r}. Give {wanted}."
            )
        checked = np.ascontiguousarray(actions, np.float64 if counts is None else np.int64)
        # Read as unsigned, a negative action is a huge one.
        illegal = ~np.isfinite(checked) if counts is None else checked.view(np.uint64) >= counts
        if np.count_nonzero(illegal):
            env, agent = np.argwhere(illegal)[0][:2]
            wanted = "finite numbers" if counts is None else f"0 to {counts[agent] - 1}"
            raise UsageError(
                f"Action {actions[env, agent]} of {self.agents[agent]} is not allowed. "
                f"Use {wanted}."
            )
        return checked

    def check_legal(self, actions: NDArray, legal: NDArray, alive: NDArray) -> None:
        """Refuse `checked` actions that the masks `legal`, `[env, agent, choice]`, forbid."""
        slots = actions.reshape(*self.shape[:2], -1)
        for agent, parts in enumerate(self.parts):
            choices = slots[:, agent, : len(parts)] + np.cumsum([0, *parts[:-1]])
            allowed = np.take_along_axis(legal[:, agent], choices, 1).all(1)
            for env in np.flatnonzero(alive[:, agent] & ~allowed)[:1]:
                raise UsageError(
                    f"The mask of {self.agents[agent]} forbids its action {actions[env, agent]}."
                )

    def random(self, rng: np.random.Generator, legal: NDArray | None) -> NDArray:
        """Uniform among the `legal` ones. An entry without bounds is drawn from a range of 2."""
        actions = np.zeros(self.shape, float if self.counts is None else np.int64)
        slots = actions.reshape(*self.shape[:2], -1)
        for agent, (space, parts) in enumerate(zip(self.spaces, self.parts, strict=True)):
            if isinstance(space, Box):
                low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
                low = np.where(np.isfinite(low), low, np.minimum(high - 2, -1))
                high = np.where(np.isfinite(high), high, low + 2)
                slots[:, agent, : len(low)] = rng.uniform(low, high, (len(slots), len(low)))
                continue
            scores = rng.random((len(slots), sum(parts)))
            scores += 0 if legal is None else legal[:, agent, : sum(parts)]
            for part, own in enumerate(np.split(scores, np.cumsum(parts)[:-1], 1)):
                slots[:, agent, part] = own.argmax(1)
        return actions
