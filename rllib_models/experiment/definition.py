"""Experiments as users write them. Reading one imports neither Ray nor torch."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from collectgame.credentials import refuse_literals
from collectgame.settings import Settings, UsageError, located, suggest
from collectgame.yaml_file import parse_yaml, read_yaml
from rllib_models.experiment import renames
from rllib_models.experiment.space import Space
from rllib_models.runs.results import RETURN, flatten
from rllib_models.storage import Location

MAX_TRIALS = 10_000

Metric = Annotated[str, AfterValidator(renames.current_metric)]
Change = tuple[str, Any]
"""A dotted path within an experiment, and the value to put there."""


class CheckpointSettings(Settings):
    """When trials are saved, and which checkpoints stay."""

    checkpoint_frequency: NonNegativeInt | None = None
    """Iterations between checkpoints, 0 for none. If omitted, they go by the clock."""
    checkpoint_at_end: bool = True
    num_to_keep: PositiveInt | None = 1
    checkpoint_score_attribute: Metric | None = None
    """Keep the best by this result, and the newest beside them."""
    checkpoint_score_order: Literal["max", "min"] = "max"

    @model_validator(mode="before")
    @classmethod
    def _read_order_prefix(cls, values: Any) -> Any:
        key = "checkpoint_score_attribute"
        if isinstance(values, dict) and str(values.get(key)).startswith("min-"):
            return values | {key: values[key][4:], "checkpoint_score_order": "min"}
        return values


class AshaSettings(Settings):
    """Asynchronous successive halving (Li et al., 2020), under Tune's names."""

    time_attr: Metric = "training_iteration"
    grace_period: PositiveInt = 1
    reduction_factor: Annotated[float, Field(gt=1)] = 4
    brackets: PositiveInt = 1
    max_t: PositiveInt = 10**12
    """Tune's default of 100 would end trials before their `stop`."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.max_t < self.grace_period:
            raise ValueError(f"max_t={self.max_t} must not be below grace_period.")
        return self


class WandbSettings(Settings):
    """What is passed to Ray's `WandbLoggerCallback`."""

    project: str
    entity: str | None = None
    group: str | None = None
    tags: list[str] | None = None
    mode: Literal["online", "offline"] | None = None


class ExperimentSettings(Settings):
    """The keys of one experiment. docs/command.md describes them."""

    run: Any
    env: Any
    config: dict[str, Any] = Field(default_factory=dict)
    stop: dict[Metric, float] = Field(default_factory=dict)
    num_samples: PositiveInt = 1
    metric: Metric = RETURN
    mode: Literal["max", "min"] = "max"
    search_alg: Literal["random", "optuna"] = "random"
    search_seed: NonNegativeInt = 0
    scheduler: Literal["fifo", "asha"] = "fifo"
    scheduler_config: AshaSettings = AshaSettings()
    max_concurrent_trials: PositiveInt | None = None
    time_budget_s: PositiveFloat | None = None
    storage_path: Annotated[str, Field(min_length=1)] = "results"
    checkpoint_config: CheckpointSettings = CheckpointSettings()
    restore: str | None = None
    max_failures: Annotated[int, Field(ge=-1)] = 3
    imports: list[str] = Field(default_factory=list)
    runtime_env: dict[str, Any] = Field(default_factory=dict)
    wandb: WandbSettings | None = None

    @field_validator("mode", "search_alg", "scheduler", mode="before")
    @classmethod
    def _read_name(cls, name: Any) -> Any:
        if not isinstance(name, str):
            return name
        tune_names = {"asynchyperband": "asha", "ashascheduler": "asha", "optunasearch": "optuna"}
        return tune_names.get(name.lower().replace("_", ""), name.lower())

    @field_validator("imports", mode="before")
    @classmethod
    def _read_one_module(cls, imports: Any) -> Any:
        return [imports] if isinstance(imports, str) else imports

    @field_validator("stop", mode="before")
    @classmethod
    def _read_criteria(cls, stop: Any) -> Any:
        if not isinstance(stop, dict):
            return stop
        flat = flatten(stop)
        if len({renames.current_metric(name) for name in flat}) < len(flat):
            raise ValueError(f"two of {', '.join(flat)} name the same result. Keep one.")
        return flat

    @model_validator(mode="after")
    def _check_scheduler(self) -> Self:
        if self.scheduler_config.model_fields_set and self.scheduler != "asha":
            raise ValueError("scheduler_config has no effect without `scheduler: asha`.")
        return self


