"""`rllib export`: a team as ONNX files."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from collectgame.settings import UsageError
from rllib_models.cli import options
from rllib_models.cli.printing import quiet, show, show_json
from rllib_models.imports import lasting_objects


def export(
    team: Annotated[
        str, Argument(metavar="TEAM", help="A run, trial or checkpoint folder or URI, or a file.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where the files go.")],
    changes: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="As channel.noise=0.")
    ] = None,
    imports: options.Imports = None,
    as_json: options.AsJson = False,
) -> None:
    """Write a team's policies as ONNX files. It starts no Ray."""
    with quiet():
        with lasting_objects():
            from rllib_models.play.export import export as export_team
            from rllib_models.play.team import load

        if (overrides := options.overrides(changes)).keys() - {"channel"}:
            raise UsageError("--set: an export holds no game. Change only channel.KEY.")
        opened = load(team, options.imported(imports)).under(overrides)
        files = list(map(str, export_team(opened, out)))
    if as_json:
        show_json({"files": files})
    else:
        show("\n".join(files))
