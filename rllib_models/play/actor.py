"""A team's network playing a batch of games: the one place where actions are chosen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from rllib_models.networks.blueprint import Blueprint
from rllib_models.networks.channel import Steps, Tensors
from rllib_models.networks.team import TeamNetwork, TeamPass


class Decision(NamedTuple):
    actions: NDArray
    """`[env, agent, ...]`, as the game takes them."""
    choices: NDArray
    """The same in the heads' terms: continuous actions are not yet scaled or clipped, and
    under Q-learning the parts of an action are one number."""
    preferences: list[NDArray]
    """For each agent, `[env, action]`: action values, logits, or a Gaussian's means."""
    forward: TeamPass
    """The very pass that chose them."""


class Actor:
    """Holds what changes as a team plays: its memory and its random streams."""

    def __init__(
        self, blueprint: Blueprint, network: TeamNetwork, num_envs: int, seed: Any = None
    ) -> None:
        self.blueprint, self.network, self.num_envs = blueprint, network, num_envs
        self.memory = network.initial_memory(num_envs)
        self.episode_step = np.zeros(num_envs, np.int64)
        # Two streams, so that runs under different channels still explore alike.
        self.explorer, self.channel = np.random.default_rng(seed).spawn(2)

    def steps(
        self,
        observations: NDArray,
        alive: NDArray,
        positions: NDArray | None,
        legal: NDArray | None = None,
    ) -> Steps:
        """The network's inputs for the coming decision. This draws from the channel's stream."""
        if link := self.network.link:
            link.check_positions(positions, alive)
        draws = self.network.draw(self.num_envs, self.channel, positions)
        seen, step, living = (
            torch.from_numpy(x[None]) for x in (observations, self.episode_step.copy(), alive)
        )
        timed = {name: draw[None] for name, draw in draws.items()}
        if legal is None:
            return Steps(seen, step, living, timed)
        outputs = torch.from_numpy(self.blueprint.legal_outputs(legal)[None])
        return Steps(seen, step, living, timed, {"legal": outputs})

    def forward(self, steps: Steps, memory: Tensors | None = None) -> TeamPass:
        """One pass, from the actor's own memory unless given another. It changes nothing."""
        if any(policy.training for policy in self.network.policies):  # A learner shares them.
            self.network.eval()
        with self.network.without_gradients():
            return self.network.forward(steps, self.memory if memory is None else memory)

    def decide(self, steps: Steps, epsilon: float = 0.0, sample: bool = False) -> Decision:
        """Choose every agent's action and remember the step.

        An agent takes its best action, or with `sample` one drawn from its PPO policy. With
        probability `epsilon` it takes a uniformly random one. All are legal.
        """
        forward = self.forward(steps)
        self.memory = forward.next_memory
        self.episode_step += 1
        agents, preferences = self.blueprint.agents, self.preferences(forward)
        pairs = zip(self.network.policies, preferences, strict=True)
        chosen = [policy.head.choose(own, self.draw, epsilon, sample) for policy, own in pairs]
        first = agents[0].actions
        if first.shape is None and not first.parts:
            choices = np.array(chosen).T
            return Decision(choices, choices, preferences, forward)
        actions = _padded([a.actions.to_game(own) for a, own in zip(agents, chosen, strict=True)])
        choices = np.array(chosen).T if chosen[0].ndim == 1 else _padded(chosen)
        return Decision(actions, choices, preferences, forward)

    def preferences(self, forward: TeamPass) -> list[NDArray]:
        pairs = zip(forward.cohorts, forward.outputs, strict=True)
        return [own for cohort, output in pairs for own in cohort.unfold(output.numpy())]

    def draw(self, sampler: Callable, *shape: int) -> NDArray:
        """Random numbers for exploring, `[env, *shape]`, by a method of NumPy's `Generator`."""
        return sampler(self.explorer, size=(self.num_envs, *shape))


def _padded(each: list[NDArray]) -> NDArray:
    """`[env, agent, entry]`, from each agent's `[env, entry]`."""
    dtype = np.float32 if each[0].dtype.kind == "f" else np.int64
    whole = np.zeros((len(each[0]), len(each), max(own.shape[1] for own in each)), dtype)
    for index, own in enumerate(each):
        whole[:, index, : own.shape[1]] = own
    return whole
