"""The `rllib` command: parsing and printing only. Each subcommand imports what it needs itself."""

import errno
import sys
import traceback
from collections.abc import Sequence
from importlib.util import find_spec


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command. A user's mistake exits with 2, and a failed trial with 1."""
    if not all(map(find_spec, ("typer", "rich", "ray", "torch", "safetensors"))):
        print('rllib needs the train extra. In a clone: pip install ".[train]"', file=sys.stderr)
        sys.exit(2)
    from collectgame.credentials import scrubbed
    from collectgame.settings import UsageError
    from rllib_models.cli.app import app
    from rllib_models.cli.printing import say

    # A game's own error may quote the secret that it was given.
    sys.excepthook = lambda *error: say(scrubbed("".join(traceback.format_exception(*error))))
    try:
        app(arguments, prog_name="rllib")
    except UsageError as error:
        say(f"Error: {scrubbed(str(error))}")
        sys.exit(2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
            raise
        from rllib_models.storage import StorageError

        what = f"{error.filename or 'A file'} cannot be written"
        say(f"Error: {StorageError.of(what, error)}")
        sys.exit(2)
