"""One of torch's optimizers for a whole team, with each policy's state and clipping its own."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn, optim

from rllib_models.learning.rmsprop import FusedRMSprop
from rllib_models.networks.policy import Policy, pack_policies
from rllib_models.networks.views import slot

ENTRY_BY_ENTRY = (optim.Adam, optim.AdamW, optim.RMSprop, FusedRMSprop, optim.SGD)
"""To these, one vector of weights is the same as the many tensors in it, and far quicker."""


class TeamOptimizer:
    def __init__(
        self,
        policies: Mapping[str, Policy],
        make: Callable[[list[Tensor]], optim.Optimizer],
        beside: Sequence[Tensor] = (),
    ) -> None:
        """`beside` are parameters that belong to no policy."""
        self.names: dict[Tensor, tuple[str, str]] = {
            weights: (owner, name)
            for owner, policy in policies.items()
            for name, weights in policy.named_parameters()
        }
        moved = pack_policies(policies.values())
        packed = [weights for own in moved for weights in own]
        self.gradients = next(iter(self.names)).new_zeros(sum(map(slot, packed)))
        self.vectors = {self._vector(own): own for own in moved if own}
        """Each policy's packed weights as one parameter, with the tensors that are views of it."""
        self.places = {x: (x.data, self._gradient(x.data)) for x in packed}
        self.loose = [weights for weights in self.names if weights not in self.places]
        self._addresses = list(map(Tensor.data_ptr, self.places))
        self.attach()

        self.optimizer = make([*self.names, *beside])
        if type(self.optimizer) in ENTRY_BY_ENTRY and len(self.optimizer.param_groups) == 1:
            group = self.optimizer.param_groups[0]
            if group["params"] and set(group["params"]) == {*self.names, *beside}:
                group["params"] = [*self.vectors, *self.loose, *beside]
        groups = self.optimizer.param_groups
        self.rates = [group["lr"] / groups[0]["lr"] if groups[0]["lr"] else 1 for group in groups]
        stepped = [x for group in groups for x in group["params"] if x not in self.vectors]
        self.extra = [weights for weights in stepped if weights not in self.names]
        """All that is stepped beside the policies' parameters. It is not clipped here."""
        self.names |= {weights: ("", str(i)) for i, weights in enumerate(self.extra)}
        self.owned: dict[str, list[Tensor]] = {owner: [] for owner in policies}
        for weights in (*self.vectors, *self.loose):
            self.owned[self._names(weights)[0][0]].append(weights)

    def attach(self) -> None:
        """Put back any weight or gradient that a user's code has moved, as `zero_grad` does."""
        if list(map(Tensor.data_ptr, self.places)) == self._addresses and all(
            weights.grad is gradient for weights, (_, gradient) in self.places.items()
        ):
            return
        for weights, (place, gradient) in self.places.items():
            weights.data = place.copy_(weights.data)
            weights.grad = (
                gradient.zero_() if weights.grad is None else gradient.copy_(weights.grad)
            )

    def zero_grad(self) -> None:
        self.gradients.zero_()
        for weights in (*self.loose, *self.extra):
            weights.grad = None

    def norms(self) -> list[float]:
        """Of each policy's gradient."""
        grads = ([x.grad.ravel() for x in own if x.grad is not None] for own in self.owned.values())
        return [math.sqrt(sum(torch.dot(g, g).tolist() for g in own)) for own in grads]  # type: ignore[misc]

    def step(self, lr: float, scales: Sequence[float | None]) -> None:
        """Multiply each policy's gradient by its scale, and step. None leaves that policy out."""
        idle: dict[Tensor, Tensor | None] = {}
        for own, scale in zip(self.owned.values(), scales, strict=True):
            for weights in own:
                if scale is None:
                    idle |= {x: x.grad for x in (weights, *self.vectors.get(weights, ()))}
                elif scale != 1 and weights.grad is not None:
                    weights.grad.mul_(scale)
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = lr * rate
        for weights in idle:
            weights.grad = None
        frozen = {x: x.clone() for x in self.places if not x.requires_grad}  # A vector moves whole.
        self.optimizer.step()
        for weights, kept in frozen.items():
            weights.copy_(kept)
        for weights, gradient in idle.items():
            weights.grad = gradient

    def state_dict(self) -> dict[str, dict[str, dict[str, Any]]]:
        """By agent and by the name of each parameter, however they lie in memory."""
        state: dict[str, dict[str, dict[str, Any]]] = {owner: {} for owner in self.owned}
        state[""] = {"values": {str(i): x.detach() for i, x in enumerate(self.extra)}}
        for weights, held in self.optimizer.state.items():
            parts = split_state(held, self.vectors[weights]) if weights in self.vectors else [held]
            for (owner, name), part in zip(self._names(weights), parts, strict=True):
                state[owner][name] = part
        return state

    def load_state_dict(self, state: Mapping[str, Mapping[str, dict[str, Any]]]) -> None:
        for i, weights in enumerate(self.extra):
            weights.detach().copy_(state[""]["values"][str(i)])
        whole: dict[str, Any] = self.optimizer.state_dict() | {"state": {}}
        stepped = (x for group in self.optimizer.param_groups for x in group["params"])
        for index, weights in enumerate(stepped):
            parts = [state[owner].get(name) for owner, name in self._names(weights)]
            if first := next(filter(None, parts), None):
                whole["state"][index] = first
            for key in first.keys() - {"step"} if first and weights in self.vectors else ():
                vector = torch.zeros_like(weights)
                for view, part in zip(
                    _views(vector, self.vectors[weights], slot), parts, strict=True
                ):
                    view[...] = part[key] if part else 0
                whole["state"][index] = whole["state"][index] | {key: vector}
        self.optimizer.load_state_dict(whole)
        # A fused step reads memory in order, so the state must be laid out as the weights are.
        for weights, held in self.optimizer.state.items():
            for key, x in held.items():
                if isinstance(x, Tensor) and x.shape == weights.shape and x.ndim > 1:
                    held[key] = torch.empty_like(weights, dtype=x.dtype).copy_(x)

    def _names(self, weights: Tensor) -> list[tuple[str, str]]:
        return [self.names[x] for x in self.vectors.get(weights, [weights])]

    def _vector(self, own: list[Tensor]) -> Tensor:
        vector = nn.Parameter(own[0].data.as_strided([sum(map(slot, own))], [1]))
        vector.grad = self._gradient(vector.data)
        return vector

    def _gradient(self, packed: Tensor) -> Tensor:
        return self.gradients.as_strided(packed.shape, packed.stride(), packed.storage_offset())


def split_state(
    state: Mapping[str, Any], tensors: Sequence[Tensor], room: Callable[[Tensor], int] = slot
) -> list[dict[str, Any]]:
    """An optimizer's state for one vector, as that of each of the `tensors` in it."""
    parts = {key: _views(value, tensors, room) for key, value in state.items() if key != "step"}
    return [{**state, **{key: own[i] for key, own in parts.items()}} for i in range(len(tensors))]


def _views(
    vector: Tensor, tensors: Sequence[Tensor], room: Callable[[Tensor], int]
) -> list[Tensor]:
    parts = zip(vector.split(list(map(room, tensors))), tensors, strict=True)
    return [part[: x.numel()].view(x.shape) for part, x in parts]
