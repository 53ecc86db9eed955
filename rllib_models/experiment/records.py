"""A run's folder, which holds everything that is needed to report on the run or to resume it.

    STORAGE/EXPERIMENT/RUN/run.json
    STORAGE/EXPERIMENT/RUN/TRIAL/{params.json, trial.json, result.json, progress.csv}
    STORAGE/EXPERIMENT/RUN/TRIAL/checkpoint_000000/

Tune's own snapshot is not used for resuming. It is written in place and up to ten seconds late, so
after a kill it can be torn or name a checkpoint that is gone, and it forgets the scheduler.
"""

import csv
import io
import json
import math
import re
import secrets
import time
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from collectgame.settings import UsageError
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.space import Point, describe
from rllib_models.experiment.storage import Folder
from rllib_models.runs.results import STEPS, flatten

CHECKPOINT = "checkpoint_dir_name"
"""The key of a result that names the checkpoint made after it, once that is whole."""
START = "restored-from.txt"
"""In a run's folder: the path of the checkpoint that `restore` named when the run began."""

Status = Literal["waiting", "running", "finished", "stopped early", "diverged", "failed"]


@dataclass
class TrialRecord:
    """One trial: its settings, its results so far, and how it ended."""

    number: int
    folder: Folder
    point: Point
    params: dict[str, Any]
    status: Status = "waiting"
    error: str | None = None
    run_seconds: float = 0.0
    """How long the whole run had trained when this was last saved."""
    results: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Folder) -> Self | None:
        """The trial in `folder`, if there is one."""
        state, params = _read_json(folder, "trial.json"), _read_json(folder, "params.json")
        if state is None or params is None:
            return None
        results = _read_json(folder, "result.json", lines=True) or []
        return cls(folder=folder, params=params, results=results, **state)

    @property
    def label(self) -> str:
        return describe(self.point) or f"trial {self.number}"

    @property
    def ended(self) -> bool:
        return self.status not in ("waiting", "running")

    @property
    def steps(self) -> int:
        return int(self.latest(STEPS) or 0)

    def latest(self, metric: str) -> float | None:
        """The last finite value that was reported for `metric`."""
        for result in reversed(self.results):
            value = flatten(result).get(metric)
            if isinstance(value, int | float) and math.isfinite(value):
                return value
        return None

    def checkpoints(self) -> list[tuple[Folder, dict[str, Any]]]:
        """The whole checkpoints that are still there, oldest first, each with its result."""
        present = set(self.folder.names())
        saved = [result for result in self.results if result.get(CHECKPOINT) in present]
        return [(self.folder / result[CHECKPOINT], result) for result in saved]

    def rewind(self) -> None:
        """Forget what came after the last whole checkpoint, since it will be done again."""
        checkpoints = self.checkpoints()
        last = checkpoints[-1][1] if checkpoints else None
        while self.results and self.results[-1] is not last:
            self.results.pop()
        if last:
            last["done"] = False
        whole = {folder.name for folder, _ in checkpoints}
        for name in self.folder.names():
            if re.fullmatch(r"checkpoint_\d+", name) and name not in whole:
                (self.folder / name).delete()

    def finish_at_checkpoint(self) -> None:
        """End the trial at its last checkpoint, from which a higher `stop` can take it further."""
        self.rewind()
        self.results[-1]["done"] = True
        self.status, self.error = "finished", None
        self.save()

    def save(self) -> None:
        """Write the trial's files. Its status goes last, so that it never runs ahead of them."""
        self.folder.write("params.json", _encode(self.params))
        if self.results or "result.json" in self.folder.names():
            lines = "".join(json.dumps(result) + "\n" for result in self.results)
            self.folder.write("result.json", lines.encode())
            rows = [flatten({k: v for k, v in r.items() if k != "config"}) for r in self.results]
            self.folder.write("progress.csv", as_csv(rows))
        state = ("number", "point", "status", "error", "run_seconds")
        self.folder.write("trial.json", _encode({key: getattr(self, key) for key in state}))


