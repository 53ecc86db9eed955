"""Gated TarMAC: recurrent agents that choose whom to listen to (Das et al., 2019; Park, 2023).

At each decision a sender passes on two things from the decision before: its observation o, and a
message h made from its state. A receiver mixes them through its gate, splits the mix into a key and
a value, weighs the values by softmax(query · key / √d), and feeds the sum to its GRU.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, cast

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from collectgame.settings import Settings, UsageError
from rllib_models.networks.gate import GateForm, make_gate, mix
from rllib_models.networks.team import (
    Policy,
    Steps,
    TeamNetwork,
    TeamPass,
    Tensors,
    gaussian_noise,
)


class ChannelSettings(Settings):
    """What happens to messages on their way. None of it has weights, so any of it can change."""

    noise: NonNegativeFloat = 0.0
    """The deviation of the Gaussian noise on every entry of o and h."""
    dropout: float = Field(0.0, ge=0, le=1)
    """The chance that one receiver loses another agent's message at one decision."""
    range: NonNegativeFloat | None = None
    """The furthest that a message carries, in the game's units."""
    delay: int = Field(0, ge=0, le=100)
    """The further decisions that a message takes to arrive."""


class TarMACSettings(ChannelSettings):
    message: Literal["obs", "hidden", "gated", "none"] = "gated"
    gate: GateForm = "state"
    rounds: PositiveInt = 1
    state_size: PositiveInt = 64
    key_size: PositiveInt = 16
    value_size: PositiveInt = 32


class Talker(nn.Module):
    """One agent's recurrent core and, unless the team is silent, its end of the channel."""

    def __init__(self, features: int, observation_size: int, settings: TarMACSettings) -> None:
        super().__init__()
        size, value_size = settings.state_size, settings.value_size
        self.width = features + size
        self.see = _carrier(features, 3 * size)
        self.recall = nn.Linear(size, 3 * size)
        if settings.message == "none":
            return
        self.hear = _carrier(value_size, 3 * size)
        self.query = nn.Linear(size, settings.key_size)
        self.message = _carrier(size, settings.key_size + value_size)
        self.project = _carrier(observation_size, settings.key_size + value_size)
        self.gate = make_gate(settings.message, settings.gate, size)
        if settings.rounds > 1:
            self.rethink = nn.Linear(size + value_size, size)


