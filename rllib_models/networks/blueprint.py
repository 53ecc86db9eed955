"""A team's networks described in JSON values, and built from them without the game."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from collectgame.actions import ActionSpace, choice_counts
from collectgame.batched import BatchedGame
from collectgame.registry import import_object
from collectgame.settings import Settings, UsageError
from rllib_models.networks import heads
from rllib_models.networks.baselines import CNN, MLP
from rllib_models.networks.channel import Channel, Conditions
from rllib_models.networks.eda3 import EDA3
from rllib_models.networks.encoder import Encoder
from rllib_models.networks.pixels import Pixels
from rllib_models.networks.policy import Policy
from rllib_models.networks.relay import Flatten, Relay
from rllib_models.networks.scaler import Scaler
from rllib_models.networks.tarmac import TarMAC
from rllib_models.networks.team import TeamNetwork

ENCODERS: dict[str, type[Encoder]] = {"eda3": EDA3, "cnn": CNN, "mlp": MLP, "pixels": Pixels}
CHANNELS: dict[str, type[Channel]] = {"tarmac": TarMAC, "relay": Relay}
MODELS = ENCODERS | CHANNELS


def model_class(name: str) -> Any:
    """One of `MODELS`, or what "package.module:name" names."""
    cls = MODELS.get(name) or import_object(name)
    if not (isinstance(cls, type) and issubclass(cls, Encoder | Channel)):
        raise UsageError(f"{name} is not a subclass of rllib_models.Encoder or Channel.")
    return cls


def setting_fields(name: str | None) -> dict[str, FieldInfo]:
    """The fields of a model's `settings_class`, if it has one."""
    settings = model_class(name).settings_class if name else None
    return settings.model_fields if settings else {}


class Actions(Settings):
    size: int
    """The number of choices, or of continuous entries."""
    shape: tuple[int, ...] | None = None
    """Of a continuous action."""
    bounds: tuple[tuple[float | None, float | None], ...] = ()
    """Of each continuous entry, with None for no bound."""
    parts: tuple[int, ...] = ()
    """The choices in each part of a MultiDiscrete action. `size` is their sum."""

    @classmethod
    def of(cls, space: ActionSpace) -> Self:
        if isinstance(space, Discrete):
            return cls(size=int(space.n))
        if not isinstance(space, Box):
            return cls(size=sum(parts := choice_counts(space)), parts=parts)
        pairs = np.stack([space.low.ravel(), space.high.ravel()], 1).tolist()
        bounds = tuple((_finite(low), _finite(high)) for low, high in pairs)
        return cls(size=len(bounds), shape=space.shape, bounds=bounds)

    def to_game(self, choices: NDArray) -> NDArray:
        """A head's choices as the game takes them. Where bounded, [-1, 1] spans the bounds."""
        if self.shape is None:
            return self.combinations()[choices] if self.parts and choices.ndim == 1 else choices
        scale, shift, low, high = self.scaling()
        return (choices * scale + shift).clip(low, high).astype(np.float32)

    def combinations(self) -> NDArray:
        """`[combination, part]`: the actions among which Q-learning chooses."""
        return np.indices(self.parts).reshape(len(self.parts), -1).T

    def scaling(self) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """Each `[entry]`: a continuous choice is scaled, shifted, and clipped to low and high."""
        low, high = np.array(self.bounds, float).T  # None becomes NaN
        scale, shift = np.nan_to_num((high - low) / 2, nan=1), np.nan_to_num((high + low) / 2)
        return scale, shift, np.nan_to_num(low, nan=-np.inf), np.nan_to_num(high, nan=np.inf)


class Agent(Settings):
    name: str
    team: int
    """Messages stay within a team."""
    policy: str
    """The agent whose weights this one uses: itself, unless weights are shared."""
    shape: tuple[int, ...]
    actions: Actions
    encoder_config: dict[str, Any]
    encoder_defaults: dict[str, Any] = {}
    """For a subclass of one of our encoders, what it inherits."""
    scaled: bool = False
    """Whether a `Scaler` comes before the encoder."""

    @property
    def entity_spans(self) -> tuple[tuple[Any, ...], ...]:
        """The kind, start, stop and flag of each entity. Policies that differ in them differ."""
        entities = (self.encoder_defaults | self.encoder_config).get("entities")
        known = [e for e in entities if isinstance(e, dict)] if isinstance(entities, list) else []
        return tuple(tuple(map(e.get, ("kind", "start", "stop", "visible"))) for e in known)

    @property
    def kind(self) -> tuple[Any, ...]:
        """What agents must have in common to use the same weights."""
        return self.shape, self.actions, self.scaled, self.entity_spans


