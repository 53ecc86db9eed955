"""What a user can choose about the tracking game."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from collectgame.settings import Settings
from collectgame.tracking.presets import PRESETS
from collectgame.tracking.scenario import load_scenario

Player = Literal["greedy", "random"]
Encoding = Literal["raw", "relative", "centred"]


class TrackingSettings(Settings):
    scenario: Any = "4v8-9"
    """A preset's name, the path of a YAML or JSON file with MATE's keys, or such a mapping."""
    learners: Literal["cameras", "targets", "both"] | None = None
    """Who the agents are. By default the cameras, or the targets where there is no camera."""
    opponent: Player = "greedy"
    """The script that plays the team that does not learn."""
    observation: Encoding = "relative"
    actions: Literal["discrete", "continuous"] = "discrete"
    levels: int = Field(5, ge=3, le=101)
    """There are `levels`² discrete actions."""
    frame_skip: int = Field(1, ge=1, le=10_000)
    """The frames for which each action is held."""
    reward: Literal["raw", "coverage", "share"] = "raw"
    """The game's own, the team's coverage, or each agent's share of that."""
    max_cycles: PositiveInt | None = None
    """Decisions after which an episode is truncated."""

    @field_validator("scenario")
    @classmethod
    def _check_scenario(cls, scenario: Any) -> Any:
        if isinstance(scenario, str):
            scenario = {name.lower(): name for name in PRESETS}.get(scenario.lower(), scenario)
        load_scenario(scenario)  # Here, its mistakes are reported with those of the other settings.
        return scenario

    @field_validator("levels")
    @classmethod
    def _require_a_middle_level(cls, levels: int) -> int:
        if levels % 2 == 0:
            raise ValueError(f"{levels} is even, so no action stands still. Use an odd number.")
        return levels

    @model_validator(mode="after")
    def _refuse_settings_without_effect(self) -> Self:
        if self.learners == "both" and self.opponent != "greedy":
            raise ValueError(f"opponent={self.opponent!r} has no effect when both teams learn.")
        if self.actions == "continuous" and self.levels != 5:
            raise ValueError(f"levels={self.levels} has no effect on continuous actions.")
        return self
