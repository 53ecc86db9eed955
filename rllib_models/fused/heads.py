"""The DQN and IQN heads."""

import numpy as np
from numpy.typing import NDArray

from rllib_models.fused.layers import chain, linear, linear_relu
from rllib_models.fused.rows import Rows, kernel, load, store
from rllib_models.fused.weights import Pass, Weights


def dqn_head(w: Weights, features: NDArray) -> Pass:
    """Action values `[batch, action]`."""
    advantages, pull_advantages = _stream(w.advantage, features)
    if not hasattr(w, "value"):
        return advantages, pull_advantages
    value, pull_value = _stream(w.value, features)
    actions = advantages.shape[1]
    mean = np.full((actions, 1), 1 / actions, np.float32)  # a product beats a sum over a short axis

    def pull(d: NDArray) -> NDArray:
        d_mean = d @ mean
        d_features = pull_advantages(d - d_mean)
        d_features += pull_value(actions * d_mean)
        return d_features

    return advantages + (value - advantages @ mean), pull


def iqn_head(w: Weights, features: NDArray, cosines: NDArray) -> Pass:
    """Quantiles `[batch, n, action]`, from the fractions' `cosines`, `[batch, n, cosine]`."""
    batch, n, count = cosines.shape
    phi, pull_phi = linear_relu(w.embedding[0], cosines.reshape(-1, count))
    mixed = np.empty_like(phi)
    _mix(mixed, features, phi, n)
    quantiles, pull_q = dqn_head(w.q, mixed)

    def pull(d: NDArray) -> NDArray:
        d_mixed, d_features = pull_q(d.reshape(quantiles.shape)), np.zeros_like(features)
        _mix_backward(d_mixed, d_features, features, phi, n)
        pull_phi(d_mixed)
        return d_features

    return quantiles.reshape(batch, n, -1), pull


def _stream(w: Weights, x: NDArray) -> Pass:
    return chain(x, *((linear_relu, layer) for layer in w.hidden), (linear, w.out))


@kernel
def _mix(mixed: Rows, features: Rows, phi: Rows, n: int) -> None:
    for b in range(len(features)):
        for m in range(b * n, (b + 1) * n):
            store(mixed, m, load(features, b) * load(phi, m))


@kernel
def _mix_backward(d: Rows, d_features: Rows, features: Rows, phi: Rows, n: int) -> None:
    """Leaves φ's gradient in `d`."""
    for b in range(len(features)):
        for m in range(b * n, (b + 1) * n):
            store(d_features, b, load(d_features, b) + load(d, m) * load(phi, m))
            store(d, m, load(d, m) * load(features, b))
