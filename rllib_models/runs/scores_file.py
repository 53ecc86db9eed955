"""All that a comparison needs to know of one trial, and the small JSON file that holds it."""

import hashlib
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, field_validator, model_validator

from collectgame.credentials import masked
from collectgame.settings import Settings, UsageError, located
from rllib_models.runs.layout import refuse_newer
from rllib_models.runs.results import SUMMED
from rllib_models.storage import Location

FORMAT = 2
SUFFIX = ".scores.json"
CURVE_POINTS = 40
KEPT_CURVES = re.compile(r"(evaluation/)?env_runners/[^/]+_mean|learners/[^/]+|time_total_s")

Curves = dict[str, list[float | None]]


class Score(Settings):
    """The mean figures of some episodes, and the terms on which they were played."""

    source: Literal["evaluation", "training"]
    """Fresh episodes, or the last ones of training."""
    episodes: int | None = None
    seed: int | None = None
    epsilon: float | None = None
    """None if it is not known."""
    explore: bool = False
    """Whether actions were sampled from the policy."""
    overrides: dict[str, Any] = Field(default_factory=dict)
    """What was changed since training, by dotted name, such as "channel.noise"."""
    figures: dict[str, float]

    @property
    def terms(self) -> dict[str, Any]:
        """Scores are pooled only if these are equal. In training, ε follows from the steps."""
        if self.source == "training":
            return {"source": self.source}
        return self.model_dump(exclude={"figures", "overrides"}) | self.overrides

    @model_validator(mode="after")
    def _check_return(self) -> Self:
        if "episode_return" not in self.figures:
            raise ValueError("the figures must include episode_return.")
        return self


class CrossPlay(Settings):
    """One team's row of a cross-play matrix. The terms are those of a `Score`."""

    episodes: int
    seed: int
    epsilon: float
    explore: bool
    overrides: dict[str, Any]
    swapped: list[str]
    """The agents that were taken from the other team."""
    returns: dict[str, float]
    """The mean return with each team, itself included, by that trial's `key`."""

    @property
    def terms(self) -> dict[str, Any]:
        return self.model_dump(exclude={"returns", "overrides"}) | self.overrides


