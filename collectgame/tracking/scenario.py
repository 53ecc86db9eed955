"""Scenarios: who stands where, and what they can do. The keys are those of MATE's files."""

import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from collectgame.settings import Settings, UsageError, located, shown, suggest
from collectgame.tracking.presets import PRESETS
from collectgame.tracking.world import MAX_VIEWING_ANGLE, TERRAIN, Rules
from collectgame.yaml_file import read_yaml

MAX_MEMBERS = 256


def _on_terrain(box: tuple[float, ...]) -> tuple[float, ...]:
    """Check a point `(x, y)` or a box `(x-low, x-high, y-low, y-high)`."""
    spans = (box[:2], box[2:]) if len(box) == 4 else ((box[0], box[0]), (box[1], box[1]))
    if any(low > high for low, high in spans):
        raise ValueError(f"{list(box)} is not a box. Write [x-low, x-high, y-low, y-high].")
    if any(low > TERRAIN or high < -TERRAIN for low, high in spans):
        raise ValueError(f"{list(box)} is off the terrain. Keep x and y within ±{TERRAIN:g}.")
    return box


Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
Point = Annotated[tuple[Coordinate, Coordinate], AfterValidator(_on_terrain)]
Area = Annotated[tuple[Coordinate, Coordinate, Coordinate, Coordinate], AfterValidator(_on_terrain)]
Length = Annotated[float, Field(ge=0.001, le=1e6)]
Angle = Annotated[float, Field(ge=0.001, le=MAX_VIEWING_ANGLE)]
Radius = Annotated[float, Field(ge=0, le=800)]
Share = Annotated[float, Field(ge=0, le=1)]


class Group(Settings):
    location: tuple[Point, ...] = Field((), max_length=MAX_MEMBERS)
    """One member at each `[x, y]`."""
    location_random_range: tuple[Area, ...] = Field((), max_length=MAX_MEMBERS)
    """One member somewhere in each `[x-low, x-high, y-low, y-high]`."""

    @property
    def boxes(self) -> list[tuple[float, ...]]:
        """Where each member may stand."""
        return [*((x, x, y, y) for x, y in self.location), *self.location_random_range]


class Cameras(Group):
    min_viewing_angle: Angle = 90.0
    max_sight_range: Length = 500.0
    """The sight range at the narrowest viewing angle."""
    rotation_step: Angle = 5.0
    zooming_step: Angle = 2.5
    radius: Radius = 40.0


class Targets(Group):
    step_size: Length = 10.0
    sight_range: Length = 500.0

    @model_validator(mode="after")
    def _require_a_member(self) -> Self:
        if not self.boxes:
            raise ValueError("there is no target. Add a `location` or a `location_random_range`.")
        return self


class Obstacles(Group):
    radius: Radius | None = None
    radius_random_range: tuple[Radius, Radius] | None = None
    transmittance: Share = 0.0
    """The chance that a camera sees a target behind obstacles, drawn anew each frame."""

    @property
    def radii(self) -> tuple[float, float]:
        """The smallest and the largest radius."""
        return self.radius_random_range or (self.radius or 0.0, self.radius or 0.0)

    @model_validator(mode="after")
    def _require_one_radius(self) -> Self:
        if self.boxes and (self.radius is None) == (self.radius_random_range is None):
            raise ValueError("give exactly one of `radius` and `radius_random_range`.")
        if self.radii[0] > self.radii[1]:
            raise ValueError(f"radius_random_range is {list(self.radii)}. Write [low, high].")
        return self


class Scenario(Settings):
    name: str = Field("", coerce_numbers_to_str=True)
    max_episode_steps: int = Field(10_000, ge=1, le=10**12)
    num_cargoes_per_target: int = Field(ge=4, le=10_000)
    high_capacity_target_split: Share = 0.5
    targets_start_with_cargoes: bool = True
    shuffle_entities: bool = True
    bounty_factor: float = Field(1.0, ge=0, le=1000)
    reward_type: Literal["dense", "sparse"] = "dense"
    camera: Cameras = Cameras()
    target: Targets
    obstacle: Obstacles = Obstacles()

    @property
    def counts(self) -> dict[str, int]:
        """How many there are of "camera", "target" and "obstacle", in that order."""
        return {kind: len(getattr(self, kind).boxes) for kind in ("camera", "target", "obstacle")}

    @property
    def cargo(self) -> int:
        """The units in one batch of stock."""
        return self.num_cargoes_per_target * self.counts["target"]

    @property
    def rules(self) -> Rules:
        freight = math.ceil(2 * TERRAIN / self.target.step_size)
        return Rules(
            min_viewing_angle=self.camera.min_viewing_angle,
            max_sight_range=self.camera.max_sight_range,
            rotation_step=self.camera.rotation_step,
            zooming_step=self.camera.zooming_step,
            step_size=self.target.step_size,
            target_sight=self.target.sight_range,
            transmittance=self.obstacle.transmittance,
            unit_freight=freight,
            unit_bounty=math.ceil(freight * self.bounty_factor),
            max_episode_steps=self.max_episode_steps,
        )

    def names(self, kind: str) -> list[str]:
        """Such as `["camera_0", "camera_1"]`."""
        return [f"{kind}_{index}" for index in range(self.counts[kind])]


def team_of(agent: str) -> str:
    """Either "camera" or "target"."""
    return agent.partition("_")[0]


def load_scenario(source: object) -> Scenario:
    """From a preset's name, the path of a YAML or JSON file, or a mapping."""
    if isinstance(source, Mapping):
        return Scenario.parse(source, "scenario")
    if not isinstance(source, str | PathLike):
        raise UsageError(
            f"scenario: {shown(source)} is not allowed. Give a preset's name, a path or a mapping."
        )
    if source in PRESETS:
        return Scenario.parse(PRESETS[source])
    path = Path(source)
    if not path.suffix and len(path.parts) <= 1 and not path.is_file():
        raise UsageError(f"scenario: {source!r} is no preset or file. {suggest(source, PRESETS)}")
    content = read_yaml(path)
    if not isinstance(content, Mapping):
        raise UsageError(f"{path} is not a scenario. It should hold keys, such as `target:`.")
    with located(path):
        return Scenario.parse(content)
