"""The tokens of any agent's observation, and what takes the place of one that is removed."""

import math
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from collectgame.layout import Layout
from rllib_models.networks.eda3 import EDA3
from rllib_models.networks.tokens import Tokens, entity_tokens, patch_tokens
from rllib_models.play.team import Team

MOST_TOKENS = 64
"""Where an encoder has no tokens of its own, neighbouring entries are grouped to stay within it."""


def layouts(team: Team) -> list[Layout]:
    """For each agent, what the game says of its observation, and what eDA3 was told besides."""
    with closing(team.make_games(1)) as game:
        given = [game.layout(agent) for agent in team.agents]
    names = ("patch_size", "background", "entities") if team.blueprint.encoder_is(EDA3) else ()
    found = []
    for layout, policy in zip(given, team.network.policies, strict=True):
        own = {name: getattr(policy.encoder.settings, name) for name in names}
        if policy.encoder.centring:  # The layout is then that of its window.
            empty = (0,) * policy.shape[2]
            own = {"patch_size": 1} | own | {"follows_agent": True, "background": empty}
        found.append(Layout.parse(dict(layout) | own) if own else layout)
    return found


def default_tokens(shape: tuple[int, ...], layout: Layout) -> Tokens:
    """Patches of a grid, the entities of a vector, or else its entries."""
    if len(shape) == 3:
        coarse = math.ceil(max(shape[:2]) / math.sqrt(MOST_TOKENS))
        return patch_tokens(shape, min(max(layout.patch_size, coarse), max(shape[:2])))
    if layout.entities:
        return entity_tokens(shape[0], layout.entities)
    length = math.prod(shape)
    runs = np.array_split(np.arange(length), min(length, MOST_TOKENS))
    owner = np.repeat(range(len(runs)), [len(run) for run in runs]).reshape(shape)
    names = layout.entries or [f"entry {index}" for index in range(length)]
    spans = "{} to {}" if layout.entries else "entries {2}–{3}"
    ends = ((names[run[0]], names[run[-1]], run[0], run[-1]) for run in runs)
    labels = (end[0] if end[2] == end[3] else spans.format(*end) for end in ends)
    return Tokens((len(runs),), owner, tuple(labels))


def background(observations: NDArray, layout: Layout) -> NDArray:
    """An observation with every token removed, made only of values that the game really gives.

    A grid is filled with its background cell, or else the commonest in `observations`. An entity
    is hidden as the game hides it. Zero may be a real coordinate, so whatever cannot be hidden
    takes its values from the most typical of `observations`.
    """
    shape = observations.shape[1:]
    if len(shape) == 3:
        cell = layout.background or _commonest_cell(observations.reshape(-1, shape[-1]))
        return np.full(shape, cell, observations.dtype)
    flat = observations.reshape(len(observations), -1).astype(float)
    distances = (((flat - flat.mean(0)) / (flat.std(0) + 1e-9)) ** 2).sum(1)
    typical = observations[distances.argmin()].copy()
    for entity in layout.entities:
        if entity.hidden is not None or entity.visible is not None:
            typical[entity.start : entity.stop] = entity.hidden or 0
    return typical


def _commonest_cell(cells: NDArray) -> NDArray:
    some = cells[np.random.default_rng(0).integers(len(cells), size=5000)]
    distinct, counts = np.unique(some, axis=0, return_counts=True)
    return distinct[counts.argmax()]
