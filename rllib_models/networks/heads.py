"""The X of eDA3-X: from features to a preference for each action.

Features are `[batch, width]`, or `[agent, batch, width]` where heads are stacked.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rllib_models.networks.baselines import dense_layers

Draw = Callable[..., NDArray]
"""Given a method of a NumPy generator and a shape, random numbers `[env, *shape]`."""

ILLEGAL = -1e9
"""The preference for an action that is not allowed. Infinity would turn an entropy into NaN."""


def masked(preferences: Tensor, legal: Tensor | None) -> Tensor:
    """Both are `[..., action]`. `legal` may be padded."""
    if legal is None:
        return preferences
    return preferences.where(legal[..., : preferences.shape[-1]], ILLEGAL)


class ActionHead(nn.Module):
    """Calling one gives `[..., action]`. The methods here are for a choice among actions."""

    label = "Action values"

    def choose(self, preferences: NDArray, draw: Draw, epsilon: float, sample: bool) -> NDArray:
        """The best action, or with `sample` one from the policy, or with chance ε any legal one."""
        best = self._best(preferences, draw, sample)
        if not epsilon:
            return best
        random = self._random(preferences, draw)
        by_chance = draw(np.random.Generator.random) < epsilon
        return np.where(by_chance if best.ndim == 1 else by_chance[:, None], random, best)

    def _best(self, preferences: NDArray, draw: Draw, sample: bool) -> NDArray:
        if sample:  # the largest of logit + Gumbel noise is a draw from the softmax
            preferences = preferences + draw(np.random.Generator.gumbel, preferences.shape[-1])
        return preferences.argmax(-1)

    def _random(self, preferences: NDArray, draw: Draw) -> NDArray:
        count, rng = preferences.shape[-1], np.random.Generator
        if preferences.min() > ILLEGAL:
            return draw(partial(rng.integers, low=count))
        return (draw(rng.random, count) + (preferences > ILLEGAL)).argmax(-1)

    def shown(self, preferences: Tensor) -> Tensor:
        """What `label` names."""
        return preferences

    def support(self, preferences: Tensor, real: Tensor, temperature: float) -> Tensor:
        """`[batch]`: the probability under `preferences` of the best action under `real`."""
        p = (preferences / temperature).softmax(-1)
        return p.gather(-1, real.argmax(-1, keepdim=True)).squeeze(-1)

    def compare(self, real: Tensor, other: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """How far `other`, `[batch, n, action]`, lies from `real`, `[batch, 1, action]`.

        Each `[batch]`: the mean total variation, the share of the n with another best action, and
        the mutual information in nats between the action and which of the n it is.
        """
        p = other.softmax(-1)
        change = (p - real.softmax(-1)).abs().sum(-1).mean(1) / 2
        flips = (other.argmax(-1) != real.argmax(-1)).double().mean(1)
        influence = (p.xlogy(p) - p.xlogy(p.mean(1, keepdim=True))).sum(-1).mean(1)
        return change, flips, influence.clamp(min=0)

    def rllib_outputs(self, features: Tensor) -> dict[str, Tensor]:
        """What an RLModule returns, under RLlib's column names."""
        values = self(features)
        return {"actions": values.argmax(-1), "qf_preds": values}


