"""A comparison as Markdown, LaTeX and CSV. In each of them, names stay text."""

import csv
import html
import io
import math
import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rllib_models.compare.groups import UNSET, in_words, printable, span
from rllib_models.compare.matrices import Matrix
from rllib_models.compare.rows import RETURN, Comparison, Row
from rllib_models.explain.intervals import Interval
from rllib_models.runs.scores_file import canonical

CROSS_PLAY_CAPTION = (
    "Mean return with a team's own partners, and with the swapped agents taken from another team. "
    "The 95% intervals are over teams. Those with strangers need three teams or more."
)
LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    # After a row's \\, a bare [ or * would be read as its option.
    | {c: f"{{{c}}}" for c in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "-": "-{}",
        "…": r"\ldots{}",
        "ε": r"$\varepsilon$",
    }
)


class Column(NamedTuple):
    heading: str
    cells: list[str]
    numeric: bool = False
    """Numbers are set to the right, and need no escaping."""


def columns(comparison: Comparison, other_figures: bool = True) -> list[Column]:
    """The table for people to read. A column that would say nothing is left out."""
    rows = comparison.rows
    baselines = {row.baseline for row in rows} - {None}
    returns = [row.means[RETURN] for row in rows]
    spec = _precision(returns)
    differences = _cells([row.difference for row in rows], f"+{spec}")
    table = [
        Column("Group", [row.group.label for row in rows]),
        Column("Played with", [row.condition for row in rows]),
        Column("Scored on", [row.source for row in rows] if len(_sources(rows)) > 1 else []),
        Column("Seeds", [str(len(row.trials)) for row in rows], True),
        Column("Parameters", [span((t.parameters for t in r.trials), ",") for r in rows], True),
        Column("Steps", [span((t.steps for t in r.trials), ",") for r in rows], True),
        Column("ε", [row.exploration for row in rows], True),
        Column("Return", _cells(returns, spec), True),
        Column("Return IQM", _cells([row.iqm for row in rows], spec), True),
        Column(
            "Difference",
            ["baseline" if r in baselines else d for r, d in zip(rows, differences, strict=True)],
            True,
        ),
    ]
    if len({row.group for row in baselines if row}) > 1 or not all(map(_like_for_like, rows)):
        table.append(Column("From", [row.baseline.label if row.baseline else "" for row in rows]))
    for name in dict.fromkeys(name for row in rows for name in row.means if other_figures):
        means = [row.means.get(name) for row in rows]
        fixed_length = name == "episode_len" and len(set(means)) == 1
        if name != RETURN and not fixed_length:
            table.append(Column(heading(name), _cells(means, _precision(means)), True))
    return [column for column in table if any(column.cells)]


def cross_play_columns(matrices: Sequence[Matrix]) -> list[Column]:
    """A row for each matrix."""
    spec = _precision(matrix.own for matrix in matrices)
    return [
        Column("Cross-play", [matrix.label for matrix in matrices]),
        Column("Swapped", [printable(", ".join(matrix.swapped)) for matrix in matrices]),
        Column("Teams", [str(len(matrix.trials)) for matrix in matrices], True),
        Column("Own partners", _cells([matrix.own for matrix in matrices], spec), True),
        Column("Strangers", _cells([matrix.strangers for matrix in matrices], spec), True),
        Column("Difference", _cells([m.difference for m in matrices], f"+{spec}"), True),
    ]


def matrix_columns(matrix: Matrix) -> list[Column]:
    """The cells of one matrix."""
    spec, (rows, partners) = _precision([matrix.own]), matrix.headings
    return [
        Column("Team", rows),
        *(
            Column(f"with {partner}", [format(x, spec) for x in column], True)
            for partner, column in zip(partners, matrix.returns.T, strict=True)
        ),
    ]


def heading(key: str) -> str:
    """A figure or a result key in words: "Wall collisions" for "wall_collisions"."""
    name = key.removeprefix("env_runners/").removeprefix("learners/").removesuffix("_mean")
    name = {RETURN: "return", "episode_len": "episode length"}.get(name, name)
    return printable(name if "/" in name else name.replace("_", " ").capitalize())


def caption(comparison: Comparison) -> str:
    sources = _sources(comparison.rows)
    text = f"Scores are from {' or '.join(sources)}"
    if any(row.terms["source"] == "training" for row in comparison.rows):
        text += " (the last training episodes, exploration included)"
    return f"{text}. Means and interquartile means (IQM) are over seeds, with 95% intervals."


def markdown(comparison: Comparison) -> str:
    parts = [_markdown_table(columns(comparison)), caption(comparison)]
    parts.append("\n".join(f"- {_markdown_text(note)}" for note in comparison.notes))
    settings = [
        (group.label, in_words({k: v for k, v in group.differences.items() if v != UNSET}))
        for group in comparison.groups
    ]
    if any(words not in label for label, words in settings):
        listed = [f"| {' | '.join(map(_markdown_text, pair))} |" for pair in settings]
        parts.append("\n".join(["| Group | Settings that differ |", "|---|---|", *listed]))
    if comparison.matrices:
        parts += [_markdown_table(cross_play_columns(comparison.matrices)), CROSS_PLAY_CAPTION]
    return "\n\n".join(filter(None, parts)) + "\n"


