"""From a game's own spaces to those of a batch, and holding its values to what it declared."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space
from numpy.typing import NDArray

from collectgame.actions import ActionSpace
from collectgame.forms import Forms, leaves, observed_leaves
from collectgame.layout import Entity, Layout
from collectgame.padding import common_shape, own_part
from collectgame.settings import UsageError

_BYTES = (np.dtype(np.int8), np.dtype(np.uint8))


class SpaceWarning(UserWarning):
    """A game has left the bounds that it declared, in a way that changes no result."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """The errors of `collectgame.forms` are sentences that lack their subject."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{subject} {error}") from None


class Spaces:
    """The spaces of all agents, as the game declares them and as a batch holds them."""

    def __init__(
        self, game: str, observations: Mapping[str, Space], actions: Mapping[str, Space]
    ) -> None:
        self.forms: dict[str, Forms] = {}
        for agent, space in observations.items():
            with about(f"{agent} of {game}"):
                self.forms[agent] = Forms.of(space, actions[agent])
        kinds = {bool(f.counts): f"{a} acts in {actions[a]!s:.99}" for a, f in self.forms.items()}
        if len(kinds) > 1:
            raise UsageError(
                f"In {game}, {kinds[True]} but {kinds[False]}. Make all the action spaces "
                "discrete, or all Boxes."
            )
        boxes = {a: _observed_box(observations[a], f) for a, f in self.forms.items()}
        self.observations = in_one_type(boxes)
        single = all(len(forms.counts) == 1 for forms in self.forms.values())
        self.actions = {a: _action_space(actions[a], f, single) for a, f in self.forms.items()}

    def layout(self, agent: str) -> Layout:
        """Each leaf of a nested observation is an entity of its own."""
        parts, entities, entries = self.forms[agent].observation, [], list[str]()
        for leaf in parts if len(parts) > 1 else ():
            name, start = ".".join(map(str, leaf.path)), len(entries)
            entities.append(Entity(name=name, kind=name, start=start, stop=start + leaf.width))
            entries += [f"{name}.{i}" for i in range(leaf.width)] if leaf.width > 1 else [name]
        return Layout(entities=tuple(entities), entries=tuple(entries))


def in_one_type(spaces: Mapping[str, Box]) -> dict[str, Box]:
    """Bytes stay bytes, which replay keeps in far less room. All else becomes float32."""
    dtype = np.result_type(*(space.dtype for space in spaces.values()))
    dtype = dtype if dtype in _BYTES else np.dtype(np.int8 if dtype.kind == "b" else np.float32)
    return {a: box if box.dtype == dtype else cast_box(box, dtype) for a, box in spaces.items()}


def cast_box(space: Box, dtype: Any = np.float32) -> Box:
    """The same bounds in another type."""
    with np.errstate(over="ignore"):  # Bounds beyond float32 become infinite, as they should.
        return Box(space.low.astype(dtype), space.high.astype(dtype), dtype=dtype)


class Bounds:
    """Checks observations against their spaces.

    Bytes must keep to their bounds, since replay stores them by those. Nothing here reads the
    bounds of real numbers, and many games exceed theirs, so that is only pointed out, once.
    """

    def __init__(self, game: str, spaces: Mapping[str, Box]) -> None:
        self.game, self.agents = game, list(spaces)
        self.shape = common_shape(space.shape for space in spaces.values())
        self.dtype: Any = np.dtype(next(iter(spaces.values())).dtype)
        self.low, self.high = np.zeros((2, len(spaces), *self.shape), self.dtype)
        for index, space in enumerate(spaces.values()):
            own_part(self.low[index : index + 1], space.shape)[0] = space.low
            own_part(self.high[index : index + 1], space.shape)[0] = space.high
        limits_of: Any = np.finfo if self.dtype.kind == "f" else np.iinfo
        limits = limits_of(self.dtype)
        self.watching = any(
            (space.low > limits.min).any() or (space.high < limits.max).any()
            for space in spaces.values()
        )

    def cast(self, values: NDArray, agent: int | None = None) -> NDArray:
        """A copy of `[env, agent, ...]`, or of one `agent`'s observation, in the spaces' type."""
        with np.errstate(invalid="ignore", over="ignore"):
            cast = values.astype(self.dtype)
        if self.dtype in _BYTES and values.dtype != self.dtype and (lost := cast != values).any():
            index = tuple(np.argwhere(lost)[0])
            raise UsageError(
                f"{self._found(index[1] if agent is None else agent, values[index])}, which its "
                f"observation_space of {self.dtype} cannot hold. Make the two agree."
            )
        return cast

    def check(self, observations: NDArray, observers: NDArray) -> None:
        """`[env, agent, ...]`, of which only those of `observers`, `[env, agent]`, count."""
        if not self.watching:
            return
        outside = (observations < self.low) | (observations > self.high)
        if not outside.any():
            return
        outside[~observers] = False
        for env, agent, *entry in np.argwhere(outside)[:1].tolist():
            low, high = self.low[agent, *entry], self.high[agent, *entry]
            problem = (
                f"{self._found(agent, observations[env, agent, *entry])} at {entry}, where its "
                f"observation_space goes from {low:g} to {high:g}. Make the two agree."
            )
            if self.dtype in _BYTES:
                raise UsageError(problem)
            warnings.warn(problem, SpaceWarning, stacklevel=1)
            self.watching = False

    def _found(self, agent: int, value: Any) -> str:
        return f"The observation of {self.agents[agent]} in {self.game} holds {value:g}"


def usable_masks(
    game: str, parts: Mapping[str, tuple[int, ...]], legal: NDArray, alive: NDArray
) -> NDArray:
    """`legal`, `[env, agent, action]`, with everything allowed to an idle agent that has none."""
    for index, (agent, counts) in enumerate(parts.items()):
        for own in np.split(legal[:, index], np.cumsum(counts), 1)[:-1]:
            if ((stuck := ~own.any(1)) & alive[:, index]).any():
                raise UsageError(
                    f"{agent} of {game} is to act, but its action_mask allows nothing. Allow an "
                    "action that does nothing, or leave it out of `agents` for that step. For a "
                    "turn-based game, name the AECEnv itself."
                )
            own[stuck] = True
    return legal


def _observed_box(space: Space, forms: Forms) -> Box:
    boxes = [
        inner if leaf.kind == "box" else Box(0, 1, (leaf.width,), np.int8)
        for (_, inner), leaf in zip(observed_leaves(space), forms.observation, strict=True)
    ]
    return _joined(boxes, forms.shape)


def _action_space(space: Space, forms: Forms, single: bool) -> ActionSpace:
    if forms.counts:
        return Discrete(forms.counts[0]) if single else MultiDiscrete([*forms.counts])
    boxes = [inner for _, inner in leaves(space)]
    return _joined(boxes, (sum(math.prod(box.shape) for box in boxes),)) if boxes[1:] else boxes[0]


def _joined(boxes: list[Box], shape: tuple[int, ...]) -> Box:
    if len(boxes) == 1 and boxes[0].shape == shape:
        return boxes[0]
    low = np.concatenate([box.low.ravel() for box in boxes]).reshape(shape)
    high = np.concatenate([box.high.ravel() for box in boxes]).reshape(shape)
    return Box(low, high, dtype=low.dtype.type)
