"""A run and its trials: everything that is needed to report on the run or to resume it.

Tune's own snapshot is not used for resuming. It is written in place and up to ten seconds late, so
after a kill it can be torn or name a checkpoint that is gone, and it forgets the scheduler.
"""

import json
import math
import re
import secrets
import time
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from collectgame.settings import UsageError
from rllib_models.runs import layout
from rllib_models.runs.checkpoints import Checkpoint, lost_checkpoint, remove_incomplete
from rllib_models.runs.layout import DamagedError, encoded, read_json
from rllib_models.runs.points import Point, describe
from rllib_models.runs.results import (
    CHECKPOINT,
    STEPS,
    Result,
    as_csv,
    figures,
    flatten,
    precedes,
    read_log,
)
from rllib_models.storage import Location, StorageError

Status = Literal["waiting", "running", "finished", "stopped early", "diverged", "failed", "unknown"]

START_AFRESH = "Copy it again, or move the trial's folder away to train that trial afresh."
_STATE = ("number", "point", "status", "error", "run_seconds")


@dataclass
class TrialRecord:
    """One trial: its settings, its results so far, and how it ended."""

    number: int
    folder: Location
    point: Point
    params: dict[str, Any]
    status: Status = "waiting"
    """It is "unknown" for a trial that a script gave to Tune, which has no trial.json."""
    error: str | None = None
    run_seconds: float = 0.0
    """How long the whole run had trained when this was last saved."""
    results: list[Result] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Location) -> Self:
        """The trial in `folder`. Where its log falls short of its checkpoint, that one counts."""
        params, file = read_json(folder / layout.PARAMS_FILE), folder / layout.TRIAL_FILE
        state: dict[str, Any] = {"number": 0, "point": {}, "status": "unknown"}
        state |= read_json(file) if file.exists() else {}
        trial = cls(folder=folder, params=params, **{k: state[k] for k in _STATE if k in state})
        trial.results = read_log(folder / layout.RESULTS_FILE)
        if checkpoints := trial.checkpoints():
            with suppress(UsageError):  # The damage is reported when the checkpoint is used.
                result = trial.result_of(checkpoints[-1])
                if not trial.results or precedes(trial.results[-1], result):
                    trial.results.append(result)
        return trial

    @property
    def label(self) -> str:
        return describe(self.point) or f"trial {self.number}"

    @property
    def ended(self) -> bool:
        return self.status not in ("waiting", "running")

    @property
    def broke(self) -> bool:
        return self.status in ("failed", "diverged")

    @property
    def steps(self) -> int:
        return int(self.latest(STEPS) or 0)

    def latest(self, metric: str) -> float | None:
        """The last finite value that was reported for `metric`."""
        values = (figures(result).get(metric) for result in reversed(self.results))
        return next((value for value in values if value is not None), None)

    def checkpoints(self) -> list[Checkpoint]:
        return Checkpoint.all_in(self.folder)

    def result_of(self, checkpoint: Checkpoint) -> Result:
        """The result after which `checkpoint` was made: the log's own line, if it has that."""
        name = checkpoint.folder.name
        if named := [result for result in self.results if result.get(CHECKPOINT) == name]:
            return named[-1]
        own = checkpoint.result()
        same = (r for r in self.results if not (precedes(r, own) or precedes(own, r)))
        return next(same, own) | {CHECKPOINT: name}

    def lost_checkpoint(self) -> Location | None:
        return lost_checkpoint(self.folder, self.results)

    def sound_checkpoint(
        self, on_notice: Callable[[str], None] = lambda _: None
    ) -> Checkpoint | None:
        """The newest checkpoint that is whole. None, only if the trial has never had one."""
        lost = self.lost_checkpoint()
        damage = [DamagedError.of(lost, "")] if lost and self.checkpoints() else []
        for checkpoint in reversed(self.checkpoints()):
            try:
                checkpoint.verify()
            except DamagedError as error:
                damage.append(error)
                continue
            if damage:
                on_notice(f"{damage[0]} Going back to {checkpoint.folder.name}, which is whole.")
            return checkpoint
        if damage:
            raise DamagedError(f"{damage[0]} No older checkpoint is whole. {START_AFRESH}")
        if lost:
            raise DamagedError.of(lost, START_AFRESH)
        return None

    def rewind(self, checkpoint: Checkpoint | None) -> None:
        """End the log at `checkpoint`. What came after it will be done again."""
        remove_incomplete(self.folder)
        if checkpoint is None:
            self.results = []
            return
        last = self.result_of(checkpoint)
        self.results = [*(r for r in self.results if r is not last and precedes(r, last)), last]

    def prune(
        self, keep: int, score: str | None = None, mode: str = "max", spared: Container[str] = ()
    ) -> None:
        """Delete all but the newest checkpoint and the `keep` newest, or best by `score`.

        A damaged one stays, since it may hold the only copy of a team. So do the `spared` paths.
        """

        def merit(checkpoint: Checkpoint) -> float:
            value = figures(self.result_of(checkpoint)).get(score or "")
            return -math.inf if value is None else value if mode == "max" else -value

        *older, newest = self.checkpoints()
        older = [each for each in older if each.folder.path not in spared]
        counted = (each for each in older if _is_whole(each, digests=False))
        for checkpoint in sorted([*counted, newest], key=merit)[:-keep]:
            if checkpoint != newest and _is_whole(checkpoint):
                checkpoint.delete()

    def settings(self) -> dict[str, Any] | None:
        """What the trial began with, defaults written out. Format 1 keeps them only in teams."""
        file = self.folder / layout.SETTINGS_FILE
        return read_json(file) if file.exists() else None

    def write_settings(self, settings: dict[str, Any]) -> None:
        (self.folder / layout.SETTINGS_FILE).write_bytes(encoded(settings))

    def write_params(self) -> None:
        (self.folder / layout.PARAMS_FILE).write_bytes(encoded(self.params))

    def note_error(self, traceback: str) -> None:
        file = self.folder / layout.ERRORS_FILE
        earlier = file.read_bytes() if file.is_file() else b""
        file.write_bytes(earlier + f"{time.ctime()}\n{traceback}\n\n".encode(errors="replace"))

    def save(self) -> None:
        """Write the trial's logs. Its status goes last, so that it never runs ahead of them."""
        if self.results or (self.folder / layout.RESULTS_FILE).exists():
            lines = "".join(json.dumps(result) + "\n" for result in self.results)
            (self.folder / layout.RESULTS_FILE).write_bytes(lines.encode())
            rows = [flatten({k: v for k, v in r.items() if k != "config"}) for r in self.results]
            (self.folder / layout.PROGRESS_FILE).write_bytes(as_csv(rows))
        (self.folder / layout.TRIAL_FILE).write_bytes(self._state())

    def save_status(self) -> None:
        """Write the status alone and in place, which even a full disk allows."""
        with suppress(StorageError):
            (self.folder / layout.TRIAL_FILE).overwrite(self._state())

    def _state(self) -> bytes:
        return encoded({key: getattr(self, key) for key in _STATE})


