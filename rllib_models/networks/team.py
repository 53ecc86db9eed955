"""A team's policies as one network over time."""

import math
import operator
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import tree
from numpy.typing import NDArray
from torch import Tensor, nn

from rllib_models.networks.channel import Conditions, Exchange, Link, Steps, Tensors
from rllib_models.networks.heads import masked
from rllib_models.networks.policy import Cohort, Policy, cohorts_of
from rllib_models.networks.promises import Modes, declares
from rllib_models.networks.stacking import is_pure, stack
from rllib_models.ops.bits import Bits


class TeamPass(NamedTuple):
    """The lists have an entry for each cohort, whose batch runs over `[time, env]`."""

    steps: Steps
    memory: Tensors
    """What the team remembered beforehand. Each tensor starts with `[env]`."""
    next_memory: Tensors
    cohorts: list[Cohort]
    features: Sequence[Tensor]
    """What the heads read."""
    outputs: list[Tensor]
    """What they gave: action values, logits, or a Gaussian's means."""
    attentions: Sequence[Tensor | None]
    exchange: Exchange | None

    @staticmethod
    def over_time(passes: Sequence["TeamPass"]) -> "TeamPass":
        """The steps, features and outputs of consecutive passes, as those of one."""
        first = passes[0]

        def joined(field: str) -> list[Tensor]:
            columns = zip(first.cohorts, *(getattr(each, field) for each in passes), strict=True)
            return [c.fold_own(torch.cat([c.unfold(x) for x in own], 1)) for c, *own in columns]

        steps = tree.map_structure(lambda *x: torch.cat(x), *(each.steps for each in passes))
        return first._replace(steps=steps, features=joined("features"), outputs=joined("outputs"))

    @property
    def preferences(self) -> list[Tensor]:
        """For each agent, its head's output `[batch, action]`."""
        return self._by_agent(self.outputs)

    @property
    def attention(self) -> list[Tensor | None]:
        """For each agent, its encoder's attention `[batch, head, 1 + token]`."""
        return self._by_agent(self.attentions)

    @property
    def traces(self) -> Tensors:
        return self.exchange.traces() if self.exchange else {}

    def join(self, parts: Iterable[Tensor]) -> Tensor:
        """From one number for each sample of each cohort, `[time, env, agent]`."""
        whole = torch.cat([c.unfold(x) for c, x in zip(self.cohorts, parts, strict=True)])
        return whole.T.reshape(self.steps.alive.shape)

    def _by_agent(self, parts: Sequence[Any]) -> list[Any]:
        pairs = zip(self.cohorts, parts, strict=True)
        return [y for c, x in pairs for y in ([x] * c.size if x is None else c.unfold(x).unbind())]


def remembered(memory: Tensors) -> Tensors:
    """A team's memory in a fixed order, without the observations that are on their way."""
    return {name: memory[name] for name in sorted(memory) if name != "observations"}


