"""The fused passes against torch's autograd. tests/networks holds eDA3 against the textbook."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rllib_models.fused import layers
from rllib_models.fused.changes import differing_bits
from rllib_models.fused.optimizers import flatten, step
from rllib_models.fused.weights import weights_of
from rllib_models.networks.baselines import CNN
from rllib_models.networks.eda3 import EDA3
from rllib_models.training.q_rules import AutogradRule, FusedRule
from tests.training.conftest import Trainer

EARLY = {"num_envs_per_env_runner": 8, "num_steps_sampled_before_learning_starts": 0}


def assert_equal_gradients(ours, theirs):
    for (name, a), b in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        assert b.grad.any(), name
        tolerance = 1e-4 * b.grad.abs().max().item()
        assert_close(a.grad, b.grad, atol=tolerance, rtol=0, check_dtype=False, msg=name)


@torch.no_grad()
def away_from_kinks(samples, policy, packer):
    """Where a ReLU's input is within rounding of 0, either gradient is right."""
    policy, distances = copy.deepcopy(policy), []
    for module in policy.modules():
        if isinstance(module, torch.nn.ReLU):
            module.register_forward_pre_hook(
                lambda _, x: distances.append(x[0].abs().flatten(1).amin(1))
            )
    tau = None if samples.tau is None else torch.from_numpy(samples.tau)
    policy(torch.from_numpy(packer.unpack(samples.o_t)), tau)
    kept = (torch.stack(distances).amin(0) > 1e-6).numpy()
    return samples._make(part if part is None else part[kept] for part in samples)


@given(
    seed=st.integers(0, 1000),
    sides=st.tuples(st.integers(5, 10), st.integers(5, 10)),
    density=st.sampled_from([0.0, 0.02, 0.3, 1.0]),
)
def test_the_cnn_equals_torchs_at_any_size_and_density(seed, sides, density):
    torch.manual_seed(seed)
    shape = (3, *sides, 2)
    grids = torch.tensor([0.5, -1.0]) + (torch.rand(shape) < density) * torch.randn(shape)
    fused = CNN(shape[1:], background=(0.5, -1))
    plain, direction = copy.deepcopy(fused).double(), torch.randn(3, 128)
    ours, theirs = fused(grids).features, plain(grids).features
    assert "Fused" in ours.grad_fn.name() and "Fused" not in theirs.grad_fn.name()
    assert_close(ours, theirs.float())
    for features in (ours, theirs):
        (features * direction).sum().backward()
    assert_equal_gradients(fused, plain)


@pytest.mark.parametrize(
    ("run", "view", "model", "settings"),
    [
        ("TeamDQN", "relative", "eda3", {"double_q": True}),
        ("TeamDQN", "local", "eda3", {"double_q": False, "td_error_loss_fn": "mse"}),
        ("TeamDQN", "relative", "cnn", {"hiddens": [], "dueling": False}),
        ("TeamIQN", "relative", "eda3", {"double_q": True, "kappa": 0.3}),
        ("TeamIQN", "local", "cnn", {"double_q": False, "num_target_quantiles": 3}),
        ("TeamIQN", "local", "eda3", {"hiddens": [128, 64], "dueling": False}),
    ],
)
def test_the_fused_rule_gives_autograds_loss_and_gradient(run, view, model, settings):
    game = {"env_config": {"view": view}, "model": {"custom_model": model}}
    learner = Trainer(run, "collect_v0", **game, **EARLY, **settings).train(400).learner
    samples = learner._samples(1, learner.replay.sample(48, 3, 0.9, np.random.default_rng(0)))
    samples.r_t[::3] += 2  # beyond Huber's threshold
    online, target = learner.network.policies[1], learner.target.policies[1]
    if run == "TeamIQN":  # so early, φ(τ) is still 1 for every fraction
        for policy in (online, target):
            policy.head.embedding[0].reset_parameters()
    plain = [copy.deepcopy(policy) for policy in (online, target)]
    for policy in plain:
        policy.encoder.find_changes = None

    samples = away_from_kinks(samples, plain[0], learner.packer)

    assert isinstance(learner.rules[1], FusedRule) and len(samples.a_t) > 24
    expected = AutogradRule(*plain, learner.packer, learner.settings)(samples)
    assert learner.rules[1](samples) == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert_equal_gradients(online, plain[0])


def test_a_background_that_the_game_never_shows_still_trains_right():
    model = {"custom_model": "eda3", "custom_model_config": {"background": [0.5] * 8}}
    learner = Trainer("TeamDQN", "collect_v0", model=model, **EARLY).train(64).learner
    assert isinstance(learner.rules[0], AutogradRule) and learner.trained == 256


def test_more_threads_give_the_same_weights(monkeypatch):
    def trained(threads):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        team = Trainer("TeamIQN", "collect_v0", **EARLY).train(400)
        assert bool(team.learner.pool) == (threads > 1)
        return torch.cat([team.weights(f"agent_{index}") for index in range(4)])

    assert torch.equal(trained(1), trained(3))


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.RMSprop])
def test_a_flat_step_equals_torchs(kind):
    torch.manual_seed(0)
    ours = torch.nn.Linear(5, 3)
    theirs = copy.deepcopy(ours)
    flat, plain = kind([flatten(list(ours.parameters()))]), kind(theirs.parameters())
    for scale in (1, 0.5, 1e-7, 1, 0.1):
        x = torch.randn(4, 5)
        ours(x).square().sum().backward()
        step(flat, scale)
        plain.zero_grad()
        (scale * theirs(x).square().sum()).backward()
        plain.step()
        assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-6, rtol=0)


def test_gelu_and_its_slope_are_torchs_and_keep_nans():
    x = torch.cat([torch.linspace(-30, 30, 6001), torch.tensor([torch.nan])]).requires_grad_()
    identity = torch.nn.Linear(1, 1)
    identity.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
    weights = weights_of(identity, lambda p: np.zeros(p.shape, np.float32))
    y, pull = layers.linear_gelu(weights, x.detach().numpy()[:, None])
    (expected := torch.nn.functional.gelu(x.double())).sum().backward()
    np.testing.assert_allclose(y[:, 0], expected.detach(), atol=1e-6)
    np.testing.assert_allclose(pull(np.ones_like(y))[:, 0], x.grad, atol=1e-6)


@given(seed=st.integers(0, 1000), length=st.integers(1, 200))
def test_differing_bits_are_numpys(seed, length):
    reference, *rows = np.random.default_rng(seed).integers(-1, 1, (4, length), np.int8)
    words = differing_bits(np.array(rows), reference)
    bits = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")
    assert (bits[:, :length] == (rows != reference)).all() and not bits[:, length:].any()


@pytest.mark.parametrize("kind", [EDA3, CNN])
def test_a_fused_encoder_behaves_as_a_torch_module(kind):
    torch.manual_seed(0)
    encoder, grids = kind((7, 7, 2), background=(0, 0)), (torch.rand(3, 7, 7, 2) < 0.1).float()
    loss = encoder(grids).features[:, 0].sum()
    first, second = (
        torch.autograd.grad(loss, list(encoder.parameters()), retain_graph=True) for _ in range(2)
    )
    assert_close(first, second, atol=0, rtol=0)
    assert all(p.grad is None for p in encoder.parameters())
    assert encoder(grids[:0]).features.shape == (0, encoder.width)
    for dtype in (torch.bool, torch.uint8, torch.bfloat16):
        assert_close(encoder(grids.to(dtype)).features, encoder(grids).features)
    grids[0, 3, 3] = torch.nan
    assert encoder(grids).features.isnan().any(1).tolist() == [True, False, False]