@dataclass(frozen=True)
class Experiment:
    """One named experiment, and the file that it came from, if any."""

    name: str
    settings: ExperimentSettings
    file: Path | None = None

    @classmethod
    def parse(
        cls, name: str, values: Any, changes: Iterable[Change] = (), file: Path | None = None
    ) -> Self:
        """Check what a file holds under `name`, with `changes` laid over it."""
        with located(file, name):
            if not name.strip(". ") or not name.isprintable() or {*name} & {"/", "\\"}:
                raise UsageError("an experiment's name must do as a folder's. Choose another.")
            if not isinstance(values, dict):
                raise UsageError(f"{values!r:.60} is not an experiment. Give `run` and `env`.")
            values = _changed(values, changes)
            refuse_literals({"config": values.get("config")}, "")
            experiment = cls(name, ExperimentSettings.parse(values), file)
            experiment._check_sweep()
        return experiment

    @property
    def folder(self) -> Path:
        """Where the experiment's own modules and files lie."""
        return self.file.absolute().parent if self.file else Path.cwd()

    @cached_property
    def runs_folder(self) -> Location:
        """The folder that holds all runs of the experiment."""
        return Location.at(self.settings.storage_path) / self.name

    @cached_property
    def space(self) -> Space:
        return Space({"run": self.settings.run, "env": self.settings.env, **self.settings.config})

    @property
    def num_trials(self) -> int:
        return self.settings.num_samples * self.space.grid_size

    def reached_stop(self, result: Mapping[str, Any]) -> bool:
        """Whether a trial's result meets any of the criteria in `stop`."""
        flat = flatten(result)
        criteria = self.settings.stop.items()
        return any(flat.get(name) is not None and flat[name] >= limit for name, limit in criteria)

    def _check_sweep(self) -> None:
        if self.num_trials > MAX_TRIALS:
            raise UsageError(
                f"grid_search and num_samples make {self.num_trials:,} trials. The limit is "
                f"{MAX_TRIALS:,}. Sample with `choice` in place of a grid."
            )
        swept = {axis.name for axis in self.space.axes}
        for key in swept & {"lr", "entropy_coeff"}:
            if self.settings.config.get(f"{key}_schedule") is not None:
                raise UsageError(f"config.{key}_schedule overrules the sweep of {key}. Remove one.")
        if self.settings.search_alg == "optuna" and not self.space.random_axes:
            raise UsageError(
                "search_alg: optuna has nothing to search. Write a setting as uniform, "
                "loguniform, randint or choice."
            )


def read_experiments(
    path: str | PathLike[str], changes: Sequence[Change] = (), only: str | None = None
) -> list[Experiment]:
    """The experiments of a file, or the one called `only`, with `changes` laid over each."""
    file = Path(path).expanduser()
    if file.suffix.lower() == ".py":
        raise UsageError(f"{file} is Python, which is never run. Write the experiment as YAML.")
    content = read_yaml(file)
    if not isinstance(content, dict) or not content:
        raise UsageError(f"{file} holds no experiment. `rllib example get quickstart` shows one.")
    if isinstance(content.get("run"), str):
        content = {file.stem: content}
    # Keys that begin with a dot only hold anchors, as in GitLab's files.
    named = {str(name): values for name, values in content.items() if str(name)[:1] != "."}
    if only is not None:
        if only not in named:
            raise UsageError(f"{file} has no experiment {only!r}. {suggest(only, named)}")
        named = {only: named[only]}
    if not named:
        raise UsageError(f"{file} holds no experiment: every name in it begins with a dot.")
    return [Experiment.parse(name, values, changes, file) for name, values in named.items()]


def parse_change(text: str) -> Change:
    """What `--set config.lr=3e-4` asks for."""
    path, equals, value = text.partition("=")
    if not equals or not all(path.strip().split(".")):
        raise UsageError(f"--set {text!r} is not allowed. Write KEY=VALUE, as config.lr=3e-4.")
    return path.strip(), parse_yaml(value, f"--set {path}")


def _changed(given: dict[str, Any], changes: Iterable[Change]) -> dict[str, Any]:
    # A key with nothing after it, such as `config:`, is as good as left out.
    values = {key: value for key, value in given.items() if value is not None}
    values = renames.moved(values, renames.EXPERIMENT_KEYS)
    names = {f"config.{old}": f"config.{new}" for old, new in renames.CONFIG_KEYS.items()}
    names |= renames.EXPERIMENT_KEYS
    for path, value in changes:
        if path not in names and path.partition(".")[0] not in ExperimentSettings.model_fields:
            raise UsageError(
                f"--set {path}: an experiment has no such key. For an algorithm's setting, write "
                f"config.{path}. {suggest(path, ExperimentSettings.model_fields)}"
            )
        # A change replaces the setting under whichever of its names the file uses.
        today = names.get(path, path)
        spellings = [today, *(old for old, new in names.items() if new == today)]
        spellings += [f"config.{o}" for n, o in renames.SUPERSEDED.items() if f"config.{n}" == path]
        for name in spellings:
            if renames.has(values, name):
                renames.take(values, name)
        if path.startswith("stop.") and isinstance(values.get("stop"), dict):
            metric = renames.current_metric(path.removeprefix("stop."))
            kept = flatten(values["stop"]).items()
            values["stop"] = {k: v for k, v in kept if renames.current_metric(k) != metric}
            if value is None:
                continue
        renames.put(values, path if today.startswith("config.") else today, value)
    values = {key: value for key, value in values.items() if value is not None}
    for key in ExperimentSettings.model_fields:
        if renames.has(values, f"config.{key}"):
            raise UsageError(f"config.{key} is not a setting. Put `{key}` beside `config`.")
    for key in values.keys() & {"env_config", "model", "seed"}:
        raise UsageError(f"`{key}` belongs inside `config`. Indent it under that key.")
    try:
        return json.loads(json.dumps(values))
    except TypeError as error:
        raise UsageError(f"{error}. Put quotes around dates, and use no YAML tags.") from None
