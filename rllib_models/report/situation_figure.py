"""The paper's Figure 4: an observation and the chosen move, beside its three heatmaps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from rllib_models.explain.situations import Staged
from rllib_models.report import plates
from rllib_models.report.plates import Plate, draw_heatmap, root_scale, styled, value_font

TITLES = {"standard": "Standard", "class_": "Class", "positional": "Positional"}
MARKS = {
    "self": ("o", plates.BLUE, "observer"),
    "coworker": ("D", plates.GREEN, "coworker"),
    "roamer": ("s", plates.PINK, "roamer"),
    "object": ("*", plates.GOLD, "object"),
}
UNSEEN = "#c9cfdb"
PANEL = 2.1
"""The side of a panel, in inches."""


@styled()
def situation_figure(cases: Sequence[Staged]) -> Plate:
    """A row for each case. The heatmaps are means over the heads, on one scale."""
    kinds = [kind for kind in TITLES if kind in cases[0].heatmaps]
    figure = Figure(((1 + len(kinds)) * PANEL + 0.9, len(cases) * (PANEL + 0.15) + 0.5))
    panels = figure.subplots(len(cases), 1 + len(kinds), squeeze=False)
    scale = root_scale(max(h.weights.mean(0).max() for c in cases for h in c.heatmaps.values()))
    numbers: dict[str, Any] = {"titles": [case.title for case in cases]}
    for number, (case, (seen, *others)) in enumerate(zip(cases, panels, strict=True)):
        _draw_observation(seen, case)
        seen.set_ylabel(case.title, size=9, weight="bold")
        seen.set_xlabel(f"{case.agent} moves {case.action_name}", color=plates.MUTED, size=7)
        own = {"observation": case.observation, "preferences": case.preferences}
        for kind, axes in zip(kinds, others, strict=True):
            weights, on_saliency = case.heatmaps[kind]
            image = draw_heatmap(axes, weights.mean(0), scale, font=value_font(weights[0]))
            if kind != "positional":
                _outline_things(axes, case)
            axes.set_xlabel(f"saliency token {on_saliency.mean():.3f}", color=plates.MUTED, size=7)
            own |= {kind: weights, f"{kind}/on_saliency": on_saliency}
        numbers |= {f"{number}/{name}": array for name, array in own.items()}

    titles = ("Observation", *(f"{TITLES[kind]} attention" for kind in kinds))
    for axes, title in zip(panels[0], titles, strict=True):
        axes.set_title(title, weight="bold")
    label = plates.ATTENTION_LABEL
    figure.colorbar(image, ax=panels, label=label, shrink=0.7, aspect=14 * len(cases), pad=0.015)
    keys = [
        Line2D([], [], ls="", marker=marker, ms=7, mfc=colour, mec=plates.INK, mew=0.5, label=name)
        for marker, colour, name in MARKS.values()
    ]
    unseen = Patch(color=UNSEEN, label="wall or out of sight")
    figure.legend(handles=[*keys, unseen], loc="outside lower center", ncols=5)
    return Plate(figure, numbers)


def _draw_observation(axes: Axes, case: Staged) -> None:
    rows, columns, _ = case.observation.shape
    unseen = case.observation[..., case.kinds.index("wall")] != 0
    axes.imshow(unseen, ListedColormap(["white", UNSEEN]), vmin=0, vmax=1, interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    lines: dict[str, Any] = {"color": "#aab2c3", "lw": 0.5}
    axes.hlines(np.arange(0, rows, case.patch_size) - 0.5, -0.5, columns - 0.5, **lines)
    axes.vlines(np.arange(0, columns, case.patch_size) - 0.5, -0.5, rows - 0.5, **lines)
    cell = 72 * PANEL / max(rows, columns)
    for row, column, channel in np.argwhere(case.observation > 0):
        kind = case.kinds[channel]
        marker, colour, _ = MARKS[kind]
        size = cell * {"*": 0.8, "o": 0.62}.get(marker, 0.5) * (1.5 if cell < 10 else 1)
        axes.plot(column, row, marker, ms=size, mfc=colour, mec=plates.INK, mew=0.5, label=kind)
        if kind == "self":
            down, right = np.multiply(case.move, 1.15 if cell >= 10 else 1.9)
            arrow = {"arrowstyle": "-|>", "color": plates.BLUE, "lw": 1.6, "shrinkA": size / 2}
            axes.annotate("", (column + right, row + down), (column, row), arrowprops=arrow)


def _outline_things(axes: Axes, case: Staged) -> None:
    """Frame each token that holds something, so the eye finds it again in the observation."""
    for row, column in np.unique(
        np.argwhere(case.observation > 0)[:, :2] // case.patch_size, axis=0
    ):
        corner = (column - 0.5, row - 0.5)
        axes.add_patch(Rectangle(corner, 1, 1, fill=False, ec="white", lw=1.1, zorder=2))
