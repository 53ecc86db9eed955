"""The settings that an experiment sweeps, and the trials that they make.

Each of an experiment's `num_samples` samples draws every random setting once, and is then run at
every point of the grid. So the seeds of a grid always share their other settings.
"""

import copy
import difflib
import functools
import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from collectgame.settings import Mistakes, UsageError, shown
from rllib_models.runs.points import Point

KINDS = ("grid_search", "choice", "uniform", "loguniform", "randint")

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Axis:
    """One swept setting. `values` are the options, or the two bounds of a range."""

    path: Path
    kind: str
    values: list[Any]

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def extremes(self) -> list[Any]:
        """The values that are worth checking before a run."""
        if self.kind == "randint":
            return [self.values[0], self.values[1] - 1]
        if self.kind in ("uniform", "loguniform"):
            return [float(bound) for bound in self.values]
        if len(self.values) > 8 and all(type(value) is int for value in self.values):
            return [min(self.values), max(self.values)]
        return self.values


class Space:
    """A `template` of settings, in which some values are sweeps such as `{uniform: [0, 1]}`."""

    def __init__(self, template: Mapping[str, Any]) -> None:
        self.template = dict(template)
        self.axes = [axis for key, value in template.items() for axis in _axes(value, (key,))]
        self.grid_axes = [axis for axis in self.axes if axis.kind == "grid_search"]
        self.random_axes = [axis for axis in self.axes if axis.kind != "grid_search"]
        self.grid_size = math.prod(len(axis.values) for axis in self.grid_axes)

    @functools.cached_property
    def grid(self) -> list[Point]:
        """Every combination of the grid's values."""
        names = [axis.name for axis in self.grid_axes]
        combinations = itertools.product(*(axis.values for axis in self.grid_axes))
        return [dict(zip(names, values, strict=True)) for values in combinations]

    def draw(self, seed: int, sample: int, scored: Sequence[tuple[Point, float]] = ()) -> Point:
        """The random settings of one sample.

        With `scored` earlier draws (higher is better), Optuna's TPE proposes them.
        """
        if not self.random_axes:
            return {}
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        distributions = {axis.name: _distribution(axis) for axis in self.random_axes}
        # A new study for every draw leaves nothing to save or to restore.
        sampler = optuna.samplers.TPESampler(seed=(seed * 1_000_003 + sample) % 2**32)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        # Optuna's options must be scalars, so it chooses among positions.
        options = {axis.name: axis.values for axis in self.random_axes if axis.kind == "choice"}
        for point, score in scored:
            params = {name: point[name] for name in distributions}
            params |= {name: values.index(point[name]) for name, values in options.items()}
            trial = optuna.create_trial(params=params, distributions=distributions, value=score)
            study.add_trial(trial)
        drawn = study.ask(distributions).params
        return drawn | {name: values[drawn[name]] for name, values in options.items()}

    def probes(self) -> list[Point]:
        """Points that show most mistakes: all extremes, in every combination if there are few."""
        names, extremes = [axis.name for axis in self.axes], [axis.extremes for axis in self.axes]
        if math.prod(map(len, extremes)) <= 32:
            return [dict(zip(names, row, strict=True)) for row in itertools.product(*extremes)]
        first = {name: values[0] for name, values in zip(names, extremes, strict=True)}
        changes = [(axis.name, value) for axis in self.axes for value in axis.extremes[1:]]
        return [first, *(first | {name: value} for name, value in changes)]

    def resolve(self, point: Point) -> dict[str, Any]:
        """The template with the values of `point` in place of its sweeps."""
        settings = copy.deepcopy(self.template)
        for axis in self.axes:
            parent: Any = functools.reduce(operator.getitem, axis.path[:-1], settings)  # type: ignore[arg-type]
            parent[axis.path[-1]] = copy.deepcopy(point[axis.name])
        return settings


def sound_part(values: Mapping[str, Any], mistakes: Mistakes, path: Path = ()) -> dict[str, Any]:
    """`values` without the settings whose sweeps are mistaken, which are noted."""
    sound = {}
    for key, value in values.items():
        with mistakes.gathering():
            if isinstance(value, dict) and not _kind(value, (*path, key)):
                value = sound_part(value, mistakes, (*path, key))
            list(_axes(value, (*path, key)))
            sound[key] = value
    return sound


def _axes(value: Any, path: Path) -> Iterator[Axis]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _axes(item, (*path, index))
    elif isinstance(value, dict):
        if kind := _kind(value, path):
            yield _checked(Axis(path, kind, value[kind]))
        else:
            for key, item in value.items():
                yield from _axes(item, (*path, key))


def _kind(value: dict[Any, Any], path: Path) -> str | None:
    where = _in_file(path)
    if len(value) != 1:
        if "grid_search" in value:
            raise UsageError(f"{where}: grid_search must stand alone, with no key beside it.")
        return None
    [(key, argument)] = value.items()
    if key == "eval" and isinstance(argument, str):
        raise UsageError(
            f"{where}: expressions are never evaluated. Write the value, or a sweep: "
            f"{', '.join(KINDS)}."
        )
    # A user's game may have a single setting with a name like these.
    if path == ("env_config",) and key not in ("grid_search", "choice"):
        return None
    if key in KINDS:
        return key
    if isinstance(argument, list) and (near := difflib.get_close_matches(str(key), KINDS, 1, 0.8)):
        raise UsageError(f"{where}: there is no sweep {key!r}. Did you mean {near[0]!r}?")
    return None


def _in_file(path: Path) -> str:
    return ".".join(map(str, path if path[0] in ("run", "env") else ("config", *path)))


def _checked(axis: Axis) -> Axis:
    given = f"{_in_file(axis.path)}: {axis.kind}: {shown(axis.values)} is not allowed."
    if not isinstance(axis.values, list) or not axis.values:
        raise UsageError(f"{given} Give a list of values.")
    if axis.kind in ("grid_search", "choice"):
        if any(_axes(axis.values, axis.path)):
            raise UsageError(f"{given} One sweep cannot hold another. Write two experiments.")
        return axis
    types = (int,) if axis.kind == "randint" else (int, float)
    numbers = all(type(bound) in types and math.isfinite(bound) for bound in axis.values)
    if len(axis.values) != 2 or not numbers or axis.values[0] >= axis.values[1]:
        whole = "whole " if axis.kind == "randint" else ""
        raise UsageError(f"{given} Give two {whole}numbers, [low, high], the lower first.")
    if axis.kind == "loguniform" and axis.values[0] <= 0:
        raise UsageError(f"{given} Both bounds must be above 0.")
    return axis


def _distribution(axis: Axis) -> Any:
    from optuna import distributions

    if axis.kind == "choice":
        return distributions.CategoricalDistribution(range(len(axis.values)))
    low, high = axis.extremes
    if axis.kind == "randint":
        return distributions.IntDistribution(low, high)
    return distributions.FloatDistribution(low, high, log=axis.kind == "loguniform")
