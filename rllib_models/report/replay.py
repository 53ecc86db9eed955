"""What the page's player needs to show an episode, as JSON values."""

import math
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
import numpy as np
import torch
from numpy.typing import NDArray

from collectgame.settings import UsageError
from rllib_models.explain.analysis import Explanation
from rllib_models.explain.backgrounds import default_tokens, layouts
from rllib_models.explain.budgets import probed_within
from rllib_models.explain.costs import WORK
from rllib_models.explain.kinds import batched_heatmaps
from rllib_models.explain.probe import Probe
from rllib_models.report import plates
from rllib_models.report.film import film

MOST_NUMBERS = 1_500_000
"""With very many agents or tokens, fewer decisions are shown."""
OCCLUSION_WORK = 10 * WORK
"""As `probed_within` counts it: occlusion is about a tenth of a whole probing."""
MOST_CELLS = 2500
"""A larger observation is a picture, which cells and marks cannot show."""


def replay(
    explanation: Explanation, on_progress: Callable[[float], None] = lambda share: None
) -> tuple[dict[str, Any], dict[str, str]]:
    """The player's data, whose lists over time follow "steps", and what it must go without."""
    team, played = explanation.team, explanation.sample
    story, skipped, structures = played.story, {}, layouts(team)
    numbers = len(team.agents) ** 2 if "listening" in story.traces else 0
    for policy, layout in zip(team.network.policies, structures, strict=True):
        tokens = policy.encoder.tokens or default_tokens(policy.shape, layout)
        numbers += 10 * len(tokens) + min(math.prod(policy.shape), MOST_CELLS) // 8
    # Occlusion probes every agent in every decision that is shown.
    wanted = len(story.episode_step) * len(team.agents)
    affordable = probed_within(team, story, wanted, OCCLUSION_WORK)
    stride = math.ceil(max(len(story.episode_step) * numbers / MOST_NUMBERS, wanted / affordable))
    story = story.take(np.arange(0, len(story.episode_step), stride))

    temperature = explanation.faithfulness.temperature
    agents = [
        _agent(Probe(team, index, story, layout, temperature), played.actions[story.episode_step])
        for index, layout in enumerate(structures)
    ]
    try:
        board = film(explanation, story, on_progress)
    except UsageError as reason:
        board, skipped["Pictures of the game"] = None, str(reason)
    heard = story.traces.get("listening")
    data = {
        "steps": story.episode_step.tolist(),
        "length": len(played.actions),
        "board": board,
        "agents": agents,
        "listening": None if heard is None or len(agents) < 2 else _rounded(heard.mean(1)),
        "colours": {"attention": _colours(plates.ATTENTION), "occlusion": _colours(plates.COUNTS)},
    }
    return data, skipped


def _agent(probe: Probe, actions: NDArray) -> dict[str, Any]:
    story, index, tokens = probe.decisions, probe.agent, probe.tokens
    name, maps = probe.team.agents[index], {}
    if (standard := story.attention[index]) is not None:
        # Standard attention is kept from the pass that chose the action, and not made again.
        maps["standard"] = standard
        for kind, (weights, rest) in batched_heatmaps(probe.policy, probe.whole).items():
            flat = weights.reshape(*rest.shape, -1)
            maps.setdefault(kind, np.concatenate([rest[..., None], flat], -1))
    maps["occlusion"] = np.pad(np.abs(probe.occlusion), ((0, 0), (1, 0)))[:, None]
    gates = story.traces.get("gate")
    return {
        "name": name,
        "alive": story.alive[:, index].tolist(),
        "shape": tokens.shape,
        "labels": tokens.labels,
        # Each is [step, head, 1 + token].
        "maps": {kind: _rounded(values) for kind, values in maps.items()},
        "view": _view(probe) if len(tokens.shape) == 2 else None,
        "in_sight": _in_sight(probe),
        "actions": _actions(probe, actions[:, index]),
        "gate": None if gates is None else _rounded(gates[:, index]),
    }


def _view(probe: Probe) -> dict[str, Any]:
    """Each cell is 0, or 1 + the first channel that is not 0 there."""
    rows, columns, channels = probe.observations.shape[1:]
    numbered = tuple(f"channel {number}" for number in range(channels))
    kinds = probe.layout.channel_kinds or probe.layout.channels or numbered
    held = (probe.observations != 0).reshape(len(probe.rows), rows * columns, channels)
    cells = (1 + held.argmax(-1)) * held.any(-1)
    return {
        "rows": rows,
        "columns": columns,
        "patch": int((probe.tokens.owner[0, :, 0] == 0).sum()),
        "kinds": kinds,
        "cells": cells.tolist() if rows * columns <= MOST_CELLS else None,
    }


def _in_sight(probe: Probe) -> list:
    """`[step, token]`. Only entities can be out of sight."""
    seen = np.ones(probe.occupied.shape, int)
    for entity in probe.layout.entities:
        if entity.visible is not None and probe.tokens.labels:
            seen[:, probe.tokens.owner[entity.visible]] = probe.observations[:, entity.visible] > 0
    return seen.tolist()


def _actions(probe: Probe, taken: NDArray) -> dict[str, Any]:
    """An action that is not allowed has no value."""
    blueprint, head = probe.team.blueprint, probe.policy.head
    space, preferences = (
        blueprint.agents[probe.agent].actions,
        probe.decisions.preferences[probe.agent],
    )
    numbered = [f"{'entry' if space.shape else 'action'} {n}" for n in range(space.size)]
    in_parts = [f"part {i}: {n}" for i, count in enumerate(space.parts) for n in range(count)]
    names = list(probe.layout.actions or in_parts or numbered)
    if space.shape is not None:
        values = _rounded(space.to_game(preferences))
        return {"kind": head.label, "names": names, "values": values, "taken": None}
    shown = head.shown(torch.from_numpy(preferences)).numpy().astype(float).round(3)
    values = np.where(probe.decisions.legal(probe.agent), shown, np.array(None)).tolist()
    if space.parts and blueprint.head.is_policy:
        return {"kind": head.label, "names": names, "values": values, "taken": None}
    if space.parts:
        indices = space.combinations() + np.cumsum((0, *space.parts[:-1]))
        names = [", ".join(names[index] for index in each) for each in indices]
        taken = np.ravel_multi_index(tuple(taken.T[: len(space.parts)]), space.parts)
    chosen = {"taken": taken.tolist(), "best": preferences.argmax(-1).tolist()}
    return {"kind": head.label, "names": names, "values": values, **chosen}


def _rounded(values: NDArray) -> list:
    return values.astype(float).round(3).tolist()


def _colours(name: str) -> list[str]:
    return [mpl.colors.to_hex(mpl.colormaps[name](x)) for x in np.linspace(0, 1, 64)]
