"""`rllib explain`: one page that shows what a team sees and says, and who in it matters."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from collectgame.settings import UsageError
from rllib_models.cli import options
from rllib_models.cli.printing import progress_bar, quiet, say, show, show_json, show_table
from rllib_models.imports import lasting_objects

if TYPE_CHECKING:
    from rllib_models.explain.intervals import Interval

PAGE = Path("report.html")


def explain(
    team: Annotated[
        str, Argument(metavar="TEAM", help="A run, trial or checkpoint folder or URI, or a file.")
    ],
    out: Annotated[Path | None, Option(metavar="FILE", help=f"The page [{PAGE}].")] = None,
    folder: Annotated[
        Path | None,
        Option("--figures", metavar="DIR", help="Also write each figure as PNG, PDF and npz."),
    ] = None,
    situations: Annotated[
        list[Path] | None,
        Option(
            "--situation", metavar="FILE", help="Stage this, not the paper's cases. Repeatable."
        ),
    ] = None,
    silent: Annotated[
        str | None, Option(metavar="TEAM", help="A team trained without messages, to compare.")
    ] = None,
    episodes: Annotated[
        int | None, Option(metavar="N", help="For every analysis [as many as fit in a minute].")
    ] = None,
    seed: options.Seed = 0,
    epsilon: Annotated[
        float | None, Option(metavar="E", help="The share of random actions [0.05; 0 for PPO].")
    ] = None,
    explore: options.Explore = False,
    temperature: Annotated[
        float | None, Option(metavar="T", help="Of softmax(Q / T) [the usual spread of Q].")
    ] = None,
    changes: options.Changes = None,
    as_json: Annotated[
        bool, Option("--json", help="Print the scores, and write a page only with --out.")
    ] = False,
    imports: options.Imports = None,
) -> None:
    """Write a page that explains a team's decisions and messages. It starts no Ray."""
    page = out.expanduser() if out else None if as_json else PAGE
    if page and (page.suffix.lower() not in (".html", ".htm") or page.is_dir()):
        raise UsageError(f"--out {page}: name a file that ends in .html.")
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the passes are too small to share out
    with quiet(), progress_bar("Loading") as on_progress:
        with lasting_objects():
            from rllib_models.explain.analysis import analyse
            from rllib_models.explain.situations import read_situation
            from rllib_models.play.team import load
            from rllib_models.report.figures import figures
            from rllib_models.report.page import write_page
            from rllib_models.runs.locate import title_of
            from rllib_models.storage import prepare_folder

        for place in filter(None, (page and page.parent, folder)):
            prepare_folder(place)
        modules, overrides = options.imported(imports), options.overrides(changes)
        game = {name: value for name, value in overrides.items() if name == "env_config"}
        found = analyse(
            load(team, modules).under(overrides),
            [read_situation(file) for file in situations or []],
            load(silent, modules).under(game) if silent else None,
            on_progress,
            episodes=episodes,
            seed=seed,
            epsilon=epsilon,
            explore=explore,
            temperature=temperature,
        )
        plates = figures(found) if page or folder else {}
        if page:
            write_page(found, page, title_of(team), plates, on_progress)
        if folder:
            for done, (name, plate) in enumerate(plates.items()):
                on_progress("Saving the figures", done / len(plates))
                plate.save(folder / name)
    tell = say if as_json else show
    if as_json:
        show_json(found.summary())
    else:
        for verdict in found.verdicts.values():
            show(f"{verdict.headline}. {verdict.reason}")
        if found.reliance:
            _show_reliance(found.reliance, found.gates or {})
        for analysis, reason in found.skipped.items():
            show(f"Skipped: {analysis}. {reason}")
    if folder:
        tell(f"The figures and their numbers are in {folder}.")
    if page:
        tell(f"Open {page} in a browser.")


def _show_reliance(
    reliance: "dict[str, dict[str, Interval]]", gates: "dict[str, Interval]"
) -> None:
    show("Action probability that moves when only one part of the messages is replaced:")
    rows = [
        [
            agent,
            *(f"{x:z.1%}" if x.tested else "not tested" for x in parts.values()),
            f"{gates[agent].estimate:+z.2f}" if gates else "-",
        ]
        for agent, parts in reliance.items()
    ]
    show_table(["receiver", "hidden message", "observation", "gate (sigma)"], rows)
