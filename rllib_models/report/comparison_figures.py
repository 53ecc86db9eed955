"""Learning curves, and return against the channel's settings. Each game has its own panel."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from collectgame.settings import UsageError, suggest
from rllib_models.compare.groups import Group, differing, gather, in_words, printable
from rllib_models.compare.rows import RETURN, Comparison, Row
from rllib_models.compare.tables import heading
from rllib_models.explain.intervals import Interval, interval
from rllib_models.report.plates import (
    BLUE,
    GOLD,
    GREEN,
    INK,
    MUTED,
    ORANGE,
    PINK,
    SKY,
    Plate,
    styled,
)
from rllib_models.runs.results import RETURN as RETURN_KEY

COLOURS = (BLUE, ORANGE, GREEN, PINK, GOLD, SKY, INK, "#999999")
DASHES = ("-", "--", ":", "-.")
MOST_POINTS = 100
CHANNEL = {
    "channel.noise": "Channel noise (standard deviation)",
    "channel.dropout": "Share of messages dropped",
    "channel.delay": "Delay of messages (decisions)",
    "channel.range": "Range of messages",
    "channel.observation_noise": "Noise on sent observations (standard deviation)",
    "channel.message_noise": "Noise on hidden messages (standard deviation)",
    "channel.fault_rate": "Chance that a sender is faulty for an episode",
}
GATES = {"gate": ("Gate σ", 0), "interpolation_value": ("Interpolation value, 1 − σ", 1)}
"""For each way of showing the gate, its label and its value when only the observation is used."""


class _Line(NamedTuple):
    label: str
    remark: str
    """It follows the label in the legend."""
    handle: Artist
    numbers: NDArray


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
    groups = [g for g in comparison.groups if any(len(t.curve(key)[0]) for t in g.trials)]
    figure, lines = Figure(), list[_Line]()
    for axes, own in _panels(figure, comparison, gather(groups, lambda group: group.game)):
        lines += _draw_curves(axes, comparison, own, key)
    return _finish(figure, lines)


def channel_settings(comparison: Comparison) -> list[str]:
    """The settings of the channel at which some game was played with more than one value."""
    games = gather(comparison.rows, lambda row: row.game)
    return [name for name in CHANNEL if any(len(_levels(rows, name)) > 1 for rows in games)]


@styled()
def channel_curves(comparison: Comparison, setting: str) -> Plate:
    """Return against `setting`, such as "channel.noise", with the rest of the channel at its best.

    A group without a channel is a level line.
    """
    games = [own for own in gather(comparison.rows, lambda row: row.game) if _levels(own, setting)]
    figure, lines = Figure(), list[_Line]()
    for axes, own in _panels(figure, comparison, games):
        lines += _draw_channel(axes, comparison, own, setting)
    return _finish(figure, lines)


def _draw_curves(axes: Axes, comparison: Comparison, groups: list[Group], key: str) -> list[_Line]:
    lines, bands = [], []
    for group in groups:
        curves = [curve for trial in group.trials if len((curve := trial.curve(key))[0])]
        colour, dash = _look(comparison.groups.index(group))
        for steps, values in curves:
            axes.plot(steps, values, color=colour, alpha=0.3, lw=0.5, marker=_dot(steps))
        steps = _common_steps([steps for steps, _ in curves])
        seeds = np.array([np.interp(steps, *curve) for curve in curves])
        _, mean, low, high = numbers = _numbers(steps, [interval(values) for values in seeds.T])
        [handle] = axes.plot(steps, mean, color=colour, ls=dash, lw=1.5, marker=_dot(steps))
        lines.append(_Line(group.label, _seeds(len(curves)), handle, numbers))
        bands.append((steps, low, high, colour))
    label = heading(key)
    if gate := GATES.get(key.removeprefix("learners/")):
        label, level = gate
        axes.axhline(level, color=MUTED, lw=0.6, ls=":")
        beside: Any = {"ha": "right", "va": "bottom", "color": MUTED}
        axes.text(1, level, "observation only", transform=axes.get_yaxis_transform(), **beside)
    # The interval of two or three seeds can be wide enough to flatten every curve.
    axes.set_ylim(axes.get_ylim())
    for steps, low, high, colour in bands:
        axes.fill_between(steps, low, high, color=colour, alpha=0.12, lw=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel="Steps", ylabel=label)
    axes.set_xlim(left=0)
    axes.set_title("During training: mean, 95% interval and each seed", loc="left")
    return lines


def _draw_channel(
    axes: Axes, comparison: Comparison, played: list[Row], setting: str
) -> list[_Line]:
    rows = [row for row in played if row.terms.get(setting) is not None]
    talking = {row.group for row in rows}
    held: dict[str, Any] = {}
    for other in (name for name in CHANNEL if name != setting):
        if values := [row.terms[other] for row in rows if other in row.terms]:
            mildest = min((row.terms.get(other) for row in rows), key=_harshness(other))
            rows = [row for row in rows if row.terms.get(other) == mildest]
            held |= {other: mildest} if mildest in values else {}
    rows += [
        row
        for row in played
        if row.group not in talking
        and row.terms["source"] == "evaluation"
        and not CHANNEL.keys() & row.terms.keys()
    ]

    varied = [name for name in differing([row.terms for row in rows]) if name not in CHANNEL]
    lines = []
    for own in gather(rows, lambda row: row.group.label):
        variants = gather(own, lambda row: [row.terms.get(name) for name in varied])
        for variant, line in enumerate(variants):
            group, terms = line[0].group, line[0].terms
            label = f"{group.label} {in_words({n: terms[n] for n in varied if n in terms})}".strip()
            colour, dash = _look(comparison.groups.index(group), variant)
            drawn = _draw_against(axes, line, setting, color=colour, ls=dash)
            seeds = _seeds(min(len(row.trials) for row in line))
            lines.append(
                _Line(label, seeds if group in talking else f"{seeds}, not varied", *drawn)
            )
    axes.set(xlabel=CHANNEL[setting], ylabel="Return")
    title = "On fresh episodes: mean and 95% interval over seeds"
    axes.set_title(f"{title}, at {in_words(held)}" if held else title, loc="left")
    return lines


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


def _levels(rows: Iterable[Row], setting: str) -> set[Any]:
    return {row.terms.get(setting) for row in rows} - {None}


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


def _panels(
    figure: Figure, comparison: Comparison, games: list[list[Any]]
) -> Iterator[tuple[Axes, list[Any]]]:
    """A panel for the groups or rows of each game. It is named if the comparison has several."""
    several = len(gather(comparison.groups, lambda group: group.game)) > 1
    for axes, own in zip(figure.subplots(len(games), squeeze=False)[:, 0], games, strict=True):
        axes.grid(axis="y", lw=0.4, alpha=0.5)
        axes.spines[["top", "right"]].set_visible(False)
        if several:
            name = textwrap.fill(printable(str(own[0].game)), 70)
            axes.annotate(name, (0, 1), (0, 18), "axes fraction", "offset points", weight="bold")
        yield axes, own


def _finish(figure: Figure, lines: list[_Line]) -> Plate:
    """The legend goes below, and the figure grows to hold it."""
    labels = [textwrap.fill(f"{line.label} ({line.remark})", 80) for line in lines]
    across = 2 if max(map(len, labels)) <= 36 else 1
    handles = [line.handle for line in lines]
    figure.legend(handles, labels, loc="outside lower center", ncols=across)
    height = sum(label.count("\n") + 1 for label in labels) / across
    figure.set_size_inches(5.5, 3.2 * len(figure.axes) + 0.17 * height)
    # Labels are users' text, which would not do as the names of an archive's members.
    arrays = {f"line_{index}": line.numbers for index, line in enumerate(lines)}
    return Plate(figure, {"labels": [line.label for line in lines], **arrays})
