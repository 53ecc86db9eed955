"""One agent's networks, and several agents' computed together."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from collectgame.settings import UsageError
from rllib_models.networks.channel import Channel
from rllib_models.networks.encoder import Encoder, Encoding, encode
from rllib_models.networks.heads import ActionHead, masked
from rllib_models.networks.promises import Modes, declares
from rllib_models.networks.scaler import Scaler
from rllib_models.networks.stacking import stack, stackable_tensors
from rllib_models.networks.views import pack
from rllib_models.ops.bits import Bits

ROWS_AT_ONCE = 1024
"""Beyond this many, a layer's activations leave the processor's cache and stacking stops paying."""


class Encoded(NamedTuple):
    """Steps that a team with memory has already been run over, in place of their observations."""

    features: Callable[["Cohort"], Tensor]

    def float(self) -> Tensor:
        raise UsageError(
            "A team with memory acts on more than the present observation, so a batch holds none. "
            "Pass batch.o_t or batch.o_tpn as it is to `online` or `target`."
        )


class Masked(NamedTuple):
    """Observations with their legal actions. A cohort gives the others the lowest preference."""

    observations: Tensor | Bits | Encoded
    legal: Tensor

    def float(self) -> Tensor:
        return self.observations.float()


Observed = Tensor | Bits | Encoded | Masked


class Policy(nn.Module):
    """One agent's weights: an encoder and a head, and perhaps a scaler and its end of a channel."""

    def __init__(
        self,
        shape: tuple[int, ...],
        encoder: Encoder,
        core: Channel | None,
        head: ActionHead,
        scaler: Scaler | None = None,
    ) -> None:
        super().__init__()
        self.shape = shape
        self.encoder = encoder
        self.core = core
        self.head = head
        self.scaler = scaler

    def scaled(self, observations: Tensor) -> Tensor:
        """`[batch, *shape]` as the encoder gets them."""
        return self.scaler(observations.float()) if self.scaler else observations

    def encode(self, observations: Tensor) -> Encoding:
        """Encode `[batch, *shape]`, of any dtype."""
        return encode(self.encoder, self.scaled(observations))

    def forward(self, observations: Tensor, *inputs: Tensor) -> Tensor:
        """Preferences `[batch, action]`, for a policy without a core. `inputs` go to the head."""
        return self.head(self.encode(observations).features, *inputs)

    def most_together(self, batch: int) -> int:
        """How many such policies to stack, for `batch` samples each."""
        return max(1, ROWS_AT_ONCE // max(1, batch * self.encoder.rows_per_sample))

    def stackable_tensors(self) -> list[Tensor]:
        parts = self.children()
        return [x for part in parts for x in stackable_tensors(part, force=part is self.core)]


def pack_policies(policies: Iterable[Policy]) -> list[list[Tensor]]:
    """Lay the policies' weights side by side in memory, so that stacks of them need no copies.

    Returns the trainable tensors of each that were moved. Their slots follow one another.
    """
    owned = [list(dict.fromkeys(policy.stackable_tensors())) for policy in policies]
    holders = Counter(x for own in owned for x in own)  # A shared tensor has no one place.
    owned = [[x for x in own if x.dtype == torch.float32 and holders[x] == 1] for own in owned]
    for trainable in (False, True):
        moved = [[x for x in own if x.requires_grad == trainable] for own in owned]
        if tensors := [x for own in moved for x in own]:
            pack(tensors)
    return moved


class Cohort:
    """Neighbouring agents whose policies are alike, or are one and the same.

    Its tensors are folded, as `[policy, batch, ...]`: the samples of agents that share a policy
    stand one after another.
    """

    def __init__(self, policies: Sequence[Policy], start: int, views: bool = True) -> None:
        self.size, self.agents = len(policies), slice(start, start + len(policies))
        self.policies = distinct = list(dict.fromkeys(policies))
        first = distinct[0]
        self.shape, self.width = first.shape, (first.core or first.encoder).width
        self._views, self._learns = views, torch.is_grad_enabled()
        self._stack()

    def _stack(self) -> None:
        own, views = self.policies, self._views
        self.encoder: Any = stack([policy.encoder for policy in own], views)
        self.head: Any = stack([policy.head for policy in own], views)
        self.scaler: Any = own[0].scaler and stack([policy.scaler for policy in own], views)
        self.is_live = all(
            part.is_live for part in (self.encoder, self.head, self.scaler) if part is not None
        )
        self._reads_packed = all(declares(policy.encoder, "reads_packed") for policy in own)
        self._modes, self._hooks_made = Modes(*own), RemovableHandle.next_id

    def _notice_hooks(self) -> None:
        """A user's loss may hook a layer after it has been handed this cohort."""
        if self._hooks_made != RemovableHandle.next_id:
            with torch.inference_mode(False), torch.set_grad_enabled(self._learns):
                self._stack()
            if not self.is_live:  # Copies serve for one pass, and the cohort may be kept longer.
                self._hooks_made = -1

    def __call__(self, observations: Observed, *inputs: Tensor) -> Tensor:
        """As `Policy.forward`, giving `[policy, batch, action]`."""
        return self.prefer(self.encode(observations).features, observations, *inputs)

    def prefer(self, features: Tensor, observations: Any, *inputs: Tensor) -> Tensor:
        """The head's output for the `features` of `observations`, under any mask of theirs."""
        outputs = self.head(features, *inputs)
        if not isinstance(observations, Masked):
            return outputs
        legal = observations.legal
        return masked(outputs, legal if outputs.ndim == legal.ndim else legal.unsqueeze(-2))

    def encode(self, observations: Observed) -> Encoding:
        self._notice_hooks()
        seen = observations.observations if type(observations) is Masked else observations
        if type(seen) is Encoded:
            return Encoding(seen.features(self))
        given = self.scaled(seen)
        return self.encoder(given if self._reads_packed else given.float())

    def scaled(self, observations: Any) -> Any:
        """Without their padding, and as the encoders get them."""
        if isinstance(observations, Tensor) and observations.shape[2:] != self.shape:
            unpadded = observations[..., : math.prod(self.shape)]
            observations = unpadded.reshape(*observations.shape[:2], *self.shape)
        return self.scaler(observations.float()) if self.scaler is not None else observations

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Switch off dropout and the like within an update."""
        before = self.policies[0].training
        self._modes.set(False)
        try:
            yield
        finally:
            self._modes.set(before)

    def head_input(self, x: Tensor) -> Tensor:
        """Folded, from the channel's output for these agents, less any padding at its front."""
        return self.fold_own(x if x.shape[-1] == self.width else x[..., -self.width :])

    def fold(self, x: Any) -> Any:
        """This cohort's part of the team's `[agent, batch, ...]`."""
        return self.fold_own(x if x.shape[0] == self.size else x[self.agents])

    def unfold(self, x: Any) -> Any:
        """The reverse of `fold_own`."""
        return x if len(self.policies) == self.size else x.reshape(self.size, -1, *x.shape[2:])

    def fold_own(self, x: Any) -> Any:
        """From `[agent, batch, ...]`, for this cohort's agents."""
        return x if len(self.policies) == self.size else x.reshape(1, -1, *x.shape[2:])


def cohorts_of(policies: Sequence[Policy], most: int, views: bool) -> list[Cohort]:
    def kind(policy: Policy) -> Any:
        if policies.count(policy) > 1:
            return policy
        parts = getattr(policy.head, "parts", ())
        return policy.shape, [x.shape for x in policy.parameters()], policy.scaler is None, parts

    cohorts, start = [], 0
    for _, alike in groupby(policies, kind):
        run = list(alike)
        size = math.ceil(len(run) / math.ceil(len(run) / most))
        cohorts += [Cohort(run[i : i + size], start + i, views) for i in range(0, len(run), size)]
        start += len(run)
    return cohorts