@dataclass
class RunRecord:
    """One run of an experiment, with the trials that it has begun, by number."""

    folder: Folder
    trials: dict[int, TrialRecord] = field(default_factory=dict)

    @classmethod
    def create(cls, experiment: Experiment) -> Self:
        """A new run, in a folder of its own."""
        folder = (
            runs_folder(experiment) / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        )
        try:
            folder.write("run.json", _encode(_identity(experiment)))
        except OSError as error:
            raise UsageError(f"storage_path: {folder.shown} cannot be written: {error}") from None
        return cls(folder)

    @classmethod
    def find(cls, experiment: Experiment) -> tuple[Self | None, str]:
        """The newest run of the same trials as `experiment`, or None and the reason."""
        runs, wanted = runs_folder(experiment), flatten(_identity(experiment), ".")
        reason = ""
        for name in reversed(runs.names()):
            if name == "latest" or (identity := _read_json(runs / name, "run.json")) is None:
                continue
            found = flatten(identity, ".")
            if found == wanted:
                # A start that never reached a trial must not hide the run before it.
                if (run := cls.read(runs / name)).trials:
                    return run, ""
                continue
            keys = [key for key in wanted | found if wanted.get(key, ...) != found.get(key, ...)]
            reason = reason or f"{(runs / name).shown} differs in {', '.join(keys)}"
        return None, reason or f"there is no run in {runs.shown}"

    @classmethod
    def read(cls, folder: Folder) -> Self:
        trials = filter(None, (TrialRecord.read(folder / name) for name in folder.names()))
        return cls(folder, {trial.number: trial for trial in trials})

    @property
    def seconds(self) -> float:
        """How long the run has trained, over all its starts."""
        return max((trial.run_seconds for trial in self.trials.values()), default=0.0)

    def trial_id(self, trial: TrialRecord) -> str:
        """What Tune and W&B call a trial. It stays the same when the run is resumed."""
        return f"{self.folder.name}-{trial.number:03d}"

    def add(self, number: int, point: Point, params: dict[str, Any]) -> TrialRecord:
        """Begin the record of a trial."""
        words = re.sub(r"[^A-Za-z0-9=.+-]+", "_", describe(point))[:80]
        folder = self.folder / f"trial_{number:03d}_{words}".rstrip("_.")
        self.trials[number] = TrialRecord(number, folder, point, params)
        self.trials[number].save()
        return self.trials[number]

    def name_best(self, trial: TrialRecord) -> None:
        """Make the run's folder stand for `trial` wherever a team is asked for."""
        self.folder.write("best.json", _encode({"trial": trial.folder.name}))


def runs_folder(experiment: Experiment) -> Folder:
    """The folder that holds all runs of an experiment."""
    return Folder.at(experiment.settings.storage_path) / experiment.name


def as_csv(rows: list[dict[str, Any]]) -> bytes:
    """A table with a column for every key of any row."""
    table = io.StringIO()
    writer = csv.DictWriter(table, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows(rows)
    return table.getvalue().encode()


def _identity(experiment: Experiment) -> dict[str, Any]:
    """What decides the trials. The rest, such as `stop`, may change when a run is resumed."""
    keys = {"run", "env", "config", "restore", "search_alg", "search_seed"}
    # The order of the axes numbers the trials.
    swept = [axis.name for axis in experiment.space.axes]
    return experiment.settings.model_dump(include=keys) | {"swept": swept}


def _encode(value: Any) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()


def _read_json(folder: Folder, name: str, lines: bool = False) -> Any:
    if (content := folder.read(name)) is None:
        return None
    try:
        return [json.loads(line) for line in content.splitlines()] if lines else json.loads(content)
    except ValueError as error:
        raise UsageError(
            f"{folder.shown}/{name} is damaged ({error}). Mend it, or start a new run."
        ) from None
