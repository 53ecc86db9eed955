"""What the page's player needs to show an episode, as JSON values."""

import math
from collections.abc import Callable
from contextlib import closing
from typing import Any

import matplotlib as mpl
import numpy as np
import torch
from numpy.typing import NDArray

from collectgame.batched import BatchedGame
from collectgame.collect.game import CollectGame
from collectgame.settings import UsageError
from collectgame.tracking.decisions import action_grid
from collectgame.tracking.game import TrackingGame
from collectgame.tracking.scenario import team_of
from rllib_models.explain.analysis import Explanation
from rllib_models.explain.backgrounds import default_tokens, layouts
from rllib_models.explain.budgets import probed_within
from rllib_models.explain.costs import WORK
from rllib_models.explain.kinds import batched_heatmaps
from rllib_models.explain.probe import Probe
from rllib_models.play.team import Team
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
    with closing(team.make_games(1)) as game:
        agents = [
            _agent(
                game,
                Probe(team, index, story, layout, temperature),
                played.actions[story.episode_step],
            )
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


def _agent(game: BatchedGame, probe: Probe, actions: NDArray) -> dict[str, Any]:
    story, index, tokens = probe.decisions, probe.agent, probe.tokens
    name, maps = probe.team.agents[index], {}
    if (standard := story.attention[index]) is not None:
        # Standard attention is kept from the pass that chose the action, and not made again.
        maps["standard"] = standard
        for kind, (weights, rest) in batched_heatmaps(probe.policy, probe.observations).items():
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
        "view": _view(game, name, probe) if len(tokens.shape) == 2 else None,
        "in_sight": _in_sight(probe),
        "actions": _actions(game, probe.team, index, story.preferences[index], actions[:, index]),
        "gate": None if gates is None else _rounded(gates[:, index]),
    }


def _view(game: BatchedGame, name: str, probe: Probe) -> dict[str, Any]:
    """Each cell is 0, or 1 + the first channel that is not 0 there."""
    rows, columns, channels = probe.policy.shape
    if isinstance(game, CollectGame):
        kinds = game.channel_kinds(name)
    else:
        kinds = probe.layout.channels or tuple(f"channel {c}" for c in range(channels))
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


def _actions(
    game: BatchedGame, team: Team, index: int, preferences: NDArray, taken: NDArray
) -> dict[str, Any]:
    space, head = team.blueprint.agents[index].actions, team.network.policies[index].head
    names = [f"{'entry' if space.shape else 'action'} {number}" for number in range(space.size)]
    if space.shape is not None:
        values = _rounded(space.to_game(preferences))
        return {"kind": head.label, "names": names, "values": values, "taken": None}
    if isinstance(game, CollectGame):
        names = list(game.action_names)
    elif isinstance(game, TrackingGame):
        camera, target = action_grid(game.config.levels)
        names = [f"move {x:+.1f}, {y:+.1f}" for x, y in target]
        if team_of(team.agents[index]) == "camera":
            names = [f"turn {turn:+.1f}, zoom {zoom:+.1f}" for turn, zoom in camera]
    values = _rounded(head.shown(torch.from_numpy(preferences)).numpy())
    chosen = {"taken": taken.tolist(), "best": preferences.argmax(-1).tolist()}
    return {"kind": head.label, "names": names, "values": values, **chosen}


def _rounded(values: NDArray) -> list:
    return values.astype(float).round(3).tolist()


def _colours(name: str) -> list[str]:
    return [mpl.colors.to_hex(mpl.colormaps[name](x)) for x in np.linspace(0, 1, 64)]