class ChannelSpec(Settings):
    name: str
    """One of `CHANNELS`, or "package.module:Channel"."""
    config: dict[str, Any]
    defaults: dict[str, Any] = {}
    """For a subclass of one of our channels, what it inherits."""
    conditions: Conditions = Conditions()

    @property
    def settings(self) -> dict[str, Any]:
        """All of them, as a user would write them."""
        conditions = {
            key: getattr(self.conditions, key) for key in model_class(self.name).conditions
        }
        return conditions | self.defaults | self.config


class Head(Settings):
    kind: Literal["dqn", "iqn", "ppo"]
    hiddens: tuple[int, ...] = (128,)
    dueling: bool = False
    cosines: int = 0
    quantiles: int = 0
    state_size: int = 0
    """Of the global state, if a critic or a mixer reads it."""

    @property
    def is_policy(self) -> bool:
        """Whether it gives probabilities, and not action values."""
        return self.kind == "ppo"

    def outputs(self, actions: Actions) -> int:
        return math.prod(actions.parts) if actions.parts and not self.is_policy else actions.size

    def legal_outputs(self, actions: Actions, legal: Any) -> Any:
        """From the game's mask, `[..., choice]`, the head's. For arrays and tensors alike."""
        if self.is_policy or not actions.parts:
            return legal[..., : actions.size]
        return legal[..., actions.combinations() + np.cumsum((0, *actions.parts[:-1]))].all(-1)

    def build(self, width: int, actions: Actions) -> heads.ActionHead:
        if self.is_policy and actions.parts:
            return heads.FactoredActorCritic(width, actions.parts, self.hiddens, self.state_size)
        if self.is_policy:
            cls = heads.ActorCritic if actions.shape is None else heads.GaussianActorCritic
            return cls(width, actions.size, self.hiddens, self.state_size)
        q = heads.DQNHead(width, self.outputs(actions), self.hiddens, self.dueling)
        return q if self.kind == "dqn" else heads.IQNHead(q, width, self.cosines, self.quantiles)


