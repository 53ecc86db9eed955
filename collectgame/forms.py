"""Observations and actions as a game gives and takes them, to and from the arrays of a batch.

Nested spaces are described by their leaves, in JSON values, so a saved team can translate without
the game.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from collectgame.actions import choice_counts
from collectgame.settings import Settings, UsageError

MASK = "action_mask"
Path = tuple[str | int, ...]


class Leaf(Settings):
    """One space that holds no others."""

    path: Path
    """The keys and indices that lead to it."""
    kind: Literal["box", "discrete", "binary"]
    shape: tuple[int, ...]
    dtype: str
    counts: tuple[int, ...] = ()
    """Of choices, for each entry that is not a Box's."""
    starts: tuple[int, ...] = ()

    @classmethod
    def of(cls, path: Path, space: spaces.Space) -> Self:
        about: dict[str, Any] = {"path": path, "shape": space.shape, "dtype": str(space.dtype)}
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            starts = tuple(np.ravel(space.start).tolist())
            return cls(kind="discrete", counts=choice_counts(space), starts=starts, **about)
        if isinstance(space, spaces.MultiBinary):
            size = math.prod(space.shape)
            return cls(kind="binary", counts=(2,) * size, starts=(0,) * size, **about)
        return cls(kind="box", **about)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        """Its entries in an observation, where each discrete value is one-hot."""
        return sum(self.counts) if self.kind == "discrete" else self.size

    def find(self, whole: Any) -> Any:
        for key in self.path:
            whole = whole[key]
        return whole

    def mask(self, given: Any, batch: tuple[int, ...]) -> NDArray:
        """`[*batch, choice]`. As in Gymnasium, a bit's mask is the value it must have, or 2."""
        flat = _flat(given, batch)
        if self.kind == "binary" and flat.shape[-1] == self.size:
            return np.stack([flat != 1, flat != 0], -1).reshape(*batch, -1)
        return flat

    def read(self, whole: Any, batch: tuple[int, ...]) -> NDArray:
        """Its value in the observation `whole`, `[*batch, *shape]`."""
        try:
            value = np.asarray(whole := self.find(whole))
        except (KeyError, IndexError, TypeError, ValueError):
            raise UsageError(f"has no array{self._at}, unlike its observation_space.") from None
        if value.dtype.kind not in "biuf":
            raise UsageError(f"holds {whole!r:.60}{self._at}, where its space has numbers.")
        if value.shape != batch + self.shape:
            raise UsageError(
                f"has shape {value.shape[len(batch) :]}{self._at}, but its observation_space has "
                f"shape {self.shape}. Make the two agree."
            )
        return value

    def encode(self, value: NDArray, batch: tuple[int, ...]) -> NDArray:
        """`[*batch, width]`"""
        flat = value.reshape(*batch, self.size)
        if self.kind == "box":
            return flat
        index = flat - np.array(self.starts)
        if (wrong := ~((index >= 0) & (index < self.counts) & (index % 1 == 0))).any():
            raise UsageError(
                f"holds {flat[wrong][0]}{self._at}, which is outside its observation_space. "
                "Make the two agree."
            )
        if self.kind == "binary":
            return flat
        hot = np.zeros((*batch, self.width), np.int8)
        offsets = np.cumsum(self.counts) - self.counts
        np.put_along_axis(hot, index.astype(np.int64) + offsets, 1, -1)
        return hot

    @property
    def _at(self) -> str:
        return f" at {''.join(f'[{key!r}]' for key in self.path)}" if self.path else ""


def leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, spaces.Dict) and all(isinstance(key, str) for key in space):
        for key, inner in space.items():
            yield from leaves(inner, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, inner in enumerate(space):
            yield from leaves(inner, (*path, index))
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        yield path, space
    else:
        raise UsageError(
            f"has the space {space!s:.200}. Use Box, Discrete, MultiDiscrete or MultiBinary, alone "
            "or within Tuples and Dicts whose keys are text."
        )


def observed_leaves(space: spaces.Space) -> list[tuple[Path, Any]]:
    """All but the action mask, unless there is nothing else to see."""
    every = list(leaves(space))
    return [leaf for leaf in every if leaf[0][:1] != (MASK,)] or every


class Forms(Settings):
    """Of one agent."""

    observation: tuple[Leaf, ...]
    action: tuple[Leaf, ...]
    mask: Literal["observation", "info"] | None = None
    """Where "action_mask" is found."""

    @classmethod
    def of(cls, observation: spaces.Space, action: spaces.Space) -> Self:
        holds_mask = isinstance(observation, spaces.Dict) and MASK in observation.spaces
        forms = cls(
            observation=tuple(Leaf.of(*leaf) for leaf in observed_leaves(observation)),
            action=tuple(Leaf.of(*leaf) for leaf in leaves(action)),
            mask="observation" if holds_mask else None,
        )
        if not (forms.observation and forms.action):
            raise UsageError("has an empty space. Give it something to see and to do.")
        if len({leaf.kind == "box" for leaf in forms.action}) > 1:
            raise UsageError(f"acts in {action!s:.200}. Make all its parts discrete, or all Boxes.")
        return forms

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Of the observation as an array. One leaf keeps its shape, and several are flattened."""
        first, *others = self.observation
        if others or first.kind == "discrete":
            return (sum(leaf.width for leaf in self.observation),)
        return first.shape

    @cached_property
    def counts(self) -> tuple[int, ...]:
        return tuple(count for leaf in self.action for count in leaf.counts)

    @cached_property
    def start(self) -> int | None:
        """The first action, if the action is a plain Discrete."""
        first = self.action[0]
        return first.starts[0] if first.counts and not (first.path or first.shape) else None

    def encode(self, observation: Any, batch: tuple[int, ...] = ()) -> NDArray:
        """`[*batch, *shape]`, in whatever type holds the values."""
        first = self.observation[0]
        if len(self.observation) == 1 and first.kind == "box":
            return first.read(observation, batch)
        parts = [leaf.encode(leaf.read(observation, batch), batch) for leaf in self.observation]
        return np.concatenate(parts, -1).reshape(batch + self.shape)

    def decode(self, action: NDArray, batch: tuple[int, ...] = ()) -> Any:
        """From one agent's slot of a batch's actions to a member of its space."""
        flat, values = np.reshape(action, (*batch, -1)), {}
        for leaf in self.action:
            own, flat = flat[..., : leaf.size], flat[..., leaf.size :]
            if leaf.counts:
                own = own + leaf.starts
            elif np.dtype(leaf.dtype).kind != "f":
                own = own.round()
            own = own.astype(leaf.dtype).reshape(batch + leaf.shape)
            values[leaf.path] = own.item() if leaf.counts and not own.shape else own
        return _nested(values)

    def legal(self, observation: Any, info: Any, batch: tuple[int, ...] = ()) -> NDArray | None:
        """`[*batch, sum(counts)]`, or None where there is no mask."""
        holder = observation if self.mask == "observation" else info
        given = holder.get(MASK) if isinstance(holder, Mapping) else None
        if given is None:
            return None
        if not self.counts:
            raise UsageError("has an action_mask, but continuous actions. Remove the mask.")
        try:
            if _is_named(given):  # A Dict sorts its keys, so the order of the mask's says nothing.
                parts = [leaf.mask(leaf.find(given), batch) for leaf in self.action]
                mask = np.concatenate(parts, -1)
            else:
                mask = (
                    self.action[0].mask(given, batch)
                    if len(self.action) == 1
                    else _flat(given, batch)
                )
        except (KeyError, IndexError, TypeError, ValueError):
            mask = np.zeros(0)
        if mask.shape != (*batch, sum(self.counts)) or not ((mask == 0) | (mask == 1)).all():
            raise UsageError(
                f"has the action_mask {given!r:.80}. Give a 0 or a 1 for each of its "
                f"{sum(self.counts)} choices."
            )
        return mask == 1


class GameForms(Settings):
    agents: dict[str, Forms]
    container: Literal["dict", "tuple", "single"] = "dict"
    """How the agents' values come together: by name, in order, or as one agent's alone."""

    @classmethod
    def of_batched(
        cls, observations: Mapping[str, Any], actions: Mapping[str, Any], masked: bool
    ) -> Self:
        """Those of a batched game's PettingZoo form."""
        mask = {"mask": "info" if masked else None}
        each = {a: Forms.of(space, actions[a]) for a, space in observations.items()}
        return cls(agents={a: forms.model_copy(update=mask) for a, forms in each.items()})

    @property
    def masked(self) -> bool:
        return any(forms.mask for forms in self.agents.values())


def _is_named(mask: Any) -> bool:
    return isinstance(mask, Mapping) or (isinstance(mask, tuple) and any(map(_is_named, mask)))


def _flat(mask: Any, batch: tuple[int, ...]) -> NDArray:
    """Gymnasium gives the masks of an action's parts in a tuple."""
    if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        return np.concatenate([_flat(part, batch) for part in mask], -1)
    return np.reshape(mask, (*batch, -1))


def _nested(values: dict[Path, Any]) -> Any:
    if () in values:
        return values[()]
    keys = dict.fromkeys(path[0] for path in values)
    inner = {k: _nested({p[1:]: x for p, x in values.items() if p[0] == k}) for k in keys}
    return tuple(inner.values()) if isinstance(next(iter(keys)), int) else inner
