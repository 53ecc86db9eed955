"""Learning curves, and return against the channel's settings."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from collectgame.settings import UsageError, suggest
from rllib_models.experiment.definition import RETURN as RETURN_KEY
from rllib_models.explain.intervals import Interval, interval
from rllib_models.report.comparison import RETURN, Comparison, Row
from rllib_models.report.comparison_groups import differing, gather, in_words
from rllib_models.report.comparison_tables import heading
from rllib_models.report.plates import BLUE, GOLD, GREEN, INK, ORANGE, PINK, Plate, styled

COLOURS = (BLUE, ORANGE, GREEN, PINK, GOLD, "#56b4e9", INK, "#999999")
DASHES = ("-", "--", ":", "-.")
MOST_POINTS = 100
CHANNEL = {
    "channel.noise": "Channel noise (standard deviation)",
    "channel.dropout": "Share of messages dropped",
    "channel.delay": "Delay of messages (decisions)",
    "channel.range": "Range of messages",
}


def curve_key(comparison: Comparison, name: str) -> str:
    """The result key that `name` means: "gate" is "learners/gate"."""
    keys = {key for group in comparison.groups for trial in group.trials for key in trial.curves}
    meanings = (name, f"learners/{name}", f"env_runners/{name}", f"env_runners/{name}_mean")
    if found := [key for key in meanings if key in keys]:
        return found[0]
    short = {key.removeprefix("learners/").removeprefix("env_runners/") for key in keys}
    raise UsageError(f"--curve: no trial reports {name!r}. {suggest(name, sorted(short))}")


@styled()
def learning_curves(comparison: Comparison, key: str = RETURN_KEY) -> Plate:
    """Each seed faintly, and each group's mean and interval as far as all its seeds have come."""
    key = curve_key(comparison, key)
    axes, legend, numbers = Figure().subplots(), {}, {}
    for index, group in enumerate(comparison.groups):
        curves = [curve for trial in group.trials if len((curve := trial.curve(key))[0])]
        if not curves:
            continue
        colour, dash = _look(index)
        for steps, values in curves:
            axes.plot(steps, values, color=colour, alpha=0.3, lw=0.5, marker=_dot(steps))
        steps = _common_steps([steps for steps, _ in curves])
        seeds = np.array([np.interp(steps, *curve) for curve in curves])
        numbers[group.label] = _numbers(steps, [interval(values) for values in seeds.T])
        mean = numbers[group.label][1]
        [line] = axes.plot(steps, mean, color=colour, ls=dash, lw=1.5, marker=_dot(steps))
        legend[f"{group.label} ({_seeds(len(curves))})"] = line
    # The interval of two or three seeds can be wide enough to flatten every curve.
    axes.set_ylim(axes.get_ylim())
    for index, group in enumerate(comparison.groups):
        if group.label in numbers:
            steps, _, low, high = numbers[group.label]
            axes.fill_between(steps, low, high, color=_look(index)[0], alpha=0.12, lw=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel="Steps", ylabel=heading(key))
    axes.set_xlim(left=0)
    return _finish(axes, "During training: mean, 95% interval and each seed", legend, numbers)


def channel_settings(comparison: Comparison) -> list[str]:
    """The settings of the channel at which teams were played with more than one value."""
    rows = comparison.rows
    return [name for name in CHANNEL if len({row.terms.get(name) for row in rows} - {None}) > 1]


