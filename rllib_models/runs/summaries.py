"""Summing up a trial for a comparison, without Ray and without importing users' code."""

import math
import re
import statistics
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from collectgame.credentials import masked
from collectgame.settings import UsageError, located
from rllib_models.runs import layout
from rllib_models.runs.checkpoints import Checkpoint
from rllib_models.runs.locate import is_stock, trial_of
from rllib_models.runs.records import TrialRecord
from rllib_models.runs.results import RETURN, STEPS, figures, flatten, numbers
from rllib_models.runs.scores_file import Score, Trial, digest, read_file
from rllib_models.storage import Location, Where

Figures = dict[str, float]

FIGURE = re.compile(r"env_runners/([^/]+)_mean")
LEARNER_MEASURE = re.compile(r"learners/(?!__all_modules__/)[^/]+/([^/]+)")
# A team file does not tell weights from the running statistics of a critic or of batch norm.
STATISTIC = re.compile(r"(^|\.)(mean|std|rescalings|running_mean|running_var|num_batches_tracked)$")


def newest_playable(place: Location) -> Location | None:
    """The team or stock checkpoint of something that `find_trials` gave, if it has one."""
    if place.is_file():
        return place if place.name.endswith(".safetensors") or is_stock(place) else None
    if not (checkpoints := Checkpoint.all_in(place)):
        return None
    # A script may have given Tune one of RLlib's default models, which leaves nothing to play.
    ours = (place / layout.TRIAL_FILE).is_file()
    return checkpoints[-1].playable() if ours else checkpoints[-1].team()


def read_trial(where: Where) -> Trial:
    """Something that `find_trials` gave. A checkpoint's file ends the trial at that checkpoint."""
    place = Location.at(where)
    playable = newest_playable(place)
    if place.is_file() and not playable:
        return read_file(place)
    team = None if playable is None or is_stock(playable) else playable
    facts, params, resolved = _read_team(team) if team else ({}, {}, {})
    if (folder := trial_of(place)) is None:
        return _alone(place, facts, params)

    record, until = TrialRecord.read(folder), math.inf
    if place == playable:
        steps = facts["steps"] if team else record.result_of(Checkpoint(place.parent)).get(STEPS)
        until = facts["steps"] = int(_known(steps, place))
    logged = [result for result in record.results if STEPS in numbers(result)]
    # The first result holds the time at which it was made, and no resume changes it.
    identity = digest([record.params, [_with_means(numbers(first)) for first in logged[:1]]])
    results = [_with_means(figures(result)) for result in logged if result[STEPS] <= until]
    if place != playable:
        facts["steps"] = int(results[-1][STEPS]) if results else 0
    settings, run = record.settings(), folder.parent
    ours = (run / layout.RUN_FILE).is_file()
    provenance = {"defaults": digest(settings | {"seed": None})} if settings else {}
    if (run / layout.INPUTS_FILE).is_file():
        provenance |= layout.read_json(run / layout.INPUTS_FILE)
    reported = dict.fromkeys(key for result in results for key in result)
    with located(folder):
        return Trial.parse(
            {
                "id": identity,
                "experiment": run.parent.name if ours else run.name,
                "run": run.name if ours else "",
                "name": folder.name,
                "status": None if record.status == "unknown" else record.status,
                "provenance": provenance,
                "seconds": results[-1].get("time_total_s") if results else None,
                "scores": _training_scores(record.params | (settings or resolved), results),
                "curve_steps": [int(result[STEPS]) for result in results],
                "curves": {key: [result.get(key) for result in results] for key in reported},
            }
            | facts
            | _split(record.params)
        )


def portable(value: Any) -> Any:
    """A setting without this machine's paths and addresses. Different paths stay different."""
    if isinstance(value, dict):
        return {key: portable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [portable(item) for item in value]
    if not isinstance(value, str):
        return value
    if value.startswith("/"):
        return f"{PurePosixPath(value).name}#{digest(value, 6)}"
    return re.sub(r" at 0x[0-9a-f]+>", ">", value)  # as Tune writes an object into params.json


def _alone(file: Location, facts: dict[str, Any], params: dict[str, Any]) -> Trial:
    """A team without its trial. How it was trained is not on record, so it is never pooled."""
    _known(facts.get("steps"), file)
    name = file.parent.name if file.name == layout.TEAM_FILE else Path(file.name).stem
    identity = digest(file.read_bytes().hex())
    names = {"id": identity, "experiment": name, "run": "", "name": ""}
    return Trial.parse(names | facts | _split(params | {"team": identity}))


def _known(steps: float | None, file: Location) -> float:
    if steps is None:
        raise UsageError(
            f"{file} does not record how long it was trained, so it cannot be compared. "
            "Give its trial's folder, or evaluate it alone."
        )
    return steps


def _split(params: dict[str, Any]) -> dict[str, Any]:
    flat = flatten(portable(masked(params)), ".")
    settings = {name: value for name, value in flat.items() if name != "seed" and value != {}}
    return {"settings": settings, "seed": params.get("seed")}


def _read_team(path: Location) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """A team's facts, what stands in for a missing params.json, and its settings as resolved."""
    from rllib_models import saved  # It brings torch, which scores files do without.

    description, weights, _ = saved.read(path)
    arrays = (item for state in weights.values() for item in state.items())
    facts = {
        "steps": description.steps_trained,
        "parameters": sum(array.size for name, array in arrays if not STATISTIC.search(name)),
        "game_version": description.game.version,
    }
    params = {"run": description.algorithm, "env": description.game.name, "seed": description.seed}
    return facts, params, description.settings


def _with_means(reported: Figures) -> Figures:
    """They gain "learners/MEASURE", the mean over agents of "learners/AGENT/MEASURE"."""
    by_measure = defaultdict(list)
    for key, value in reported.items():
        if match := LEARNER_MEASURE.fullmatch(key):
            by_measure[f"learners/{match[1]}"].append(value)
    return reported | {key: statistics.fmean(values) for key, values in by_measure.items()}


def _training_scores(settings: dict[str, Any], results: list[Figures]) -> list[Score]:
    """Only the last result counts: an earlier one is the score of another team."""
    if not results or RETURN not in (last := results[-1]):
        return []
    means = {match[1]: value for key, value in last.items() if (match := FIGURE.fullmatch(key))}
    means.pop("episode_duration_sec", None)
    epsilon, explore = _exploration(settings, int(last[STEPS]))
    return [Score(source="training", epsilon=epsilon, explore=explore, figures=means)]


def _exploration(settings: dict[str, Any], steps: int) -> tuple[float | None, bool]:
    """ε after `steps` of training if it is on record, and whether actions were sampled."""
    if settings.get("explore") is False:
        return 0.0, False
    if settings.get("run") in ("TeamPPO", "PPO", "APPO", "IMPALA", "SAC") or "lambda_" in settings:
        return 0.0, True
    if (epsilon := settings.get("epsilon")) is None:
        return None, False
    points = np.array(epsilon if isinstance(epsilon, list) else [[0, epsilon]], float)
    return float(np.interp(steps, *points.T)), False
