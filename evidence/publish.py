"""Fill in the tables and figures of docs/results.md: `python -m evidence.publish`.

Each function of `BLOCKS` writes what stands between the two comments of its name on that page.
"""

import re
import statistics
from collections.abc import Callable, Iterable, Iterator

from evidence import best_teams, faults
from evidence.claims import claims
from evidence.record import HERE
from evidence.tables import (
    COLLECT,
    MODES,
    TRACKING,
    Records,
    cells,
    explained,
    final,
    label,
    over_seeds,
    returns,
    rows,
    settings,
    table,
    tally,
)
from rllib_models.compare.rows import Comparison, Row
from rllib_models.explain.intervals import interval
from rllib_models.report.comparison_figures import channel_curves, learning_curves
from rllib_models.report.plates import styled

PAGE = HERE.parent / "docs" / "results.md"
PAPER = {
    "local": {"CNN-DQN": 62.95, "CNN-IQN": 64.95, "eDA3-DQN": 82.36, "eDA3-IQN": 93.17},
    "relative": {"CNN-DQN": 200.49, "CNN-IQN": 234.19, "eDA3-DQN": 243.73, "eDA3-IQN": 250.26},
}
POST_RELAY = {
    0: {"obs": 190, "hidden": 120, "gated": 195},
    0.1: {"obs": 188, "hidden": 75, "gated": 197},
    0.5: {"obs": 88, "hidden": 27, "gated": 80},
}
POST_TRACKING = {
    "2v2-0": {"obs": -1600, "hidden": -2000, "gated": -2000},
    "4v2-0": {"obs": -1550, "hidden": -1600, "gated": -1500},
}
OTHERS = {
    "simple_spread": "spread",
    "Speaker-listener": "speaker-listener",
    "simple_reference": "reference",
    "Pursuit": "pursuit",
    "Foraging": "foraging",
}


def table_1(epsilon: float) -> Records:
    for name, experiment in COLLECT.items():
        for row in sorted(rows(experiment, epsilon=epsilon), key=label):
            record = {"View, steps": name, "Model": label(row)} | returns(row)
            if epsilon:
                record["Paper, 1M"] = str(PAPER[settings(row)["view"]][label(row)])
            yield record | {
                name.replace("_", " ").capitalize(): f"{row.means[name]:.1f}"
                for name in ("objects_collected", "agent_collisions", "wall_collisions")
            }


def paper_schedule() -> Records:
    found = (
        row for model in ("cnn", "eda3") for row in rows(f"collect-paper-{model}-iqn", epsilon=0.05)
    )
    for row in sorted(found, key=lambda row: settings(row)["view"]):
        view, last = settings(row)["view"], final(row, "env_runners/episode_return_mean")
        for trial, in_training, fresh in zip(row.trials, last, row.values(), strict=True):
            yield {
                "View": view.capitalize(),
                "Model": label(row),
                "Seed": str(trial.seed),
                "Last 100 episodes": f"{in_training:.2f}",
                "Paper": str(PAPER[view][label(row)]),
                "Fresh episodes": f"{fresh:.1f}",
            }


def tuning() -> Records:
    for model in ("cnn", "eda3"):
        tried = rows("collect-tuning", custom_model=model, epsilon=0.05)
        peaks = {settings(row)["lr"][0][1]: row for row in tried}
        yield {"Model": label(tried[0])} | {
            f"Learning rate {peak}": f"{final(row, 'env_runners/episode_return_mean')[0]:.1f}"
            for peak, row in sorted(peaks.items())
        }


def relay() -> Records:
    for noise, post in POST_RELAY.items():
        for mode in post:
            for row in rows("relay", message=mode, noise=noise):
                yield (
                    {"Noise": str(noise), "Message": label(row)}
                    | returns(row)
                    | {
                        "Post": str(post[mode]),
                        "Value error": f"{interval(final(row, 'learners/value_error')):.2f}",
                        "Final σ": f"{interval(final(row, 'learners/gate')):.2f}"
                        * (mode == "gated"),
                    }
                )


def cameras(modes: Iterable[str] = MODES) -> Iterator[tuple[str, str, Row]]:
    for scenario, experiment in TRACKING.items():
        for mode in modes:
            for row in rows(experiment, message=mode, noise=0):
                yield scenario, mode, row


def tracking() -> Records:
    for scenario, mode, row in cameras():
        yield (
            {"Scenario": scenario, "Message": label(row)}
            | returns(row)
            | {
                "Post": str(POST_TRACKING[scenario].get(mode, "")),
                **cells(row, "Coverage rate"),
            }
        )


def tracking_under_noise() -> Records:
    for scenario, mode, row in cameras(MODES[1:]):
        noisy = (r for r in rows(TRACKING[scenario], message=mode) if r is not row)
        yield {"Scenario": scenario, "Message": label(row)} | {
            f"Noise {settings(r)['noise']:g}": f"{r.means['episode_return']:.0f}" for r in noisy
        }


def best_cameras() -> list[tuple[str, Row]]:
    names = ("tracking-4v2", "tracking-4v8")
    return [(f"`{name}`", row) for name in names for row in rows(name, noise=0)]


