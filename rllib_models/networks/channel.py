"""The interface of a way of talking, and what happens to messages on their way."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from collectgame.settings import Settings, UsageError
from collectgame.sides import Names, matching
from rllib_models.networks.encoder import Configurable

Tensors = dict[str, Tensor]


class Conditions(Settings):
    """What happens to messages on their way. None of it has weights, so any of it can change."""

    noise: NonNegativeFloat = 0.0
    """The deviation of the Gaussian noise on every entry that is sent."""
    dropout: float = Field(0.0, ge=0, le=1)
    """The chance that one receiver loses another agent's message at one decision."""
    range: NonNegativeFloat | None = None
    """The furthest that a message carries, in the game's units."""
    delay: int = Field(0, ge=0, le=100)
    """The further decisions that a message takes to arrive."""
    observation_noise: NonNegativeFloat = 0.0
    """The deviation of further noise, on the observations that are sent and on nothing else."""
    message_noise: NonNegativeFloat = 0.0
    """The deviation of further noise, on the hidden messages and on nothing else."""
    fault_rate: float = Field(0.0, ge=0, le=1)
    """The chance that a sender is faulty for a whole episode. Noise replaces its hidden message."""
    fault_noise: NonNegativeFloat = 1.0
    """The deviation of that noise. At 0 a faulty sender sends zeros."""
    fault_senders: Names | None = None
    """The agents that can be faulty, by name or pattern. By default all can."""

    def changed(self, changes: Mapping[str, Any], agents: Sequence[str], where: str) -> Self:
        """With a user's `changes`, written under `where`. Patterns become the names of `agents`."""
        values = dict(self) | dict(changes)
        if (senders := self.parse(changes, where).fault_senders) is not None:
            values["fault_senders"] = matching(senders, agents, f"{where}.fault_senders")
        conditions = self.parse(values, where)
        # A rate of 0 that is written out is one point of a sweep, and no oversight.
        if not conditions.fault_rate and "fault_rate" not in changes:
            for name in ("fault_senders", "fault_noise"):
                if getattr(conditions, name) != getattr(self, name):
                    raise UsageError(f"{where}.{name} has no effect alone. Set fault_rate too.")
        return conditions


class Steps(NamedTuple):
    """Consecutive decisions in several games. Everything starts with `[time, env]`."""

    observations: Tensor
    """`[time, env, agent, ...]`"""
    episode_step: Tensor
    """`[time, env]`: how many decisions of the episode came before."""
    alive: Tensor
    """`[time, env, agent]`"""
    draws: Tensors
    """The random draws of `Link.draw`. Keeping them makes a pass repeatable."""
    masks: Tensors = {}
    """In a game that has action masks, "legal": `[time, env, agent, output of its head]`."""


class Channel(Configurable):
    """One agent's memory, and its end of the team's communication.

    A subclass is built for each agent as `cls(features, observation_size, **settings)`, from the
    width of its encoder and the length of the team's longest observation. `forward` is then called
    once for the whole team: every layer takes `[agent, env, ...]` and applies each agent's own
    weights. A parameter of the class itself is `[agent, 1, 1]` if it is a number, `[agent, 1, n]`
    if it is a vector, and otherwise `[agent, ...]`.
    """

    width: int
    """Of what `forward` gives to the head."""
    state_size = 0
    """Of the memory. It is zero at the start of an episode."""
    message_size = 0
    """0 for a channel that only remembers."""
    rounds = 1
    """How often `forward` sends."""
    lag = 0
    """1 if what is sent describes the decision before. Nothing then arrives in the first."""
    sends_observations = False
    """Whether each sender's observation travels beside its message."""
    measures: tuple[str, ...] = ()
    """The names under which `forward` notes a number, `[agent, env]`, for training's results."""
    conditions = tuple(Conditions.model_fields)
    """Those that make sense for it."""

    def forward(
        self, features: Tensor, state: Tensor, exchange: "Exchange"
    ) -> tuple[Tensor, Tensor]:
        """One decision: what each head reads, and the next state. All are `[agent, env, n]`."""
        raise NotImplementedError

    def respond(self, features: Tensor, state: Tensor, heard: Tensor | None) -> Tensor:
        """The first result of `forward`, given what it noted as "heard".

        Only a class that declares `responds = True` needs it. That promises that what is heard
        does not depend on the present features, so explanations can ask one agent at a time.
        """
        raise NotImplementedError


