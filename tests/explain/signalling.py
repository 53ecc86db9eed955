"""A game that only a message can win, and a team wired by hand to win it."""

import math

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv
from torch import nn

STEPS = 6


class Signalling(ParallelEnv):
    """The first agent sees a sign. The second sees nothing, and is paid for naming the sign."""

    metadata = {}

    def __init__(self, names=("speaker", "listener", "idler"), continuous=False, fixed=()):
        self.possible_agents, self.continuous, self.fixed = list(names), continuous, fixed

    def observation_space(self, agent):
        return Box(-1, 1, (2,))

    def action_space(self, agent):
        return Box(-1, 1, (2,)) if self.continuous else Discrete(1 if agent in self.fixed else 2)

    def reset(self, seed=None, options=None):
        self.agents, self.age = list(self.possible_agents), 0
        self.sign, self.chatter = np.random.default_rng(seed).choice([-1, 1], 2)
        return self._observe(), {}

    def step(self, actions):
        said = actions[self.agents[1]]
        named = 1 if (said[1] > 0 if self.continuous else said) else -1
        rewards = {self.agents[1]: float(self.age > 0 and named == self.sign)}
        self.age += 1
        observations, over = self._observe(), dict.fromkeys(self.agents, self.age == STEPS)
        if self.age == STEPS:
            self.agents = []
        return observations, rewards, over, {}, {}

    def _observe(self):
        seen = [(self.sign, 0), (0, 0), (0, self.chatter)]
        return {agent: np.float32(own) for agent, own in zip(self.agents, seen, strict=False)}


GAME = f"{__name__}:Signalling"


@torch.no_grad()
def make_signallers(make_team, deaf=False, heeds=0, **env_config):
    """Everyone attends evenly, and acts on entry `heeds` of the observations that it is sent."""
    team = make_team(GAME, env_config, "tarmac", "ppo", message="obs")
    for policy in team.network.policies:
        for parameter in policy.core.parameters():
            parameter.zero_()
        size, key_size = policy.core.state_size, policy.core.settings.key_size
        policy.core.project.weight[key_size, heeds] = 1
        policy.core.hear.weight[2 * size, 0] = 0 if deaf else 30
        policy.core.see.bias[size : 2 * size] = -30  # the GRU keeps nothing
        if policy.head.actor.out.out_features == 1:
            continue
        policy.head.actor = actor = nn.Linear(policy.core.width, 2, bias=False)
        actor.weight.zero_()
        actor.weight[:, -size] = torch.tensor([-10.0, 10.0])
    return team


@torch.no_grad()
def make_bilinguals(make_team, read, **env_config):
    """The sign travels in both parts. "hidden", "observation" or "both" are `read`."""
    team = make_signallers(make_team, **env_config)
    for policy in team.network.policies:
        core, size = policy.core, policy.core.state_size
        core.gate.bias.fill_(0.5)
        # The sign gets into h by way of the second unit of the state.
        policy.encoder.register_forward_hook(
            lambda _, seen, out: out._replace(
                features=seen[0].repeat(1, out.features.shape[-1] // 2)
            )
        )
        core.see.weight[2 * size + 1, 0] = 5
        core.message.weight[core.settings.key_size + (read == "observation"), 1] = 1
        core.project.weight *= {"hidden": 0, "observation": 1, "both": math.tanh(1)}[read]
    team.network.restack()
    return team
