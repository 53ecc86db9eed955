"""`rllib compare`: tables and learning curves from several runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rllib_models.cli import options
from rllib_models.cli.printing import quiet, say, show, show_json, show_table
from rllib_models.imports import lasting_objects

if TYPE_CHECKING:
    from rllib_models.compare.matrices import Matrix
    from rllib_models.compare.tables import Column


def compare(
    runs: Annotated[
        list[str],
        Argument(metavar="RUNS...", help="Folders or URIs of runs, or of `evaluate --out`."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where the tables and figures go.")] = Path(
        "comparison"
    ),
    baseline: Annotated[
        str | None, Option(metavar="NAME", help="The group to take differences from.")
    ] = None,
    curves: Annotated[
        list[str] | None,
        Option("--curve", metavar="KEY", help="Also draw this result, as gate. Repeatable."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Compare runs, with intervals over seeds. It starts no Ray."""
    with quiet():
        with lasting_objects():
            from rllib_models.compare import tables
            from rllib_models.experiment.cluster import guard_environment
            from rllib_models.report.comparison import compare as compare_runs
            from rllib_models.report.comparison_files import write_comparison

        guard_environment()
        comparison = compare_runs(runs, baseline)
        files = write_comparison(comparison, out, curves or [])
    if as_json:
        show_json(comparison.summary() | {"files": list(map(str, files))})
    else:
        show_columns(tables.columns(comparison, other_figures=False))
        show("\n".join(["", tables.caption(comparison), *comparison.notes]))
        if comparison.matrices:
            show("")
            show_cross_play(comparison.matrices)
    say(f"The full tables and the figures are in {out}.")


def show_cross_play(matrices: "Sequence[Matrix]") -> None:
    from rllib_models.compare import tables

    show_columns(tables.cross_play_columns(matrices))
    show(f"\n{tables.CROSS_PLAY_CAPTION}")


def show_columns(table: "Sequence[Column]") -> None:
    lines = list(zip(*(column.cells for column in table), strict=True))
    words = [column.numeric for column in table].index(True)
    show_table([column.heading for column in table], lines, left=words)
