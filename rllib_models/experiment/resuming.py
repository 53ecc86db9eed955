"""Finding the run that `--resume` means, and the work that is left in it."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from typing import Any

from collectgame.credentials import masked, without_secrets
from collectgame.settings import UsageError, located
from rllib_models import saved
from rllib_models.experiment import defaults, inputs, plan, trial_config, user_code
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.restoring import check_can_learn
from rllib_models.runs.checkpoints import Checkpoint
from rllib_models.runs.latest import latest_run, runs_in
from rllib_models.runs.layout import DamagedError
from rllib_models.runs.locate import find_playable, is_stock
from rllib_models.runs.points import describe
from rllib_models.runs.records import RunRecord, TrialRecord, read_about, trial_folders
from rllib_models.runs.results import STEPS, Result, flatten
from rllib_models.storage import Location

_DECIDING = ("run", "env", "config", "restore", "search_alg", "search_seed")


class _End(Enum):
    """Why a trial has no training left, in words that follow "2 trials"."""

    AT_LIMIT = "reached `stop` or ASHA's `max_t`, which you can raise"
    STOPPED = "had been stopped early"
    DIVERGED = "diverged"
    UNSAVED = "ended with no checkpoint to go on from"


def identity(experiment: Experiment) -> dict[str, Any]:
    """What decides the trials. The rest, such as `stop`, may change when a run is resumed."""
    # The order of the axes numbers the trials.
    swept = [axis.name for axis in experiment.space.axes]
    return masked(experiment.settings.model_dump(include=set(_DECIDING))) | {"swept": swept}


def find_run(experiment: Experiment) -> tuple[RunRecord | None, str]:
    """The newest run of the same trials as `experiment`, or None and the reason."""
    runs, now, reason = experiment.runs_folder, identity(experiment), ""
    for folder in dict.fromkeys(filter(None, [_latest(experiment), *runs_in(runs)])):
        # A start that never reached a trial must not hide the run before it.
        if not trial_folders(folder):
            continue
        about = read_about(folder)
        stored = {key: about.get(key) for key in (*_DECIDING, "swept")}
        keys = _differing(now, stored)
        if all(key.startswith("config.") and key not in flatten(now, ".") for key in keys):
            run = RunRecord.read(folder)
            if changed := _changed_params(experiment, run):
                keys = keys or [f"the content of config.{key}" for key in changed]
            else:
                return run, ""
        reason = reason or f"{folder} differs in {', '.join(keys)}"
    return None, reason or f"there is no run in {runs}"


def prepare(
    experiment: Experiment,
    run: RunRecord,
    allow_changes: bool = False,
    on_notice: Callable[[str], None] = lambda _: None,
) -> list[int]:
    """The numbers of the trials that have training to do, each wound back to its checkpoint.

    Whatever stands in the way is raised before anything is written.
    """
    budget = experiment.settings.time_budget_s
    if budget is not None and run.seconds >= budget:
        _check_inputs(experiment, run, allow_changes)
        on_notice("Nothing is left to train: `time_budget_s` is spent. To go on, raise it.")
        return []
    ended: dict[int, _End] = {}
    starts: dict[int, Checkpoint | None] = {}
    for number, trial in run.trials.items():
        if number >= experiment.num_trials:
            continue
        if end := _recorded_end(experiment, trial):
            ended[number] = end
            continue
        start = trial.sound_checkpoint(on_notice)
        if start is None and trial.status == "finished":
            ended[number] = _End.UNSAVED
            continue
        starts[number] = start
        # Format 1 may hold a secret, for which the file now names a variable.
        if masked(trial.params) != trial.params:
            trial.params = plan.params_at(experiment, trial.point)
        if start and (end := _end_at(experiment, trial, trial.result_of(start))):
            ended[number] = end
        elif start:
            _check_trial(trial, start, on_notice)
    _check_inputs(experiment, run, allow_changes)

    if work := [number for number in range(experiment.num_trials) if number not in ended]:
        run.name_best(None)
    for number, start in starts.items():
        trial = run.trials[number]
        trial.rewind(start)
        trial.status, trial.error = "waiting", None
        if trial.results:
            trial.results[-1]["done"] = number in ended
        if number in ended:
            trial.status = "finished" if ended[number] is _End.AT_LIMIT else "stopped early"
        trial.write_params()
        trial.save()
    if not work:
        counts = Counter(ended.values()).items()
        reasons = "; ".join(f"{n} trial{'s' * (n != 1)} {end.value}" for end, n in counts)
        on_notice(f"Nothing is left to train: {reasons}.")
    return work


def as_resumed(experiment: Experiment) -> Experiment:
    """The experiment to check, given that its run goes on from checkpoints of its own.

    Such a run may outlive the checkpoint of `restore`, and keeps the sides with which it began.
    """
    if experiment.mistakes:
        return experiment
    with suppress(UsageError):  # The checks, or resuming itself, will say what is wrong.
        user_code.import_modules(experiment.settings.imports, user_code.search_folders(experiment))
        run, _ = find_run(experiment)
        if run and (trial := next((t for t in run.trials.values() if t.checkpoints()), None)):
            sides = defaults.changed_defaults(trial).get("sides")
            config = experiment.settings.config | ({"sides": sides} if sides else {})
            settings = experiment.settings.model_copy(update={"restore": None, "config": config})
            return dataclasses.replace(experiment, settings=settings)
    return experiment


def _latest(experiment: Experiment) -> Location | None:
    try:
        return latest_run(experiment.runs_folder)
    except UsageError:
        return None  # It only orders the search, and is about to be written anew.


def _differing(now: dict[str, Any], then: dict[str, Any]) -> list[str]:
    ours, theirs = (flatten(without_secrets(settings), ".") for settings in (now, then))
    return [key for key in ours | theirs if ours.get(key, ...) != theirs.get(key, ...)]


def _changed_params(experiment: Experiment, run: RunRecord) -> list[str]:
    """The settings in which the file no longer gives what a trial was given.

    A map or a scenario counts by its content. A key that had no effect may have been taken out.
    """
    trials = {repr(trial.point | {"seed": None}): trial for trial in run.trials.values()}
    for trial in trials.values():
        then = trial_config.sound_params(trial.params, experiment.folder).values
        now = plan.params_at(experiment, trial.point)
        if keys := _differing(now, then):
            return list(dict.fromkeys(".".join(key.split(".")[:2]) for key in keys))
    return []


def _recorded_end(experiment: Experiment, trial: TrialRecord) -> _End | None:
    """The end of a trial that need not be wound back, so that only its team need be whole."""
    # Failures are tried again, since their cause may have been mended, but a NaN is final.
    if trial.status in ("diverged", "stopped early"):
        return _End.DIVERGED if trial.status == "diverged" else _End.STOPPED
    if (
        trial.status != "finished"
        or not trial.results
        or not at_limit(experiment, trial.results[-1])
    ):
        return None
    # The checkpoints of a sweep's losers may all have been deleted, to save space.
    if trial.checkpoints():
        try:
            if not is_stock(file := find_playable(trial.folder)):
                saved.read(file)
        except (DamagedError, saved.DamagedTeamError):
            return None
    return _End.AT_LIMIT


def _end_at(experiment: Experiment, trial: TrialRecord, result: Result) -> _End | None:
    """By a checkpoint's result, since a kill may come before the trial's end is written down."""
    if at_limit(experiment, result):
        return _End.AT_LIMIT
    stopped = experiment.settings.scheduler == "asha" and result.get("done") and not trial.ended
    return _End.STOPPED if stopped else None


def at_limit(experiment: Experiment, result: Result) -> bool:
    """Whether a result meets `stop`, or ASHA's `max_t`."""
    asha = experiment.settings.scheduler_config
    limit = asha.max_t if experiment.settings.scheduler == "asha" else math.inf
    return experiment.reached_stop(result) or (flatten(result).get(asha.time_attr) or 0) >= limit


