"""A team's networks described in JSON values, and built from them without the game."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from torch import nn

from collectgame.batched import BatchedGame
from collectgame.registry import import_object
from collectgame.settings import Settings, UsageError
from rllib_models.networks.baselines import CNN, MLP
from rllib_models.networks.eda3 import EDA3
from rllib_models.networks.encoder import Encoder
from rllib_models.networks.heads import DQNHead, IQNHead, PPOHead
from rllib_models.networks.relay import Flatten, Relay, RelayCore, RelaySettings
from rllib_models.networks.tarmac import ChannelSettings, Talker, TarMAC, TarMACSettings
from rllib_models.networks.team import Policy, TeamNetwork

ENCODERS: dict[str, type[EDA3 | CNN | MLP]] = {"eda3": EDA3, "cnn": CNN, "mlp": MLP}


class Actions(Settings):
    size: int
    """The number of choices, or of continuous entries."""
    shape: tuple[int, ...] | None = None
    """Of a continuous action."""
    bounds: tuple[tuple[float | None, float | None], ...] = ()
    """Of each continuous entry, with None for no bound."""

    @classmethod
    def of(cls, space: Discrete | Box) -> Self:
        if isinstance(space, Discrete):
            return cls(size=int(space.n))
        pairs = np.stack([space.low.ravel(), space.high.ravel()], 1).tolist()
        bounds = tuple((_finite(low), _finite(high)) for low, high in pairs)
        return cls(size=len(bounds), shape=space.shape, bounds=bounds)

    def to_game(self, choices: NDArray) -> NDArray:
        """A head's choices as the game takes them. Where bounded, [-1, 1] spans the bounds."""
        if self.shape is None:
            return choices
        scale, shift, low, high = self.scaling()
        return (choices * scale + shift).clip(low, high).astype(np.float32)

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


class Head(Settings):
    kind: Literal["dqn", "iqn", "ppo"]
    hiddens: tuple[int, ...] = (128,)
    dueling: bool = False
    cosines: int = 0
    quantiles: int = 0
    state_size: int = 0
    """Of the global state, if the critic reads it."""

    def build(self, width: int, actions: Actions) -> nn.Module:
        if self.kind == "ppo":
            continuous = actions.shape is not None
            return PPOHead(width, actions.size, self.hiddens, continuous, self.state_size)
        q = DQNHead(width, actions.size, self.hiddens, self.dueling)
        return q if self.kind == "dqn" else IQNHead(q, width, self.cosines, self.quantiles)


class Blueprint(Settings):
    agents: tuple[Agent, ...]
    encoder: str | None
    """One of `ENCODERS`, or "package.module:Encoder". The relay has none."""
    head: Head
    tarmac: TarMACSettings | None = None
    relay: RelaySettings | None = None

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
    def core(self) -> TarMACSettings | RelaySettings | None:
        return self.tarmac or self.relay

    def with_channel(self, changes: Mapping[str, Any]) -> "Blueprint":
        """The same weights under other noise, dropout, range or delay."""
        if not changes:
            return self
        ChannelSettings.parse(changes, "channel")
        name = "relay" if self.relay else "tarmac"
        if (core := self.core) is None:
            raise UsageError(f"This team has no channel, so it takes no {', '.join(changes)}.")
        return self.model_copy(update={name: core.parse({**dict(core), **changes}, "channel")})

    def differences(self, other: "Blueprint") -> list[str]:
        """The parts in which two teams' weights cannot stand in for each other."""
        channel = set(ChannelSettings.model_fields)
        ours, theirs = (
            blueprint.model_dump(mode="json", exclude={"tarmac": channel, "relay": channel})
            for blueprint in (self, other)
        )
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
        encoder = self.build_encoder(agent)
        core: Talker | RelayCore | None = None
        if self.tarmac:
            longest = max(math.prod(sender.shape) for sender in self.agents)
            core = Talker(encoder.width, longest, self.tarmac)
        elif self.relay:
            core = RelayCore(encoder.width, self.relay)
        head = self.head.build((core or encoder).width, agent.actions)
        return Policy(agent.shape, encoder, core, head)

    def connect(self, owned: Mapping[str, Policy]) -> TeamNetwork:
        """The team made of the owners' policies. It uses their weights and copies none."""
        policies = [owned[agent.policy] for agent in self.agents]
        if self.tarmac:
            return TarMAC(policies, [agent.team for agent in self.agents], self.tarmac)
        return Relay(policies, self.relay) if self.relay else TeamNetwork(policies)

    def build_encoder(self, agent: Agent) -> Encoder:
        if self.encoder is None:
            return Flatten(agent.shape)
        cls = ENCODERS.get(self.encoder) or import_object(self.encoder)
        if not (isinstance(cls, type) and issubclass(cls, Encoder)):
            raise UsageError(f"{self.encoder} is not a subclass of rllib_models.Encoder.")
        encoder = cls(agent.shape, **agent.encoder_config)
        if not hasattr(encoder, "width"):
            raise UsageError(f"{self.encoder} must set self.width to its number of features.")
        return encoder


def _finite(bound: float) -> float | None:
    return bound if math.isfinite(bound) else None