class TarMAC(TeamNetwork):
    """Every agent has its own weights. They are stacked only so that a step is a few products.

    Draws, each `[time, env, ...]`:
        links `[receiver, sender]`: whose message arrives.
        observation_noise `[sender, entry]`, message_noise `[round, sender, entry]`: added to o, h.
        gain `[sender]`: multiplies o and h first. Never drawn: at 0, the noise replaces a message.

    Traces, each `[time, env, ...]`:
        gate `[receiver]`: σ, averaged over the rounds.
        listening `[round, receiver, sender]`: the attention. A row is 0 where nothing arrived.
        heard `[receiver, entry]`: what the messages added to the input of its GRU.
        observation `[sender, entry]`, message `[round, sender, entry]`: o and h as they arrived.
    """

    def __init__(
        self, policies: Sequence[Policy], teams: Sequence[int], settings: TarMACSettings
    ) -> None:
        super().__init__(policies)
        self.settings = settings
        self.talks = settings.message != "none"
        self.talkers = [cast(Any, policy.core) for policy in policies]
        self.teammates = np.equal.outer(teams, teams)
        self.observation_size = max(math.prod(policy.shape) for policy in policies)
        self.message_size = settings.key_size + settings.value_size

    def initial_memory(self, num_envs: int) -> Tensors:
        agents, rounds, delay = len(self.policies), self.settings.rounds, self.settings.delay
        memory = {"state": torch.zeros(num_envs, agents, self.settings.state_size)}
        if self.talks:  # what is still on its way, oldest first
            memory["observations"] = torch.zeros(num_envs, 1 + delay, agents, self.observation_size)
            memory["alive"] = torch.zeros(num_envs, 1 + delay, agents, dtype=torch.bool)
        if self.talks and delay:
            memory["messages"] = torch.zeros(num_envs, delay * rounds, agents, self.message_size)
        return memory

    def draw(self, num_envs: int, rng: np.random.Generator, positions: NDArray | None) -> Tensors:
        if not self.talks:
            return {}
        settings, agents = self.settings, len(self.policies)
        links = rng.random((num_envs, agents, agents)) >= settings.dropout
        if settings.range is not None:
            if positions is None:
                raise UsageError(
                    f"range={settings.range} needs to know where the agents are. Pass "
                    "positions=env.positions(), or leave range unset for a game without positions."
                )
            offsets = positions[:, :, None].astype(float) - positions[:, None]
            links &= np.linalg.norm(offsets, axis=-1) <= settings.range
        draws = {"links": torch.from_numpy(links & self.teammates | np.eye(agents, dtype=bool))}
        if std := settings.noise:
            draws["observation_noise"] = gaussian_noise(
                rng, std, num_envs, agents, self.observation_size
            )
            draws["message_noise"] = gaussian_noise(
                rng, std, num_envs, settings.rounds, agents, self.message_size
            )
        return draws

    def forward(self, steps: Steps, memory: Tensors) -> TeamPass:
        encoded = super().forward(steps, memory)
        pairs = zip(self.talkers, encoded.features, strict=True)
        seen = torch.stack([talker.see(features) for talker, features in pairs], 1)
        recall = _stacked(self.talkers, "recall")
        exchange = _Exchange(self, steps, memory) if self.talks else None
        continuing = (steps.age > 0)[:, :, None]

        state, states = memory["state"].transpose(0, 1), []  # [agent, env, size]
        for t, inputs in enumerate(seen.unbind()):
            state = state * continuing[t]
            if exchange:
                inputs = inputs + exchange.listen(t, state)
            state = _gru(inputs, recall(state), state)
            states.append(state)

        pairs = zip(encoded.features, torch.stack(states, 1).unbind(), strict=True)
        features = [torch.cat(pair, -1) for pair in pairs]
        memory = {"state": state.transpose(0, 1), **(exchange.memory() if exchange else {})}
        return TeamPass(features, encoded.attention, memory, exchange.traces() if exchange else {})

    def respond(self, agent: int, features: Tensor, state: Tensor, heard: Tensor | None) -> Tensor:
        """What one agent's head reads at one decision, with no pass of the rest of the team.

        Each is `[n, entry]`: its encoder's features, its state beforehand, and its trace "heard".
        Messages come from the decision before, so they do not depend on these features.
        """
        talker = self.talkers[agent]
        inputs = talker.see(features) if heard is None else talker.see(features) + heard
        return torch.cat([features, _gru(inputs, talker.recall(state), state)], -1)


