"""Scores with their 95% intervals, as figures."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from rllib_models.explain.decisions import episode_means
from rllib_models.explain.faithfulness import Faithfulness
from rllib_models.explain.intervals import Interval, interval
from rllib_models.explain.kinds import ClassAttention
from rllib_models.explain.usefulness import SILENT, Usefulness
from rllib_models.report import plates
from rllib_models.report.plates import Plate, styled

LINES: dict[str, dict[str, Any]] = {
    "attention": {"color": plates.ORANGE, "lw": 2.2, "zorder": 3},
    "class attention": {"color": plates.SKY, "lw": 1.4, "ls": (0, (5, 1))},
    "occlusion": {"color": plates.BLUE, "lw": 1.4},
    "integrated gradients": {"color": plates.GREEN, "lw": 1.4, "ls": "-."},
    "occupied first": {"color": plates.INK, "lw": 1.2, "ls": "--"},
    "random": {"color": "#98a1b3", "lw": 1.2, "ls": ":"},
}


@styled()
def faithfulness_figure(found: Faithfulness) -> Plate:
    """The mean deletion and insertion curves of every ranking."""
    figure = Figure((8.4, 2.9))
    numbers: dict[str, Any] = {"fractions": found.fractions, "episode": found.episode}
    panels = {
        "deletion": (found.deletion, "Deletion: lower is better", "removed"),
        "insertion": (found.insertion, "Insertion: higher is better", "restored"),
    }
    pairs = zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True)
    for axes, (score, (curves, title, verb)) in pairs:
        for name, each in curves.items():
            mean = [episode_means(point, found.episode).mean() for point in each.T]
            axes.plot(found.fractions, mean, label=name, **LINES[name])
            numbers[f"{score}/{name}"] = each
        _finish(axes, title, f"share of tokens {verb}", "p(a*)" if score == "deletion" else "")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    return Plate(figure, numbers)


@styled()
def class_figure(found: ClassAttention) -> Plate:
    """Attention by kind, and each agent's coworker-minus-roamer difference."""
    figure = Figure((8.4 if found.swaps else 5, 1.2 + 0.3 * max(len(found.by_kind), 4)))
    panels = figure.subplots(1, 2 if found.swaps else 1, squeeze=False)[0]
    numbers: dict[str, Any] = {"agents": found.agents, "kinds": list(found.by_kind)}
    for name, own in (("class", found), ("standard", found.standard)):
        assert own
        numbers[f"{name}/by_kind"] = table = _table(own.by_kind.values())
        _draw_intervals(panels[0], list(own.by_kind), table, name)
        if own.swaps:
            team, each = own.swaps
            numbers[f"{name}/coworker_minus_roamer"] = table = _table([team, *each])
            _draw_intervals(panels[1], ["team", *found.agents], table, name)
            _finish(panels[1], "Coworker minus roamer, on the same cell", "difference in weight")
    _finish(panels[0], "Attention by kind of thing", "weight on one token of that kind")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return Plate(figure, numbers)


@styled()
def channel_figure(found: Usefulness) -> Plate:
    """Return against the channel's noise and dropout."""
    figure = Figure((3.4 * len(found.curves) + 1.6, 2.8))
    panels = figure.subplots(1, len(found.curves), sharey=True, squeeze=False)[0]
    numbers: dict[str, Any] = {f"returns/{name}": x for name, x in found.returns.items()}
    labels = {"noise": "deviation of the noise", "dropout": "chance that a message is lost"}
    for axes, (name, curve) in zip(panels, found.curves.items(), strict=True):
        levels, (mean, low, high) = list(curve), _table(map(interval, curve.values())).T
        axes.plot(levels, mean, "o-", color=plates.BLUE, ms=4, label="mean return")
        axes.fill_between(levels, low, high, color=plates.BLUE, alpha=0.14, lw=0, label="95%")
        intact = found.intact[name]
        ring: dict[str, Any] = {"ms": 10, "mfc": "none", "mec": plates.INK, "label": "intact"}
        axes.plot(intact, curve[intact].mean(), "o", **ring)
        for other, colour, dashes in (("shuffled", plates.ORANGE, "--"), (SILENT, plates.INK, ":")):
            if other in found.returns:
                axes.axhline(found.returns[other].mean(), color=colour, ls=dashes, label=other)
        _finish(axes, f"Return against {name}", labels[name], "return" if name == "noise" else "")
        numbers |= {f"{name}/levels": levels, f"{name}/returns": np.array(list(curve.values()))}
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    return Plate(figure, numbers)


def _table(intervals: Iterable[Interval]) -> NDArray:
    """`[n, (estimate, low, high)]`, with NaN for a missing bound."""
    return np.array(list(intervals), float)


def _draw_intervals(axes: Axes, names: Sequence[str], table: NDArray, heatmap: str) -> None:
    shift, colour = (-0.19, plates.SKY) if heatmap == "class" else (0.19, plates.ORANGE)
    (mean, low, high), rows = table.T, np.arange(len(names))
    axes.axvline(0, color=plates.MUTED, lw=0.8)
    axes.barh(rows + shift, mean, 0.36, color=colour, label=f"{heatmap} attention")
    axes.hlines(rows + shift, low, high, color=plates.INK, lw=1.2)
    axes.set_yticks(rows, names, color=plates.INK)
    axes.tick_params("y", length=0)
    axes.set_ylim(len(names) - 0.4, -0.6)


def _finish(axes: Axes, title: str, x: str, y: str = "") -> None:
    axes.set_title(title, weight="bold", loc="left")
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
