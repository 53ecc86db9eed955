"""Gated TarMAC: recurrent agents that choose whom to listen to (Das et al., 2019; Park, 2023).

At each decision a sender passes on two things from the decision before: its observation o, and a
message h made from its state. A receiver mixes them through its gate, splits the mix into a key and
a value, weighs the values by softmax(query · key / √d), and feeds the sum to its GRU.
"""

from typing import Any, ClassVar, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from collectgame.settings import Settings
from rllib_models.networks.channel import Channel, Exchange
from rllib_models.networks.gate import GateForm, PairGate, make_gate, mix
from rllib_models.networks.stacking import is_linear


class TarMACSettings(Settings):
    message: Literal["obs", "hidden", "gated", "none"] = "gated"
    gate: Literal[GateForm, "pair"] = "state"
    rounds: PositiveInt = 1
    state_size: PositiveInt = 64
    key_size: PositiveInt = 16
    value_size: PositiveInt = 32


class TarMAC(Channel):
    settings_class: ClassVar[type[Settings]] = TarMACSettings
    lag = 1
    sends_observations = responds = True

    def __init__(self, features: int, observation_size: int, **values: Any) -> None:
        super().__init__()
        self.settings = settings = self.parse_settings(values)
        self.state_size = size = settings.state_size
        self.width = features + size
        self.see = _carrier(features, 3 * size)
        self.recall = nn.Linear(size, 3 * size)
        if settings.message == "none":
            return
        self.rounds, self.measures = settings.rounds, ("gate",)
        self.sizes = settings.key_size, settings.value_size
        self.message_size = sum(self.sizes)
        self.hear = _carrier(settings.value_size, 3 * size)
        self.query = nn.Linear(size, settings.key_size)
        self.message = _carrier(size, self.message_size)
        self.project = _carrier(observation_size, self.message_size)
        self.gates_pairs = settings.message == "gated" and settings.gate == "pair"
        self.gate: nn.Module = (
            PairGate(size, self.message_size)
            if self.gates_pairs
            else make_gate(settings.message, settings.gate, size)
        )
        if settings.rounds > 1:
            self.rethink = nn.Linear(size + settings.value_size, size)

    def forward(self, features: Tensor, state: Tensor, exchange: Exchange) -> tuple[Tensor, Tensor]:
        heard = None
        if self.message_size:
            thinking, heard = state, self._listen(state, exchange)
            for _ in range(1, self.rounds):
                thinking = _tanh(self.rethink(torch.cat([thinking, heard], -1)))
                heard = self._listen(thinking, exchange)
            exchange.note(heard=heard)
        state = self._remember(features, state, heard)
        return torch.cat([features, state], -1), state

    def respond(self, features: Tensor, state: Tensor, heard: Tensor | None) -> Tensor:
        return torch.cat([features, self._remember(features, state, heard)], -1)

    def _listen(self, state: Tensor, exchange: Exchange) -> Tensor:
        """One round, giving each receiver's weighted sum of values."""
        # Bounded, so that a sender cannot outgrow the noise.
        h, o = exchange.send(_tanh(self.message(state))), exchange.observations
        each = state.shape[0], -1, -1, -1
        if self.gates_pairs:
            o_hat = self.project(o.expand(each))
            sigma = self._gate_pairs(state, h, o_hat, exchange)
            return self._weigh(state, mix(sigma, h, o_hat), exchange)
        sigma = self.gate(state)
        exchange.note(gate=sigma.squeeze(-1))
        if not is_linear(self.project):
            o_hat = self.project(o.expand(each))
            return self._weigh(state, mix(sigma.unsqueeze(-1), h, o_hat), exchange)

        # The projection and the mix are linear, so they can come after the sums over senders. The
        # projection's bias adds the same to every score, which the softmax ignores.
        h_key, h_value = h.split_with_sizes(self.sizes, -1)
        query = self._query(state)
        probe = query @ self.project.weight[:, : self.sizes[0]]
        weights = exchange.attend(mix(sigma, _by_env(query, h_key.mT), _by_env(probe, o.mT)))
        o_value = self.project(_by_env(weights, o))[..., self.sizes[0] :]
        o_value = o_value * exchange.arrived.any(-1, keepdim=True)
        return mix(sigma, _by_env(weights, h_value), o_value)

    def _query(self, state: Tensor) -> Tensor:
        return self.query(state) * self.sizes[0] ** -0.5

    def _weigh(self, state: Tensor, g: Tensor, exchange: Exchange) -> Tensor:
        """The sum of the values in `g`, `[receiver, env, sender, entry]`, weighed by their keys."""
        key, value = g.split_with_sizes(self.sizes, -1)
        weights = exchange.attend((self._query(state).unsqueeze(-2) * key).sum(-1))
        return (weights.unsqueeze(-1) * value).sum(-2)

    def _gate_pairs(self, state: Tensor, h: Tensor, o_hat: Tensor, exchange: Exchange) -> Tensor:
        """`[receiver, env, sender, 1]`. Noted as "gate" is its mean over what a receiver got."""
        arrived = exchange.arrived
        own = torch.eye(arrived.shape[0], device=arrived.device)[:, None].expand_as(arrived)
        sigma = self.gate(state, h.expand_as(o_hat), o_hat, own.to(h.dtype).unsqueeze(-1))
        pairs, counted = sigma.squeeze(-1), own.maximum(arrived.float())  # It is never empty.
        exchange.note(pair_gate=pairs, gate=(pairs * counted).sum(-1) / counted.sum(-1))
        return sigma

    def _remember(self, features: Tensor, state: Tensor, heard: Tensor | None) -> Tensor:
        """`nn.GRUCell`, on the features beside what was heard."""
        inputs = self.see(features) if heard is None else self.see(features) + self.hear(heard)
        sizes = 2 * self.state_size, self.state_size
        input_gates, input_new = inputs.split_with_sizes(sizes, -1)
        state_gates, state_new = self.recall(state).split_with_sizes(sizes, -1)
        reset, keep = torch.sigmoid(input_gates + state_gates).chunk(2, -1)
        return _tanh(torch.addcmul(input_new, reset, state_new)).lerp(state, keep)


def _by_env(own: Tensor, shared: Tensor) -> Tensor:
    """`[receiver, env, m]` times `[env, m, n]`."""
    return torch.bmm(own.transpose(0, 1), shared).transpose(0, 1)


def _tanh(x: Tensor) -> Tensor:
    """Torch's own takes ten times as long as its sigmoid on AMD's processors."""
    return torch.rsub(torch.sigmoid(x * -2), 1, alpha=2)


def _carrier(inputs: int, outputs: int) -> nn.Linear:
    """A layer on a message's way, which starts by keeping the size of what it carries.

    Torch's default shrinks it at every layer. So little of a hidden message then arrives that
    one agent of two often never learns to listen.
    """
    layer = nn.Linear(inputs, outputs)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    nn.init.zeros_(layer.bias)
    return layer