class TeamNetwork(nn.Module):
    """`policies` has one entry for each agent. Agents that share weights hold the same object."""

    keeps_stacks = True
    """If not, each pass stacks the weights anew, and nothing done to them can go unnoticed."""

    def __init__(
        self,
        policies: Sequence[Policy],
        names: Sequence[str],
        sides: Sequence[int],
        conditions: Conditions,
    ) -> None:
        super().__init__()
        self.policies = list(policies)
        self.registered = nn.ModuleList(dict.fromkeys(policies))
        self.link = None
        if (channel := policies[0].core) and channel.message_size:
            longest = max(math.prod(policy.shape) for policy in policies)
            self.link = Link(channel, conditions, names, sides, longest)
        self.restack()

    def restack(self) -> None:
        """Take notice of any layer that has been replaced, hooked or moved."""
        self._stacks: dict[Any, Any] = {}
        self._parts = [vars(module) for module in self.registered.modules()]
        self._modes = Modes(self.registered)
        self.is_pure = all(
            is_pure(p.encoder) and is_pure(p.head) and self._responds(p) for p in self.policies
        )
        self._fingerprint = self._take_fingerprint()

    def notice_edits(self) -> None:
        (objects, places), (old_objects, old_places) = self._take_fingerprint(), self._fingerprint
        if places != old_places or not all(map(operator.is_, objects, old_objects)):
            self.restack()

    def train(self, mode: bool = True) -> Any:
        vars(self)["training"] = mode
        self._modes.set(mode)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stacks": {}, "_parts": [], "_modes": None, "_fingerprint": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.restack()

    def cohorts(self, batch: int) -> list[Cohort]:
        """The agents, in the groups that are best computed together on `batch` samples each."""
        size = self.policies[0].most_together(batch)
        return self._cached(
            min(size, len(self.policies)), lambda views: cohorts_of(self.policies, size, views)
        )

    def initial_memory(self, num_envs: int) -> Tensors:
        if (channel := self.policies[0].core) is None:
            return {}
        memory = {"state": torch.zeros(num_envs, len(self.policies), channel.state_size)}
        return memory | (self.link.initial_memory(num_envs) if self.link else {})

    def draw(self, num_envs: int, rng: np.random.Generator, positions: NDArray | None) -> Tensors:
        return self.link.draw(num_envs, rng, positions) if self.link else {}

    def forward(self, steps: Steps, memory: Tensors) -> TeamPass:
        encoded = self.encode(steps, memory)
        cohorts = encoded.cohorts
        outputs = [c.head(x) for c, x in zip(cohorts, encoded.features, strict=True)]
        if steps.masks:
            legal = steps.masks["legal"].flatten(0, 1).transpose(0, 1)
            outputs = [masked(x, c.fold(legal)) for c, x in zip(cohorts, outputs, strict=True)]
        return encoded._replace(outputs=outputs)

    def encode(self, steps: Steps, memory: Tensors) -> TeamPass:
        """The pass as far as the heads, with no `outputs`."""
        observations, cohorts = self._by_cohort(steps.observations)
        features, attentions = zip(*(c.encode(c.fold(observations)) for c in cohorts), strict=True)
        exchange, next_memory = None, memory
        if memory:
            sent = steps._replace(observations=self.as_sent(steps.observations))
            exchange = Exchange(self.link, sent, memory)
            own = [c.unfold(x) for c, x in zip(cohorts, features, strict=True)]
            read, state = self._talk(own, steps, memory["state"], exchange)
            next_memory = {"state": state} | exchange.finish()
            parts = read.split_with_sizes([c.size for c in cohorts]) if cohorts[1:] else [read]
            features = tuple(c.head_input(x) for c, x in zip(cohorts, parts, strict=True))
        return TeamPass(steps, memory, next_memory, cohorts, features, [], attentions, exchange)

    def as_sent(self, observations: Any) -> Tensor:
        """`[time, env, agent, entry]`: an observation travels as its sender's encoder gets it."""
        size = self.link.observation_size if self.link else 0
        if not size:
            return observations
        if all(policy.scaler is None for policy in self.policies):
            return observations.float().reshape(*observations.shape[:3], size)
        own, cohorts = self._by_cohort(observations)
        flat = (c.unfold(c.scaled(c.fold(own))).float() for c in cohorts)
        flat = (x.reshape(*x.shape[:2], -1) for x in flat)
        sent = torch.cat([F.pad(x, (0, size - x.shape[-1])) for x in flat]).transpose(0, 1)
        return sent.reshape(*observations.shape[:3], size)

    def without_gradients(self, ours: bool = True) -> Any:
        """Inference mode is quicker, but what a user's code kept from it could never be trained."""
        return torch.inference_mode() if ours and self.is_pure else torch.no_grad()

    def responds(self) -> bool:
        """Whether one agent's decision can be made again without the rest of the team."""
        return all(map(self._responds, self.policies))

    @staticmethod
    def _responds(policy: Policy) -> bool:
        return policy.core is None or declares(policy.core, "responds")

    def _by_cohort(self, observations: Tensor | Bits) -> tuple[Any, list[Cohort]]:
        """From `[time, env, agent, ...]`, `[agent, batch, ...]` and the cohorts to read that."""
        own = observations.reshape(-1, *observations.shape[2:]).transpose(0, 1)
        size = own.shape[1]
        return own, self.cohorts(size if isinstance(size, int) else 1)  # Export leaves it open.

    def _talk(
        self, features: list[Tensor], steps: Steps, state: Tensor, exchange: Exchange
    ) -> tuple[Tensor, Tensor]:
        """What the heads read, `[agent, batch, n]`, and the last state."""
        cores = [policy.core for policy in self.policies]
        (channel,) = self._cached("channel", lambda views: [stack(cores, views, force=True)])
        widest = max(x.shape[-1] for x in features)
        padded = [
            F.pad(x, (widest - x.shape[-1], 0)) if x.shape[-1] < widest else x for x in features
        ]
        whole = torch.cat(padded) if padded[1:] else padded[0]
        continuing = (steps.episode_step > 0).unsqueeze(-1).to(state.dtype)
        state, outputs = state.transpose(0, 1).contiguous(), []
        for step, now in enumerate(whole.unflatten(1, steps.episode_step.shape).unbind(1)):
            exchange.begin(step)
            output, state = channel(now, state * continuing[step], exchange)
            outputs.append(output)
        return torch.cat(outputs, 1) if outputs[1:] else outputs[0], state.transpose(0, 1)

    def _cached(self, key: Any, build: Any) -> list[Any]:
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or not self.keeps_stacks:
            return build(False)
        key = key, (grad := torch.is_grad_enabled())
        if (stacks := self._stacks.get(key)) is None:
            with torch.inference_mode(False), torch.set_grad_enabled(grad):
                stacks = build(True)
            if all(each.is_live for each in stacks):
                self._stacks[key] = stacks
        return stacks

    def _take_fingerprint(self) -> tuple[list[Any], list[Any]]:
        """Every attribute, layer and hook, and how each tensor stands."""
        held = [x for own in self._parts for name, x in own.items() if name != "training"]
        held += [
            x for own in held if own.__class__ in (dict, OrderedDict) and own for x in own.values()
        ]
        tensors: list[Any] = [x for x in held if isinstance(x, Tensor)]
        hooks = (
            len(x._backward_hooks or ()) + len(x._post_accumulate_grad_hooks or ()) for x in tensors
        )
        return held, [len(held), *hooks, *((x.data_ptr(), x.requires_grad) for x in tensors)]
