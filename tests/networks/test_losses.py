"""Each rule against values worked by hand."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from rllib_models.learning.dqn import Batch, DQNLearner
from rllib_models.networks import losses
from rllib_models.networks.heads import ActorCritic, Critic, DQNHead, GaussianActorCritic
from rllib_models.networks.policy import Cohort, Policy
from rllib_models.networks.relay import Flatten


def test_td_loss():
    q, target = tensor([1.0, 1.0]), tensor([1.5, -2.0])
    assert_close(losses.td_loss(q, target, huber=True), tensor([0.5**2 / 2, 3 - 0.5]))
    assert_close(losses.td_loss(q, target, huber=False), tensor([0.25, 9.0]))


@pytest.mark.parametrize(
    ("kappa", "expected"),
    [
        # Errors of quantile 0 (τ = 0.25): 0.5 and 3. Of quantile 1 (τ = 0.75): −1.5 and 1.
        (1.0, (0.25 * 0.125 + 0.25 * 2.5) / 2 + (0.25 * 1.0 + 0.75 * 0.5) / 2),
        (2.0, ((0.25 * 0.125 + 0.25 * 4.0) / 2 + (0.25 * 1.125 + 0.75 * 0.5) / 2) / 2),
    ],
)
def test_quantile_huber_loss(kappa, expected):
    z, tau, target = tensor([[0.0, 2.0]]), tensor([[0.25, 0.75]]), tensor([[0.5, 3.0]])
    assert_close(losses.quantile_huber_loss(z, tau, target, kappa), tensor([expected]))


def table(values):
    """A policy whose action values in state i are row i."""
    head = DQNHead(2, 2, (), dueling=False)
    head.advantage.out.load_state_dict({"weight": tensor(values).T, "bias": torch.zeros(2)})
    return Cohort([Policy((2,), Flatten((2,)), None, head)], 0)


@pytest.mark.parametrize(("double_q", "bootstrap"), [(True, 10.0), (False, 20.0)])
def test_double_q_values_the_online_networks_choice_by_the_target_network(double_q, bootstrap):
    online, target = table([[1.0, 2.0], [5.0, 3.0]]), table([[0.0, 0.0], [10.0, 20.0]])
    learner = object.__new__(DQNLearner)
    learner.settings = SimpleNamespace(double_q=double_q, td_error_loss_fn="mse")
    learner.network, learner.overrides = (
        SimpleNamespace(without_gradients=torch.inference_mode),
        (),
    )
    batch = Batch(*(tensor([[x]]) for x in ([1, 0], 1, 3.0, 0.5, [0, 1])))
    assert learner.loss(online, target, batch) == ((3 + 0.5 * bootstrap - 2) ** 2, 2)


def test_dueling_values_average_to_the_value_stream():
    torch.manual_seed(0)
    head, features = DQNHead(3, 4, (5,), dueling=True), torch.randn(2, 3)
    assert_close(head(features).mean(-1, keepdim=True), head.value(features))


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        # δ is 1 + 0.5 · 2 − 1 = 1, then 1 + 0.5 · 8 − 2 = 3 (−1 with no bootstrap), then 2.
        (False, False, [1 + 0.25 * 3.5, 3 + 0.25 * 2, 2]),
        (False, True, [1 + 0.25 * 3, 3, 2]),
        (True, False, [1 - 0.25, -1, 2]),
    ],
)
def test_advantages_tell_truncation_from_termination(terminated, truncated, expected):
    advantages = losses.generalized_advantages(
        r_t=torch.ones(3),
        v_t=tensor([1.0, 2.0, 1.0]),
        v_tp1=tensor([2.0, 8.0, 4.0]),
        terminated=tensor([False, terminated, False]),
        truncated=tensor([False, truncated, False]),
        gamma=0.5,
        lambda_=0.5,
    )
    assert_close(advantages, tensor(expected))


def test_the_surrogate_clips_only_moves_that_would_gain():
    ratios, advantages = tensor([1.5, 1.5, 0.5, 0.5]), tensor([2.0, -2.0, 2.0, -2.0])
    loss = losses.clipped_surrogate_loss(ratios.log(), advantages, clip=0.2)
    assert_close(loss, tensor([-2.4, 3.0, -1.0, 1.6]))


@pytest.mark.parametrize("continuous", [False, True])
def test_log_probabilities_and_entropies_equal_torchs(continuous):
    torch.manual_seed(0)
    head, preferences = (
        (GaussianActorCritic if continuous else ActorCritic)(3, 2, (), 0),
        torch.randn(5, 2),
    )
    normal = torch.distributions.Independent(
        torch.distributions.Normal(preferences, math.exp(-0.5)), 1
    )
    oracle = normal if continuous else torch.distributions.Categorical(logits=preferences)
    choices = oracle.sample()
    assert_close(
        head.evaluate_actions(preferences, choices), (oracle.log_prob(choices), oracle.entropy())
    )


def test_rescaling_the_critic_changes_its_units_and_not_its_values():
    torch.manual_seed(0)
    critic, x = Critic(3, (4,)), torch.randn(5, 3)
    before = critic(x)
    critic.rescale(tensor([90.0, 110.0]))
    assert (critic.mean, critic.std) == (100, 10)
    assert_close(critic(x), before, atol=1e-4, rtol=0)
