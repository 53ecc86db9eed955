"""The X of eDA3-X: from features to a preference for each action.

Calling any head gives `[..., action]`: action values, logits, or the means of a Gaussian.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rllib_models.networks.baselines import dense_layers


class Stream(nn.Module):
    """An MLP whose last layer is linear."""

    def __init__(self, inputs: int, hiddens: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.hidden = dense_layers(inputs, *hiddens)
        self.out = nn.Linear((inputs, *hiddens)[-1], outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.hidden(x))


class DQNHead(nn.Module):
    """Action values, with the dueling streams of Wang et al. (2016) or without."""

    def __init__(self, width: int, actions: int, hiddens: Sequence[int], dueling: bool) -> None:
        super().__init__()
        self.advantage = Stream(width, hiddens, actions)
        self.value = Stream(width, hiddens, 1) if dueling else None

    def forward(self, features: Tensor) -> Tensor:
        advantages = self.advantage(features)
        if self.value is None:
            return advantages
        return advantages + (self.value(features) - advantages.mean(-1, keepdim=True))


class IQNHead(nn.Module):
    """Quantiles of each action's return (Dabney et al., 2018)."""

    frequencies: Tensor
    midpoints: Tensor

    def __init__(self, q: DQNHead, width: int, cosines: int, quantiles: int) -> None:
        super().__init__()
        self.q = q
        self.embedding = dense_layers(cosines, width)
        # φ(τ) starts at 1. A random one shuts off half of the features, which slows learning.
        weight, bias = self.embedding.parameters()
        nn.init.zeros_(weight)
        nn.init.ones_(bias)
        self.register_buffer("frequencies", torch.pi * torch.arange(cosines), persistent=False)
        midpoints = (torch.arange(quantiles) + 0.5) / quantiles
        self.register_buffer("midpoints", midpoints, persistent=False)

    def forward(self, features: Tensor, tau: Tensor | None = None) -> Tensor:
        """`[..., width]` and fractions `[..., n]` to quantiles `[..., n, action]`.

        Without `tau`, their mean at fixed, evenly spaced fractions, so a decision can be repeated.
        """
        if tau is None:
            return self(features, self.midpoints).mean(-2)
        phi = self.embedding(torch.cos(tau.unsqueeze(-1) * self.frequencies))
        return self.q(features.unsqueeze(-2) * phi)


class Critic(Stream):
    """A value function that learns in units of the returns' own spread.

    This is PopArt (van Hasselt et al., 2016). One set of defaults then serves any scale of reward.
    """

    mean: Tensor
    std: Tensor
    rescalings: Tensor

    def __init__(self, inputs: int, hiddens: Sequence[int]) -> None:
        super().__init__(inputs, hiddens, 1)
        for name, value in {"mean": 0.0, "std": 1.0, "rescalings": 0.0}.items():
            self.register_buffer(name, torch.tensor(value))

    def forward(self, x: Tensor) -> Tensor:
        """Values `[...]`, in the reward's units."""
        return super().forward(x).squeeze(-1) * self.std + self.mean

    @torch.no_grad()
    def rescale(self, returns: Tensor) -> None:
        """Move the units towards those of `returns`, leaving every value as it was."""
        self.rescalings += 1
        rate = (1 / self.rescalings).clamp(min=0.05)
        mean = self.mean.lerp(returns.mean(), rate)
        variance = (self.std**2 + (self.mean - mean) ** 2).lerp(
            ((returns - mean) ** 2).mean(), rate
        )
        std = variance.sqrt().clamp(min=1e-2)
        self.out.weight *= self.std / std
        self.out.bias.copy_((self.out.bias * self.std + self.mean - mean) / std)
        self.mean.copy_(mean)
        self.std.copy_(std)


class PPOHead(nn.Module):
    """An actor, and a critic on the same features or on a global state of `state_size` entries."""

    def __init__(
        self, width: int, outputs: int, hiddens: Sequence[int], continuous: bool, state_size: int
    ) -> None:
        super().__init__()
        self.actor = Stream(width, hiddens, outputs)
        with torch.no_grad():  # start close to uniform
            self.actor.out.weight *= 0.01
            self.actor.out.bias.zero_()
        self.log_std = nn.Parameter(torch.full((outputs,), -0.5)) if continuous else None
        self.reads_state = state_size > 0
        # The state comes raw, so its critic has a layer more in place of the encoder.
        self.critic = (
            Critic(state_size, (width, *hiddens)) if state_size else Critic(width, hiddens)
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.actor(features)

    def log_prob(self, preferences: Tensor, choices: Tensor) -> Tensor:
        """`[...]`. Continuous `choices` may be padded."""
        if self.log_std is None:
            return preferences.log_softmax(-1).gather(-1, choices.unsqueeze(-1)).squeeze(-1)
        z = (choices[..., : len(self.log_std)] - preferences) / self.log_std.exp()
        return -(z**2 / 2 + self.log_std + math.log(2 * math.pi) / 2).sum(-1)

    def entropy(self, preferences: Tensor) -> Tensor:
        """`[...]`"""
        if self.log_std is None:
            log_p = preferences.log_softmax(-1)
            return -(log_p.exp() * log_p).sum(-1)
        return (self.log_std + math.log(2 * math.pi * math.e) / 2).expand_as(preferences).sum(-1)

    def value(self, features: Tensor, state: Tensor | None) -> Tensor:
        return self.critic(state if self.reads_state else features)