@dataclass
class RunRecord:
    """One run of an experiment, with the trials that it has begun, by number."""

    folder: Location
    about: dict[str, Any]
    """The content of run.json, which never changes."""
    trials: dict[int, TrialRecord] = field(default_factory=dict)

    @classmethod
    def create(cls, runs: Location, about: dict[str, Any], inputs: dict[str, str]) -> Self:
        """A new run, in a folder of its own among an experiment's `runs`."""
        folder = runs / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        run = cls(folder, {"format": layout.FORMAT, "id": folder.name} | about)
        try:
            run.write_inputs(inputs)
            (folder / layout.RUN_FILE).write_bytes(encoded(run.about))
        except StorageError as error:
            with suppress(StorageError):
                folder.delete()
            raise StorageError.of(f"storage_path: {runs} cannot be written", error) from None
        return run

    @classmethod
    def read(cls, folder: Location) -> Self:
        run = cls(folder, read_about(folder))
        for place in trial_folders(folder):
            # A kill between a trial's first two files leaves nothing worth keeping.
            if [file.name for file in place.iterdir()] in ([], [layout.PARAMS_FILE]):
                continue
            for name, keys in ((layout.PARAMS_FILE, ()), (layout.TRIAL_FILE, _STATE)):
                read_json(place / name, *keys, remedy=START_AFRESH)
            trial = TrialRecord.read(place)
            if other := run.trials.get(trial.number):
                raise UsageError(
                    f"{other.folder} and {place} are one trial. Move one of them away."
                )
            run.trials[trial.number] = trial
        run.trials = dict(sorted(run.trials.items()))
        return run

    @property
    def seconds(self) -> float:
        """How long the run has trained, over all its starts."""
        return max((trial.run_seconds for trial in self.trials.values()), default=0.0)

    @property
    def restored_from(self) -> str | None:
        """The path of the checkpoint that `restore` named when the run began."""
        noted = self.folder / "restored-from.txt"  # format 1
        return noted.read_bytes().decode() if noted.is_file() else self.about.get("restored_from")

    def inputs(self) -> dict[str, str] | None:
        """A digest of each of the user's modules and files. Format 1 has none."""
        file = self.folder / layout.INPUTS_FILE
        return read_json(file) if file.exists() or "format" in self.about else None

    def write_inputs(self, inputs: dict[str, str]) -> None:
        (self.folder / layout.INPUTS_FILE).write_bytes(encoded(inputs))

    def trial_id(self, trial: TrialRecord) -> str:
        """What Tune and W&B call a trial. It stays the same when the run is resumed."""
        return f"{self.about.get('id', self.folder.name)}-{trial.number:03d}"

    def add(self, number: int, point: Point, params: dict[str, Any]) -> TrialRecord:
        """Begin the record of a trial."""
        words = re.sub(r"[^A-Za-z0-9=.+-]+", "_", describe(point))[:80]
        folder = self.folder / f"trial_{number:03d}_{words}".rstrip("_.")
        trial = TrialRecord(number, folder, point, params)
        trial.write_params()
        trial.save()
        self.trials = dict(sorted((self.trials | {number: trial}).items()))
        return trial

    def name_best(self, trial: TrialRecord | None) -> None:
        """Make the run's folder stand for `trial` wherever a team is asked for, or for none."""
        if trial:
            (self.folder / layout.BEST_FILE).write_bytes(encoded({"trial": trial.folder.name}))
        else:
            (self.folder / layout.BEST_FILE).delete()

    def write_ranking(self, rows: list[dict[str, Any]]) -> None:
        (self.folder / layout.RANKING_FILE).write_bytes(as_csv(rows))


def result_at(checkpoint: Checkpoint) -> Result:
    """The result after which a checkpoint was made. In format 1, only its trial's log has it."""
    trial = checkpoint.folder.parent
    in_trial = (trial / layout.PARAMS_FILE).is_file()
    return TrialRecord.read(trial).result_of(checkpoint) if in_trial else checkpoint.result()


def read_about(run: Location) -> dict[str, Any]:
    remedy = "Copy it again, or leave out --resume to start a new run."
    return read_json(run / layout.RUN_FILE, remedy=remedy)


def trial_folders(run: Location) -> list[Location]:
    """Those that have been renamed too."""
    folders = (place for place in run.iterdir() if place.is_dir())
    named = re.compile(r"trial_\d+(_|$)").match
    return [place for place in folders if named(place.name) or (place / layout.TRIAL_FILE).exists()]


def _is_whole(checkpoint: Checkpoint, digests: bool = True) -> bool:
    try:
        checkpoint.verify(digests)
    except DamagedError:
        return False
    return True