class Link:
    """The medium between a team's `Channel`s. Messages stay within a side and an episode.

    Its draws, each `[env, ...]`:
        links `[receiver, sender]`: whose message arrives.
        observation_noise `[sender, entry]`, message_noise `[round, sender, entry]`: added.
        gain `[sender]`: multiplies what is sent. Never drawn: at 0, the noise replaces a message.
        faults `[sender]`: who is faulty for the episode. It is read at an episode's first decision.
        fault_noise `[round, sender, entry]`: what a faulty sender sends in place of its message.
    """

    def __init__(
        self,
        channel: Channel,
        conditions: Conditions,
        names: Sequence[str],
        sides: Sequence[int],
        observation_size: int,
    ) -> None:
        if conditions.observation_noise and not channel.sends_observations:
            raise UsageError(
                f"{type(channel).__name__} sends no observations, so observation_noise would have "
                "no effect. Use message_noise."
            )
        self.channel, self.conditions = channel, conditions
        self.names, self.agents = tuple(names), len(names)
        self._may_fail = np.isin(names, conditions.fault_senders or names)
        self.observation_size = observation_size if channel.sends_observations else 0
        self.latency = channel.lag + conditions.delay
        self.teammates, self.oneself = np.equal.outer(sides, sides), np.eye(len(sides), dtype=bool)

    def initial_memory(self, num_envs: int) -> Tensors:
        """What is on its way, oldest first: `[env, n, sender, ...]`. And who is faulty."""
        channel, waiting, memory = self.channel, (num_envs, self.latency, self.agents), {}
        if self.latency and self.observation_size:
            memory["observations"] = torch.zeros(*waiting, self.observation_size)
        if self.latency:
            memory["alive"] = torch.zeros(waiting, dtype=torch.bool)
        if count := self.conditions.delay * channel.rounds:
            memory["messages"] = torch.zeros(num_envs, count, self.agents, channel.message_size)
        if self.conditions.fault_rate:
            memory["faulty"] = torch.zeros(num_envs, self.agents, dtype=torch.bool)
        return memory

    def check_positions(self, positions: NDArray | None, alive: NDArray) -> None:
        """Under a `range`, all who act need a position. An agent that is away may have NaN."""
        if self.conditions.range is None or positions is None:
            return
        for agent in np.nonzero(alive & np.isnan(positions).any(-1))[1][:1]:
            raise UsageError(
                f"range={self.conditions.range} needs to know where {self.names[agent]} is, and "
                "`positions` does not say. Give a position for every agent that acts."
            )

    def draw(self, num_envs: int, rng: np.random.Generator, positions: NDArray | None) -> Tensors:
        """What chance and distance do to one decision's messages."""
        conditions, channel, agents = self.conditions, self.channel, self.agents
        links = np.ones((num_envs, agents, agents), bool)
        if "dropout" in channel.conditions:
            links = rng.random(links.shape) >= conditions.dropout
        if conditions.range is not None:
            if positions is None:
                raise UsageError(
                    f"range={conditions.range} needs to know where the agents are. Pass "
                    "positions=env.positions(), or leave range unset for a game without positions."
                )
            offsets = positions[:, :, None].astype(float) - positions[:, None]
            links &= np.linalg.norm(offsets, axis=-1) <= conditions.range
        draws = {"links": torch.from_numpy(links & self.teammates | self.oneself)}
        shapes = {
            "observation_noise": (num_envs, agents, self.observation_size),
            "message_noise": (num_envs, channel.rounds, agents, channel.message_size),
        }
        for name, shape in shapes.items():
            # The variances of independent noises add up.
            if shape[-1] and (deviation := math.hypot(conditions.noise, getattr(conditions, name))):
                draws[name] = _gaussian(rng, deviation, shape)
        if conditions.fault_rate:
            faults = rng.random((num_envs, agents)) < conditions.fault_rate
            draws["faults"] = torch.from_numpy(faults & self._may_fail)
            draws["fault_noise"] = _gaussian(rng, conditions.fault_noise, shapes["message_noise"])
        return draws


def _gaussian(rng: np.random.Generator, deviation: float, shape: tuple[int, ...]) -> Tensor:
    if torch.get_default_device().type == "meta":  # Only its size is being measured.
        return torch.empty(shape)
    return deviation * torch.from_numpy(rng.standard_normal(shape, np.float32))