def _markdown_table(table: Sequence[Column]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in _lines(table, _markdown_text)]
    lines.insert(1, f"|{'|'.join('--:' if column.numeric else '---' for column in table)}|")
    return "\n".join(lines)


def latex(comparison: Comparison) -> str:
    """A `table`, and another for any cross-play. They need the packages booktabs and adjustbox."""
    text = _latex_table(columns(comparison), " ".join([caption(comparison), *comparison.notes]))
    if comparison.matrices:
        text += _latex_table(cross_play_columns(comparison.matrices), CROSS_PLAY_CAPTION)
    return "% \\usepackage{booktabs,adjustbox}\n" + text


def _latex_table(given: Sequence[Column], words: str) -> str:
    table = [
        column._replace(cells=[cell.replace("-", "$-$") for cell in column.cells])
        if column.numeric
        else column
        for column in given
    ]
    head, *body = (" & ".join(cells) + r" \\" for cells in _lines(table, _latex_text))
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_latex_text(words)}}}",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{{''.join('r' if column.numeric else 'l' for column in table)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{adjustbox}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def table_csv(comparison: Comparison) -> str:
    """The rows at full precision, with a column for each bound and each setting that differs."""
    records = []
    for row in comparison.rows:
        record = _identity(row) | {"seeds": len(row.trials)}
        for name in ("parameters", "steps", "seconds"):
            record[name] = _mean(getattr(trial, name) for trial in row.trials)
        record["epsilon"] = _mean(score.epsilon for score in row.scores)
        record["baseline"] = row.baseline and row.baseline.label
        estimates = {f"{name}_mean": mean for name, mean in row.means.items()}
        of_return = {f"{RETURN}_iqm": row.iqm, f"{RETURN}_difference": row.difference}
        for name, estimate in (estimates | of_return).items():
            names = (name, f"{name}_low", f"{name}_high")
            record |= zip(names, estimate or [None] * 3, strict=True)
        records.append(record | {f"config.{k}": v for k, v in row.group.differences.items()})
    return _csv(records)


def seeds_csv(comparison: Comparison) -> str:
    """Every seed's own figures."""
    rows = comparison.rows
    return _csv([_identity(row) | trial for row in rows for trial in row.summary()["trials"]])


def cross_play_csv(comparison: Comparison) -> str:
    """Every cell of every matrix."""
    return _csv(
        [
            {"matrix": matrix.label, "team": matrix.trials[i].title}
            | {"partner": matrix.trials[j].title, **matrix.terms, RETURN: float(value)}
            for matrix in comparison.matrices
            for (i, j), value in np.ndenumerate(matrix.returns)
        ]
    )


def _identity(row: Row) -> dict[str, Any]:
    score = row.scores[0]
    terms = score.model_dump(include={"source", "episodes", "explore"})
    return {"group": row.group.label, **terms, "evaluation_seed": score.seed, **score.overrides}


def _csv(records: list[dict[str, Any]]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, list | dict):
            return canonical(value)
        # A spreadsheet would run it as a formula.
        formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if formula else value

    names = list(dict.fromkeys(name for record in records for name in record))
    lines: list[list[Any]] = [names, *([record.get(name) for name in names] for record in records)]
    text = io.StringIO()
    csv.writer(text).writerows(map(cell, line) for line in lines)
    return text.getvalue()


def _lines(table: Sequence[Column], escape: Callable[[str], str]) -> list[tuple[str, ...]]:
    escaped = [
        [escape(c.heading), *(c.cells if c.numeric else map(escape, c.cells))] for c in table
    ]
    return list(zip(*escaped, strict=True))


def _markdown_text(text: str) -> str:
    # An underscore within a word is no markup, and settings are full of them.
    marks = r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+-]"
    return re.sub(marks, r"\\\g<0>", html.escape(text, quote=False))


def _latex_text(text: str) -> str:
    return text.translate(LATEX)


def _sources(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(row.source for row in rows))


def _like_for_like(row: Row) -> bool:
    return row.baseline is None or row.baseline.condition == row.condition


def _precision(means: Iterable[Interval | None]) -> str:
    """Four significant digits for the largest of a column, and as many places for the rest."""
    largest = max(abs(mean.estimate) for mean in means if mean) or 100
    return f"z.{min(max(3 - math.floor(math.log10(largest)), 1), 8)}f"


def _cells(estimates: Iterable[Interval | None], spec: str) -> list[str]:
    return [
        "" if e is None else format(e.estimate if e.low is None else e, spec) for e in estimates
    ]


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.mean(known) if known else None