@styled()
def channel_curves(comparison: Comparison, setting: str) -> Plate:
    """Return against `setting`, such as "channel.noise", with the rest of the channel at its best.

    A group without a channel is a level line.
    """
    rows = [row for row in comparison.rows if row.terms.get(setting) is not None]
    talking = {row.group for row in rows}
    held: dict[str, Any] = {}
    for other in (name for name in CHANNEL if name != setting):
        if values := [row.terms[other] for row in rows if other in row.terms]:
            mildest = min((row.terms.get(other) for row in rows), key=_harshness(other))
            rows = [row for row in rows if row.terms.get(other) == mildest]
            held |= {other: mildest} if mildest in values else {}
    rows += [
        row
        for row in comparison.rows
        if row.group not in talking
        and row.terms["source"] == "evaluation"
        and not CHANNEL.keys() & row.terms.keys()
    ]

    varied = [name for name in differing([row.terms for row in rows]) if name not in CHANNEL]
    axes, legend, numbers = Figure().subplots(), {}, {}
    for own in gather(rows, lambda row: row.group.label):
        lines = gather(own, lambda row: [row.terms.get(name) for name in varied])
        for variant, line in enumerate(lines):
            group, terms = line[0].group, line[0].terms
            label = f"{group.label} {in_words({n: terms[n] for n in varied if n in terms})}".strip()
            colour, dash = _look(comparison.groups.index(group), variant)
            handle, numbers[label] = _draw_against(axes, line, setting, color=colour, ls=dash)
            seeds = _seeds(min(len(row.trials) for row in line))
            legend[f"{label} ({seeds}{'' if group in talking else ', no channel'})"] = handle
    axes.set(xlabel=CHANNEL[setting], ylabel="Return")
    title = "On fresh episodes: mean and 95% interval over seeds"
    return _finish(axes, f"{title}, at {in_words(held)}" if held else title, legend, numbers)


def _draw_against(axes: Axes, rows: list[Row], setting: str, **look: Any) -> tuple[Any, NDArray]:
    rows = sorted(rows, key=lambda row: row.terms.get(setting, 0))
    places = [row.terms.get(setting) for row in rows]
    x, mean, low, high = numbers = _numbers(places, [row.means[RETURN] for row in rows])
    if places == [None]:
        if np.isfinite(low[0]):
            axes.axhspan(low[0], high[0], color=look["color"], alpha=0.12, lw=0)
        return axes.axhline(mean[0], lw=1.5, **look), numbers
    axes.fill_between(x, low, high, color=look["color"], alpha=0.12, lw=0)
    return axes.plot(x, mean, marker="o", ms=3, lw=1.5, **look)[0], numbers


def _harshness(setting: str) -> Any:
    """A key that puts first the setting as trained, or no limit, and then the mildest value."""
    sign = -1 if setting == "channel.range" else 1
    return lambda value: -np.inf if value is None else sign * value


def _common_steps(reported: Sequence[NDArray]) -> NDArray:
    steps = np.unique(np.concatenate(reported))
    steps = steps[(steps >= max(s[0] for s in reported)) & (steps <= min(s[-1] for s in reported))]
    return steps if len(steps) <= MOST_POINTS else np.linspace(steps[0], steps[-1], MOST_POINTS)


def _numbers(x: Any, means: Sequence[Interval]) -> NDArray:
    """`[4, point]`: x, mean, low and high, with NaN for what is missing."""
    return np.vstack([np.array(x, float), np.array(means, float).reshape(-1, 3).T])


def _look(index: int, variant: int = 0) -> tuple[str, Any]:
    lap, colour = divmod(index, len(COLOURS))
    return COLOURS[colour], DASHES[(lap + variant) % len(DASHES)]


def _dot(steps: NDArray) -> str:
    """A line through one point would not show."""
    return "o" if len(steps) == 1 else ""


def _seeds(count: int) -> str:
    return f"{count} seed{'s' * (count != 1)}"


def _finish(axes: Axes, title: str, legend: dict[str, Any], numbers: dict[str, Any]) -> Plate:
    """The legend goes below, and the figure grows to hold it."""
    figure = axes.get_figure()
    assert isinstance(figure, Figure)
    axes.set_title(title, loc="left")
    axes.grid(axis="y", lw=0.4, alpha=0.5)
    axes.spines[["top", "right"]].set_visible(False)
    labels = [textwrap.fill(label, 80) for label in legend]
    across = 2 if max(map(len, labels)) <= 36 else 1
    figure.legend(legend.values(), labels, loc="outside lower center", ncols=across)
    lines = sum(label.count("\n") + 1 for label in labels)
    figure.set_size_inches(5.5, 3.2 + 0.17 * lines / across)
    # Labels are users' text, which would not do as the names of an archive's members.
    arrays = {f"line_{index}": array for index, array in enumerate(numbers.values())}
    return Plate(figure, {"labels": list(numbers), **arrays})
