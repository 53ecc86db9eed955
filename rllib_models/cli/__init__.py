"""The `rllib` command: parsing and printing only. Each subcommand imports what it needs itself."""

import sys
from collections.abc import Sequence
from importlib.util import find_spec


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command. A user's mistake exits with 2, and a failed trial with 1."""
    if not all(map(find_spec, ("typer", "rich", "ray", "torch", "safetensors"))):
        print('rllib needs the train extra. In a clone: pip install ".[train]"', file=sys.stderr)
        sys.exit(2)
    from collectgame.settings import UsageError
    from rllib_models.cli.app import app
    from rllib_models.cli.printing import say

    try:
        app(arguments, prog_name="rllib")
    except UsageError as error:
        say(f"Error: {error}")
        sys.exit(2)
