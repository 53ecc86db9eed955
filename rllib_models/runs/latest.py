"""An experiment's runs, and the one that `latest` stands for.

latest.json says which it is. The link beside it is only for shells: a copy may lose it, or turn it
into a folder that then goes stale.
"""

import os
import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

from rllib_models.runs.layout import LATEST, LATEST_FILE, RUN_FILE, DamagedError, encoded, read_json
from rllib_models.storage import Location

_RUN_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")


def runs_in(experiment: Location) -> list[Location]:
    """The runs in an experiment's folder, each once, the newest first."""
    places = [place for place in experiment.iterdir() if place.name != LATEST]
    runs = [p for p in places if _RUN_NAME.fullmatch(p.name) or (p / RUN_FILE).is_file()]
    runs.sort(key=lambda run: (bool(_RUN_NAME.fullmatch(run.name)), run.name), reverse=True)
    # Copied alone, `latest` is the only copy of its run.
    latest = experiment / LATEST
    if (latest / RUN_FILE).is_file() and not _original(latest, runs):
        runs.insert(0, latest)
    return runs


def latest_run(experiment: Location) -> Location | None:
    """The run that was last started or resumed, if the folder is an experiment's."""
    if not (runs := runs_in(experiment)):
        return None
    if runs[0].name == LATEST:
        return runs[0]
    if (file := experiment / LATEST_FILE).exists():
        named = experiment / str(read_json(file, "run", remedy="Name one run's folder.")["run"])
        return named if named in runs else runs[0]
    return _original(experiment / LATEST, runs) or runs[0]


def mark_latest(run: Location) -> None:
    experiment = run.parent
    (experiment / LATEST_FILE).write_bytes(encoded({"run": run.name}))
    if not experiment.is_local or run.name == LATEST:
        return
    link, token = Path(experiment, LATEST), secrets.token_hex(4)
    if link.is_dir() and not link.is_symlink():
        # It holds trained weights, so it is only moved aside. A duplicate is hidden from readers.
        hidden = experiment / LATEST not in runs_in(experiment)
        link.rename(link.with_name(f"{'.' * hidden}copied-{token}"))
    draft = link.with_name(f".{token}.draft")
    with suppress(OSError):  # Some file systems have no links.
        draft.symlink_to(run.name)
        draft.replace(link)


def without_latest(place: Location) -> Location:
    """`place`, with the run's own name where its path goes through an experiment's `latest`."""
    above, below = place, list[str]()
    while above.name != LATEST:
        if above.parent == above:
            return place
        above, below = above.parent, [above.name, *below]
    if run := latest_run(above.parent):
        real = run / "/".join(below) if below else run
        if real.exists():
            return real
    return place


def _original(latest: Location, runs: list[Location]) -> Location | None:
    """The run of which `latest` is a link or a copy."""
    if latest.is_local and os.path.islink(latest):  # noqa: PTH114
        return next((run for run in runs if run.resolve() == latest.resolve()), None)
    if not latest.is_dir():
        return None
    about, others = _about(latest), {run: _about(run) for run in runs}
    same = [run for run in runs if others[run] == about]
    # Where a file is damaged there is no telling, and a stale copy must not pass for a run.
    doubtful = [run for run in runs if run.iterdir() and None in (about, others[run])]
    return next(iter(same or doubtful), None)


def _about(run: Location) -> dict[str, Any] | None:
    try:
        return read_json(run / RUN_FILE)
    except DamagedError:
        return None
