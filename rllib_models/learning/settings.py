"""The settings of the team algorithms, under RLlib's names wherever RLlib has one."""

from contextlib import suppress
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from collectgame.batched import BatchedGame
from collectgame.random_play import small_state_size
from collectgame.settings import Settings, UsageError, checked, shown
from collectgame.sides import Names
from rllib_models.networks.blueprint import Head

Fraction = Annotated[float, Field(ge=0, le=1)]
Points = tuple[tuple[int, float], ...]


def _as_points(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, int | float) and not isinstance(value, bool):
        return [(0, value)]
    if isinstance(value, str):  # Old files quote 1e-4, which YAML 1.1 took for text.
        with suppress(ValueError):
            return [(0, float(value))]
    raise ValueError(f"{shown(value)} is not allowed. Give a number, or [[step, value], ...].")


def _check_points(points: Points) -> Points:
    if not points or points[0][0] != 0 or any(a[0] >= b[0] for a, b in pairwise(points)):
        raise ValueError(f"the steps {[step for step, _ in points]} must start at 0 and rise.")
    if (lowest := min(value for _, value in points)) < 0:
        raise ValueError(f"{lowest} is not allowed. Use values from 0 up.")
    return points


Schedule = Annotated[Points, BeforeValidator(_as_points), AfterValidator(_check_points)]
"""A number, or straight lines through [[step, value], ...] that keep the last value."""


def _check_chances(points: Points) -> Points:
    if (highest := max(value for _, value in points)) > 1:
        raise ValueError(f"{highest} is not a probability. Use values from 0 to 1.")
    return points


ChanceSchedule = Annotated[Schedule, AfterValidator(_check_chances)]


def value_at(schedule: Points, step: int) -> float:
    steps, values = zip(*schedule, strict=True)
    return float(np.interp(step, steps, values))


def _as_sides(value: Any) -> Any:
    if isinstance(value, str) and value.lower() == "one":
        return "one"
    if value is not None and not (isinstance(value, dict) and value):
        raise ValueError(
            f"{shown(value)} is not allowed. Give `one`, or each side's agents, as in "
            "{hunters: [adversary_*], prey: [agent_*]}."
        )
    return value and checked(value, dict[str, Names], "")


class TeamSettings(Settings):
    model_config = {"validate_default": True}

    sequence_setting: ClassVar[str] = "rollout_fragment_length"
    """The setting that says how far back in time a gradient goes."""

    seed: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    num_env_runners: NonNegativeInt = 0
    num_envs_per_env_runner: Annotated[int, Field(ge=1, le=100_000)]
    rollout_fragment_length: PositiveInt
    """Steps that each game plays between two looks at the learner's weights."""
    min_sample_timesteps_per_iteration: PositiveInt = 10_000
    metrics_num_episodes_for_smoothing: PositiveInt = 100
    num_learners: Literal[0, 1] = 0
    explore: bool = True

    gamma: Fraction
    lr: Schedule
    optimizer: Literal["adam", "rmsprop"] = "adam"
    grad_clip: PositiveFloat | None
    """The limit on the norm of each agent's own gradient."""
    hiddens: tuple[PositiveInt, ...] = (128,)
    """The hidden layers of each stream of the head."""
    share_weights: bool = False
    sides: Annotated[Any, BeforeValidator(_as_sides)] = None
    """Each side's agents, by name or pattern, or "one". By default, as the game says."""
    policies_to_train: Names | None = None
    """Sides or agents. By default all train."""
    others: str = "random"
    """How the rest play: "random", or the place of a saved team."""

    @model_validator(mode="after")
    def _check_others(self) -> Self:
        if self.others != "random" and self.policies_to_train is None:
            raise ValueError(
                "others: every agent trains. Name those who should in policies_to_train."
            )
        return self

    @property
    def round_size(self) -> int:
        """The steps that all runners together bring in at once."""
        streams = self.num_envs_per_env_runner * max(1, self.num_env_runners)
        return streams * self.rollout_fragment_length

    @property
    def steps_per_update(self) -> int:
        """The least that the runners bring in before the learner is called."""
        return 1

    def exploration(self, steps: int) -> tuple[float, bool]:
        """After `steps` of training: ε, and whether actions are sampled from the policy."""
        raise NotImplementedError

    def head(self, game: BatchedGame) -> Head:
        raise NotImplementedError


SEQUENCE_LENGTH = 10


