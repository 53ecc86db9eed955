"""The gate between a hidden message and a raw observation (Park, 2023)."""

from typing import Literal

import torch
from torch import Tensor, nn

GateForm = Literal["state", "scalar"]


def make_gate(message: str, form: str, state_size: int) -> nn.Linear:
    """σ as a function of the receiver's state: 0 for "obs", 1 for "hidden", learned for "gated".

    A learned gate is linear and starts at exactly 0. A sigmoid could not start there, and a clamp
    could trap it there.
    """
    gate = nn.Linear(state_size, 1)
    nn.init.zeros_(gate.weight).requires_grad_(message == "gated" and form == "state")
    nn.init.constant_(gate.bias, message == "hidden").requires_grad_(message == "gated")
    return gate


class PairGate(nn.Module):
    """A σ for each sender, from the receiver's state and from what arrived. It starts at exactly 0.

    It has a hidden layer, because noise has a mean of 0 and so no linear map can notice it.
    """

    stackable = True

    def __init__(self, state_size: int, message_size: int, width: int = 32) -> None:
        super().__init__()
        self.read_state = nn.Linear(state_size, width)
        self.read_pair = nn.Linear(2 * message_size + 1, width)
        self.out = nn.Linear(width, 1)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, state: Tensor, h: Tensor, o_hat: Tensor, own: Tensor) -> Tensor:
        """`[..., sender, 1]`, from `state` `[..., n]` and the others `[..., sender, n]`.

        `own` is 1 for the receiver's own message, and otherwise 0.
        """
        pair = self.read_pair(torch.cat([h, o_hat, own], -1))
        return self.out((pair + self.read_state(state).unsqueeze(-2)).relu())


def mix(sigma: Tensor, h: Tensor, o_hat: Tensor) -> Tensor:
    """g = σ · h + (1 − σ) · ô"""
    return o_hat.lerp(h, sigma)
