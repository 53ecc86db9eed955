"""Some episodes, or their first decisions, kept in order for a team to go through again."""

from contextlib import closing, suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from collectgame.batched import BatchedGame
from collectgame.layout import Layout
from rllib_models.explain.costs import ENTRIES_AT_ONCE, batch_size
from rllib_models.explain.decisions import Arrays, Decisions, each_array
from rllib_models.explain.messages import arrivals, senders
from rllib_models.explain.variables import Variable, variables
from rllib_models.networks.channel import Steps
from rllib_models.networks.team import TeamNetwork
from rllib_models.play.evaluation import batches
from rllib_models.play.team import Team


class Openings(NamedTuple):
    """Every array starts with `[time, episode]`."""

    steps: Steps
    acting: NDArray
    """`[time, episode, agent]`. Nobody is after the episode's end."""
    sent: NDArray
    """`[time, episode, sender]`, as `senders` gives it."""
    arrived: NDArray
    """`[time, episode, receiver, sender]`, as `arrivals` gives it."""
    state: list[tuple[Variable, NDArray]]
    """The variables of the game's state, if it has one, each with its values."""
    cut: int | None
    """The decisions after which the record ends, if some episode went on."""

    def first(self, episodes: int) -> "Openings":
        """Those episodes, up to the end of the longest."""
        last = np.nonzero(self.acting[:, :episodes])[0].max()
        kept = slice(last + 1), slice(episodes)
        steps, *marks = each_array(lambda x: x[kept], self[:4])
        state = [(variable, x[kept]) for variable, x in self.state]
        return Openings(Steps(*steps), marks[0], marks[1], marks[2], state, self.cut)


class Rerun(NamedTuple):
    messages: NDArray
    """`[time, episode, sender, round, entry]`: the hidden messages, as they arrive."""
    preferences: list[Tensor]
    """For each agent, `[time, episode, action]`."""
    parts: Arrays
    """What arrived from the one sender that was asked for, as `replace_messages` takes it."""


def record(
    team: Team, episodes: int, decisions: int, seed: int, epsilon: float, explore: bool
) -> Openings:
    """Play up to `decisions` of as many of `episodes` as make one batch."""
    steps, marks, values = [], [], []
    played: Any = batches(team, episodes, seed, epsilon, explore)
    with closing(played):
        batch = next(played)
        named = _state_variables(batch.game)
        turns = iter(batch)
        for decision, playing in islice(turns, decisions):
            steps.append(decision.forward.steps)
            now, going = Decisions.of(decision), playing[:, None]
            sent, arrived = senders(team, now) & going, arrivals(team, now) & going[..., None]
            marks.append([now.alive & going, sent, arrived])
            state = batch.game.state().reshape(len(playing), -1) if named else np.empty(0)
            values.append([variable.values(state) for variable in named])
        cut = None if next(turns, None) is None else decisions
    whole = Steps(*each_array(lambda *x: torch.cat(x), *steps))
    (acting, sent, arrived), by_variable = (
        each_array(lambda *x: np.stack(x), *each) for each in (marks, values)
    )
    return Openings(whole, acting, sent, arrived, list(zip(named, by_variable, strict=True)), cut)


@torch.no_grad()
def rerun(network: TeamNetwork, steps: Steps, sender: int | None = None) -> Rerun:
    """What `network` sends and prefers on these observations, whatever it would have done."""
    length, episodes = steps.episode_step.shape
    most = ENTRIES_AT_ONCE // steps.observations[0, 0].numel()
    size = max(1, batch_size(network.policies[0], min(most, 1024)) // episodes)
    memory, parts = network.initial_memory(episodes), []
    for first in range(0, length, size):
        some = Steps(*each_array(lambda x, first=first: x[first : first + size], steps))
        result = network(some, memory)
        memory, sent = result.next_memory, result.exchange.trace("message").transpose(2, 3)
        preferences = [own.unflatten(0, (-1, episodes)) for own in result.preferences]
        own = {} if sender is None else {"message": sent[:, :, [sender]]}
        if own and network.link and network.link.observation_size:
            own["observation"] = result.exchange.trace("observation")[:, :, [sender]]
        parts.append([sent, preferences, own])
    messages, preferences, own = each_array(lambda *x: torch.cat(x), *parts)
    return Rerun(messages.numpy(), preferences, each_array(Tensor.numpy, own))


def _state_variables(game: BatchedGame) -> list[Variable]:
    if game.state_space is not None:
        # PettingZoo's wrappers pass on a space without a state.
        with suppress(NotImplementedError):
            shape = game.state().shape[1:]
            return variables(shape, game.layout(game.agents[0]).state or Layout())
    return []
