"""The list of subcommands."""

import typer

from rllib_models.cli import compare, evaluate, example, explain, export, train

app = typer.Typer(
    help="Train teams of agents under RLlib, and see what they do.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("train")(train.train)
app.add_typer(example.app, name="example")
app.command("evaluate")(evaluate.evaluate)
app.command("explain")(explain.explain)
app.command("compare")(compare.compare)
app.command("export")(export.export)