class Blueprint(Settings):
    agents: tuple[Agent, ...]
    encoder: str | None
    """One of `ENCODERS`, or "package.module:Encoder". The relay has none."""
    head: Head
    channel: ChannelSpec | None = None

    def encoder_is(self, cls: type[Encoder]) -> bool:
        return self.encoder is not None and issubclass(model_class(self.encoder), cls)

    @property
    def imported(self) -> list[str]:
        """The user's classes that it names."""
        names = self.encoder, self.channel and self.channel.name
        return [name for name in names if name and name not in MODELS]

    @property
    def owners(self) -> list[Agent]:
        """The agents that have weights of their own."""
        return [agent for agent in self.agents if agent.policy == agent.name]

    @property
    def users(self) -> dict[str, list[int]]:
        """For each owner, the indices of the agents that act with its weights."""
        return {
            owner.name: [i for i, agent in enumerate(self.agents) if agent.policy == owner.name]
            for owner in self.owners
        }

    @property
    def sides(self) -> list[list[int]]:
        """The indices of each side's agents."""
        teams = dict.fromkeys(agent.team for agent in self.agents)
        return [[i for i, agent in enumerate(self.agents) if agent.team == t] for t in teams]

    def legal_outputs(self, legal: NDArray) -> NDArray:
        """`Head.legal_outputs` for all: `[env, agent, choice]` to `[env, agent, output]`."""
        if self.head.is_policy or not self.agents[0].actions.parts:
            return legal
        widest = max(self.head.outputs(agent.actions) for agent in self.agents)
        outputs = np.zeros((*legal.shape[:2], widest), bool)
        for index, agent in enumerate(self.agents):
            own = self.head.legal_outputs(agent.actions, legal[:, index])
            outputs[:, index, : own.shape[1]] = own
        return outputs

    def with_channel(self, changes: Mapping[str, Any]) -> "Blueprint":
        """The same weights under other `Conditions`, such as more noise."""
        if not changes:
            return self
        Conditions.parse(changes, "channel")
        if self.channel is None:
            raise UsageError(f"This team has no channel, so it takes no {', '.join(changes)}.")
        if idle := changes.keys() - model_class(self.channel.name).conditions:
            raise UsageError(f"channel: {self.channel.name} takes no {', '.join(sorted(idle))}.")
        names = [agent.name for agent in self.agents]
        conditions = self.channel.conditions.changed(changes, names, "channel")
        changed = self.channel.model_copy(update={"conditions": conditions})
        return self.model_copy(update={"channel": changed})

    def as_given(self) -> dict[str, Any]:
        """In JSON values, with each setting as it takes effect, whether given or inherited."""
        values = self.model_dump(mode="json")
        parts = [(self.encoder, agent, "encoder_") for agent in values["agents"]]
        parts += [(self.channel.name, values["channel"], "")] if self.channel else []
        for name, part, prefix in parts:
            optional = {k: f for k, f in setting_fields(name).items() if not f.is_required()}
            usual = to_jsonable_python(
                {key: field.get_default() for key, field in optional.items()}
            )
            part[f"{prefix}config"] = (
                usual | part.pop(f"{prefix}defaults") | part[f"{prefix}config"]
            )
        return values

    def as_trained(self) -> dict[str, Any]:
        """The same, without what matters only before the first step."""
        values = self.as_given()
        for agent in values["agents"] if self.encoder_is(MLP) else ():
            del agent["encoder_config"]["init"]
        return values

    def differences(self, other: "Blueprint") -> list[str]:
        """The parts in which two teams' weights cannot stand in for each other."""
        if self.imported != other.imported:  # The other's classes are not ours to import.
            return ["encoder" if self.encoder != other.encoder else "channel"]
        ours, theirs = self.as_trained(), other.as_trained()
        for given in (ours, theirs):
            (given["channel"] or {}).pop("conditions", None)
            for agent in given["agents"]:
                del agent["team"]
        return [part for part in ours if ours[part] != theirs[part]]

    def check_fits(self, game: BatchedGame) -> None:
        """Refuse a game whose agents, observations or actions are not those of training."""
        if game.agents != (trained := tuple(agent.name for agent in self.agents)):
            raise UsageError(f"The game's agents are {game.agents}, but the team's are {trained}.")
        for agent in self.agents:
            shape, space = game.observation_spaces[agent.name].shape, game.action_spaces[agent.name]
            if (shape, Actions.of(space)) != (agent.shape, agent.actions):
                raise UsageError(
                    f"With these settings {agent.name} observes shape {shape} and acts in {space}. "
                    f"It was trained on shape {agent.shape} with {agent.actions.size} actions. "
                    "Change only settings that keep both."
                )

    def build_policy(self, agent: Agent) -> Policy:
        encoder, core = self.build_encoder(agent), None
        if channel := self.channel:
            sizes = [encoder.width, max(math.prod(sender.shape) for sender in self.agents)]
            core = _built(channel.name, sizes, channel.config, channel.defaults)
        head = self.head.build((core or encoder).width, agent.actions)
        return Policy(
            agent.shape, encoder, core, head, Scaler(agent.shape) if agent.scaled else None
        )

    def build_encoder(self, agent: Agent) -> Encoder:
        if self.encoder is None:
            return Flatten(agent.shape)
        return _built(self.encoder, [agent.shape], agent.encoder_config, agent.encoder_defaults)

    def connect(self, owned: Mapping[str, Policy]) -> TeamNetwork:
        """The team made of the owners' policies. It uses their weights and copies none."""
        policies = [owned[agent.policy] for agent in self.agents]
        conditions = self.channel.conditions if self.channel else Conditions()
        names, sides = zip(*((agent.name, agent.team) for agent in self.agents), strict=True)
        return TeamNetwork(policies, names, sides, conditions)


def from_format_1(model: Mapping[str, Any]) -> dict[str, Any]:
    """A blueprint's JSON values, from before there were users' channels, `activation` or `init`."""
    today = {key: value for key, value in model.items() if key not in CHANNELS} | {"channel": None}
    for name in filter(model.get, CHANNELS):
        config = dict(model[name])
        conditions = {key: config.pop(key, usual) for key, usual in Conditions()}
        today["channel"] = {"name": name, "config": config, "conditions": conditions}
    if activation := {"eda3": "gelu", "cnn": "relu", "mlp": "relu"}.get(model["encoder"]):
        added = {"activation": activation} | (
            {"init": "uniform"} if model["encoder"] == "mlp" else {}
        )
        today["agents"] = [
            agent | {"encoder_config": agent["encoder_config"] | added} for agent in model["agents"]
        ]
    return today


def _built(name: str, sizes: list[Any], config: dict[str, Any], defaults: dict[str, Any]) -> Any:
    module = model_class(name).build(*sizes, config=config, defaults=defaults)
    if not hasattr(module, "width"):
        raise UsageError(f"{name} must set self.width to its number of features.")
    return module


def _finite(bound: float) -> float | None:
    return bound if math.isfinite(bound) else None
