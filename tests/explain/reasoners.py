"""Hand-built encoders whose true reasons are known."""

import torch
from torch import nn

from rllib_models import Encoder, Encoding
from rllib_models.networks.heads import DQNHead
from rllib_models.networks.tokens import patch_tokens

OBJECTS = 6


class Seeker(Encoder):
    """Its one feature counts the objects in sight, the nearer the more, and nothing else.

    `claims` is where its attention goes: "truth" to the objects by nearness, "reverse" to walls and
    agents and then to the furthest objects, and "weightless" as "truth" whatever its weights.
    """

    width = 1

    def __init__(self, shape, claims="truth"):
        super().__init__()
        self.tokens, self.claims = patch_tokens(shape, 1), claims
        rows, columns = torch.meshgrid(*[torch.arange(7.0) - 3] * 2, indexing="ij")
        self.worth = 0.6 ** (rows.abs() + 1.1 * columns.abs()).flatten()
        self.scores = nn.Parameter(torch.randn(49, 8))
        self.places = nn.Parameter(3 * torch.randn(49))

    def true_scores(self):
        scores = torch.zeros(49, 8)
        if self.claims == "reverse":
            scores[:, OBJECTS], scores[:, -1] = -self.worth.log(), -6
            scores[:, :OBJECTS] = 6
        else:
            scores[:, OBJECTS] = 6 + self.worth.log()
        return scores

    def forward(self, observations):
        cells = observations.flatten(1, 2)
        scores = (cells * self.scores).sum(-1) + self.places
        if self.claims == "weightless":
            scores = (cells * self.true_scores()).sum(-1)
        attention = nn.functional.pad(scores, (1, 0), value=7.0).softmax(-1)
        return Encoding((cells[..., OBJECTS] @ self.worth)[:, None], attention[:, None])


@torch.no_grad()
def make_seekers(make_team, claims):
    """A team that prefers "up" as strongly as its feature is large."""
    config = {"view": "local", "max_cycles": 30, "num_objects": 80}
    team = make_team(env_config=config, model=f"{__name__}:Seeker", claims=claims)
    for policy in team.network.policies:
        policy.encoder.scores.copy_(policy.encoder.true_scores())
        policy.encoder.places.zero_()
        policy.head = DQNHead(1, 4, (), dueling=False)
        policy.head.advantage.out.weight.copy_(torch.tensor([[1.0], [0], [0], [0]]))
        policy.head.advantage.out.bias.copy_(torch.tensor([0.01, 0, 0, 0]))
    return team
