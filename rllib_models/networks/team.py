"""A team's policies as one network over time. This base has no memory and no channel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from collectgame.padding import own_part
from rllib_models.networks.encoder import Encoder, Encoding

Tensors = dict[str, Tensor]


class Policy(nn.Module):
    """One agent's weights: an encoder, perhaps a recurrent core, and a head."""

    def __init__(
        self, shape: tuple[int, ...], encoder: Encoder, core: nn.Module | None, head: nn.Module
    ) -> None:
        super().__init__()
        self.shape = shape
        self.encoder = encoder
        self.core = core
        self.head = head

    def encode(self, slots: Tensor) -> Encoding:
        """Encode this agent's observations, `[batch, ...]`, of any dtype and padded or not."""
        observations = own_part(slots, self.shape)
        return self.encoder(observations if self.encoder.reads_integers else observations.float())

    def forward(self, slots: Tensor, tau: Tensor | None = None) -> Tensor:
        """Preferences `[batch, action]`, for a policy without a core.

        Given fractions `tau`, `[batch, n]`, an IQN head's quantiles `[batch, n, action]`.
        """
        features = self.encode(slots).features
        return self.head(features) if tau is None else self.head(features, tau)


class Steps(NamedTuple):
    """Consecutive decisions in several games. Everything starts with `[time, env]`."""

    observations: Tensor
    """`[time, env, agent, ...]`"""
    age: Tensor
    """`[time, env]`: how many decisions of the episode came before."""
    alive: Tensor
    """`[time, env, agent]`"""
    draws: Tensors
    """The channel's random draws, from `TeamNetwork.draw`. Keeping them makes a pass repeatable."""


class TeamPass(NamedTuple):
    features: list[Tensor]
    """For each agent, what its head reads: `[time, env, width]`."""
    attention: list[Tensor | None]
    """For each agent, its encoder's attention: `[time, env, head, 1 + token]`."""
    memory: Tensors
    """What the next step starts from. Each tensor starts with `[env]`."""
    traces: Tensors
    """What passed through the channel. Each tensor starts with `[time, env]`."""


class TeamNetwork(nn.Module):
    """`policies` has one entry for each agent. Agents that share weights hold the same object."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        super().__init__()
        self.policies = list(policies)
        self.registered = nn.ModuleList(dict.fromkeys(policies))

    def initial_memory(self, num_envs: int) -> Tensors:
        return {}

    def draw(self, num_envs: int, rng: np.random.Generator, positions: NDArray | None) -> Tensors:
        """What chance and distance do to one decision's messages. Each tensor starts `[env]`."""
        return {}

    def forward(self, steps: Steps, memory: Tensors) -> TeamPass:
        leading = steps.age.shape
        features, attention = [], []
        for agent, policy in enumerate(self.policies):
            encoding = policy.encode(steps.observations[:, :, agent].flatten(0, 1))
            features.append(encoding.features.unflatten(0, leading))
            weights = encoding.attention
            attention.append(None if weights is None else weights.unflatten(0, leading))
        return TeamPass(features, attention, memory, {})


def gaussian_noise(rng: np.random.Generator, std: float, *shape: int) -> Tensor:
    if torch.get_default_device().type == "meta":  # Only its size is being measured.
        return torch.empty(shape)
    return std * torch.from_numpy(rng.standard_normal(shape, np.float32))
