"""One agent's part of the player's data: what it saw, where it looked and what it chose."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from collectgame.layout import Layout
from rllib_models.explain.contrast import Contrast
from rllib_models.explain.kinds import batched_heatmaps
from rllib_models.explain.probe import Probe

MOST_CELLS = 2500
"""An observation that shows more is a picture, which cells and marks cannot show."""


def agent_replay(probe: Probe, removals: Contrast, taken: NDArray) -> dict[str, Any]:
    """`taken` is `[step, ...]`: the agent's actions, as the game took them."""
    story, index, tokens, maps = probe.decisions, probe.agent, probe.tokens, {}
    if (standard := story.attention[index]) is not None:
        # Standard attention is kept from the pass that chose the action, and not made again.
        maps["standard"] = standard
        for kind, (weights, rest) in batched_heatmaps(probe.policy, probe.whole).items():
            flat = weights.reshape(*rest.shape, -1)
            maps.setdefault(kind.removesuffix("_"), np.concatenate([rest[..., None], flat], -1))
    gates = story.traces.get("pair_gate", story.traces.get("gate"))
    is_grid = len(tokens.shape) == 2
    return {
        "name": probe.team.agents[index],
        "alive": story.alive[:, index].tolist(),
        "shape": tokens.shape,
        "labels": tokens.labels,
        "unnamed": not (is_grid or probe.layout.entities or probe.layout.entries),
        # Each is [step, head, 1 + token].
        "attention": {kind: rounded(values, 3) for kind, values in maps.items()},
        # These are [step, token] and [step, token, action], with None for a token not tested.
        "occlusion": _where(removals.tested, significant(np.abs(removals.occlusion))),
        "effects": _where(removals.tested, significant(removals.effects)),
        "view": _view(probe) if is_grid else None,
        "entries": significant(probe.observations) if tokens.owner.shape == tokens.shape else None,
        "in_sight": None if is_grid else _in_sight(probe),
        "actions": _actions(probe, taken),
        # One for the receiver, or one for each of its senders.
        "gate": None if gates is None else rounded(gates[:, index], 3),
    }


def cells_shown(shape: tuple[int, ...], layout: Layout) -> int:
    """The most cells in which a grid shows something. 0 for a vector or a picture."""
    cells = layout.window**2 if layout.window else math.prod(shape[:2])
    return cells if len(shape) == 3 and cells <= MOST_CELLS else 0


def rounded(values: NDArray, decimals: int) -> list:
    """With None for NaN and infinity, which JSON does not have."""
    numbers = values.astype(float).round(decimals) + 0.0  # The sum turns -0 into 0.
    finite = np.isfinite(numbers)
    return (numbers if finite.all() else np.where(finite, numbers, np.array(None))).tolist()


def significant(values: NDArray, digits: int = 5) -> list:
    """Rounded to `digits` of the largest, since a game's units may be of any size."""
    largest = float(np.abs(values.astype(float)).max(initial=0, where=np.isfinite(values))) or 1
    return rounded(values, digits - math.ceil(math.log10(largest)))


def _where(known: NDArray, values: list) -> list:
    """`values` `[step, n, ...]`, with None where `known` `[step, n]` is false."""
    return [
        [value if flag else None for flag, value in zip(flags, own, strict=True)]
        for flags, own in zip(known.tolist(), values, strict=True)
    ]


def _view(probe: Probe) -> dict[str, Any]:
    """A cell's code is 0, or 1 + the first channel that is not 0 there.

    "cells" holds, for each step, the pairs of a cell and its code where that is not "usual".
    """
    steps, rows, columns, channels = probe.observations.shape
    numbered = tuple(f"channel {number}" for number in range(channels))
    layout, cells = probe.layout, None
    held = (probe.observations != 0).reshape(steps, rows * columns, channels)
    codes = (1 + held.argmax(-1)) * held.any(-1)
    usual = int(np.bincount(codes.ravel()).argmax())
    if cells_shown(probe.policy.shape, layout):
        cells = [np.c_[np.flatnonzero(own != usual), own[own != usual]].tolist() for own in codes]
    return {
        "rows": rows,
        "columns": columns,
        "patch": int((probe.tokens.owner[0, :, 0] == 0).sum()),
        "kinds": layout.channel_kinds or layout.channels or numbered,
        "usual": usual,
        "cells": cells,
    }


def _in_sight(probe: Probe) -> list:
    """`[step, token]`. Only entities can be out of sight."""
    seen = np.ones(probe.occupied.shape, int)
    for entity in probe.layout.entities:
        if entity.visible is not None and probe.tokens.labels:
            seen[:, probe.tokens.owner[entity.visible]] = probe.observations[:, entity.visible] > 0
    return seen.tolist()


def _actions(probe: Probe, taken: NDArray) -> dict[str, Any]:
    """An action that is not allowed has no value.

    One action is chosen in each part. "part" is `[action]`, and "best" and "taken" are
    `[step, part]`. A continuous action has none of them.
    """
    story, blueprint, head = probe.decisions, probe.team.blueprint, probe.policy.head
    space, preferences = blueprint.agents[probe.agent].actions, story.preferences[probe.agent]
    numbered = [f"action{' entry' if space.shape else ''} {n}" for n in range(space.size)]
    in_parts = [f"part {i}: {n}" for i, count in enumerate(space.parts) for n in range(count)]
    names = list(probe.layout.actions or in_parts or numbered)
    if space.shape is not None:
        values = significant(space.to_game(preferences))
        return {"title": head.label, "names": names, "values": values, "part": None}

    sizes, taken = [preferences.shape[1]], taken.reshape(len(taken), -1)[:, : len(space.parts) or 1]
    if space.parts and blueprint.head.is_policy:
        sizes = list(space.parts)
    elif space.parts:  # Q-learning chooses among the combinations.
        indices = space.combinations() + np.cumsum((0, *space.parts[:-1]))
        names = [", ".join(names[index] for index in each) for each in indices]
        taken = np.ravel_multi_index(tuple(taken.T), space.parts)[:, None]
    starts, legal = np.cumsum([0, *sizes[:-1]]), story.legal(probe.agent)
    best = np.stack([own.argmax(1) for own in np.split(preferences, starts[1:], 1)], 1)
    shown = head.shown(torch.from_numpy(preferences)).numpy()
    return {
        "title": head.label,
        "names": names,
        "values": _where(legal, significant(np.where(legal, shown, 0), 6)),
        "is_policy": blueprint.head.is_policy,
        "part": np.repeat(range(len(sizes)), sizes).tolist(),
        "best": (best + starts).tolist(),
        "taken": (taken + starts).tolist(),
    }
