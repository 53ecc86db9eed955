"""A user's own algorithm trains as it would in plain torch."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import rllib_models
from tests import variants
from tests.training.test_learning import Q
from tests.training.test_variants import EARLY


def test_adamw_decays_at_every_step(trainer):
    team = trainer(variants.Decaying, "collect_v0", **EARLY)
    before = team.weights()
    assert team.train(64).learner.updates == 8
    assert_close(team.weights(), before * (1 - 3e-3 * 10) ** 8)


def test_an_optimizer_that_reads_shapes_gets_the_real_tensors(trainer):
    class Factored(rllib_models.DQNLearner):
        def make_optimizer(self, parameters):
            return torch.optim.Adafactor(parameters)

    team = trainer(Factored, "Mirror", **Q).train(128)
    state = team.learner.optimizer.state_dict()["left"]["encoder.layers.0.weight"]
    assert state["row_var"].shape == (16, 1)


def test_the_docs_munchausen_learns_and_widens_the_gap_between_actions(trainer):
    ours, theirs = (
        trainer(run, "Mirror", **Q).train(2000) for run in ("TeamDQN", variants.Munchausen)
    )
    gaps = [t.learner.policies["left"](torch.eye(2)).std(-1).mean() for t in (ours, theirs)]
    assert theirs.score() == 8 and gaps[1] > 1.5 * gaps[0]


def twins(trainer, first, second=rllib_models.DQNLearner):
    """How far apart two learners end, as a share of how far the second has moved."""
    teams = [trainer(cls, "Mirror", **Q) for cls in (first, second)]
    start = teams[1].weights()
    ours, theirs = (team.train(400).weights() for team in teams)
    return (ours - theirs).norm() / (theirs - start).norm()


def test_a_learner_may_bring_its_own_optimizer(trainer):
    class Own(rllib_models.DQNLearner):
        def __init__(self, *given):
            super().__init__(*given)
            self.adam = torch.optim.Adam(self.network.parameters(), self.settings.lr[0][1])

        def update(self, sample, steps):
            (online,), (target,) = (n.cohorts(32) for n in (self.network, self.target))
            losses, _ = self.loss(online, target, self.batch(sample, online))
            self.adam.zero_grad()
            losses.mean(1).sum().backward()
            self.adam.step()

    assert twins(trainer, Own) < 1e-3


def test_assigning_to_data_counts_in_either_network(trainer):
    class Assigning(rllib_models.DQNLearner):
        def update_target(self):
            for old, new in zip(self.target.parameters(), self.network.parameters(), strict=True):
                old.data = new.data.clone()

        def apply_gradients(self, losses, steps):
            super().apply_gradients(losses, steps)
            for weights in self.network.parameters():
                weights.data = weights.data.clamp(-100, 100)

    assert twins(trainer, Assigning) < 1e-3


def test_a_parameter_that_the_optimizer_adds_is_zeroed_and_resumed(trainer):
    class Extra(rllib_models.DQNLearner):
        def make_optimizer(self, parameters):
            self.alpha = nn.Parameter(torch.zeros(()))
            return torch.optim.Adam([*parameters, self.alpha])

        def loss(self, online, target, batch):
            losses, values = super().loss(online, target, batch)
            return losses + self.alpha, values

    learner, fresh = trainer(Extra, "Mirror", **Q).train(200).learner, trainer(Extra, "Mirror", **Q)
    fresh.learner.set_state(learner.get_state())
    assert learner.alpha.grad == pytest.approx(2) and fresh.learner.alpha == learner.alpha < 0
    assert fresh.learner.optimizer.state_dict()[""]["0"]["step"] > 1


@pytest.mark.parametrize("how", ["frozen", "hooked", "thawed"])
def test_a_layer_learns_just_when_plain_torch_would_let_it(trainer, monkeypatch, how):
    build = rllib_models.MLP.__init__

    def frozen_at_first(self, *given, **settings):
        build(self, *given, **settings)
        self.requires_grad_(False)

    if how == "thawed":
        monkeypatch.setattr(rllib_models.MLP, "__init__", frozen_at_first)
    team = trainer("TeamDQN", "Mirror", **Q).train(0 if how == "hooked" else 128)
    left, right = (own.encoder.layers[0].weight for own in team.learner.network.policies)
    if how == "hooked":
        left.register_hook(torch.zeros_like)
    else:
        left.requires_grad_(how == "thawed")
    before = left.clone(), right.clone()
    team.train(256)
    assert torch.equal(left, before[0]) != torch.equal(right, before[1]) == (how == "thawed")