def _check_trial(trial: TrialRecord, start: Checkpoint, on_notice: Callable[[str], None]) -> None:
    with located(trial.folder):
        check_can_learn(trial.params, trial.result_of(start).get(STEPS) or 0, trial.folder)
        then = (defaults.begun_with(trial) or {}).get(defaults.VERSION)
        now = defaults.written_out(trial.params).get(defaults.VERSION)
        if then not in (None, now):
            raise UsageError(
                f"it began on version {then} of {trial.params['env']}, which is now version {now}. "
                "Leave out --resume to start a new run, with --restore to keep the weights."
            )
        if kept := defaults.changed_defaults(trial):
            on_notice(
                f"Keeping the defaults that it began with: {describe(flatten(kept, '.')):.300}"
            )


def _check_inputs(experiment: Experiment, run: RunRecord, allow_changes: bool) -> None:
    now, then = inputs.digests(experiment), run.inputs()
    trained = any(trial.checkpoints() for trial in run.trials.values())
    if then and trained and not allow_changes and (changed := list(_changed(now, then))):
        raise UsageError(
            f"{', '.join(changed):.400} changed since {run.folder} began, so this may be another "
            "experiment. Leave out --resume to start a new run, or add --allow-changes to go on "
            "with what was trained and replayed so far."
        )
    if then is not None and trained:  # A file that has appeared since is the game's own output.
        now = {name: now[name] for name in now if name in then or not name.startswith("file ")}
    if now != then:
        run.write_inputs(now)


def _changed(now: dict[str, str], then: dict[str, str]) -> Iterator[str]:
    # A module that has come or gone shows as a change in the one that imports it.
    for name in then:
        if now.get(name, then[name]) != then[name]:
            yield f"the {name}" if name.startswith("file ") else f"the module {name}"
