"""Replaying sequences, for Q-learning with memory and messages.

As in R2D2 (Kapturowski et al., 2019), each replayed sequence starts from what the team remembered
when it was played. The whole team is run over it, messages included, and the loss then sees
ordinary steps whose features have already been computed.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rllib_models.learning.packing import Packer
from rllib_models.learning.replay import NO_LINK, Replay, Sample
from rllib_models.networks.channel import Steps, Tensors
from rllib_models.networks.policy import Cohort, Encoded
from rllib_models.networks.team import TeamNetwork, remembered
from rllib_models.play.loop import Play


def context_of(play: Play) -> NDArray:
    """`[env, entry]`: what, beside the observations, a sequence that starts now will need."""
    actor, count = play.actor, play.game.num_envs
    if not actor.memory:
        return np.zeros((count, 0), np.float32)
    parts: list[Any] = [actor.episode_step, *(x.numpy() for x in remembered(actor.memory).values())]
    if _has_range(actor.network):
        parts.append(play.game.positions())
    return np.concatenate([x.reshape(count, -1) for x in parts], 1, dtype=np.float32)


def episode_steps(contexts: NDArray) -> NDArray:
    """`[...]`, from contexts `[..., entry]`: how many decisions of the episode came before."""
    return contexts[..., 0].astype(np.int64)


def sample_sequences(
    replay: Replay,
    size: int,
    length: int,
    n_step: int,
    gamma: float,
    rng: np.random.Generator,
    groups: NDArray,
) -> Sample:
    """About `size` steps, in sequences of `length` that stay within their episodes.

    A sequence is laid at random around a random step. An episode's first and last steps then come
    up over half as often as the rest, where random starts would leave the first a small share.
    Returns that would run past a sequence's end stop there.
    """
    count = max(1, round(size / length))
    starts, offsets = replay.random_rows(count, rng), rng.integers(length, size=count)
    for back in range(1, length):
        starts = np.where(offsets >= back, replay.before(starts), starts)
    rows = replay.onwards(starts, length).ravel()
    time = np.arange(length).repeat(count)
    sample = replay.follow(rows, n_step, gamma, groups, reach=length - time)
    # One who waits for its turn may bootstrap from further on.
    return sample._replace(sequences=replay.onwards(starts, 1 + int((time + sample.hops).max())))


class Unrolled:
    """The online and the target network's features at every step of a sample's sequences."""

    def __init__(
        self,
        online: TeamNetwork,
        target: TeamNetwork,
        inputs: tuple[Steps, Tensors],
    ) -> None:
        self.forward = online.encode(*inputs)
        with target.without_gradients(ours=False):
            held = target.encode(*inputs)
        self.cohorts = self.forward.cohorts, held.cohorts
        # Each cohort's loss goes back as far as these. `backward` then takes them all through time.
        self._cut = [x.detach().requires_grad_() for x in self.forward.features]
        pairs = zip(self.forward.cohorts + held.cohorts, [*self._cut, *held.features], strict=True)
        self._features = dict(pairs)

    def after(self, hops: Tensor) -> Encoded:
        """For one cohort, the steps that come `hops`, `[agent, batch]`, after those sampled."""
        (agents, batch), length = hops.shape, self.forward.steps.episode_step.numel()
        firsts = length * torch.arange(agents, device=hops.device)[:, None]
        steps = torch.arange(batch, device=hops.device) + hops * self.forward.steps.alive.shape[1]

        def features(cohort: Cohort) -> Tensor:
            chosen = self._features[cohort].flatten(0, 1).index_select(0, (firsts + steps).ravel())
            return chosen.view(len(cohort.policies), -1, chosen.shape[-1])

        return Encoded(features)

    def backward(self) -> None:
        pairs = zip(self.forward.features, self._cut, strict=True)
        reached = {x: cut.grad for x, cut in pairs if x.requires_grad and cut.grad is not None}
        if reached:
            torch.autograd.backward(list(reached), list(reached.values()))


def replayed_inputs(
    replay: Replay, rows: NDArray, packer: Packer, network: TeamNetwork, rng: np.random.Generator
) -> tuple[Steps, Tensors]:
    """What `network` needs to run over `rows`, `[time, sequence]`.

    The channel's noise and losses are drawn anew, which off-policy learning allows.
    """
    device, count = next(network.parameters()).device, rows.shape[1]

    def tensor(array: Any) -> Tensor:
        return torch.as_tensor(array).to(device)

    memory, at = network.initial_memory(count), 1
    first = replay.contexts[rows[0]]
    for name, blank in remembered(memory).items():
        part = first[:, at : (at := at + blank[0].numel())]
        memory[name] = torch.from_numpy(part).reshape(blank.shape).to(device, blank.dtype)
    if "observations" in memory:  # Those on their way are in the replay already.
        earlier = [rows[0]]
        for _ in range(memory["observations"].shape[1]):
            earlier.insert(0, replay.before(earlier[0]))
        sent = packer.unpack(replay.observations[np.array(earlier[:-1])], device)
        memory["observations"] = network.as_sent(sent).transpose(0, 1)
        # What has left the replay is lost on its way.
        memory["alive"] &= tensor(np.diff(earlier, axis=0).T != 0).unsqueeze(-1)

    # Nobody acts on an episode's last observation, but those who were cut short would have talked.
    alive, previous = replay.alive[rows], replay.before(rows)
    ended = (replay.links[rows] == NO_LINK) & ~alive.any(-1)
    alive[ended] = (replay.alive[previous] & ~replay.terminated[previous])[ended]
    positions = None
    if _has_range(network):
        positions = replay.contexts[rows, at:].reshape(rows.size, alive.shape[-1], -1)
    draws = network.draw(rows.size, rng, positions)
    steps = Steps(
        packer.unpack(replay.observations[rows], device),  # type: ignore[arg-type]
        tensor(episode_steps(replay.contexts[rows])),
        tensor(alive),
        {name: tensor(draw.unflatten(0, rows.shape)) for name, draw in draws.items()},
    )
    return steps, memory


def _has_range(network: TeamNetwork) -> bool:
    return network.link is not None and network.link.conditions.range is not None
