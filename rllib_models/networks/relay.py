"""The relay of Park (2023): one policy in two parts, with the gate between them.

A GRU reads the noisy observation o and sends a message h, which gets noise of the same scale. The
head acts on g = σ · h + (1 − σ) · ô. Park's "interpolation value" is the weight of ô, 1 − σ.
"""

import math
from typing import Any, ClassVar, Literal

from pydantic import PositiveInt
from torch import Tensor, nn

from collectgame.settings import Settings
from rllib_models.networks.channel import Channel, Exchange
from rllib_models.networks.encoder import Encoder, Encoding
from rllib_models.networks.gate import GateForm, make_gate, mix


class RelaySettings(Settings):
    message: Literal["obs", "hidden", "gated"] = "gated"
    gate: GateForm = "scalar"
    state_size: PositiveInt = 64


class Flatten(Encoder):
    """The relay passes on the observation itself."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.width = math.prod(shape)

    def forward(self, observations: Tensor) -> Encoding:
        return Encoding(observations.reshape(-1, self.width))


class Relay(Channel):
    """For a team of one, which sends to itself."""

    settings_class: ClassVar[type[Settings]] = RelaySettings
    sends_observations = True
    measures = ("gate", "interpolation_value")
    conditions = ("noise", "observation_noise", "message_noise", "fault_rate", "fault_noise")

    def __init__(self, features: int, observation_size: int, **values: Any) -> None:
        super().__init__()
        settings = self.parse_settings(values)
        self.width = self.state_size = self.message_size = size = settings.state_size
        self.gru = nn.GRUCell(observation_size, size)  # its output is bounded, as h must be
        self.project = nn.Linear(observation_size, size)
        self.gate = make_gate(settings.message, settings.gate, size)

    def forward(self, features: Tensor, state: Tensor, exchange: Exchange) -> tuple[Tensor, Tensor]:
        o = exchange.observations.transpose(0, 1)
        state = self.gru(o, state)
        h = exchange.send(state).transpose(0, 1)
        # The receiving part has no state of its own, and must not see past the noise: its gate
        # reads ô, which is in its hands in every mode.
        o_hat = self.project(o)
        sigma = self.gate(o_hat)
        exchange.note(gate=sigma[..., 0], interpolation_value=1 - sigma[..., 0])
        return mix(sigma, h, o_hat), state
