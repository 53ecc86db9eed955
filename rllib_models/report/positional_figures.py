"""The paper's Figures 5 to 8: positional attention beside walks, observations and checkpoints."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from rllib_models.explain.places import Places
from rllib_models.explain.positional import Development, Experience, Territories
from rllib_models.report import plates
from rllib_models.report.plates import Plate, draw_heatmap, root_scale, styled, value_font

MOST_AGENTS, MOST_CHANNELS = 8, 10
"""To be drawn. The numbers beside a figure hold them all."""


@styled()
def territory_figure(found: Territories) -> Plate:
    """Figures 5 and 6: a column for each agent."""
    agents = found.agents[:MOST_AGENTS]
    per_episode = {"Walked": (found.visits, "steps")}
    if found.collected is not None:
        per_episode["Collected"] = found.collected, "objects"
    rows = len(per_episode) + bool(found.positional)
    figure = Figure((1.9 * len(agents) + 1.2, 1.95 * rows + 0.2))
    panels = figure.subplots(rows, len(agents), squeeze=False)
    numbers: dict[str, Any] = {"agents": found.agents, "episodes": found.episodes}
    numbers |= {"walls": found.walls, "visits": found.visits}
    numbers |= {} if found.collected is None else {"collected": found.collected}
    if found.positional:
        maps = [heads.mean(0) for heads in found.positional[:MOST_AGENTS]]
        scale = root_scale(np.max(maps))
        for axes, grid in zip(panels[0], maps, strict=True):
            image = draw_heatmap(axes, grid, scale, font=0.9 * value_font(grid))
        panels[0, 0].set_ylabel("Positional attention", weight="bold")
        figure.colorbar(image, ax=panels[0], label=plates.ATTENTION_LABEL, pad=0.015, aspect=16)
        numbers["positional"] = np.array(found.positional)
    colours = mpl.colormaps[plates.COUNTS].with_extremes(bad="#aab2c3")
    for row, (title, (counts, unit)) in zip(
        panels[-len(per_episode) :], per_episode.items(), strict=True
    ):
        rates = np.where(found.walls, np.nan, counts[:MOST_AGENTS] / found.episodes)
        scale = root_scale(np.nanmax(rates))
        for axes, grid in zip(row, rates, strict=True):
            image = draw_heatmap(axes, grid, scale, colours)
        row[0].set_ylabel(title, weight="bold")
        figure.colorbar(image, ax=row, label=f"{unit} per episode", pad=0.015, aspect=16)
    for axes, agent in zip(panels[0], agents, strict=True):
        axes.set_title(agent, weight="bold")
    return Plate(figure, numbers)


@styled()
def place_figure(found: Places) -> Plate:
    """For each agent a map, in each district of which stands the window as it looks from there."""
    agents, maps = found.agents[:MOST_AGENTS], found.positional[:MOST_AGENTS].mean(3)
    across = min(len(agents), 4)
    down = -(-len(agents) // across)
    figure = Figure((2.3 * across + 0.9, 2.45 * down))
    panels = figure.subplots(down, across, squeeze=False)
    scale, side = root_scale(np.nanmax(maps)), maps.shape[-1]
    colours = mpl.colormaps[plates.ATTENTION].with_extremes(bad="#eef1f7")
    for axes, agent, own in zip(panels.flat, agents, maps, strict=False):
        framed = np.pad(own, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=np.nan)
        tiled = framed.transpose(0, 2, 1, 3).reshape(len(own) * (side + 2), -1)
        image = draw_heatmap(axes, tiled, scale, colours)
        y, x = np.argwhere(~np.isnan(own[..., 0, 0])).T * (side + 2) + 1 + side // 2
        axes.plot(x, y, "o", ms=2, mfc="white", mew=0)
        axes.set_title(agent, weight="bold")
    for axes in panels.flat[len(agents) :]:
        axes.set_visible(False)
    figure.colorbar(image, ax=panels, label=plates.ATTENTION_LABEL, pad=0.015, aspect=16 * down)
    numbers = {"agents": found.agents, "positional": found.positional, "shares": found.shares}
    return Plate(figure, numbers)


@styled()
def experience_figure(found: Experience) -> Plate:
    """Figures 7 and 8: a row for each agent. Each panel has its own scale, stated beneath it."""
    channels = ("walls or unseen" if name == "walls" else name for name in found.channels)
    titles = ("Positional attention", *channels)[: 1 + MOST_CHANNELS]
    figure, panels = _agent_rows(found.agents, titles, 1.15, captions=True)
    for row, heads, counts in zip(panels, found.positional, found.counts, strict=False):
        for column, (axes, grid) in enumerate(
            zip(row, [heads.mean(0), *np.moveaxis(counts, -1, 0)], strict=False)
        ):
            image = draw_heatmap(axes, grid / (grid.max() or 1), root_scale(1))
            largest = f"{grid.max():,}" if column else f"{grid.max():.3f}"
            axes.set_xlabel(f"up to {largest}", color=plates.MUTED, size=7, labelpad=2)
    label = "attention, or times observed, as a share of the panel's most"
    figure.colorbar(image, ax=panels, label=label, pad=0.01, aspect=9 * len(panels))
    numbers = _by_agent(found.agents, positional=found.positional, counts=found.counts)
    return Plate(figure, numbers | {"channels": found.channels})


@styled()
def development_figure(found: Development) -> Plate:
    """A row for each agent and a column for each checkpoint, on one scale."""
    titles = [f"{steps:,} steps" for steps in found.steps]
    figure, panels = _agent_rows(found.agents, titles, 1.3, captions=False)
    scale = root_scale(max(own.mean(1).max() for own in found.positional[:MOST_AGENTS]))
    for row, own in zip(panels, found.positional, strict=False):
        for axes, heads in zip(row, own, strict=True):
            image = draw_heatmap(axes, heads.mean(0), scale)
    label = plates.ATTENTION_LABEL
    figure.colorbar(image, ax=panels, label=label, pad=0.01, aspect=9 * len(panels))
    numbers = _by_agent(found.agents, positional=found.positional)
    return Plate(figure, numbers | {"steps": found.steps})


def _agent_rows(
    agents: Sequence[str], titles: Sequence[str], side: float, captions: bool
) -> tuple[Figure, NDArray]:
    agents = agents[:MOST_AGENTS]
    figure = Figure((side * len(titles) + 1.1, (side + 0.16 * captions) * len(agents) + 0.25))
    panels = figure.subplots(len(agents), len(titles), squeeze=False)
    for axes, title in zip(panels[0], titles, strict=True):
        axes.set_title(title, weight="bold", size=7.5)
    for axes, agent in zip(panels[:, 0], agents, strict=True):
        axes.set_ylabel(agent, weight="bold")
    return figure, panels


def _by_agent(agents: Sequence[str], **lists: Sequence[NDArray]) -> dict[str, Any]:
    """Keyed by the agent's number, since a name may not be fit for a file inside an npz."""
    own = {f"{i}/{name}": array for name, arrays in lists.items() for i, array in enumerate(arrays)}
    return {"agents": agents} | own
