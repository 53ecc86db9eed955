"""A user's own game and own channel, with a team wired by hand so that all it says is known."""

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

from collectgame import BatchedGame, Entity, Layout, Outcome
from rllib_models import Channel, Encoder, Encoding
from rllib_models.networks.heads import DQNHead

GOAL, WIND_X, WIND_Y, LAMP = range(4)
STEPS = 8


class Errand(BatchedGame):
    """Only the speaker sees the goal. All see a wind of their own, and a lamp that is always lit.

    The side of the listener is paid when it names the goal, and that of the last agent when it
    takes action 1, if it is a `rival`. The goal is "lasting", "changing" or only "glimpsed". It is
    shown from step `shown_from` on, and the listener's lamp is lit from `lit_from` on.
    """

    agents = ("speaker", "listener", "deaf")
    observation_spaces = dict.fromkeys(agents, Box(-1, 1, (4,)))
    action_spaces = dict.fromkeys(agents, Discrete(2))
    state_space = Box(-1, 1, (3,))

    def __init__(
        self,
        num_envs,
        goal="lasting",
        rival=False,
        forced=False,
        steps=STEPS,
        shown_from=0,
        lit_from=0,
    ):
        self.num_envs, self.kind, self.max_cycles, self.forced = num_envs, goal, steps, forced
        self.shown_from, self.lit_from = shown_from, lit_from
        self.sides = {"ours": self.agents[:2], "theirs": self.agents[2:]} if rival else None
        self.goal, self.weather, self.age = np.zeros((3, num_envs))

    def restart(self, which):
        self.goal[which], self.weather[which] = self.rng.choice([-1, 1], (2, which.sum()))
        self.age[which], self.wind = 0, self.rng.uniform(-1, 1, (self.num_envs, 3, 2))

    def observe(self):
        seen = np.ones((self.num_envs, 3, 4), np.float32)
        seen[..., GOAL], seen[..., WIND_X:LAMP] = 0, self.wind
        seen[:, 0, GOAL] = self.goal * ((self.age == 0) | (self.kind != "glimpsed"))
        seen[:, 0, GOAL] *= self.age >= self.shown_from
        seen[:, 1, LAMP] = self.age >= self.lit_from
        return seen

    def state(self):
        return np.stack([self.observe()[:, 0, GOAL], 5 - 2 * self.goal, self.weather], 1)

    def legal(self):
        if self.forced:  # The last agent has no choice.
            return np.tile([[True, True], [True, True], [True, False]], (self.num_envs, 1, 1))
        return None

    def play(self, actions):
        rewards = np.zeros((self.num_envs, 3))
        rewards[:, 1] = 2 * actions[:, 1] - 1 == self.goal
        rewards[:, 2] = actions[:, 2] * bool(self.sides)
        self.age, self.wind = self.age + 1, self.rng.uniform(-1, 1, self.wind.shape)
        if self.kind == "changing":
            self.goal = self.rng.choice([-1.0, 1.0], self.num_envs)
        return Outcome(rewards)

    def layout(self, agent):
        wind = Entity(name="wind", kind="wind", start=WIND_X, stop=LAMP)
        state = Layout(entries=("goal", "address", "weather"))
        return Layout(entities=(wind,), entries=("goal", "east", "north", "lamp"), state=state)


class Plain(Encoder):
    def __init__(self, shape):
        super().__init__()
        self.width = shape[0]

    def forward(self, observations):
        return Encoding(observations)


class Wire(Channel):
    """Sends the entries that it `says`, and reads those that it `heeds`, its own or the others'.

    It hears nothing while its lamp is out.
    """

    width = 1

    def __init__(self, features, observation_size):
        super().__init__()
        self.message_size = self.state_size = features
        self.says, self.heeds = (nn.Parameter(torch.randn(features)) for _ in range(2))
        self.keeps, self.heeds_own = (nn.Parameter(torch.zeros(())) for _ in range(2))

    def forward(self, features, state, exchange):
        state = features + self.keeps * state
        messages = exchange.send(state * self.says)
        heard = torch.einsum("res,esn->ren", exchange.attend(own=False), messages)
        heard = heard + self.heeds_own * messages.transpose(0, 1)
        return (heard * self.heeds).sum(-1, keepdim=True) * features[..., LAMP:], state


@torch.no_grad()
def make_messengers(make_team, says=(GOAL,), heeds=(GOAL,), head="ppo", delay=0, **env_config):
    """The speaker alone talks, and the listener alone listens. The others take action 1."""
    settings = {"encoder": f"{__name__}:Plain", "delay": delay}
    team = make_team(f"{__name__}:Errand", env_config, f"{__name__}:Wire", head, **settings)
    for agent in team.agents:
        policy = team.policy(agent)
        policy.core.says.zero_()[list(says)] = float(agent == "speaker")
        policy.core.heeds.zero_()[list(heeds)] = float(agent == "listener")
        policy.core.keeps.fill_(env_config.get("goal") == "glimpsed")
        if head == "ppo":
            policy.head.actor = last = nn.Linear(1, 2)
        else:
            policy.head = DQNHead(1, 2, (), dueling=False)
            last = policy.head.advantage.out
        # Action values this small give an even softmax, unless it has a temperature.
        scale = 10 if head == "ppo" else 1e-3
        last.weight.copy_(scale * torch.tensor([[-1.0], [1.0]]))
        last.bias.copy_(scale * torch.tensor([0.0, 0.1]))
    team.reset()
    return team
