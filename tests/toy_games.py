"""Small games whose best play is known, as any user would write them."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv


class Toy(ParallelEnv):
    possible_agents = ("left", "right")

    def __init__(self, length=4):
        self.length = length

    def observation_space(self, agent):
        return Box(-1, 1, (2,), np.float32)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.rng, self.t = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        self.deal()
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        rewards = {agent: float(self.reward(agent, action)) for agent, action in actions.items()}
        self.t += 1
        self.deal()
        observations = self.observe()
        cut = dict.fromkeys(actions, self.t >= self.length)
        self.agents = [agent for agent in self.agents if not cut[agent]]
        return observations, rewards, dict.fromkeys(actions, False), cut, {a: {} for a in actions}

    def deal(self):
        self.bits = {agent: int(self.rng.integers(2)) for agent in self.possible_agents}

    def observe(self):
        return {agent: np.eye(2, dtype=np.float32)[self.bits[agent]] for agent in self.agents}


class Mirror(Toy):
    """Left is paid for naming its bit, and right for naming the other. Best: 8. Chance: 4."""

    def reward(self, agent, action):
        return action == self.bits[agent] ^ (agent == "right")


class Aim(Toy):
    """The same with a number between 10 and 20: 12 for bit 0, and 18 for bit 1. Best: 8."""

    def action_space(self, agent):
        return Box(10, 20, (1,), np.float32)

    def reward(self, agent, action):
        return 1 - abs(action[0] - (12 + 6 * self.bits[agent])) / 3


class Secret(Toy):
    """After the first step, each is paid for naming the other's bit. Best: 6. Chance: 3."""

    def deal(self):
        if self.t == 0:
            super().deal()

    def reward(self, agent, action):
        return self.t > 0 and action == self.bits["left" if agent == "right" else "right"]


class Recall(Secret):
    """Each sees its own bit once, and is paid for naming it later. Best: 6. Chance: 3."""

    def observe(self):
        return {agent: seen * (self.t == 0) for agent, seen in super().observe().items()}

    def reward(self, agent, action):
        return self.t > 0 and action == self.bits[agent]


class Endless(Toy):
    """Pays 1 a step. Left's episode is only cut short, and right's truly ends with it."""

    def reward(self, agent, action):
        return 1

    def step(self, actions):
        observations, rewards, terminated, truncated, infos = super().step(actions)
        terminated["right"], truncated["right"] = truncated["right"], False
        return observations, rewards, terminated, truncated, infos


class Dropout(Mirror):
    """Right sees a longer vector, has a third action, and leaves after two steps. Best: 6."""

    def observation_space(self, agent):
        return Box(-1, 1, (2 + (agent == "right"),), np.float32)

    def action_space(self, agent):
        return Discrete(2 + (agent == "right"))

    def observe(self):
        seen = super().observe()
        return {a: np.resize(seen[a], self.observation_space(a).shape) for a in seen}

    def step(self, actions):
        observations, rewards, terminated, truncated, infos = super().step(actions)
        if self.t == 2:
            terminated["right"] = True
            self.agents.remove("right")
        return observations, rewards, terminated, truncated, infos


class Poisoned(Mirror):
    def reward(self, agent, action):
        return np.nan if agent == "right" else 0


class Blind(Mirror):
    """Right's view turns NaN for one step."""

    def observe(self):
        return {
            a: x * (np.nan if (a, self.t) == ("right", 2) else 1)
            for a, x in super().observe().items()
        }


class Locked(Mirror):
    """It needs a key, and quotes a wrong one in its error."""

    def __init__(self, api_key):
        if not api_key.endswith("-valid"):
            raise PermissionError(f"The server refused the key {api_key}.")
        super().__init__()
