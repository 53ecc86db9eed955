"""`rllib example`: the experiment files that come with the package."""

from typing import Annotated

import typer

from rllib_models.cli.printing import show, show_table
from rllib_models.cli.train import train
from rllib_models.experiment.examples import examples, find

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