def channels() -> Records:
    best = ((name, "gated", row) for name, row in best_cameras())
    for scenario, mode, row in (*cameras(MODES[1:]), *best):
        gates = [
            statistics.mean(g["estimate"] for g in own.values()) for own in explained(row, "gates")
        ]
        yield {
            "Scenario": scenario,
            "Message": label(row),
            "σ": f"{interval(gates):.2f}" * (mode == "gated"),
            "Change in p": over_seeds(row, "listening/change", ".2f"),
            "Influence": over_seeds(row, "listening/influence", ".2f"),
            "Muted": over_seeds(row, "usefulness/conditions/muted/difference", "+.0f"),
            "Shuffled": over_seeds(row, "usefulness/conditions/shuffled/difference", "+.0f"),
            "Verdicts": tally(explained(row, "usefulness/verdict/headline")),
        }


def faithfulness() -> Records:
    teams = [
        (f"{name}: {label(row)}", row)
        for name, experiment in COLLECT.items()
        for row in sorted(rows(experiment, custom_model="eda3", epsilon=0.05), key=label)
    ]
    teams += [
        (f"`{n}`", r) for n in ("collect-centred", "collect-memory") for r in rows(n, epsilon=0.05)
    ]
    for name, row in teams + best_cameras():
        checks = explained(row, "faithfulness/checks")[0]
        yield {
            "Teams": name,
            **{
                c.capitalize(): over_seeds(row, f"faithfulness/checks/{c}/value", "+.2f")
                for c in checks
            },
            "Verdicts": tally(explained(row, "faithfulness/verdict/headline")),
        }


def pretrained() -> Records:
    for row in rows("pretrained"):
        yield {"Team": f"`{row.trials[0].experiment}`"} | cells(row, "Steps", "ε", "Return")


def others_games() -> Records:
    for name, game in OTHERS.items():
        found = [row for end in ("", "-mixed", "-talking") for row in rows(f"others-{game}{end}")]
        by_chance = [row for row in found if settings(row)["epsilon"]]
        for row in by_chance:
            yield {"Game": name, "Team": "Random play", "Return": f"{row.values()[0]:.3g}"}
        for row in sorted((row for row in found if row not in by_chance), key=_learners):
            seeds = sorted(zip((t.seed or 0 for t in row.trials), row.values(), strict=True))
            yield {
                "Team": _learners(row),
                "Return": f"{statistics.mean(row.values()):.3g}",
                "Each seed": ", ".join(f"{value:.3g}" for _, value in seeds),
            } | cells(row, "Steps")


def _learners(row: Row) -> str:
    own = settings(row)
    added = {"vdn": ", VDN", "qmix": ", QMIX", "tarmac": ", gated TarMAC"}
    return f"`{own['run']}`{added.get(own.get('mixer') or own.get('custom_model') or '', '')}"


BLOCKS: dict[str, Callable[[], Records]] = {
    "claims": claims,
    "quickstart": best_teams.quickstart,
    "against the script": best_teams.collectors,
    "memory": best_teams.memory,
    "centred baselines": best_teams.baselines,
    "centred tuning": best_teams.tuning,
    "cameras against the script": best_teams.cameras,
    "faults": faults.table,
    "table 1": lambda: table_1(0.05),
    "table 1, greedy": lambda: table_1(0),
    "tuning": tuning,
    "the paper's schedule": paper_schedule,
    "relay": relay,
    "tracking": tracking,
    "tracking under noise": tracking_under_noise,
    "channels": channels,
    "faithfulness": faithfulness,
    "pretrained": pretrained,
    "other people's games": others_games,
}


def filled_in(page: str) -> str:
    def block(found: re.Match) -> str:
        return f"<!-- {found[1]} -->\n{table(BLOCKS[found[1]]())}\n<!-- end -->"

    return re.sub(r"<!-- (.+?) -->\n(?s:.*?)<!-- end -->", block, page)


def draw(name: str, chosen: list[Row], curve: str) -> None:
    comparison = Comparison(list(dict.fromkeys(row.group for row in chosen)), chosen, [])
    plot = channel_curves if curve.startswith("channel.") else learning_curves
    with styled():
        plot(comparison, curve).figure.savefig(PAGE.parent / "images" / f"{name}.png", dpi=130)


def main() -> None:
    PAGE.write_text(filled_in(PAGE.read_text("utf-8")), "utf-8")
    for experiment in COLLECT.values():  # eDA3 first, so that a model keeps its colour
        draw(experiment, sorted(rows(experiment), key=label, reverse=True), "episode_return")
    for experiment in TRACKING.values():
        draw(experiment, rows(experiment), "episode_return")
        draw(f"{experiment}-noise", rows(experiment), "channel.noise")
    draw("relay", rows("relay", noise=0.1), "episode_return")
    draw("relay-value-error", rows("relay", noise=0.1), "value_error")
    draw("relay-gate", rows("relay", message="gated"), "interpolation_value")


if __name__ == "__main__":
    main()
