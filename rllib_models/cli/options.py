"""What the subcommands that open a saved team have in common."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

TeamPath = Annotated[
    Path, Argument(metavar="TEAM", help="A run, trial or checkpoint folder, or a team's file.")
]
Imports = Annotated[
    list[str] | None,
    Option("--import", metavar="MODULE", help="Your module that the team needs. Repeatable."),
]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="As env_config.num_objects=20 or channel.noise=1."),
]
Seed = Annotated[int, Option(min=0, metavar="N", help="Decides the episodes.")]
Epsilon = Annotated[float, Option(metavar="E", help="The share of random actions.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]


def imported(modules: Iterable[str] | None) -> list[str]:
    """Import what `--import` names. The modules may lie in the working directory."""
    from rllib_models.experiment.user_code import import_modules

    names = list(modules or [])
    import_modules(names, [Path.cwd()] if names else [])
    return names


def overrides(changes: Iterable[str] | None) -> dict[str, Any]:
    """What `--set` asks for, as nested dicts. A leading "config." is allowed, as in training."""
    from rllib_models.experiment.definition import parse_change
    from rllib_models.experiment.renames import put

    nested: dict[str, Any] = {}
    for path, value in map(parse_change, changes or []):
        put(nested, path.removeprefix("config."), value)
    return nested
