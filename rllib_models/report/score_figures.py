"""Scores with their 95% intervals, as figures."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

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

GREY = "#98a1b3"
LONGEST_NAME, MOST_AGENTS = 36, 8
LINES: dict[str, dict[str, Any]] = {
    "attention": {"color": plates.ORANGE, "lw": 2.2, "zorder": 3},
    "class attention": {"color": plates.SKY, "lw": 1.4, "ls": (0, (5, 1))},
    "occlusion": {"color": plates.BLUE, "lw": 1.4},
    "integrated gradients": {"color": plates.GREEN, "lw": 1.4, "ls": "-."},
    "occupied first": {"color": plates.INK, "lw": 1.2, "ls": "--"},
    "random": {"color": GREY, "lw": 1.2, "ls": ":"},
}


class Bars(NamedTuple):
    label: str
    colour: str
    table: NDArray
    """As `interval_table` gives it."""


@styled()
def faithfulness_figure(found: Faithfulness) -> Plate:
    """The mean deletion and insertion curves of every ranking."""
    figure = Figure((8.4, 2.9))
    numbers: dict[str, Any] = {"fractions": found.fractions, "episode": found.episode}
    panels = {
        "deletion": (found.deletion, "Deletion: lower is better", "removed"),
        "insertion": (found.insertion, "Insertion: higher is better", "restored"),
    }
    rows = numbers["scored"] = found.removable | ~found.removable.any()
    pairs = zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True)
    for axes, (score, (curves, title, verb)) in pairs:
        for name, each in curves.items():
            mean = [episode_means(point, found.episode[rows]).mean() for point in each[rows].T]
            axes.plot(found.fractions, mean, label=name, **LINES[name])
            numbers[f"{score}/{name}"] = each
        finish(axes, title, f"share of tokens {verb}", "p(a*)" if score == "deletion" else "")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    return Plate(figure, numbers)


@styled()
def class_figure(found: ClassAttention) -> Plate:
    """Attention by kind, and each agent's coworker-minus-roamer difference."""
    figure = Figure((8.4 if found.swaps else 5, 1.2 + 0.3 * max(len(found.by_kind), 4)))
    panels = figure.subplots(1, 2 if found.swaps else 1, squeeze=False)[0]
    numbers: dict[str, Any] = {"agents": found.agents, "kinds": list(found.by_kind)}
    kinds, swaps = [], []
    for name, colour, own in (
        ("class", plates.SKY, found),
        ("standard", plates.ORANGE, found.standard),
    ):
        assert own
        numbers[f"{name}/by_kind"] = table = interval_table(own.by_kind.values())
        kinds.append(Bars(f"{name} attention", colour, table))
        if own.swaps:
            team, each = own.swaps
            numbers[f"{name}/coworker_minus_roamer"] = table = interval_table([team, *each])
            swaps.append(Bars(f"{name} attention", colour, table[: 1 + MOST_AGENTS]))
    draw_bars(panels[0], list(found.by_kind), kinds)
    finish(panels[0], "Attention by kind of thing", "weight on one token of that kind")
    if swaps:
        draw_bars(panels[1], ["team", *found.agents[:MOST_AGENTS]], swaps)
        finish(panels[1], "Coworker minus roamer, on the same cell", "difference in weight")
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
        levels, (mean, low, high) = list(curve), interval_table(map(interval, curve.values())).T
        axes.plot(levels, mean, "o-", color=plates.BLUE, ms=4, label="mean return")
        axes.fill_between(levels, low, high, color=plates.BLUE, alpha=0.14, lw=0, label="95%")
        intact = found.intact[name]
        ring: dict[str, Any] = {"ms": 10, "mfc": "none", "mec": plates.INK, "label": "intact"}
        axes.plot(intact, curve[intact].mean(), "o", **ring)
        for other, colour, dashes in (("shuffled", plates.ORANGE, "--"), (SILENT, plates.INK, ":")):
            if other in found.returns:
                axes.axhline(found.returns[other].mean(), color=colour, ls=dashes, label=other)
        finish(axes, f"Return against {name}", labels[name], "return" if name == "noise" else "")
        numbers |= {f"{name}/levels": levels, f"{name}/returns": np.array(list(curve.values()))}
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    return Plate(figure, numbers)


def interval_table(intervals: Iterable[Interval]) -> NDArray:
    """`[n, (estimate, low, high)]`, with NaN for a missing bound."""
    return np.array(list(intervals), float)


def draw_bars(axes: Axes, names: Sequence[str], series: Sequence[Bars]) -> None:
    """A row for each name, with a bar and its interval from each series."""
    rows, height = np.arange(len(names)), min(0.76 / len(series), 0.5)
    axes.axvline(0, color=plates.MUTED, lw=0.8)
    for index, (label, colour, table) in enumerate(series):
        (mean, low, high), at = table.T, rows + height * (index - (len(series) - 1) / 2)
        axes.barh(at, np.nan_to_num(mean), 0.95 * height, color=colour, label=label)
        axes.hlines(at, low, high, color=plates.INK, lw=1.2)
    for row in rows[np.isnan([table[:, 0] for *_, table in series]).all(0)]:
        place: dict[str, Any] = {"xytext": (12, 0), "textcoords": "offset points", "va": "center"}
        axes.annotate("not tested", (0, row), color=plates.MUTED, **place)
    axes.set_yticks(rows, map(shortened, names), color=plates.INK)
    axes.tick_params("y", length=0)
    axes.set_ylim(len(names) - 0.5, -0.5)


def shortened(name: str) -> str:
    """A user's name may be of any length, and would squeeze the axes to nothing."""
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…"


def finish(axes: Axes, title: str, x: str, y: str = "") -> None:
    axes.set_title(title, weight="bold", loc="left")
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
