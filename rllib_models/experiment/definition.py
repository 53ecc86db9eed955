"""Experiments as users write them. Reading one imports neither Ray nor torch."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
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

from collectgame.credentials import without_logins
from collectgame.settings import Mistakes, Settings, UsageError, located, shown, suggest
from collectgame.yaml_file import parse_yaml, read_yaml
from rllib_models.experiment import outline, renames
from rllib_models.experiment.outline import Change
from rllib_models.experiment.renames import Renamed
from rllib_models.experiment.space import Space
from rllib_models.runs.results import RETURN, flatten
from rllib_models.storage import Location

MAX_TRIALS = 10_000

Metric = Annotated[str, AfterValidator(renames.current_metric)]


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


@dataclass(frozen=True)
class Experiment:
    """One named experiment, and the file that it came from, if any."""

    name: str
    settings: ExperimentSettings
    file: Path | None = None
    mistakes: tuple[str, ...] = ()
    """What was refused in a `draft`, and is left out of `settings`. `plan.check` raises them."""
    written: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The file's own names for the keys and the results that have another today."""

    @classmethod
    def parse(
        cls, name: str, values: Any, changes: Iterable[Change] = (), file: Path | None = None
    ) -> Self:
        """Check what a file holds under `name`, with `changes` laid over it."""
        experiment = cls.draft(name, values, changes, file)
        with located(file, name):
            Mistakes(experiment.mistakes).raise_any()
        return experiment

    @classmethod
    def draft(
        cls, name: str, values: Any, changes: Iterable[Change] = (), file: Path | None = None
    ) -> Self:
        """As `parse`, but it keeps its mistakes, so that `plan.check` can add to them."""
        mistakes = Mistakes()
        if not name.strip(". ") or not name.isprintable() or {*name} & {"/", "\\"}:
            mistakes.append("an experiment's name must do as a folder's. Choose another.")
        if not isinstance(values, dict):
            mistakes.append(f"{shown(values)} is not an experiment. Give `run` and `env`.")
            given = Renamed({"run": None, "env": None}, "", mistakes)
        else:
            given = outline.tidied(values, changes, ExperimentSettings, mistakes)
        swept_soundly = outline.drop_mistaken_sweeps(given)
        experiment = cls(name, outline.sound_settings(given, ExperimentSettings), file)
        mistakes += experiment._mistakes_in_search(given.values, swept_soundly)
        lines = tuple(map(without_logins, mistakes))
        return replace(experiment, mistakes=lines, written=given.written)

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

    def _mistakes_in_search(self, given: Mapping[str, Any], swept_soundly: bool) -> Iterator[str]:
        settings = self.settings
        if self.num_trials > MAX_TRIALS:
            yield (
                f"grid_search and num_samples make {self.num_trials:,} trials. The limit is "
                f"{MAX_TRIALS:,}. Sample with `choice` in place of a grid."
            )
        swept = {axis.name for axis in self.space.axes}
        for key in sorted(swept & {"lr", "entropy_coeff"}):
            if settings.config.get(f"{key}_schedule") is not None:
                yield f"config.{key}_schedule overrules the sweep of {key}. Remove one."
        if settings.search_alg == "optuna" and not self.space.random_axes and swept_soundly:
            yield (
                "search_alg: optuna has nothing to search. Write a setting as uniform, "
                "loguniform, randint or choice."
            )
        refused = "scheduler" in given and "scheduler" not in settings.model_fields_set
        if given.get("scheduler_config") and settings.scheduler != "asha" and not refused:
            yield "scheduler_config has no effect without `scheduler: asha`."


def read_experiments(
    path: str | PathLike[str], changes: Sequence[Change] = (), only: str | None = None
) -> list[Experiment]:
    """The experiments of a file, or the one called `only`, with `changes` laid over each."""
    experiments, mistakes = read_drafts(path, changes, only), Mistakes()
    for experiment in experiments:
        with mistakes.gathering(experiment.file, experiment.name):
            Mistakes(experiment.mistakes).raise_any()
    mistakes.raise_any()
    return experiments


def read_drafts(
    path: str | PathLike[str], changes: Sequence[Change] = (), only: str | None = None
) -> list[Experiment]:
    """As `read_experiments`, but each is an `Experiment.draft`, for `plan.check_all`."""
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
    return [Experiment.draft(name, values, changes, file) for name, values in named.items()]


def parse_change(text: str) -> Change:
    """What `--set config.lr=3e-4` asks for."""
    path, equals, value = text.partition("=")
    if not equals or not all(path.strip().split(".")):
        key = re.split(r"[\s:=]", text.strip())[0]  # What follows may be a secret.
        raise UsageError(f"--set {key!r} is not allowed. Write KEY=VALUE, as config.lr=3e-4.")
    return path.strip(), parse_yaml(value, f"--set {path}")
