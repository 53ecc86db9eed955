"""From the values of a side's agents to the value of the side.

Both mixers rise with every agent's value. So the side's best joint action is each agent's own best,
and a trained team plays without them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rllib_models.networks.heads import Stream


class VDN(nn.Module):
    """The sum (Sunehag et al., 2018)."""

    def forward(self, q: Tensor, state: Tensor | None) -> Tensor:
        """`[batch, n, agent]` to `[batch, n]`. Each of the n is one quantile, or the only value."""
        return q.sum(-1)


class QMIX(nn.Module):
    """Two layers with positive weights that are made from the state (Rashid et al., 2018)."""

    def __init__(self, agents: int, state_size: int, width: int = 32, hidden: int = 64) -> None:
        super().__init__()
        self.agents = agents
        self.w1, self.b1 = (
            Stream(state_size, [hidden], agents * width),
            nn.Linear(state_size, width),
        )
        self.w2, self.b2 = Stream(state_size, [hidden], width), Stream(state_size, [width], 1)

    def forward(self, q: Tensor, state: Tensor) -> Tensor:
        """As `VDN`, with the state `[batch, entry]`."""
        w1 = self.w1(state).abs().unflatten(-1, (self.agents, -1))
        hidden = F.elu(torch.baddbmm(self.b1(state).unsqueeze(1), q, w1))
        return (hidden * self.w2(state).abs().unsqueeze(1)).sum(-1) + self.b2(state)
