"""The losses of `rllib_models.networks.losses` for Q-learning, each with its gradient."""

import numpy as np
from numpy.typing import NDArray

from rllib_models.fused.rows import compiled


@compiled
def regress(
    q_t: NDArray, a_t: NDArray, goal: NDArray, below: NDArray, above: NDArray, delta: float
) -> tuple[float, float, NDArray]:
    """Huber's loss of `q_t`, `[batch, N, action]`, at `a_t` against `goal`, `[batch, N′]`.

    It is summed over N and averaged over the rest. `below` and `above`, `[batch, N]`, weigh the
    values that are too low and too high. Returns the loss, the mean value, and the gradient.
    """
    (batch, n, _), goals = q_t.shape, goal.shape[1]
    loss = value = 0.0
    d_q = np.zeros_like(q_t)
    for b in range(batch):
        for i in range(n):
            q = q_t[b, i, a_t[b]]
            value += q / (batch * n)
            for j in range(goals):
                error = q - goal[b, j]
                weight = (above[b, i] if error > 0 else below[b, i]) / (batch * goals)
                slope = min(max(error, -delta), delta)
                loss += weight * slope * (error - slope / 2)
                d_q[b, i, a_t[b]] += weight * slope
    return loss, value, d_q
