"""A runner's games in progress, and the two ways of recording them for a learner."""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch
import tree
from numpy.typing import NDArray
from torch import Tensor

from collectgame.batched import BatchedGame, Outcome
from collectgame.episodes import EpisodeTally
from rllib_models.actor import Actor, Decision, Thought
from rllib_models.networks.heads import PPOHead
from rllib_models.networks.team import Steps, Tensors
from rllib_models.training.packing import Packer, count_nonzero
from rllib_models.training.replay import Transitions


class Fragment(NamedTuple):
    """What a runner brings back."""

    experience: Any
    """`Transitions` or a `Rollout`; None from evaluation."""
    steps: int
    decisions: NDArray
    """`[agent]`: how often each acted."""
    episodes: list[dict[str, NDArray]]
    """The figures of those that finished, as `EpisodeTally` gives them."""
    counts: NDArray | int = 0
    """`[agent, entry]`: how often each entry of the observations was not 0."""

    def env_steps(self) -> int:
        return self.steps

    def agent_steps(self) -> int:
        return int(self.decisions.sum())


class Play:
    """Games that run on from one fragment to the next."""

    def __init__(self, game: BatchedGame, actor: Actor, seed: int) -> None:
        self.game, self.actor, self.source = game, actor, seed
        self.packer = Packer(game)
        self.observations = game.reset(seed)
        self.tally = EpisodeTally(game)
        self.played = 0
        self._begin_fragment()

    def inputs(self) -> Steps:
        return self.actor.steps(self.observations, self.game.alive(), self.game.positions())

    def advance(self, epsilon: float, sample: bool) -> tuple[Decision, Outcome]:
        """One decision everywhere. Finished games stay as they ended, until `restart`."""
        alive = self.game.alive()
        self._decisions += alive.sum(0)
        count_nonzero(self._counts, self.observations.reshape(*alive.shape, -1), alive)
        decision = self.actor.decide(self.inputs(), epsilon, sample)
        outcome = self.game.advance(decision.actions)
        self.observations = self.game.observe()
        self.played += 1
        if figures := self.tally.add(self.game, outcome):
            self._episodes.append(figures)
        return decision, outcome

    def restart(self, finished: NDArray) -> None:
        if finished.any():
            self.game.restart(finished)
            self.actor.restart(finished)
            self.observations = self.game.observe()

    def fragment(self, experience: Any, length: int) -> Fragment:
        steps = length * self.game.num_envs
        fragment = Fragment(experience, steps, self._decisions, self._episodes, self._counts)
        self._begin_fragment()
        return fragment

    def get_state(self) -> dict[str, Any] | None:
        """None for a game that cannot be restored: its episodes start afresh."""
        if (snapshot := self.game.snapshot()) is None:
            return None
        own = {"source": self.source, "played": self.played, "tally": self.tally}
        return copy.deepcopy({"game": snapshot, "actor": self.actor.get_state(), "own": own})

    def set_state(self, state: dict[str, Any]) -> None:
        state = copy.deepcopy(state)
        self.game.restore(state["game"])
        self.actor.set_state(state["actor"])
        vars(self).update(state["own"], observations=self.game.observe())

    def _begin_fragment(self) -> None:
        agents = len(self.game.agents)
        self._decisions = np.zeros(agents, np.int64)
        self._counts = np.zeros((agents, self.observations[0, 0].size), np.int32)
        self._episodes: list[dict[str, NDArray]] = []


def record_transitions(play: Play, length: int, epsilon: float) -> Transitions:
    """`length` ε-greedy steps of every game, for replay."""
    start, observations, finals, columns = play.played, [], [], []
    for _ in range(length):
        observations.append(play.packer.pack(play.observations))
        alive = play.game.alive()
        decision, outcome = play.advance(epsilon, sample=False)
        finals.append(play.packer.pack(play.observations[outcome.finished]))
        play.restart(outcome.finished)
        columns.append(
            (decision.choices, outcome.rewards, alive, outcome.terminated, outcome.finished)
        )
    observations.append(play.packer.pack(play.observations))
    stacked = map(np.stack, zip(*columns, strict=True))
    return Transitions(play.source, start, np.stack(observations), np.concatenate(finals), *stacked)


class Rollout(NamedTuple):
    """On-policy steps. Unless noted, each tensor is `[time, env, agent]`."""

    steps: Steps
    memory: Tensors
    """`[env, ...]`, before the first step."""
    states: Tensor
    """`[time, env, entry]`: the global state, with no entries if no critic reads it."""
    choices: Tensor
    log_probs: Tensor
    values: Tensor
    next_values: Tensor
    """Of what each step led to, before any restart."""
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor


@torch.no_grad()
def record_rollout(play: Play, length: int, sample: bool) -> Rollout:
    """`length` steps of every game under the current policies, for PPO."""
    actor, memory = play.actor, play.actor.memory
    heads = [policy.head for policy in actor.network.policies if isinstance(policy.head, PPOHead)]

    def state() -> Tensor:
        if not heads[0].reads_state:
            return torch.zeros(actor.num_envs, 0)
        return torch.from_numpy(play.game.state()).float().flatten(1)

    def look_ahead() -> Tensor:
        return _values(heads, actor.think(play.inputs()).result.features, state()[None])[0]

    thoughts: list[Thought] = []
    states, columns, cut_values = [], [], {}
    for t in range(length):
        states.append(state())
        decision, outcome = play.advance(0.0, sample)
        if outcome.truncated.any():
            cut_values[t] = look_ahead()
        play.restart(outcome.finished)
        thoughts.append(decision.thought)
        columns.append((decision.choices, outcome.rewards, outcome.terminated, outcome.truncated))

    choices, rewards, terminated, truncated = (
        torch.from_numpy(np.stack(column)) for column in zip(*columns, strict=True)
    )
    features = [torch.cat(own) for own in zip(*(t.result.features for t in thoughts), strict=True)]
    values = _values(heads, features, torch.stack(states))
    next_values = torch.cat([values[1:], look_ahead()[None]])
    for t, value in cut_values.items():
        next_values[t] = value.where(truncated[t], next_values[t])
    preferences = [torch.stack(own) for own in zip(*(t.preferences for t in thoughts), strict=True)]
    log_probs = [
        head.log_prob(own, choices[:, :, agent])
        for agent, (head, own) in enumerate(zip(heads, preferences, strict=True))
    ]
    return Rollout(
        steps=concatenate([thought.steps for thought in thoughts], 0),
        memory=memory,
        states=torch.stack(states),
        choices=choices,
        log_probs=torch.stack(log_probs, -1),
        values=values,
        next_values=next_values,
        rewards=rewards,
        terminated=terminated,
        truncated=truncated,
    )


def concatenate(parts: list[Any], axis: int) -> Any:
    """Join like structures of tensors, leaf by leaf."""
    return tree.map_structure(lambda *leaves: torch.cat(leaves, axis), *parts)


def _values(heads: list[PPOHead], features: list[Tensor], states: Tensor) -> Tensor:
    return torch.stack([h.value(x, states) for h, x in zip(heads, features, strict=True)], -1)
