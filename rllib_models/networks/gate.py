"""The gate between a hidden message and a raw observation (Park, 2023)."""

from typing import Literal

from torch import Tensor, nn

GateForm = Literal["state", "scalar"]


def make_gate(message: str, form: GateForm, state_size: int) -> nn.Linear:
    """σ as a function of the receiver's state: 0 for "obs", 1 for "hidden", learned for "gated".

    A learned gate is linear and starts at exactly 0. A sigmoid could not start there, and a clamp
    could trap it there.
    """
    gate = nn.Linear(state_size, 1)
    nn.init.zeros_(gate.weight).requires_grad_(message == "gated" and form == "state")
    nn.init.constant_(gate.bias, message == "hidden").requires_grad_(message == "gated")
    return gate


def mix(sigma: Tensor, h: Tensor, o_hat: Tensor) -> Tensor:
    """g = σ · h + (1 − σ) · ô"""
    return o_hat.lerp(h, sigma)
