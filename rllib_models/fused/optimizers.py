"""One step of torch's Adam or RMSprop, at their default settings, in one sweep over the weights."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from rllib_models.fused.rows import compiled

f32 = np.float32


def flatten(parameters: Sequence[nn.Parameter]) -> nn.Parameter:
    """One vector, of which `parameters` and their gradients become views."""
    flat = nn.Parameter(torch.cat([p.detach().flatten() for p in parameters]))
    flat.grad = torch.zeros_like(flat)
    sizes = [p.numel() for p in parameters]
    views = flat.data.split(sizes), flat.grad.split(sizes)
    for p, data, grad in zip(parameters, *views, strict=True):
        p.data = data.view_as(p)
        p.grad = grad.view_as(p)
    return flat


def step(optimizer: torch.optim.Optimizer, scale: float) -> None:
    """Multiply the gradients by `scale`, step, and set them to 0. The state stays torch's own."""
    (group,) = optimizer.param_groups
    flat, *others = group["params"]
    state = optimizer.state.get(flat)
    if others or not state or not flat.is_cpu or flat.ndim > 1:
        gradients = [p.grad.mul_(scale) for p in group["params"] if p.grad is not None]
        optimizer.step()
        for gradient in gradients:
            gradient.zero_()
        return

    weights, gradient, count = flat.detach().numpy(), flat.grad.numpy(), state["step"].numpy()
    count += 1
    lr, eps = group["lr"], group["eps"]
    if isinstance(optimizer, torch.optim.RMSprop):
        rates = [scale, lr, eps, group["alpha"]]
        _rmsprop(weights, gradient, state["square_avg"].numpy(), *map(f32, rates))
    else:
        first, second = (1 - beta ** float(count) for beta in group["betas"])
        rates = [scale, lr * math.sqrt(second) / first, eps * math.sqrt(second), *group["betas"]]
        moments = state["exp_avg"].numpy(), state["exp_avg_sq"].numpy()
        _adam(weights, gradient, *moments, *map(f32, rates))


@compiled
def _rmsprop(w: NDArray, d: NDArray, v: NDArray, scale: f32, lr: f32, eps: f32, alpha: f32) -> None:
    for i in range(len(w)):
        g, d[i] = scale * d[i], 0
        v[i] = alpha * v[i] + (f32(1) - alpha) * (g * g)
        w[i] -= lr * g / (np.sqrt(v[i]) + eps)


@compiled
def _adam(
    w: NDArray, d: NDArray, m: NDArray, v: NDArray, scale: f32, lr: f32, eps: f32, b1: f32, b2: f32
) -> None:
    """`lr` and `eps` carry the bias corrections."""
    for i in range(len(w)):
        g, d[i] = scale * d[i], 0
        m[i] = b1 * m[i] + (f32(1) - b1) * g
        v[i] = b2 * v[i] + (f32(1) - b2) * (g * g)
        w[i] -= lr * m[i] / (np.sqrt(v[i]) + eps)
