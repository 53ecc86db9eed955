import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from collectgame import collect_v0
from collectgame.settings import UsageError
from rllib_models.networks.baselines import CNN
from rllib_models.networks.eda3 import EDA3
from tests.networks.textbook import Textbook, as_textbook


def scrambled(shape, seed=0, **settings):
    """Every weight away from its initial value, so that no gain is 1 and no bias 0."""
    torch.manual_seed(seed)
    encoder = EDA3(shape, **settings)
    with torch.no_grad():
        for parameter in encoder.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return encoder


def played(view):
    """Observations from a real game, and the settings that it suggests."""
    games, rng = collect_v0.batched_env(4, view=view), np.random.default_rng(0)
    games.reset(seed=0)
    for _ in range(25):
        observations, *_ = games.step(rng.integers(4, size=(4, 4)))
    layout = games.layout("agent_0")
    settings = {"patch_size": layout.patch_size, "background": layout.background}
    return torch.from_numpy(observations).flatten(0, 1), settings


def assert_matches_textbook(observations, background, alpha=1, beta=1, seed=0, **settings):
    shape = tuple(observations.shape[1:])
    fast = scrambled(shape, seed, background=background, **settings)
    layout = settings["patch_size"], settings.get("depth", 1)
    oracle = Textbook(shape, **settings).double()
    oracle.load_state_dict(as_textbook(fast.state_dict(), *layout))

    fast.alpha, fast.beta = alpha, beta
    ours, theirs = fast(observations), oracle(observations.double(), alpha, beta)
    assert_close(ours.features.double(), theirs.features, atol=1e-4, rtol=0)
    assert_close(ours.attention.double(), theirs.attention, atol=1e-5, rtol=0)

    directions = [torch.randn_like(output) for output in ours]
    for outputs in (ours, theirs):
        sum((o * d).sum() for o, d in zip(outputs, directions, strict=True)).backward()
    gradients = as_textbook({name: p.grad for name, p in fast.named_parameters()}, *layout)
    for name, parameter in oracle.named_parameters():
        tolerance = 2e-4 * max(1.0, parameter.grad.abs().max().item())
        assert_close(gradients[name].double(), parameter.grad, atol=tolerance, rtol=0, msg=name)


@pytest.mark.parametrize("view", ["local", "relative"])
@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (0, 1), (1, 0)])
def test_equals_the_textbook_on_the_game(view, depth, alpha, beta):
    observations, settings = played(view)
    assert_matches_textbook(observations, alpha=alpha, beta=beta, depth=depth, **settings)


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("background", [None, (0.5, 0, -1)])
def test_equals_the_textbook_on_dense_random_inputs(depth, background):
    observations = torch.randn(6, 6, 4, 3, generator=torch.Generator().manual_seed(0))
    assert_matches_textbook(observations, background, patch_size=2, depth=depth)


@given(
    seed=st.integers(0, 1000),
    patch_size=st.integers(1, 3),
    patches=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    heads=st.sampled_from([1, 2, 3]),
    density=st.sampled_from([0.0, 0.05, 0.5, 1.0]),
)
def test_equals_the_textbook_at_any_size_and_density(seed, patch_size, patches, heads, density):
    torch.manual_seed(seed)
    shape = (3, patches[0] * patch_size, patches[1] * patch_size, 2)
    observations = torch.tensor([0.0, -1.0]) + (torch.rand(shape) < density) * torch.randn(shape)
    settings = {"patch_size": patch_size, "heads": heads, "width": 12, "mlp_width": 7}
    assert_matches_textbook(observations, (0, -1), seed=seed, **settings)


def test_the_sparse_path_is_the_default_for_our_game(make_team, monkeypatch):
    encoder = make_team().policy("agent_0").encoder
    monkeypatch.delattr(type(encoder.embedder), "_cut")
    assert encoder(played("relative")[0]).features.shape == (16, 64)


