"""Trying a model on made-up inputs, so that one that breaks its interface is refused at once."""

import numpy as np
import torch
from torch import Tensor

from collectgame.settings import UsageError
from rllib_models.networks.blueprint import Agent, Blueprint
from rllib_models.networks.channel import Steps, Tensors
from rllib_models.networks.encoder import Encoder, Encoding
from rllib_models.networks.policy import Cohort, pack_policies
from rllib_models.networks.stacking import refuse_setting
from rllib_models.networks.team import TeamNetwork


def check_encoder(name: str, encoder: Encoder, observations: Tensor) -> None:
    encoding, wanted = encoder(observations), (len(observations), encoder.width)
    if not isinstance(encoding, Encoding) or encoding.features.shape != wanted:
        raise UsageError(
            f"{name} must set self.width, and return "
            "rllib_models.Encoding(features) with features of shape [batch, width]."
        )
    attention, tokens = encoding.attention, encoder.tokens
    if attention is not None and (tokens is None or attention.shape[2:] != (1 + len(tokens),)):
        raise UsageError(
            f"{name} returns attention of shape {tuple(attention.shape)}. Set "
            "self.tokens, and return [batch, head, 1 + len(tokens)]."
        )


@torch.no_grad()
def check_stacking(team: Blueprint, agent: Agent) -> None:
    """An edit to a stackable class may have broken its promise, and not raise any error."""
    # Not copies, since a layer that has kept its output for the gradient cannot be copied.
    pair = [team.build_policy(agent).eval() for _ in range(2)]
    for weights in pair[1].parameters():
        weights.add_(0.02 * torch.randn_like(weights))
    given = torch.rand(2, 3, *agent.shape)
    alone = torch.stack([own.encode(x).features for own, x in zip(pair, given, strict=True)])
    if not torch.equal(alone[0], pair[0].encode(given[0]).features):
        return  # It draws noise, so no two passes can be compared.
    try:
        together = Cohort(pair, 0).encode(given).features
        same = bool((together - alone).abs().max() <= 1e-3 * alone.abs().max())
    except (IndexError, RuntimeError, ValueError):
        same = False
    if not same:
        raise UsageError(
            f"{team.encoder} gives other features when agents are computed together. Set "
            "`stackable = False` in the class that you have changed."
        )


@torch.no_grad()
def check_channel(team: Blueprint) -> None:
    """Noise, dropout, range and sides all rest on a receiver's reading only what has arrived."""
    agents = tuple(team.agents[0].model_copy(update={"policy": name}) for name in "abc")
    policies = {agent.policy: team.build_policy(agent) for agent in agents}
    network = team.model_copy(update={"agents": agents}).connect(policies)
    pack_policies(policies.values())
    for weights in network.parameters():  # A layer that starts at 0 would hide what it reads.
        weights.add_(0.02 * torch.randn_like(weights))
    name, link, channel = team.channel and team.channel.name, network.link, policies["a"].core
    steps, memory = blank_inputs(network, 3 + (link.latency if link else 0), 2)
    others = steps.observations.clone()
    others[:, :, 1:].uniform_(1, 2)

    assert channel
    kept = [buffer.clone() for buffer in channel.buffers(recurse=False)]
    network.train()(steps._replace(observations=others), memory)
    if not all(map(torch.equal, kept, channel.buffers(recurse=False))):
        refuse_setting(channel, "a buffer")

    def first_agent(observations: Tensor, cut: Tensors) -> Tensor:
        with torch.random.fork_rng(devices=[]):  # A model that draws numbers draws the same ones.
            edited = steps._replace(observations=observations, draws=steps.draws | cut)
            return network.eval()(edited, memory).preferences[0]

    alone = torch.eye(3, dtype=torch.bool).expand(*steps.alive.shape, 3)
    for cut in ({"links": alone}, {"gain": torch.zeros(steps.alive.shape)}):
        blank, seen = first_agent(steps.observations, cut), first_agent(others, cut)
        if (seen - blank).abs().max() > 1e-5 * blank.abs().max():
            raise UsageError(
                f"In {name}, an agent hears from others what has not arrived. Let it read only "
                "what `exchange.send` returns, weighed by `exchange.attend` or masked by "
                "`exchange.arrived`."
            )


def blank_inputs(network: TeamNetwork, time: int, batch: int) -> tuple[Steps, Tensors]:
    """For a team whose agents are all alike."""
    agents, device = len(network.policies), torch.get_default_device()
    draws = network.draw(time * batch, np.random.default_rng(0), np.zeros((1, agents, 2)))
    steps = Steps(
        torch.zeros(time, batch, agents, *network.policies[0].shape),
        torch.arange(1, 1 + time)[:, None].expand(time, batch),
        torch.ones(time, batch, agents, dtype=torch.bool),
        {name: draw.unflatten(0, (time, batch)).to(device) for name, draw in draws.items()},
    )
    return steps, network.initial_memory(batch)
