"""Finding trials in folders and reading them, without Ray and without importing users' code."""

import json
import math
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from collectgame.settings import UsageError, located
from rllib_models.report.runs_file import SUFFIX, Score, Trial, digest, read_file
from rllib_models.runs.results import RETURN, STEPS, flatten

Where = str | os.PathLike[str]
Result = dict[str, float]
"""The finite numbers that one iteration reported, by slash-joined key."""

TEAM_FILE = "team.safetensors"
"""As in `saved`, which brings torch: comparing scores files would take half as long again."""
FIGURE = re.compile(r"env_runners/([^/]+)_mean")
LEARNER_MEASURE = re.compile(r"learners/(?!__all_modules__/)[^/]+/([^/]+)")
# A team file does not tell weights from the running statistics of a critic or of batch norm.
STATISTIC = re.compile(r"(^|\.)(mean|std|rescalings|running_mean|running_var|num_batches_tracked)$")


def find(places: Iterable[Where]) -> list[Path]:
    """Every trial folder, lone team and scores file at or under `places`, each once."""
    found: list[Path] = []
    for place in places:
        path = Path(place).expanduser()
        if not path.exists():
            from rllib_models.saved import find_team

            path = find_team(place)  # a pretrained team, or else a refusal
        here = list(_search(path.resolve(), set()))
        if not here:
            raise UsageError(
                f"{path} holds no trial. Give a folder made by `rllib train`, or by "
                "`rllib evaluate --out`."
            )
        found += here
    return list(dict.fromkeys(found))


def team_file(path: Path) -> Path | None:
    """The newest team of something that `find` gave, if it has one."""
    if path.is_dir():
        return max(path.glob(f"checkpoint_*/{TEAM_FILE}"), default=None)
    return path if path.suffix == ".safetensors" else None


def read_trial(path: Path, until: float = math.inf) -> Trial:
    """Something that `find` gave, `until` a step. A team's file ends the trial at that team."""
    team = team_file(path)
    if path.is_file() and not team:
        return read_file(path)
    facts, params, resolved = _read_team(team) if team else ({}, {}, {})
    above = (each.parent for each in path.parents[:2] if each.match("checkpoint_*"))
    folder = next(filter(_is_trial, (path, *above)), None)
    if team and facts["steps"] is None and (folder is None or path == team):
        raise UsageError(
            f"{team} does not record how long it was trained, so it cannot be compared. "
            "Give its trial's folder, or evaluate it alone."
        )
    if folder is None:
        name = path.parent.name if path.name == TEAM_FILE else path.stem
        identity = digest(path.read_bytes().hex())
        # How it was trained is not on record, so it must not be pooled with any other.
        alone = {"id": identity, "experiment": name, "run": "", "name": ""}
        return Trial.parse(alone | facts | _split(params | {"team": identity}))

    params = _read_object(folder / "params.json")
    results = _read_results(folder / "result.json")
    # The first result holds the time at which it was made, and no resume changes it.
    identity = digest([params, results[:1]])
    until = facts["steps"] if path == team else until
    results = [result for result in results if result[STEPS] <= until]
    if path != team:
        facts["steps"] = int(results[-1][STEPS]) if results else 0
    if (state := folder / "trial.json").is_file():
        facts["status"] = _read_object(state).get("status")
    run = folder.parent
    ours = (run / "run.json").is_file()
    with located(folder):
        return Trial.parse(
            {
                "id": identity,
                "experiment": run.parent.name if ours else run.name,
                "run": run.name if ours else "",
                "name": folder.name,
                "seconds": results[-1].get("time_total_s") if results else None,
                "scores": _training_scores(params | resolved, results),
                "curve_steps": [int(result[STEPS]) for result in results],
                "curves": {
                    key: [result.get(key) for result in results]
                    for key in dict.fromkeys(key for result in results for key in result)
                },
            }
            | facts
            | _split(params)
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


def _is_trial(folder: Path) -> bool:
    return (folder / "params.json").is_file()


def _search(path: Path, seen: set[Path]) -> Iterator[Path]:
    if path in seen:
        return
    seen.add(path)
    if path.name in ("params.json", "result.json"):
        if _is_trial(path.parent):
            yield path.parent
    elif path.is_file() or _is_trial(path):
        yield path
    elif (path / TEAM_FILE).is_file():
        yield path / TEAM_FILE
    else:
        for child in sorted(path.glob("*")):
            if child.is_dir() or child.name.endswith(SUFFIX):
                yield from _search(child.resolve(), seen)


def _split(params: dict[str, Any]) -> dict[str, Any]:
    flat = flatten(portable(params), ".")
    settings = {name: value for name, value in flat.items() if name != "seed" and value != {}}
    return {"settings": settings, "seed": params.get("seed")}


def _read_object(path: Path) -> dict[str, Any]:
    try:
        return {**json.loads(path.read_text(encoding="utf-8-sig"))}
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"{path} cannot be read ({error}). Copy it again.") from None


def _read_team(path: Path) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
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


def _read_results(path: Path) -> list[Result]:
    """Each iteration once, in order of steps."""
    results: list[Result] = []
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    for number, line in enumerate(text.split("\n"), 1):
        try:
            result = _numbers({**json.loads(line)})
        except (ValueError, TypeError):
            if line.startswith("{") or not line.strip():  # torn by a kill, or empty
                continue
            raise UsageError(f"{path}: line {number} is not a result. Copy it again.") from None
        if STEPS not in result:
            continue
        # A resumed trial goes back to its checkpoint, and what it had done since then is void.
        while results and results[-1][STEPS] >= result[STEPS]:
            results.pop()
        results.append(result)
    return results


def _numbers(reported: dict[str, Any]) -> Result:
    """They include "learners/MEASURE", the mean over agents of "learners/AGENT/MEASURE"."""
    reported.pop("config", None)
    numbers = {
        key: value
        for key, value in flatten(reported).items()
        if type(value) in (int, float) and math.isfinite(value)
    }
    by_measure = defaultdict(list)
    for key, value in numbers.items():
        if match := LEARNER_MEASURE.fullmatch(key):
            by_measure[f"learners/{match[1]}"].append(value)
    return numbers | {key: statistics.fmean(values) for key, values in by_measure.items()}


def _training_scores(params: dict[str, Any], results: list[Result]) -> list[Score]:
    last = next((result for result in reversed(results) if RETURN in result), None)
    if last is None:
        return []
    figures = {match[1]: value for key, value in last.items() if (match := FIGURE.fullmatch(key))}
    figures.pop("episode_duration_sec", None)
    epsilon, explore = _exploration(params, int(last[STEPS]))
    return [Score(source="training", epsilon=epsilon, explore=explore, figures=figures)]


def _exploration(params: dict[str, Any], steps: int) -> tuple[float | None, bool]:
    """ε after `steps` of training if it is known, and whether actions were sampled."""
    from rllib_models.training.settings import DQNSettings, value_at

    run, given = str(params.get("run")), params.get("epsilon")
    if params.get("explore") is False:
        return 0.0, False
    if run in ("TeamPPO", "PPO", "APPO", "IMPALA", "SAC"):
        return 0.0, True
    if given is None and run not in ("TeamDQN", "TeamIQN"):
        return None, False
    schedule = DQNSettings.parse({} if given is None else {"epsilon": given}).epsilon
    return value_at(schedule, steps), False
