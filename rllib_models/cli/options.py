"""The flags that several subcommands take, and how they are read."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from collectgame.credentials import refuse_literals
from collectgame.settings import UsageError
from collectgame.yaml_file import parse_yaml

Imports = Annotated[
    list[str] | None,
    Option("--import", metavar="MODULE", help="Your module that the team needs. Repeatable."),
]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="As env_config.num_objects=20 or channel.noise=1."),
]
Seed = Annotated[int, Option(min=0, metavar="N", help="Decides the episodes.")]
Explore = Annotated[bool, Option("--explore", help="Sample a PPO team's actions.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]


def imported(modules: Iterable[str] | None) -> list[str]:
    """Import what `--import` names. The modules may lie in the working directory."""
    from rllib_models.experiment.user_code import import_modules

    names = list(modules or [])
    import_modules(names, [Path.cwd()] if names else [])
    return names


def overrides(changes: Iterable[str] | None, config: str | None = None) -> dict[str, Any]:
    """What `--config` and then `--set` ask for, as nested dicts. A leading "config." is allowed."""
    from rllib_models.experiment.definition import parse_change
    from rllib_models.experiment.renames import put

    nested: dict[str, Any] = {}
    for path, value in [
        *json_object("--config", config).items(),
        *map(parse_change, changes or []),
    ]:
        put(nested, path.removeprefix("config."), value)
    refuse_literals(nested, "")
    return nested


def json_object(flag: str, given: str | None) -> dict[str, Any]:
    """What a flag such as `--config` holds. Nothing, if it is left out."""
    if not isinstance(values := {} if given is None else parse_yaml(given, flag), dict):
        raise UsageError(f"{flag} {given!r} is not allowed. Give JSON, as '{{\"name\": 1}}'.")
    return {str(key): value for key, value in values.items()}