class Trial(Settings):
    """One trial after a number of steps."""

    format: int = FORMAT
    id: str
    """The same for every copy of the trial, however far it has trained."""
    experiment: str
    run: str
    name: str
    settings: dict[str, Any]
    """By dotted name, without the seed."""
    seed: int | None
    game_version: int | None = None
    provenance: dict[str, str] = Field(default_factory=dict)
    """A digest of the defaults in force, and of each of the user's modules and files."""
    status: str | None = None
    steps: NonNegativeInt
    parameters: int | None = None
    """Of the whole team, counting shared weights once."""
    seconds: float | None = None
    scores: list[Score] = Field(default_factory=list)
    cross_play: list[CrossPlay] = Field(default_factory=list)
    curve_steps: list[int] = Field(default_factory=list)
    curves: Curves = Field(default_factory=dict)
    """For each result key, its value at each of `curve_steps`."""

    @field_validator("curves")
    @classmethod
    def _correct_interpolation_value(cls, curves: Curves) -> Curves:
        """It is 1 − σ. Version 0.1.0 logged 1 + σ, and a run that was resumed since holds both."""

        def corrected(value: float | None, sigma: float | None) -> float | None:
            if value is None or sigma is None:
                return value
            # Scores files round both to five digits.
            logged_as_sum = math.isclose(value - sigma, 1, abs_tol=2e-4 * (1 + abs(sigma)))
            return 1 - sigma if logged_as_sum else value

        curves = dict(curves)
        for key, values in curves.items():
            owner, _, name = key.rpartition("/")
            gates = curves.get(f"{owner}/gate", [])
            if name == "interpolation_value" and len(gates) == len(values):
                curves[key] = list(map(corrected, values, gates))
        return curves

    @model_validator(mode="after")
    def _check_curves(self) -> Self:
        for key, values in self.curves.items():
            if len(values) != len(self.curve_steps):
                raise ValueError(f"the curve {key!r} must have a value for each of curve_steps.")
        return self

    @model_validator(mode="after")
    def _check_cross_play(self) -> Self:
        if any(self.key not in row.returns for row in self.cross_play):
            raise ValueError(
                f"each row of cross_play must have the trial's own return, {self.key}."
            )
        return self

    @property
    def key(self) -> str:
        """Names this very team: the trial, and how far it had trained."""
        return f"{self.id}@{self.steps}"

    @property
    def title(self) -> str:
        return "/".join(filter(None, (self.experiment, self.run, self.name)))

    @property
    def game(self) -> Any:
        return self.settings.get("env")

    def curve(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """The steps at which `key` was reported, and its values there."""
        values = np.array(self.curves.get(key, [None] * len(self.curve_steps)), float)
        reported = np.isfinite(values)
        return np.array(self.curve_steps)[reported], values[reported]

    def with_scores(self, scores: Sequence[Score], cross_play: Sequence[CrossPlay] = ()) -> Self:
        """These scores too, in place of any on the same terms. Fresh ones displace training's."""
        merged = list({canonical(s.terms): s for s in (*self.scores, *scores)}.values())
        fresh = [score for score in merged if score.source == "evaluation"]
        rows = {canonical([r.terms, sorted(r.returns)]): r for r in (*self.cross_play, *cross_play)}
        return self.model_copy(update={"scores": fresh or merged, "cross_play": [*rows.values()]})

    def thinned(self) -> Self:
        """Only the main curves, with their ends as they are and means of neighbours between."""
        points = np.arange(len(self.curve_steps))
        bins = list(points[:, None])
        if len(points) > CURVE_POINTS:
            bins = [points[:1], *np.array_split(points[1:-1], CURVE_POINTS - 2), points[-1:]]

        def mean(values: list[float | None], among: np.ndarray) -> float | None:
            known = [value for i in among if (value := values[i]) is not None]
            return float(f"{np.mean(known):.5g}") if known else None

        curves = {
            key: [mean(values, among) for among in bins]
            for key, values in self.curves.items()
            if KEPT_CURVES.fullmatch(key)
        }
        steps = [round(np.take(self.curve_steps, among).mean()) for among in bins]
        return self.model_copy(update={"curve_steps": steps, "curves": curves})


def read_file(file: Location) -> Trial:
    content = file.read_bytes()
    try:
        values = json.loads(content)
        stored = int(values["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{file} is damaged, or was not written by `rllib evaluate --out` ({error})."
        ) from None
    refuse_newer(file, stored, FORMAT)
    with located(file):
        trial = Trial.parse(values | {"format": FORMAT})
    return _from_format_1(trial) if stored == 1 else trial


def write_file(trial: Trial, folder: Path) -> Path:
    """Keep `trial` in its own file in `folder`, beside the scores that the file already has."""
    words = re.sub(r"[^\w=.+-]+", "_", f"{trial.experiment}_{trial.name}", flags=re.ASCII)
    path = folder / f"{words[:100].strip('_.-')}_{trial.steps}_{trial.id}{SUFFIX}"
    if path.exists():
        trial = read_file(Location.at(path)).with_scores(trial.scores, trial.cross_play)
    values = trial.thinned().model_dump(mode="json")
    # A line for each field keeps the file small and its changes readable.
    lines = (f'"{k}": {json.dumps(v, separators=(",", ":"))}' for k, v in values.items())
    Location.at(path).write_bytes(("{\n" + ",\n".join(lines) + "\n}\n").encode())
    return path


def _from_format_1(trial: Trial) -> Trial:
    """It may hold secrets, and RLlib's sum of a reward that the agents share (see `figures`)."""
    curves = dict(trial.curves)
    if trial.game == "tracking_v0" and trial.settings.get("run") in ("PPO", "DQN"):
        for group in ("env_runners/", "evaluation/env_runners/"):
            if summed := curves.pop(f"{group}episode_return_mean", None):
                curves[f"{group}{SUMMED}_mean"] = summed
    scores = [s.model_copy(update={"overrides": masked(s.overrides)}) for s in trial.scores]
    changes = {"settings": masked(trial.settings), "scores": scores, "curves": curves}
    return trial.model_copy(update=changes)


def canonical(value: Any) -> str:
    """Equal text for equal values, whatever the order of keys, and for 1 as for 1.0."""
    return json.dumps(json.loads(json.dumps(value), parse_float=_plain_number), sort_keys=True)


def digest(value: Any, length: int = 10) -> str:
    return hashlib.sha256(canonical(value).encode()).hexdigest()[:length]


def _plain_number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
