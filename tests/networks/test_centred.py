"""The centred form reads the paper's relative view as the local view and a place."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from collectgame import collect_v0
from collectgame.settings import UsageError
from rllib_models.learning.packing import Packer
from rllib_models.networks.eda3 import EDA3
from rllib_models.networks.policy import Cohort
from rllib_models.networks.stacking import stack
from rllib_models.ops.linear import plain_torch
from rllib_models.ops.lookup import attend_to_rows
from tests.training.local import LocalTraining


@pytest.fixture(scope="module")
def views():
    """The same moments in the relative and the local view, `[agent, env, ...]`, and the game."""
    games = [collect_v0.batched_env(12, view=view) for view in ("relative", "local")]
    for game in games:
        game.reset(0)
        for actions in np.random.default_rng(0).choice(4, (60, 12, 4), p=[0.4, 0.1, 0.1, 0.4]):
            game.step(actions)
    return *(torch.from_numpy(game.observe()).transpose(0, 1) for game in games), games[0]


def packed(game, observations):
    packer = Packer(game)
    return packer.unpack(packer.pack(observations.contiguous().numpy()), torch.device("cpu"))


def test_the_window_is_the_local_view_and_the_place_the_agents_cell(make_team, views):
    (relative, local, game), team = views, make_team(centred=True)
    assert game.positions().min() < 3  # So some windows overhang the map.
    for index, agent in enumerate(team.agents):
        centring, own = team.policy(agent).encoder.centring, relative[index]
        for form in (own, own.float(), packed(game, relative)[index]):
            windows, places = centring(form)
            assert torch.equal(windows.to(torch.int8), local[index])
            np.testing.assert_allclose(12 * (places[:, -2:] + 1), game.positions()[:, index], 1e-5)
        assert torch.equal(
            centring.paste(local[index], own * centring.marker.to(own.dtype))[..., :-1],
            own[..., :-1],
        )


@pytest.mark.parametrize(
    ("model", "settings"),
    [("eda3", {}), ("eda3", {"depth": 2}), ("eda3", {"patch_size": 2}), ("cnn", {}), ("mlp", {})],
)
def test_every_shortcut_gives_what_plain_torch_does(make_team, views, model, settings):
    (relative, _, game), team = views, make_team(model=model, centred=True, **settings)
    policies, direction = team.network.policies, torch.randn(4, 12, 4)

    def gradients(values):
        return torch.autograd.grad((values * direction).sum(), list(team.network.parameters()))

    quick = Cohort(policies, 0, views=False)(packed(game, relative))
    with plain_torch():
        plain = torch.stack([own(x.float()) for own, x in zip(policies, relative, strict=True)])
    assert_close(quick, plain, atol=1e-5, rtol=0)
    assert_close(gradients(quick), gradients(plain), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "settings", [{"patch_size": 2}, {"centred": True, "window": 5, "own_channel": 0}]
)
def test_agents_computed_together_each_see_their_own_background_beyond_the_edge(settings):
    encoders = [EDA3((3, 3, 2), background=(0, wall), **settings) for wall in (0, -1)]
    grids = torch.rand(2, 4, 3, 3, 2)
    with plain_torch():
        alone = torch.stack([own(x).features for own, x in zip(encoders, grids, strict=True)])
    assert_close(stack(encoders, views=False)(grids).features, alone, atol=1e-5, rtol=0)


@given(st.integers(0, 99), st.sampled_from([(1, 8), (3, 16)]), st.integers(1, 6))
def test_attention_on_a_tables_rows_is_attention_on_those_rows(seed, head_shape, tokens):
    torch.manual_seed(seed)
    given = [torch.randn(2, rows, *head_shape, requires_grad=True) for rows in (3, 5, 5)]
    index = np.random.default_rng(seed).integers(5, size=(2, 3, tokens))
    q, (k, v) = given[0], (x[np.arange(2)[:, None, None], index] for x in given[1:])
    weights = torch.einsum("abhd,abthd->abht", q, k).softmax(-1)
    both = attend_to_rows(*given, index), (torch.einsum("abht,abthd->abhd", weights, v), weights)
    assert_close(*both, atol=1e-5, rtol=0)
    slopes = (torch.autograd.grad(x.sin().sum() + w.square().sum(), given) for x, w in both)
    assert_close(*slopes, atol=1e-4, rtol=1e-4)


def test_place_moves_positional_attention_and_not_class_attention(make_team):
    seen = np.zeros((2, 25, 25, 8), np.float32)
    seen[0, 5, 5, 0] = seen[1, 18, 12, 0] = 1
    team = make_team(centred=True)
    here, there = (team.explain({"agent_0": x})["agent_0"] for x in seen)
    assert here.standard.shape == (4, 7, 7) and np.allclose(here.class_, there.class_)
    assert not np.allclose(here.positional, there.positional, atol=1e-4)


def test_the_local_view_is_centred_already(make_team):
    teams = (make_team(env_config={"view": "local"}, centred=flag) for flag in (True, False))
    assert next(teams).blueprint == next(teams).blueprint


@pytest.mark.parametrize(
    ("model", "settings"),
    [("mlp", {"background": [0] * 8}), ("eda3", {"window": 5}), ("cnn", {"own_channel": 0})],
)
def test_settings_that_only_the_centred_form_reads_are_refused_alone(make_team, model, settings):
    with pytest.raises(UsageError, match=r"has no effect alone\. Set centred: true"):
        make_team(model=model, **settings)
    make_team(model=model, centred=False, **settings)


def test_what_cannot_be_centred_is_refused(make_team):
    with pytest.raises(UsageError, match="centred needs `window` and `own_channel`"):
        make_team("tracking_v0", model="mlp", centred=True)
    with pytest.raises(UsageError, match="agent_0 and agent_1 have different ones"):
        LocalTraining(
            "TeamDQN",
            "collect_v0",
            {},
            {"custom_model_config": {"centred": True}},
            share_weights=True,
        )
