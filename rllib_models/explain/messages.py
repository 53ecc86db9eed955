"""The messages of sampled decisions, and putting others in their place."""

import numpy as np
import torch
from numpy.typing import NDArray

from rllib_models.explain.decisions import Arrays, Decisions
from rllib_models.explain.skipping import NotApplicable
from rllib_models.networks.channel import Link, Steps
from rllib_models.play.team import Team

NO_MESSAGES = "The team's agents send each other no messages."
NEVER_ARRIVED = "No message from another agent ever arrived."
PARTS = {"hidden": "message", "observation": "observation"}
"""The name of each part of a message in the results, and among the traces."""


def link_of(team: Team) -> Link:
    """The medium of a team in which someone has a teammate to talk to."""
    if (link := team.network.link) is None or len(team.blueprint.sides) == len(team.agents):
        raise NotApplicable(NO_MESSAGES)
    return link


def senders(team: Team, decisions: Decisions) -> NDArray:
    """`[decision, sender]`: whose message was due to arrive."""
    link = team.network.link
    assert link
    acted = decisions.memory["alive"][:, 0] if link.latency else decisions.alive
    return acted & (decisions.episode_step >= link.latency)[:, None]


def arrivals(team: Team, decisions: Decisions) -> NDArray:
    """`[decision, receiver, sender]`: where another agent's message reached one that acted."""
    arrived = decisions.draws["links"] & senders(team, decisions)[:, None]
    return arrived & decisions.alive[..., None] & ~np.eye(len(team.agents), dtype=bool)


def have_a_choice(team: Team) -> NDArray:
    """`[agent]`. One with a single action cannot act on a message, and would pass for deaf."""
    actions = (agent.actions for agent in team.blueprint.agents)
    return np.array([x.shape is not None or x.size > max(1, len(x.parts)) for x in actions])


def where_it_could_count(team: Team, arrived: NDArray) -> NDArray:
    """`arrived`, `[decision, receiver, sender]`, at the receivers that have a choice."""
    if not arrived.any():
        raise NotApplicable(NEVER_ARRIVED)
    if not (arrived := arrived & have_a_choice(team)[:, None]).any():
        raise NotApplicable("Messages reached only agents with one action.")
    return arrived


def draw_donors(
    sent: NDArray, count: int, rng: np.random.Generator, avoid: NDArray | None = None
) -> NDArray:
    """`[count, sender]`: decisions in which that sender spoke, other than `avoid` `[count]`."""
    donors = np.zeros((count, sent.shape[1]), np.int64)
    for sender, spoke in enumerate(sent.T):
        if len(pool := np.flatnonzero(spoke)):
            picks = rng.integers(len(pool), size=count)
            donors[:, sender] = pool[picks - (pool[picks] == avoid)]
    return donors


def messages_in(traces: Arrays, rows: NDArray) -> Arrays:
    """What arrived from each sender in its `rows`, which are `[n, sender]`, or `[n, 1]` for all.

    "message" is h, `[n, sender, round, entry]`. "observation" is o, `[n, sender, entry]`, in a
    channel that sends it.
    """
    each = np.arange(traces["message"].shape[2])
    parts = {"message": traces["message"][rows, :, each]}
    if "observation" in traces:
        parts["observation"] = traces["observation"][rows, each]
    return parts


def differ(messages: Arrays, others: Arrays) -> NDArray:
    """`[n, sender]`. To replace a message by its equal tests nothing."""
    unequal = (messages[part] != others[part] for part in messages)
    return np.any([x.reshape(*x.shape[:2], -1).any(-1) for x in unequal], 0)


def replace_messages(steps: Steps, replaced: NDArray, messages: Arrays) -> Steps:
    """`steps` in which, where `replaced` `[time, env, sender]`, `messages` are what arrives.

    For one decision, neither needs the axis of time.
    """
    mask = torch.tensor(replaced).reshape(steps.alive.shape)
    zero, draws = torch.zeros(()), {"gain": (~mask).float()}
    parts = {"message_noise": (messages["message"].swapaxes(-3, -2), mask.unsqueeze(-2))}
    if "observation" in messages:
        parts["observation_noise"] = messages["observation"], mask
    for name, (part, where) in parts.items():
        draws[name] = torch.from_numpy(part).where(where[..., None], steps.draws.get(name, zero))
    return steps._replace(draws=steps.draws | draws)
