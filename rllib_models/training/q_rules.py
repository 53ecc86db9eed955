"""One agent's Q-learning gradient: through autograd for any policy, or fused for our own on a CPU.

Both add to the online policy's `grad` the gradient of the mean loss towards
r + discount · Q_target(o′, a′). They return that loss, and the mean value of the actions taken.
"""

import math
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray

from rllib_models.fused.changes import Changes, differing_bits
from rllib_models.fused.heads import dqn_head, iqn_head
from rllib_models.fused.losses import regress
from rllib_models.fused.weights import Pass, Weights, weights_of
from rllib_models.networks.baselines import CNN
from rllib_models.networks.eda3 import EDA3
from rllib_models.networks.heads import IQNHead
from rllib_models.networks.losses import pick, quantile_huber_loss, td_loss
from rllib_models.networks.team import Policy
from rllib_models.training.packing import Packer


class Samples(NamedTuple):
    """Each starts with `[batch]`. The observations are packed."""

    o_t: NDArray
    a_t: NDArray
    r_t: NDArray
    discount_t: NDArray
    o_tpn: NDArray
    tau: NDArray | None = None
    """`[batch, N]`, for IQN."""
    tau_target: NDArray | None = None
    """`[batch, N′]`"""


class AutogradRule:
    def __init__(self, online: Policy, target: Policy, packer: Packer, settings: Any) -> None:
        self.online, self.target, self.packer, self.settings = online, target, packer, settings

    def __call__(self, samples: Samples) -> tuple[float, float]:
        online, target, settings = self.online, self.target, self.settings
        unpack, device = self.packer.unpack, next(online.parameters()).device
        samples = samples._replace(o_t=unpack(samples.o_t), o_tpn=unpack(samples.o_tpn))
        tensors: list[Any] = [a if a is None else torch.from_numpy(a).to(device) for a in samples]
        o_t, a_t, r_t, discount_t, o_tpn, tau, tau_target = tensors
        with torch.no_grad():
            x_tpn = target.encode(o_tpn).features
            values = target.head(x_tpn) if tau is None else target.head(x_tpn, tau_target)
            if settings.double_q:  # one network chooses a′ and the other values it
                choosing = online.eval()(o_tpn)
            else:
                choosing = values if tau is None else target.head(x_tpn)
            q_tpn = pick(values, choosing.argmax(-1))

        q_t = pick(online.train()(o_t, tau), a_t)
        if tau is None:
            losses = td_loss(q_t, r_t + discount_t * q_tpn, settings.td_error_loss_fn == "huber")
        else:
            goal = r_t[:, None] + discount_t[:, None] * q_tpn
            losses = quantile_huber_loss(q_t, tau, goal, settings.kappa)
        (loss := losses.mean()).backward()
        return loss.item(), q_t.mean().item()


class FusedRule:
    """It reads replay's bits without unpacking them. The parameters must have their `grad`."""

    def __init__(self, online: Policy, target: Policy, packer: Packer, settings: Any) -> None:
        self.settings = settings
        self.encoder = cast(Any, online.encoder)
        self.online = weights_of(online, lambda p: p.grad.numpy())
        self.target = weights_of(target)
        background = self.encoder.find_changes.background
        self.background = differing_bits(background[None], packer.low)
        self.differences = np.where(background == packer.low, np.float32(1), np.float32(-1))
        if isinstance(head := online.head, IQNHead):
            self.frequencies, self.midpoints = head.frequencies.numpy(), head.midpoints.numpy()

    @staticmethod
    def serves(policy: Policy, packer: Packer) -> bool:
        encoder: Any = policy.encoder
        return (
            type(encoder) in (EDA3, CNN)  # a subclass may compute something else
            and encoder.find_changes is not None
            and packer.low is not None
            and bool(np.isin(encoder.find_changes.background - packer.low, (0, 1)).all())
            and all(p.is_cpu for p in policy.parameters())
        )

    def __call__(self, samples: Samples) -> tuple[float, float]:
        settings, tau, batch = self.settings, samples.tau, len(samples.a_t)
        o_t, o_tpn = (
            self.encoder.find_changes.from_bits(packed ^ self.background, self.differences)
            for packed in (samples.o_t, samples.o_tpn)
        )
        x_tpn, _ = self._encode(self.target, o_tpn)
        q_tpn, _ = self._head(self.target, x_tpn, samples.tau_target)
        even = None if tau is None else np.tile(self.midpoints, (batch, 1))
        if settings.double_q:
            choosing, _ = self._head(self.online, self._encode(self.online, o_tpn)[0], even)
        else:
            choosing = q_tpn if tau is None else self._head(self.target, x_tpn, even)[0]
        a_tpn = np.einsum("bna->ba", choosing).argmax(-1)
        goal = (
            samples.r_t[:, None] + samples.discount_t[:, None] * q_tpn[np.arange(batch), :, a_tpn]
        )

        x_t, pull_encoder = self._encode(self.online, o_t)
        q_t, pull_head = self._head(self.online, x_t, tau)
        if tau is None:
            huber = settings.td_error_loss_fn == "huber"
            below = above = np.full((batch, 1), 1 if huber else 2, np.float32)
            delta = 1.0 if huber else math.inf
        else:
            below, above, delta = tau / settings.kappa, (1 - tau) / settings.kappa, settings.kappa
        loss, value, d_q = regress(q_t, samples.a_t, goal, below, above, delta)
        pull_encoder(pull_head(d_q))
        return loss, value

    def _encode(self, policy: Weights, changes: Changes) -> Pass:
        features, *_, pull = self.encoder.fused(policy.encoder, changes)
        return features, pull

    def _head(self, policy: Weights, features: NDArray, tau: NDArray | None) -> Pass:
        """`[batch, N, action]`, where N is 1 for DQN."""
        if tau is not None:
            return iqn_head(policy.head, features, np.cos(np.multiply.outer(tau, self.frequencies)))
        values, pull = dqn_head(policy.head, features)
        return values[:, None], lambda d: pull(d[:, 0])
