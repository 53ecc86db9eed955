"""What the messages say and who matters, as figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rllib_models.explain.importance import Importance
from rllib_models.explain.intervals import UNTESTED, Interval
from rllib_models.explain.listening import NOTICEABLE_CHANGE
from rllib_models.explain.messages import PARTS
from rllib_models.explain.topics import CARRIED, Content, Topic
from rllib_models.report import plates
from rllib_models.report.plates import Plate, styled
from rllib_models.report.score_figures import (
    GREY,
    Bars,
    draw_bars,
    finish,
    interval_table,
    shortened,
)

MOST_SENDERS, MOST_TOPICS, MOST_AGENTS = 4, 6, 16
HANDICAP_COLOURS = {"random": plates.BLUE, "muted": plates.SKY, "shuffled": plates.ORANGE}
USES = {
    "use": ("whole message", plates.ORANGE),
    "use/hidden": ("hidden message alone", plates.PINK),
    "use/observation": ("raw observation alone", plates.GREEN),
}


@styled()
def content_figure(found: Content) -> Plate:
    """For the senders with the most to say: what is carried, beside what is acted on."""
    shown = {s: found.topics[s][:MOST_TOPICS] for s in list(found.verdicts)[:MOST_SENDERS]}
    heights = [len(topics) for topics in shown.values()]
    routed = any("observation" in topic.routes for own in shown.values() for topic in own)
    drawn = {name: look for name, look in USES.items() if routed or name == "use"}
    figure = Figure((8.4, 0.7 + 0.2 * routed + sum(0.4 + 0.28 * height for height in heights)))
    grid = figure.subplots(len(shown), 2, sharex="col", squeeze=False, height_ratios=heights)
    for (carried, used), (sender, topics) in zip(grid, shown.items(), strict=True):
        scores, names = _scores(topics), [topic.label for topic in topics]
        probes = [
            Bars("trained sender", plates.BLUE, scores["content"]),
            Bars("untrained sender", GREY, scores["untrained"]),
        ]
        draw_bars(carried, names, probes)
        uses = [Bars(label, colour, scores[name]) for name, (label, colour) in drawn.items()]
        draw_bars(used, [""] * len(names), uses)
        for axes, bar in ((carried, CARRIED), (used, NOTICEABLE_CHANGE)):
            axes.axvline(bar, color=plates.INK, lw=0.8, ls=":", label="threshold")
        finish(carried, f"Carried by {shortened(sender)}", "")
        finish(used, "Acted on", "")
    carried.set(xlim=(0, 1.02), xlabel="R² of a linear probe, on held-out episodes")
    used.set_xlim(0, max(0.1, used.get_xlim()[1]))
    used.set_xlabel("action probability moved, in the receiver that moves most")
    used.xaxis.set_major_formatter(PercentFormatter(1, 0))
    handles = carried.get_legend_handles_labels()[0] + (used.containers if routed else [])
    figure.legend(handles=handles, loc="outside lower center", ncols=2 if routed else 3)

    numbers: dict[str, Any] = {"senders": list(found.topics)}
    for sender, topics in found.topics.items():
        own = _scores(topics) | {"names": [topic.label for topic in topics]}
        numbers |= {f"{sender}/{name}": values for name, values in own.items()}
    return Plate(figure, numbers)


@styled()
def importance_figure(found: Importance) -> Plate:
    """The return that is lost under each handicap, for the agents whose loss is greatest."""
    agents = [agent for agent, own in found.scores.items() if own]
    scores = [found.scores[agent] for agent in agents]
    tables = {
        name: interval_table(own.get(name, UNTESTED) for own in scores) for name in found.handicaps
    }
    greatest = np.nan_to_num([x[:, 0] for x in tables.values()], nan=-np.inf).max(0)
    rows = np.sort(np.argsort(-greatest, kind="stable")[:MOST_AGENTS])
    figure = Figure((6.4, 1.1 + len(rows) * (0.12 + 0.13 * len(tables))))
    axes = figure.subplots()
    bars = [Bars(name, HANDICAP_COLOURS[name], table[rows]) for name, table in tables.items()]
    draw_bars(axes, [agents[row] for row in rows], bars)
    some = f": the {len(rows)} greatest of {len(agents)}" if len(rows) < len(agents) else ""
    finish(axes, f"Return lost when one agent is hampered{some}", "return lost")
    figure.legend(loc="outside right center")
    numbers = {
        f"losses/{a}/{name}": x for a, own in found.losses.items() for name, x in own.items()
    }
    return Plate(figure, {"agents": agents, **tables, **numbers})


def _scores(topics: Sequence[Topic]) -> dict[str, Any]:
    """Each `[topic, (estimate, low, high)]`."""
    return {
        "content": interval_table(topic.content for topic in topics),
        "untrained": interval_table(topic.untrained for topic in topics),
        "use": interval_table(t.use[t.receiver] if t.receiver else UNTESTED for t in topics),
    } | {f"use/{route}": interval_table(_through(route, t) for t in topics) for route in PARTS}


def _through(route: str, topic: Topic) -> Interval:
    use = topic.routes.get(route)
    return use.change[topic.receiver] if use and topic.receiver else UNTESTED
