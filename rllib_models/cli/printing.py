"""Results go to standard output, and everything else to standard error. Text stays text."""

import json
import logging
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cache
from typing import Any

from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from collectgame.credentials import without_logins
from rllib_models import VersionWarning


def plain(text: object) -> str:
    """`text` with any control characters, except line breaks, written as escapes."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def say(message: str) -> None:
    """Tell the user something that is not a result."""
    print(plain(without_logins(message)), file=sys.stderr, flush=True)


def show(result: str) -> None:
    print(plain(result), flush=True)


def show_json(result: dict[str, Any]) -> None:
    """One JSON object. What is not finite becomes null, since JSON has no NaN."""
    strict = json.loads(json.dumps(result), parse_constant=lambda _: None)
    print(json.dumps(strict, indent=2), flush=True)


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]], left: int = 1) -> None:
    """A table whose first `left` columns hold words, and the others figures."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for index, title in enumerate(header):
        justify: Any = "left" if index < left else "right"
        table.add_column(Text(plain(title)), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def figure(value: float | None) -> str:
    """A number with as many decimals as its size calls for."""
    if value is None or not math.isfinite(value):
        return "-"
    return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"


@contextmanager
def progress_bar(first: str) -> Iterator[Callable[[str, float], None]]:
    """A bar on a terminal's standard error, told what is being done and the share that is."""
    console = Console(file=sys.stderr)
    with Progress(console=console, transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(first, total=1)
        yield lambda what, share: bar.update(task, description=what, completed=share)


@contextmanager
def quiet(verbose: int = 0) -> Iterator[None]:
    """Keep libraries and users' code off standard output, and Ray's logs out unless `verbose`."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        if not verbose:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", VersionWarning)
            say_once = cache(say)
            warnings.showwarning = lambda message, *_, **__: say_once(f"Warning: {message}")
        logging.disable([logging.ERROR, logging.INFO, logging.NOTSET][min(verbose, 2)])
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)
