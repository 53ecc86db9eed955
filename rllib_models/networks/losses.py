"""The learning rules, as pure functions. Each loss is per sample: the caller takes the mean."""

import torch
import torch.nn.functional as F
from torch import Tensor


def pick(values: Tensor, actions: Tensor) -> Tensor:
    """The entries of `values`, `[*batch, ..., action]`, at `actions`, `[*batch]`."""
    index = actions.reshape(*actions.shape, *[1] * (values.ndim - actions.ndim))
    return values.gather(-1, index.expand(*values.shape[:-1], 1)).squeeze(-1)


def td_loss(q_t: Tensor, target_t: Tensor, huber: bool) -> Tensor:
    """Huber's loss with δ = 1, or the squared error. All have one shape."""
    return (F.huber_loss if huber else F.mse_loss)(q_t, target_t.detach(), reduction="none")


def quantile_huber_loss(z_t: Tensor, tau: Tensor, target_t: Tensor, kappa: float) -> Tensor:
    """Equation 3 of Dabney et al. (2018), `[...]`.

    `z_t` holds the quantiles at the fractions `tau`, both `[..., N]`, and `target_t` samples of
    the return, `[..., N']`. The loss is summed over N and averaged over N'.
    """
    z, target = torch.broadcast_tensors(z_t.unsqueeze(-1), target_t.detach().unsqueeze(-2))
    huber = F.huber_loss(z, target, reduction="none", delta=kappa)
    weight = (tau.unsqueeze(-1) - (target < z).to(tau.dtype)).abs()
    return (weight * huber).sum((-2, -1)) / (kappa * target.shape[-1])


def generalized_advantages(
    r_t: Tensor,
    v_t: Tensor,
    v_tp1: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    lambda_: float | Tensor,
) -> Tensor:
    """GAE (Schulman et al., 2016). All are `[time, ...]`.

    `v_tp1` is the value of what each step led to, before any restart. A terminated step does not
    bootstrap from it, a truncated one does, and neither passes on the next episode's advantage.
    """
    delta = r_t + gamma * v_tp1.masked_fill(terminated, 0) - v_t
    carried = gamma * lambda_ * ~(terminated | truncated)
    advantages = delta.clone()
    for t in reversed(range(len(delta) - 1)):
        advantages[t] += carried[t] * advantages[t + 1]
    return advantages


def clipped_surrogate_loss(log_ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """Equation 7 of Schulman et al. (2017), negated. All have one shape."""
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def agent_means(x: Tensor, alive: Tensor) -> Tensor:
    """Each agent's own mean over the steps in which it acted: `[time, env, agent]` to `[agent]`."""
    return x.where(alive, 0).sum((0, 1)) / alive.sum((0, 1)).clamp(min=1)
