"""`rllib example`: the experiment files that come with the package."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from collectgame.settings import UsageError, suggest
from rllib_models.cli.printing import show, show_table
from rllib_models.cli.train import train

app = typer.Typer(help="List, print or run the example experiments.", no_args_is_help=True)


@app.command("list")
def list_examples() -> None:
    """Name and describe every example."""
    rows = []
    for name, file in examples().items():
        comments = [line for line in file.read_text("utf-8").splitlines() if line.startswith("#")]
        rows.append([name, comments[0].lstrip("# ") if comments else ""])
    show_table(["name", "description"], rows, left=2)


@app.command()
def get(name: Annotated[str, typer.Argument(metavar="NAME")]) -> None:
    """Print an example's file, to save and change."""
    show(find(name).read_text("utf-8").rstrip("\n"))


app.command("run", help="Train an example: rllib example run NAME. The flags are `train`'s.")(train)


def examples() -> dict[str, Path]:
    folder = Path(str(files("rllib_models.experiments")))
    found = sorted(folder.rglob("*.yaml"))
    return {file.relative_to(folder).with_suffix("").as_posix(): file for file in found}


def find(name: str) -> Path:
    by_spelling = {known.lower(): file for known, file in examples().items()}
    if file := by_spelling.get(name.lower().removesuffix(".yaml")):
        return file
    raise UsageError(f"There is no example {name!r}. {suggest(name, examples())}")
