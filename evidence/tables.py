"""The recorded seeds as rows of `rllib compare`, and the tables that docs/results.md shows."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from evidence.record import EXPLAINED, HERE
from rllib_models.compare.rows import Comparison, Row
from rllib_models.compare.tables import columns
from rllib_models.explain.intervals import interval
from rllib_models.report.comparison import compare

Records = Iterator[dict[str, str]]

MODES = ("none", "obs", "hidden", "gated")
MODELS = {"eda3": "eDA3", "cnn": "CNN", "mlp": "MLP"}
TRACKING = {"2v2-0": "tracking-2v2-messages", "4v2-0": "tracking-4v2-messages"}
COLLECT = {
    "Local, 1M": "collect-table-local",
    "Relative, 0.5M": "collect-table-relative",
    "Relative, 1M": "collect-table-relative-long",
}


@cache
def recorded(experiment: str) -> Comparison:
    return compare([HERE / experiment]) if (HERE / experiment).is_dir() else Comparison([], [], [])


def rows(experiment: str, **wanted: Any) -> list[Row]:
    """Those with the `wanted` settings and terms, each named by the last part of its key.

    A team without a channel stands at every level of noise.
    """
    return [
        row
        for row in recorded(experiment).rows
        if all(settings(row).get(name, value) == value for name, value in wanted.items())
    ]


def settings(row: Row) -> dict[str, Any]:
    both = row.trials[0].settings | row.terms
    return {name.rpartition(".")[2]: value for name, value in both.items()}


def label(row: Row) -> str:
    own = settings(row)
    if "message" in own:
        return f"`{own['message']}`"
    return f"{MODELS[own['custom_model']]}-{own['run'].removeprefix('Team')}"


def table(records: Iterable[Mapping[str, str]]) -> str:
    """Markdown. A cell that a record lacks is empty."""
    listed = list(records)
    headings = list(dict.fromkeys(heading for record in listed for heading in record))
    lines = [headings, ["---"] * len(headings)]
    lines += [[record.get(heading, "") for heading in headings] for record in listed]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def cells(row: Row, *headings: str) -> dict[str, str]:
    """Cells of the table that `rllib compare` writes."""
    own = {c.heading: c.cells[0] for c in columns(Comparison([row.group], [row], []))}
    return {heading: own[heading] for heading in headings}


def each_seed(row: Row) -> str:
    pairs = sorted(zip((trial.seed or 0 for trial in row.trials), row.values(), strict=True))
    return ", ".join(f"{value:.0f}" for _, value in pairs)


def returns(row: Row) -> dict[str, str]:
    return cells(row, "Return") | {"Each seed": each_seed(row)}


def seconds(row: Row) -> str:
    """Each seed's time in training, by the clock."""
    return ", ".join(f"{trial.seconds:.0f}" for trial in row.trials)


def final(row: Row, key: str) -> list[float]:
    """Each seed's last value of a curve."""
    return [trial.curve(key)[1][-1] for trial in row.trials]


def explained(row: Row, path: str, suffix: str = EXPLAINED) -> list[Any]:
    """Each seed's entry of `rllib explain --json`, or of another file, at a slash-joined `path`."""
    files = (next((HERE / t.experiment).glob(f"*_{t.id}{suffix}")) for t in row.trials)
    found = [json.loads(file.read_text("utf-8")) for file in files]
    for key in path.split("/"):
        found = [each[key] for each in found]
    return found


def over_seeds(row: Row, path: str, spec: str) -> str:
    return format(interval(explained(row, f"{path}/estimate")), spec)


def tally(words: Sequence[str]) -> str:
    return "; ".join(f"{word} ({count})" for word, count in Counter(words).most_common())
