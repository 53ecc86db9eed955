"""Scoring every trial of some runs at every point of a grid, all on the same episodes."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from collectgame.credentials import refuse_literals
from collectgame.settings import UsageError, located, suggest
from collectgame.yaml_file import parse_yaml
from rllib_models.experiment.renames import put
from rllib_models.experiment.scoring import Request, score
from rllib_models.networks.channel import Conditions
from rllib_models.play.evaluation import Evaluation, EvaluationSettings
from rllib_models.play.partners import MixedTeam, Partners
from rllib_models.play.team import Overrides, Team
from rllib_models.runs.locate import find_team, find_trials, title_of
from rllib_models.runs.results import flatten
from rllib_models.runs.scores_file import SUFFIX, Score, Trial, canonical, digest
from rllib_models.runs.summaries import newest_playable, portable, read_trial
from rllib_models.storage import Location, Where

MAX_POINTS = 1_000
AXES = ("epsilon", *(f"channel.{name}" for name in Conditions.model_fields))

Grid = Mapping[str, Sequence[Any]]
"""The values of "epsilon", or of a setting under "channel." or "env_config."."""


class Job(NamedTuple):
    trial: Trial
    path: Location
    """Its team, or its stock checkpoint."""
    requests: list[Request]

    def play(self, on_score: Callable[[], None] = lambda: None) -> Trial:
        """The trial with a fresh score for each request."""
        scores = []
        for request in self.requests:
            with located(self.trial.title):
                scores.append(as_score(score(self.path, request), request))
            on_score()
        return self.trial.with_scores(scores)


def parse_grid(axes: Iterable[str]) -> Grid:
    """What `--grid noise=0,0.5,1` asks for. The channel's settings need no "channel."."""
    grid = {}
    for text in axes:
        name, _, listed = (part.strip() for part in text.partition("="))
        name = name.removeprefix("config.")
        name = f"channel.{name}" if f"channel.{name}" in AXES else name
        values = parse_yaml(listed if listed.startswith("[") else f"[{listed}]", f"--grid {name}")
        if not values:
            raise UsageError(f"--grid {text!r} is not allowed. Write KEY=VALUES, as noise=0,0.5,1.")
        if name not in AXES and not name.startswith("env_config."):
            hint = suggest(
                name, [*(axis.removeprefix("channel.") for axis in AXES), "env_config.*"]
            )
            raise UsageError(f"--grid: there is no setting {name!r}. {hint}")
        if name in grid:
            raise UsageError(f"--grid gives {name} twice. List all its values at once.")
        refuse_literals({name: values}, "")
        grid[name] = values
    return grid


def plan(places: Iterable[Where], request: Request, grid: Grid) -> tuple[list[Job], list[str]]:
    """A job for each trial, and notes on what is left out. Mistakes show before anything plays."""
    requests = _requests(request, grid)
    jobs, notes, talking, partners = {}, [], False, request.load_partners()
    for path in (paths := find_trials(places)):
        if path.name.endswith(SUFFIX):
            continue
        if (file := newest_playable(path)) is None:
            notes.append(f"Left out {path}: it has no checkpoint.")
            continue
        trial = read_trial(file)
        team = request.load_team(file)
        if team and len(paths) > 1 and _partners_itself(team, partners):
            notes.append(f"Left out {trial.title}: it is the partner, and so meets no stranger.")
            continue
        own = requests
        if team and team.blueprint.channel:
            talking = True
        elif "channel" in requests[0].overrides:
            notes.append(f"{trial.title} has no channel, so it plays without those settings.")
            own = _distinct(map(_without_channel, requests))
        if team:
            with located(trial.title):
                for each in own:
                    host = team.under(each.overrides)
                    players = MixedTeam(host, partners, explore=each.explore) if partners else host
                    players.make_games(1).close()
        jobs[trial.key] = Job(trial, file, own)
    if not jobs:
        raise UsageError("No trial here has saved a team. Give the folder of a trained run.")
    if "channel" in requests[0].overrides and not talking:
        raise UsageError("None of these teams has a channel, so they take no channel settings.")
    return list(jobs.values()), notes


def _partners_itself(team: Team, partners: Partners) -> bool:
    content = team.path.read_bytes() if partners else None
    return bool(partners) and all(
        isinstance(partner, Team) and partner.path.read_bytes() == content
        for partner in partners.values()
    )


def _requests(request: Request, grid: Grid) -> list[Request]:
    if (size := math.prod(map(len, grid.values()))) > MAX_POINTS:
        raise UsageError(f"--grid makes {size:,} points. The limit is {MAX_POINTS:,}.")
    fixed = flatten(request.overrides, ".")
    for name in grid:
        if name in fixed or (name == "epsilon" and request.epsilon):
            raise UsageError(f"{name} has one value and also a --grid. Keep one of them.")
    requests = []
    for values in itertools.product(*grid.values()):
        point = fixed | dict(zip(grid, values, strict=True))
        given = {"episodes": request.episodes, "seed": request.seed, "explore": request.explore}
        terms = EvaluationSettings.parse(given | {"epsilon": point.pop("epsilon", request.epsilon)})
        overrides: dict[str, Any] = {}
        for name, value in point.items():
            put(overrides, name, value)
        if channel := Overrides.parse(overrides).channel:
            checked = Conditions.parse(channel, "channel")
            overrides["channel"] = checked.model_dump(mode="json", exclude_unset=True)
        requests.append(dataclasses.replace(request, epsilon=terms.epsilon, overrides=overrides))
    return _distinct(requests)


def _without_channel(request: Request) -> Request:
    kept = {name: value for name, value in request.overrides.items() if name != "channel"}
    return dataclasses.replace(request, overrides=kept)


def _distinct(requests: Iterable[Request]) -> list[Request]:
    return list({canonical([r.epsilon, r.overrides]): r for r in requests}.values())


def as_score(evaluation: Evaluation, request: Request) -> Score:
    """The partners count among its changes, so that only like scores are pooled."""
    means = {name: float(values.mean()) for name, values in evaluation.figures.items()}
    return Score.parse(
        evaluation.settings.model_dump()
        | {
            "source": "evaluation",
            "overrides": flatten(portable(dict(request.overrides)), ".")
            | {f"partner.{agent}": _name_of(where) for agent, where in request.partners.items()},
            "figures": {name: float(f"{v:.8g}") for name, v in means.items() if math.isfinite(v)},
        }
    )


def _name_of(partner: str) -> str:
    """Without this machine's paths, and different for different teams."""
    if partner == "random":
        return partner
    file = find_team(partner)
    return f"{title_of(file)}#{digest(file.read_bytes().hex(), 6)}"