class _Exchange:
    """The messages of one pass over a sequence. Inside, receivers are the leading axis."""

    def __init__(self, network: TarMAC, steps: Steps, memory: Tensors) -> None:
        self.settings = settings = network.settings
        self.draws = draws = steps.draws
        self.layers = {
            name: _stacked(network.talkers, name)
            for name in ("hear", "query", "message", "project", "gate", "rethink")
            if hasattr(network.talkers[0], name)
        }
        time, envs, agents = steps.alive.shape
        observed = steps.observations.reshape(time, envs, agents, -1).float()
        self.observations = torch.cat([memory["observations"].transpose(0, 1), observed])
        self.alive = torch.cat([memory["alive"].transpose(0, 1), steps.alive])
        self.on_the_way = list(memory["messages"].unbind(1)) if settings.delay else []

        # Whatever was sent before the episode began is masked, so it needs no clearing.
        sent = self.alive[:time] & (steps.age > settings.delay)[:, :, None]
        self.arrives = (draws["links"] & sent[:, :, None]).permute(0, 2, 1, 3)
        o = self.observations[:time]
        if "gain" in draws:
            o = o * draws["gain"][..., None]
        self.o = o + draws["observation_noise"] if "observation_noise" in draws else o
        o_hat = self.layers["project"](self.o.flatten(0, 2).expand(agents, -1, -1))
        self.o_hat = o_hat.unflatten(1, (time, envs, agents)).unbind(1)
        self.record: list[tuple[Tensor, Tensor, Tensor]] = []
        self.heard: list[Tensor] = []

    def listen(self, t: int, state: Tensor) -> Tensor:
        """What the messages of decision `t` add to each GRU's input."""
        heard = self._round(t, 0, state)
        for round_ in range(1, self.settings.rounds):
            state = torch.tanh(self.layers["rethink"](torch.cat([state, heard], -1)))
            heard = self._round(t, round_, state)
        added = self.layers["hear"](heard)
        self.heard.append(added.detach())
        return added

    def _round(self, t: int, round_: int, state: Tensor) -> Tensor:
        # Bounded, so that a sender cannot outgrow the noise.
        self.on_the_way.append(torch.tanh(self.layers["message"](state)).transpose(0, 1))
        h = self.on_the_way.pop(0)  # [env, sender, entry]
        if "gain" in self.draws:
            h = h * self.draws["gain"][t, ..., None]
        if "message_noise" in self.draws:
            h = h + self.draws["message_noise"][t, :, round_]

        sigma = self.layers["gate"](state)
        g = mix(sigma[..., None], h, self.o_hat[t])  # [receiver, env, sender, entry]
        key, value = g.split([self.settings.key_size, self.settings.value_size], -1)
        scores = (self.layers["query"](state)[:, :, None] * key).sum(-1) / math.sqrt(key.shape[-1])
        # A finite floor keeps the softmax defined where nothing arrives. The mask then zeroes it.
        arrives = self.arrives[t]
        weights = scores.where(arrives, torch.finfo(scores.dtype).min).softmax(-1) * arrives
        self.record.append((sigma.detach(), weights.detach(), h.detach()))
        return (weights[..., None] * value).sum(2)

    def memory(self) -> Tensors:
        pending = 1 + self.settings.delay
        memory = {
            "observations": self.observations[-pending:].transpose(0, 1),
            "alive": self.alive[-pending:].transpose(0, 1),
        }
        return memory | ({"messages": torch.stack(self.on_the_way, 1)} if self.on_the_way else {})

    def traces(self) -> Tensors:
        sigma, weights, h = (
            torch.stack(column).unflatten(0, (-1, self.settings.rounds))
            for column in zip(*self.record, strict=True)
        )
        return {
            "gate": sigma.mean((1, 4)).transpose(1, 2),
            "listening": weights.permute(0, 3, 1, 2, 4),
            "heard": torch.stack(self.heard).transpose(1, 2),
            "observation": self.o,
            "message": h.transpose(1, 2),
        }


def _carrier(inputs: int, outputs: int) -> nn.Linear:
    """A layer on a message's way, which starts by keeping the size of what it carries.

    Torch's default shrinks it at every layer. So little of a hidden message then arrives that
    one agent of two often never learns to listen.
    """
    layer = nn.Linear(inputs, outputs)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    nn.init.zeros_(layer.bias)
    return layer


def _stacked(talkers: Sequence[Talker], name: str) -> Callable[[Tensor], Tensor]:
    """Every agent's own linear layer `name`, as one map of `[agent, n, inputs]`."""
    layers = [getattr(talker, name) for talker in talkers]
    weight = torch.stack([layer.weight for layer in layers]).mT
    bias = torch.stack([layer.bias for layer in layers])[:, None]
    return lambda x: torch.baddbmm(bias, x, weight)


def _gru(inputs: Tensor, recalled: Tensor, state: Tensor) -> Tensor:
    """`nn.GRUCell` after its two linear maps."""
    sizes = [2 * state.shape[-1], state.shape[-1]]
    (input_gates, input_new), (state_gates, state_new) = (
        x.split(sizes, -1) for x in (inputs, recalled)
    )
    reset, keep = torch.sigmoid(input_gates + state_gates).chunk(2, -1)
    return torch.tanh(torch.addcmul(input_new, reset, state_new)).lerp(state, keep)