def test_huge_scores_do_not_overflow_or_underflow_any_sample():
    observations, settings = played("relative")
    encoder = scrambled((25, 25, 8), **settings)
    with torch.no_grad():
        encoder.blocks[0].query.weight *= 300
    sparse, dense = encoder(observations), encoder(observations.float().requires_grad_())
    assert_close(sparse.attention, dense.attention, atol=2e-3, rtol=0)


def test_patches_that_overhang_the_grid_are_filled_with_background():
    observations, settings = played("relative")
    settings["patch_size"] = 4
    encoder, larger = scrambled((25, 25, 8), **settings), scrambled((28, 28, 8), **settings)
    padded = torch.tensor(settings["background"]).repeat(16, 28, 28, 1)
    padded[:, :25, :25] = observations
    for inputs in (observations, observations.float().requires_grad_()):
        assert_close(encoder(inputs).features, larger(padded).features, atol=1e-4, rtol=0)


def test_positional_attention_ignores_the_observation_and_class_attention_the_place():
    observations, settings = played("local")
    encoder = scrambled((7, 7, 8), **settings)
    positional = encoder.heatmaps(observations)["positional"]
    assert_close(positional, positional[:1].expand_as(positional))

    board = torch.zeros(1, 7, 7, 8)
    board[0, 0, 1, 6] = board[0, 5, 4, 6] = 1
    weights = encoder.heatmaps(board)["class_"][0, :, 1:].unflatten(1, (7, 7))
    assert_close(weights[:, 0, 1], weights[:, 5, 4])
    assert not torch.allclose(weights[:, 0, 1], weights[:, 0, 0])


ENTITIES = [
    {"name": "me", "kind": "self", "start": 0, "stop": 2},
    {"name": "a", "kind": "thing", "start": 3, "stop": 6, "visible": 5},
    {"name": "b", "kind": "thing", "start": 6, "stop": 9, "visible": 8},
]


@pytest.mark.parametrize("depth", [1, 2])
def test_an_unseen_entity_gets_no_attention_and_has_no_effect(depth):
    encoder = scrambled((9,), entities=ENTITIES, depth=depth)
    observations = torch.randn(1, 9).repeat(2, 1)
    observations[:, 5], observations[:, 8], observations[1, 6] = 1, 0, 7
    features, attention = encoder(observations)
    assert encoder.tokens.labels == ("me", "a", "b", "other")
    assert (attention[..., 3] == 0).all() and (attention[..., [0, 1, 2, 4]] > 0).all()
    assert_close(features[0], features[1])


def test_entries_that_no_entity_describes_still_count():
    encoder, observations = scrambled((9,), entities=ENTITIES), torch.ones(2, 9)
    observations[1, 2] = -1
    assert not torch.allclose(*encoder(observations).features)


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ((7, 7, 8), {"patch_size": 9}, "patch_size=9.*Use 1 to 7"),
        ((7, 7, 8), {"heads": 5}, "heads=5 must divide width=64"),
        ((7, 7, 8), {"background": [0]}, "8 channels"),
        ((7, 7, 8), {"head": 2}, "Did you mean 'heads'"),
        ((9,), {}, "entities"),
        ((8,), {"entities": ENTITIES}, "'b' has stop=9"),
        ((9,), {"entities": [ENTITIES[0], {**ENTITIES[1], "start": 1}]}, "'me' and 'a' overlap"),
        ((9,), {"entities": [ENTITIES[1], {**ENTITIES[0], "kind": "thing"}]}, "differ in size"),
    ],
)
def test_wrong_settings_name_the_value_and_the_remedy(shape, settings, message):
    with pytest.raises(UsageError, match=message):
        EDA3(shape, **settings)


def test_the_cnn_is_the_papers_baseline():
    torch.manual_seed(0)
    cnn, observations = CNN((7, 7, 8)), torch.randn(3, 7, 7, 8)
    first, second = (m for m in cnn.modules() if isinstance(m, torch.nn.Conv2d))
    maps = second(torch.max_pool2d(first(observations.permute(0, 3, 1, 2)).relu(), 2)).relu()
    assert maps.shape == (3, 64, 2, 2)
    assert_close(cnn(observations).features, cnn.dense(maps.permute(0, 2, 3, 1).flatten(1)))
