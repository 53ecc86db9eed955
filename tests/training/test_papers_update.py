"""The paper's schedule, update by update, against one agent at a time in plain torch.

The parts have their own oracles. This holds them together: patch tables, stacked agents, double Q,
clipping and the fused optimizer. The numbers here are the paper's, and not read from the settings.
"""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import clip_grad_norm_, parameters_to_vector

from rllib_models.experiment import definition, plan
from rllib_models.experiment.examples import examples
from tests.networks.textbook import Textbook, as_textbook

BATCH, QUANTILES, GAMMA = 32, 4, 0.9


class TextbookIQN(nn.Module):
    def __init__(self, policy, patch_size):
        super().__init__()
        self.patch_size = patch_size
        self.encoder = Textbook(policy.shape, patch_size)
        self.embedding = nn.Linear(4, 64)
        self.advantage, self.value = (
            nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, n)) for n in (4, 1)
        )
        self.load_state_dict(self.renamed(policy.state_dict()))

    def renamed(self, tensors):
        """One of our policies' tensors, under this network's names and in its shapes."""
        own = {k.removeprefix("encoder."): x for k, x in tensors.items() if "encoder." in k}
        found = {f"encoder.{k}": x for k, x in as_textbook(own, self.patch_size, 1).items()}
        for kind in ("weight", "bias"):
            found[f"embedding.{kind}"] = tensors[f"head.embedding.0.{kind}"]
            for stream in ("advantage", "value"):
                found[f"{stream}.0.{kind}"] = tensors[f"head.q.{stream}.hidden.0.{kind}"]
                found[f"{stream}.2.{kind}"] = tensors[f"head.q.{stream}.out.{kind}"]
        return found

    def forward(self, observations, tau):
        """Quantiles `[batch, action, n]` at the fractions `[batch, n]`."""
        phi = self.embedding(torch.cos(torch.pi * torch.arange(4) * tau[..., None])).relu()
        x = self.encoder(observations).features[:, None] * phi
        advantages = self.advantage(x)
        return (self.value(x) + advantages - advantages.mean(-1, keepdim=True)).mT


class TextbookAgent:
    """Goes on from where one agent of `learner` stands, with the same random fractions."""

    def __init__(self, learner, index, patch_size):
        self.index, self.rng = index, copy.deepcopy(learner.agent_rngs[index])
        self.online = TextbookIQN(learner.network.policies[index], patch_size)
        self.target = TextbookIQN(learner.target.policies[index], patch_size)
        self.optimizer = torch.optim.RMSprop(self.online.parameters(), lr=1e-3, alpha=0.99)
        state = learner.optimizer.state_dict()[f"agent_{index}"]
        squares = self.online.renamed({name: own["square_avg"] for name, own in state.items()})
        for name, x in self.online.named_parameters():
            self.optimizer.state[x] = {"step": torch.ones(()), "square_avg": squares[name].clone()}

    def fractions(self, within):
        return torch.from_numpy((np.arange(QUANTILES) + within) / QUANTILES).float()

    def update(self, learner, sample):
        """Returns the norm of the gradient, before it was clipped."""
        replay, each, shape = learner.replay, torch.arange(BATCH), (BATCH, QUANTILES)
        o_t, o_tp1 = (
            learner.packer.unpack(replay.observations[rows, self.index], learner.device).float()
            for rows in (sample.rows, sample.next_rows[self.index])
        )
        a_t, r_t, known = (
            torch.from_numpy(x[self.index]) for x in (sample.actions, sample.returns, sample.alive)
        )
        tau, next_tau = (self.fractions(self.rng.random(shape, np.float32)) for _ in range(2))
        with torch.no_grad():
            a_tp1 = self.online(o_tp1, self.fractions(np.full(shape, 0.5))).mean(-1).argmax(-1)
            goal = r_t[:, None] + GAMMA * self.target(o_tp1, next_tau)[each, a_tp1]
        delta = goal[:, None, :] - self.online(o_t, tau)[each, a_t.long()][:, :, None]
        huber = torch.where(delta.abs() <= 1, delta**2 / 2, delta.abs() - 0.5)
        losses = ((tau[..., None] - (delta < 0).float()).abs() * huber).mean(2).sum(1)
        self.optimizer.zero_grad()
        losses[known].mean().backward()
        norm = clip_grad_norm_(self.online.parameters(), 0.1)
        self.optimizer.step()
        return norm


@pytest.mark.parametrize(("view", "patch_size"), [("local", 1), ("relative", 5)])
def test_updates_of_eda3_iqn_are_the_textbooks(trainer, view, patch_size):
    experiments = definition.read_experiments(examples()["collect-paper-schedule"])
    (experiment,) = (each for each in experiments if each.name == "collect-paper-eda3-iqn")
    params = next(p for p in plan.planned_trials(experiment) if p["env_config"]["view"] == view)
    # By then the target network has been copied, and has fallen behind again.
    learner = trainer(**params).train(1100).learner
    agents = [TextbookAgent(learner, index, patch_size) for index in range(4)]
    starts = [parameters_to_vector(agent.online.parameters()) for agent in agents]

    norms = []
    for _ in range(3):
        sample = learner.sample()
        learner.update(sample, 1100)
        norms += [agent.update(learner, sample) for agent in agents]

    assert max(norms) > 0.1
    for agent, policy, start in zip(agents, learner.network.policies, starts, strict=True):
        expected = parameters_to_vector(agent.online.parameters())
        ours = parameters_to_vector(TextbookIQN(policy, patch_size).parameters())
        assert (ours - expected).norm() < 1e-3 * (expected - start).norm()
