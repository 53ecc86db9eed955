"""The relay of Park (2023): one policy in two parts, with the gate between them.

A GRU reads the noisy observation o and sends a message h, which gets noise of the same scale. The
head acts on g = σ · h + (1 − σ) · ô.
"""

import math
from collections.abc import Sequence
from typing import Literal, cast

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from collectgame.settings import Settings
from rllib_models.networks.encoder import Encoder, Encoding
from rllib_models.networks.gate import GateForm, make_gate, mix
from rllib_models.networks.team import (
    Policy,
    Steps,
    TeamNetwork,
    TeamPass,
    Tensors,
    gaussian_noise,
)


class RelaySettings(Settings):
    message: Literal["obs", "hidden", "gated"] = "gated"
    gate: GateForm = "scalar"
    noise: NonNegativeFloat = 0.0
    """The deviation of the Gaussian noise on every entry of o and h."""
    state_size: PositiveInt = 64


class Flatten(Encoder):
    """The relay passes on the observation itself."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.width = math.prod(shape)

    def forward(self, observations: Tensor) -> Encoding:
        return Encoding(observations.reshape(-1, self.width))


class RelayCore(nn.Module):
    def __init__(self, observation_size: int, settings: RelaySettings) -> None:
        super().__init__()
        self.width = size = settings.state_size
        self.gru = nn.GRUCell(observation_size, size)  # its output is bounded, as h must be
        self.project = nn.Linear(observation_size, size)
        self.gate = make_gate(settings.message, settings.gate, size)


class Relay(TeamNetwork):
    """A team of one. Its only trace is the gate, `[time, env, 1]`."""

    def __init__(self, policies: Sequence[Policy], settings: RelaySettings) -> None:
        super().__init__(policies)
        self.settings = settings

    def initial_memory(self, num_envs: int) -> Tensors:
        return {"state": torch.zeros(num_envs, self.settings.state_size)}

    def draw(self, num_envs: int, rng: np.random.Generator, positions: NDArray | None) -> Tensors:
        std, observation_size = self.settings.noise, self.policies[0].encoder.width
        return {
            "observation_noise": gaussian_noise(rng, std, num_envs, observation_size),
            "message_noise": gaussian_noise(rng, std, num_envs, self.settings.state_size),
        }

    def forward(self, steps: Steps, memory: Tensors) -> TeamPass:
        core = cast(RelayCore, self.policies[0].core)
        o = super().forward(steps, memory).features[0] + steps.draws["observation_noise"]
        state, states = memory["state"], []
        for o_t, age in zip(o, steps.age, strict=True):
            state = core.gru(o_t, state * (age > 0)[:, None])
            states.append(state)
        h = torch.stack(states) + steps.draws["message_noise"]
        # The receiving part has no state of its own, and must not see past the noise: its gate
        # reads ô, which is in its hands in every mode.
        o_hat = core.project(o)
        sigma = core.gate(o_hat)
        return TeamPass([mix(sigma, h, o_hat)], [None], {"state": state}, {"gate": sigma.detach()})