def _length_or_default(value: Any) -> Any:
    """RLlib has this name too, and leaves it unset in old files and in checkpoints of format 1."""
    return SEQUENCE_LENGTH if value in (None, -1) else value


SequenceLength = Annotated[int, Field(ge=1, le=1000), BeforeValidator(_length_or_default)]


class ReplaySettings(Settings):
    capacity: PositiveInt = 100_000


class DQNSettings(TeamSettings):
    sequence_setting = "replay_sequence_length"

    num_envs_per_env_runner: Annotated[int, Field(ge=1, le=100_000)] = 50
    rollout_fragment_length: PositiveInt = 4
    gamma: Fraction = 0.9
    lr: Schedule = ((0, 1e-3),)
    grad_clip: PositiveFloat | None = 10.0

    epsilon: ChanceSchedule = ((0, 1.0), (60_000, 0.02))
    train_batch_size: PositiveInt = 256
    training_intensity: PositiveFloat = 4.0
    """Samples that each agent replays for every step played."""
    n_step: Annotated[int, Field(ge=1, le=100)] = 3
    double_q: bool = True
    dueling: bool = True
    target_network_update_freq: PositiveInt = 3_200
    """In steps played."""
    num_steps_sampled_before_learning_starts: NonNegativeInt = 1_000
    replay_buffer_config: ReplaySettings = ReplaySettings()
    replay_sequence_length: SequenceLength = SEQUENCE_LENGTH
    """Of the sequences that a team with memory replays. Batches are rounded to whole ones."""
    td_error_loss_fn: Literal["huber", "mse"] = "huber"
    mixer: Literal["vdn", "qmix"] | None = None
    """How each side's values are mixed into one. By default every agent learns by itself."""

    @model_validator(mode="after")
    def _check_capacity(self) -> Self:
        if (capacity := self.replay_buffer_config.capacity) < 4 * self.round_size:
            raise ValueError(
                f"replay_buffer_config.capacity: {capacity} is too small for runners that bring "
                f"{self.round_size} steps at once. Use at least {4 * self.round_size}."
            )
        return self

    def exploration(self, steps: int) -> tuple[float, bool]:
        return self.explore * value_at(self.epsilon, steps), False

    def head(self, game: BatchedGame) -> Head:
        state = small_state_size(game) if self.mixer == "qmix" else 0
        return Head(kind="dqn", hiddens=self.hiddens, dueling=self.dueling, state_size=state)


class IQNSettings(DQNSettings):
    td_error_loss_fn: Literal["huber"] = "huber"
    num_quantiles: PositiveInt = 4
    """N: sampled in the loss, and evenly spaced in acting."""
    num_target_quantiles: PositiveInt = 4
    """N′"""
    num_cosines: PositiveInt = 4
    kappa: PositiveFloat = 1.0

    def head(self, game: BatchedGame) -> Head:
        iqn = {"kind": "iqn", "cosines": self.num_cosines, "quantiles": self.num_quantiles}
        return super().head(game).model_copy(update=iqn)


class PPOSettings(TeamSettings):
    num_envs_per_env_runner: Annotated[int, Field(ge=1, le=100_000)] = 125
    rollout_fragment_length: PositiveInt = 16
    """Also the length of the sequences that recurrent teams train on."""
    gamma: Fraction = 0.95
    lr: Schedule = ((0, 1e-3),)
    grad_clip: PositiveFloat | None = 0.5
    hiddens: tuple[PositiveInt, ...] = (64,)

    train_batch_size: PositiveInt = 2_000
    """Steps for one update, rounded up to whole fragments."""
    minibatch_size: PositiveInt = 500
    """Steps of the whole team. For a recurrent team, rounded to whole sequences."""
    num_epochs: PositiveInt = 4
    lambda_: Fraction = 0.9
    clip_param: PositiveFloat = 0.2
    entropy_coeff: Schedule = ((0, 0.01),)
    vf_loss_coeff: NonNegativeFloat = 2.0
    critic: Literal["own", "state"] = "own"
    """What each agent's critic reads: its own features, or the game's global state."""

    @property
    def steps_per_update(self) -> int:
        return self.train_batch_size

    def exploration(self, steps: int) -> tuple[float, bool]:
        return 0.0, self.explore

    def head(self, game: BatchedGame) -> Head:
        if self.critic == "own":
            return Head(kind="ppo", hiddens=self.hiddens)
        if game.state_space is None:
            raise UsageError(f"critic: {game.name} has no global state. Use critic: own.")
        return Head(kind="ppo", hiddens=self.hiddens, state_size=game.state_space.low.size)