class Stream(nn.Module):
    """An MLP whose last layer is linear."""

    stackable = True

    def __init__(self, inputs: int, hiddens: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.hidden = dense_layers(inputs, *hiddens)
        self.out = nn.Linear((inputs, *hiddens)[-1], outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.hidden(x))


class DQNHead(ActionHead):
    """Action values, with the dueling streams of Wang et al. (2016) or without."""

    stackable = True

    def __init__(self, width: int, actions: int, hiddens: Sequence[int], dueling: bool) -> None:
        super().__init__()
        self.advantage = Stream(width, hiddens, actions)
        self.value = Stream(width, hiddens, 1) if dueling else None

    def forward(self, features: Tensor) -> Tensor:
        advantages = self.advantage(features)
        if self.value is None:
            return advantages
        total = advantages.sum(-1, keepdim=True)  # `mean` takes three operations
        return advantages + self.value(features).sub(total, alpha=1 / advantages.shape[-1])


class IQNHead(ActionHead):
    """Quantiles of each action's return (Dabney et al., 2018)."""

    stackable = True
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
        """Features and fractions `[..., batch, n]` to quantiles `[..., batch, n, action]`.

        Without `tau`, their mean at fixed, evenly spaced fractions, so a decision can be repeated.
        """
        if tau is None:
            return self(features, self.midpoints.expand(*features.shape[:-2], 1, -1)).mean(-2)
        phi = self.embedding(torch.cos(tau.unsqueeze(-1) * self.frequencies))
        return self.q(features.unsqueeze(-2) * phi)


class Critic(Stream):
    """A value function that learns in units of the returns' own spread.

    This is PopArt (van Hasselt et al., 2016). One set of defaults then serves any scale of reward.
    """

    stackable = True
    mean: Tensor
    std: Tensor
    rescalings: Tensor

    def __init__(self, inputs: int, hiddens: Sequence[int]) -> None:
        super().__init__(inputs, hiddens, 1)
        for name, value in {"mean": 0.0, "std": 1.0, "rescalings": 0.0}.items():
            self.register_buffer(name, torch.tensor(value))

    def forward(self, x: Tensor) -> Tensor:
        """Values `[..., batch]`, in the reward's units."""
        return super().forward(x).squeeze(-1) * self.std[..., None] + self.mean[..., None]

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


class ActorCritic(ActionHead):
    """Logits, and a critic on the same features or on a global state of `state_size` entries."""

    stackable = True
    label = "Action probabilities"

    def __init__(self, width: int, outputs: int, hiddens: Sequence[int], state_size: int) -> None:
        super().__init__()
        self.actor = Stream(width, hiddens, outputs)
        with torch.no_grad():  # start close to uniform
            self.actor.out.weight *= 0.01
            self.actor.out.bias.zero_()
        self.reads_state = state_size > 0
        # The state comes raw, so its critic has a layer more in place of the encoder.
        self.critic = (
            Critic(state_size, (width, *hiddens)) if state_size else Critic(width, hiddens)
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.actor(features)

    def value(self, features: Tensor, state: Tensor | None = None) -> Tensor:
        return self.critic(state if self.reads_state else features)

    def evaluate_actions(self, preferences: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probabilities of `choices` and the entropies, each `[..., batch]`."""
        log_p = preferences.log_softmax(-1)
        chosen = log_p.gather(-1, choices.unsqueeze(-1)).squeeze(-1)
        return chosen, -(preferences.softmax(-1) * log_p).sum(-1)

    def shown(self, preferences: Tensor) -> Tensor:
        return preferences.softmax(-1)

    def rllib_outputs(self, features: Tensor) -> dict[str, Tensor]:
        return {"action_dist_inputs": self(features), "embeddings": features}


class FactoredActorCritic(ActorCritic):
    """For an action of several discrete parts, each drawn from its own stretch of the logits."""

    stackable = True

    def __init__(
        self, width: int, parts: Sequence[int], hiddens: Sequence[int], state_size: int
    ) -> None:
        super().__init__(width, sum(parts), hiddens, state_size)
        self.parts = tuple(parts)

    def evaluate_actions(self, preferences: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        each = map(super().evaluate_actions, self._split(preferences), choices.unbind(-1))
        log_probs, entropies = zip(*each, strict=True)
        return torch.stack(log_probs).sum(0), torch.stack(entropies).sum(0)

    def shown(self, preferences: Tensor) -> Tensor:
        return torch.cat([part.softmax(-1) for part in self._split(preferences)], -1)

    def support(self, preferences: Tensor, real: Tensor, temperature: float) -> Tensor:
        support = partial(super().support, temperature=temperature)
        return torch.stack(list(map(support, self._split(preferences), self._split(real)))).prod(0)

    def compare(self, real: Tensor, other: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Of the part in which each is greatest, which is a lower bound for the whole action."""
        each = zip(*map(super().compare, self._split(real), self._split(other)), strict=True)
        change, flips, influence = (torch.stack(x).amax(0) for x in each)
        return change, flips, influence

    def _best(self, preferences: NDArray, draw: Draw, sample: bool) -> NDArray:
        best = super()._best
        return np.stack([best(part, draw, sample) for part in self._split(preferences)], -1)

    def _random(self, preferences: NDArray, draw: Draw) -> NDArray:
        random = super()._random
        return np.stack([random(part, draw) for part in self._split(preferences)], -1)

    def _split(self, preferences: Any) -> list[Any]:
        return [preferences[..., a:b] for a, b in pairwise([0, *accumulate(self.parts)])]


class GaussianActorCritic(ActorCritic):
    """For continuous actions. Its preferences are the means, and [-1, 1] spans the bounds."""

    stackable = True
    label = "Mean action"

    def __init__(self, width: int, outputs: int, hiddens: Sequence[int], state_size: int) -> None:
        super().__init__(width, outputs, hiddens, state_size)
        self.log_std = nn.Parameter(torch.full((outputs,), -0.5))

    def evaluate_actions(self, preferences: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        log_std = self.log_std.unsqueeze(-2)
        z = (choices[..., : log_std.shape[-1]] - preferences) / log_std.exp()  # They may be padded.
        entropy = (log_std + math.log(2 * math.pi * math.e) / 2).expand_as(preferences).sum(-1)
        return -(z**2 / 2 + log_std + math.log(2 * math.pi) / 2).sum(-1), entropy

    def _best(self, preferences: NDArray, draw: Draw, sample: bool) -> NDArray:
        if not sample:
            return preferences
        noise = draw(np.random.Generator.standard_normal, preferences.shape[-1])
        return preferences + self.log_std.exp().numpy(force=True) * noise

    def _random(self, preferences: NDArray, draw: Draw) -> NDArray:
        return draw(partial(np.random.Generator.uniform, low=-1, high=1), preferences.shape[-1])

    def support(self, preferences: Tensor, real: Tensor, temperature: float) -> Tensor:
        """The density at `real`, as a share of its peak."""
        return torch.exp(-(((preferences - real) / self.log_std.exp()) ** 2).sum(-1) / 2)

    def compare(self, real: Tensor, other: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """An action counts as another if it moves by more than one deviation.

        The mixture has no closed form, so the information is measured from the Gaussian with the
        same mean and variances. That is an upper bound, and still 0 where nothing differs.
        """
        std = self.log_std.detach().exp()
        distance = ((other - real) / std).norm(dim=-1)
        influence = (other.var(1, correction=0) / std**2).log1p().sum(-1) / 2
        change = torch.erf(distance / math.sqrt(8)).mean(1)
        return change, (distance > 1).double().mean(1), influence

    def rllib_outputs(self, features: Tensor) -> dict[str, Tensor]:
        means = self(features)
        inputs = torch.cat([means, self.log_std.expand_as(means)], -1)
        return {"action_dist_inputs": inputs, "embeddings": features}