class Exchange:
    """The messages of one pass over a sequence of decisions, as `Channel.forward` sees them."""

    arrived: Tensor
    """`[receiver, env, sender]`: whose message may be read. One's own is never lost."""
    observations: Tensor
    """`[env, sender, entry]`, as they arrive, for a channel that sends them."""

    def __init__(self, link: Link | None, steps: Steps, memory: Tensors) -> None:
        self._link, self._draws, self._time = link, steps.draws, len(steps.alive)
        self._notes: dict[str, list[Tensor]] = defaultdict(list)
        self._on_the_way = list(memory["messages"].unbind(1)) if "messages" in memory else []
        self._pending: Tensors = {}
        self._faulty = self._lasting_faults(steps, memory) if "faults" in steps.draws else None
        if link is None:
            return
        # Whatever was sent before the episode began is masked, so it needs no clearing.
        sent = self._delayed("alive", steps.alive, memory)
        sent = sent & (steps.episode_step >= link.latency).unsqueeze(-1)
        self._arrived = (steps.draws["links"] & sent.unsqueeze(2)).transpose(1, 2).contiguous()
        if link.observation_size:
            seen = steps.observations.reshape(*steps.alive.shape, link.observation_size).float()
            seen = self._delayed("observations", seen, memory)
            if "gain" in steps.draws:
                seen = seen * steps.draws["gain"].unsqueeze(-1)
            noise = steps.draws.get("observation_noise")
            self._observations = seen if noise is None else seen + noise

    def send(self, messages: Tensor) -> Tensor:
        """Send `[agent, env, entry]`. Returns what all receivers get: `[env, sender, entry]`."""
        wanted = (*self.arrived.shape[:2], self._link.channel.message_size) if self._link else None
        if messages.shape != wanted:
            raise UsageError(
                f"A channel sends shape {tuple(messages.shape)}. Set its message_size, and send "
                "[agent, env, message_size]."
            )
        self._on_the_way.append(messages.transpose(0, 1))
        arriving = self._on_the_way.pop(0)
        if self._faulty is not None:
            faulty = self._faulty[self._step, ..., None]
            arriving = self._in_this_round(self._draws["fault_noise"]).where(faulty, arriving)
        if "gain" in self._draws:
            arriving = arriving * self._draws["gain"][self._step, ..., None]
        if (noise := self._draws.get("message_noise")) is not None:
            arriving = arriving + self._in_this_round(noise)
        self._round += 1
        self._notes["message"].append(arriving)
        return arriving

    def attend(self, scores: Tensor | None = None, own: bool = True) -> Tensor:
        """Weights `[receiver, env, sender]`: the softmax of `scores` over the messages that
        arrived, or without scores their mean. A row is 0 where none did. Without `own`, a
        receiver's own message gets no weight."""
        arrived = self.arrived
        if not own:
            arrived = (
                arrived
                & ~torch.eye(arrived.shape[0], dtype=torch.bool, device=arrived.device)[:, None]
            )
        if scores is None:
            scores = torch.zeros_like(arrived, dtype=torch.float32)
        # A finite floor keeps the softmax defined where nothing arrives. The mask then zeroes it.
        weights = scores.where(arrived, torch.finfo(scores.dtype).min).softmax(-1)
        self._notes["listening"].append(weights := weights * arrived)
        return weights

    def note(self, **values: Tensor) -> None:
        """Keep `[agent, env, ...]` for results and explanations. Rounds are averaged."""
        for name, value in values.items():
            self._notes[name].append(value)

    def begin(self, step: int) -> None:
        self._step, self._round = step, 0
        if self._link:
            self.arrived = self._arrived[step]
            if self._link.observation_size:
                self.observations = self._observations[step]

    def finish(self) -> Tensors:
        """What is still on its way."""
        if self._link and self._round != (rounds := self._link.channel.rounds):
            raise UsageError(f"A channel sends {self._round} times, and its `rounds` is {rounds}.")
        waiting = {"messages": torch.stack(self._on_the_way, 1)} if self._on_the_way else {}
        return self._pending | waiting

    def trace(self, name: str) -> Tensor:
        """One of `traces`."""
        if name == "observation":
            return self._observations
        if name == "faulty" and self._faulty is not None:
            return self._faulty
        noted = torch.stack([x.detach() for x in self._notes[name]]).unflatten(0, (self._time, -1))
        if name == "message":
            return noted.transpose(1, 2)
        return noted.movedim(3, 1) if name == "listening" else noted.mean(1).transpose(1, 2)

    def traces(self) -> Tensors:
        """Each `[time, env, ...]`. Beside the channel's notes, which continue `[agent]`:

        message `[round, sender, entry]`, observation `[sender, entry]`: as they arrived.
        listening `[round, receiver, sender]`: the weights that `attend` gave.
        faulty `[sender]`: whose hidden message was replaced by noise, under a `fault_rate`.
        """
        names = list(self._notes)
        names += ["observation"] if self._link and self._link.observation_size else []
        names += ["faulty"] if self._faulty is not None else []
        return {name: self.trace(name) for name in names}

    def _in_this_round(self, draw: Tensor) -> Tensor:
        return draw[self._step, :, self._round % draw.shape[2]]

    def _lasting_faults(self, steps: Steps, memory: Tensors) -> Tensor:
        """`[time, env, sender]`: the faults that were drawn as each episode began."""
        faulty, each = memory["faulty"], []
        for drawn, begins in zip(steps.draws["faults"], steps.episode_step == 0, strict=True):
            # ONNX Runtime has no `where` for booleans.
            faulty = (drawn & begins[:, None]) | (faulty & ~begins[:, None])
            each.append(faulty)
        self._pending["faulty"] = faulty
        return torch.stack(each)

    def _delayed(self, name: str, now: Tensor, memory: Tensors) -> Tensor:
        if name not in memory:
            return now
        whole = torch.cat([memory[name].transpose(0, 1), now])
        self._pending[name] = whole[self._time :].transpose(0, 1)
        return whole[: self._time]
