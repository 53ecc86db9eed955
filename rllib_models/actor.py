"""A team's network playing a batch of games: the one place where actions are chosen."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rllib_models.networks.blueprint import Blueprint
from rllib_models.networks.heads import PPOHead
from rllib_models.networks.team import Steps, TeamNetwork, TeamPass, Tensors


class Thought(NamedTuple):
    """One forward pass, with all that is needed to repeat it."""

    steps: Steps
    """The inputs, with a time axis of 1."""
    memory: Tensors
    """What the team remembered beforehand."""
    result: TeamPass
    preferences: list[Tensor]
    """For each agent, `[env, action]`: action values, logits, or a Gaussian's means."""


class Decision(NamedTuple):
    actions: NDArray
    """`[env, agent, ...]`, as the game takes them."""
    choices: NDArray
    """The same in the heads' terms: continuous actions are not yet scaled or clipped."""
    thought: Thought
    """The very pass that chose them."""


class Actor:
    """Holds what changes as a team plays: its memory and its random streams."""

    def __init__(
        self, blueprint: Blueprint, network: TeamNetwork, num_envs: int, seed: Any = None
    ) -> None:
        self.blueprint, self.network, self.num_envs = blueprint, network, num_envs
        self.memory = network.initial_memory(num_envs)
        self.age = np.zeros(num_envs, np.int64)
        # Two streams, so that runs under different channels still explore alike.
        self.explorer, self.channel = np.random.default_rng(seed).spawn(2)

    def restart(self, which: NDArray[np.bool_]) -> None:
        """New episodes begin in the environments marked in `which`."""
        self.age[which] = 0

    def steps(self, observations: NDArray, alive: NDArray, positions: NDArray | None) -> Steps:
        """The network's inputs for the coming decision. This draws from the channel's stream."""
        draws = self.network.draw(self.num_envs, self.channel, positions)
        return Steps(
            torch.from_numpy(observations)[None],
            torch.tensor(self.age)[None],
            torch.from_numpy(alive)[None],
            {name: draw[None] for name, draw in draws.items()},
        )

    @torch.no_grad()
    def think(self, steps: Steps, memory: Tensors | None = None) -> Thought:
        """One pass, from the actor's own memory unless given another. It changes nothing."""
        memory = self.memory if memory is None else memory
        if any(policy.training for policy in self.network.policies):  # a learner here shares them
            self.network.eval()
        result = self.network(steps, memory)
        pairs = zip(self.network.policies, result.features, strict=True)
        return Thought(steps, memory, result, [policy.head(x[0]) for policy, x in pairs])

    def decide(self, steps: Steps, epsilon: float = 0.0, sample: bool = False) -> Decision:
        """Choose every agent's action and remember the step.

        An agent takes its best action, or with `sample` one drawn from its PPO policy. With
        probability `epsilon` it takes a uniformly random one.
        """
        thought = self.think(steps)
        self.memory = thought.result.memory
        self.age += 1
        agents = self.blueprint.agents
        shape: tuple[int, ...] = (self.num_envs, len(agents))
        if agents[0].actions.shape is None:
            choices = np.zeros(shape, np.int64)
            for index, preferences in enumerate(thought.preferences):
                choices[:, index] = self._discrete(preferences.numpy(), epsilon, sample)
            return Decision(choices, choices, thought)

        shape = (*shape, max(agent.actions.size for agent in agents))
        choices, actions = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
        for index, (agent, policy) in enumerate(zip(agents, self.network.policies, strict=True)):
            assert isinstance(policy.head, PPOHead)
            own = self._continuous(policy.head, thought.preferences[index].numpy(), epsilon, sample)
            choices[:, index, : agent.actions.size] = own
            actions[:, index, : agent.actions.size] = agent.actions.to_game(own)
        return Decision(actions, choices, thought)

    def get_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("memory", "age", "explorer", "channel")}

    def set_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def draw(self, sampler: Callable, *shape: int) -> NDArray:
        """Random numbers for exploring, `[env, *shape]`."""
        return sampler(size=(self.num_envs, *shape))

    def _discrete(self, preferences: NDArray, epsilon: float, sample: bool) -> NDArray:
        count = preferences.shape[-1]
        if sample:  # the largest of logit + Gumbel noise is a draw from the softmax
            preferences = preferences + self.draw(self.explorer.gumbel, count)
        best = preferences.argmax(-1)
        if not epsilon:
            return best
        random = self.draw(partial(self.explorer.integers, count))
        return np.where(self.draw(self.explorer.random) < epsilon, random, best)

    def _continuous(self, head: PPOHead, means: NDArray, epsilon: float, sample: bool) -> NDArray:
        assert head.log_std is not None
        size = means.shape[-1]
        if sample:
            noise = self.draw(self.explorer.standard_normal, size)
            means = means + head.log_std.detach().exp().numpy() * noise
        if not epsilon:
            return means
        random = self.draw(partial(self.explorer.uniform, -1, 1), size)
        return np.where(self.draw(self.explorer.random, 1) < epsilon, random, means)
