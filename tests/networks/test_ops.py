"""The operations that skip work, against plain torch. test_eda3.py holds eDA3 to the textbook."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from rllib_models import CNN, EDA3
from rllib_models.networks.stacking import stack
from rllib_models.ops.bits import Bits, differing_bits
from rllib_models.ops.linear import linear
from rllib_models.ops.patches import distinct_windows
from rllib_models.ops.sums import weighted_sums
from rllib_models.ops.tokens import attend, attend_normalised


def assert_same_pass(encoder, grids):
    """In float64 an encoder makes no table."""
    plain, direction = copy.deepcopy(encoder).double(), torch.randn(len(grids), encoder.width)
    ours, theirs = encoder(grids).features, plain(grids.double()).features
    assert_close(ours, theirs.float(), atol=1e-5, rtol=1e-4)
    for features in (ours, theirs):
        (features * direction).sum().backward()
    for (name, a), b in zip(encoder.named_parameters(), plain.parameters(), strict=True):
        tolerance = 1e-4 * b.grad.abs().max().item() + 1e-6
        assert_close(a.grad, b.grad, atol=tolerance, rtol=0, check_dtype=False, msg=name)


def assert_stack_is_its_members(encoders):
    grids = torch.stack([sparse_grids(i, density=0.2 * i) for i in range(len(encoders))])
    plain = [copy.deepcopy(encoder).double() for encoder in encoders]
    ours = stack(encoders, views=False)(grids).features
    theirs = torch.stack([each(x.double()).features for each, x in zip(plain, grids, strict=True)])
    assert_close(ours, theirs.float(), atol=1e-5, rtol=1e-4)
    gradients = (
        torch.autograd.grad(features.square().sum(), list(nn.ModuleList(own).parameters()))
        for features, own in ((ours, encoders), (theirs, plain))
    )
    for a, b in zip(*gradients, strict=True):
        assert_close(a, b.float(), atol=1e-4 * b.abs().max().item() + 1e-6, rtol=0)


def renewed(module):
    module = copy.deepcopy(module)
    for weights in module.parameters():
        nn.init.normal_(weights, std=0.1)
    return module


def sparse_grids(seed, sides=(9, 9), density=0.1):
    """Two values of change, so that equal and unequal patches both occur."""
    torch.manual_seed(seed)
    shape = (5, *sides, 2)
    return torch.tensor([0.5, -1.0]) + (torch.rand(shape) < density) * torch.randint(1, 3, shape)


@given(
    seed=st.integers(0, 1000),
    sides=st.tuples(st.integers(5, 10), st.integers(5, 10)),
    density=st.sampled_from([0.0, 0.02, 0.3, 1.0]),
    kind=st.sampled_from([CNN, EDA3]),
    activation=st.sampled_from(["gelu", "tanh"]),
)
def test_a_table_gives_the_plain_pass_at_any_size_and_density(
    seed, sides, density, kind, activation
):
    grids = sparse_grids(seed, sides, density)
    assert_same_pass(kind(grids.shape[1:], background=(0.5, -1), activation=activation), grids)


@pytest.mark.parametrize(
    ("index", "layer"),
    [
        (0, lambda: nn.Sequential(nn.Conv2d(2, 32, 2), nn.GroupNorm(4, 32))),
        (0, lambda: nn.Conv2d(2, 32, 4, padding=1)),
        (0, lambda: nn.Conv2d(2, 32, 2, groups=2, bias=False)),
        (2, lambda: nn.AvgPool2d(2)),
        (2, lambda: nn.MaxPool2d(5, stride=1)),
        (3, lambda: nn.Conv2d(32, 64, (2, 2), dilation=1, bias=False)),
        (4, lambda: nn.ReLU(inplace=True)),
    ],
)
def test_any_layer_in_the_cnn_counts(index, layer):
    grids, cnn = sparse_grids(0), CNN((9, 9, 2), background=(0.5, -1), activation="tanh")
    cnn.convolutions[index] = layer()
    assert_same_pass(cnn, grids)
    assert_stack_is_its_members([cnn, *(renewed(cnn) for _ in range(2))])


@pytest.mark.parametrize("background", [(0.5, -1), None])
@pytest.mark.parametrize("edit", [None, "hook", "setting", "layer", "sequence"])
def test_a_change_to_one_agents_cnn_counts_in_a_stack(background, edit):
    torch.manual_seed(0)
    cnns = [CNN((9, 9, 2), background=background, activation="elu") for _ in range(3)]
    layers = cnns[1].convolutions
    match edit:
        case "hook":
            layers[3].register_forward_hook(lambda module, inputs, output: 2 * output)
        case "setting":
            layers[1].alpha = 3.0
        case "layer":
            layers[2] = nn.AvgPool2d(2)
        case "sequence":
            layers.register_forward_hook(lambda module, inputs, output: -output)
    assert_stack_is_its_members(cnns)


@given(seed=st.integers(0, 1000), size=st.integers(1, 3), stride=st.integers(1, 3))
def test_distinct_windows_are_each_listed_once(seed, size, stride):
    rng = np.random.default_rng(seed)
    indices = rng.integers(3, size=(2, 4, 6, 7)) * (rng.random((2, 4, 6, 7)) < 0.3)
    tables = distinct_windows(indices, size, stride)
    for index, windows, found in zip(indices, *tables, strict=True):
        every = np.lib.stride_tricks.sliding_window_view(index, (size, size), (1, 2))
        every = every[:, ::stride, ::stride]
        assert np.array_equal(windows[found], every.reshape(*found.shape, -1))
        listed, padding = np.split(windows, [found.max() + 1])
        assert len(np.unique(listed, axis=0)) == len(listed) and not padding.any()


@given(seed=st.integers(0, 1000), width=st.sampled_from([12, 64]))
def test_weighted_sums_are_torchs_embedding_bags(seed, width):
    rng, _ = np.random.default_rng(seed), torch.manual_seed(seed)
    table, bias = (torch.randn(2, n, width).requires_grad_() for n in (5, 1))
    rows, weights = rng.integers(5, size=(2, 9)), rng.random((2, 9), np.float32)
    starts = np.array([[0, *sorted(rng.integers(10, size=3)), 9] for _ in range(2)])
    bags = [
        F.embedding_bag(
            *(torch.tensor(rows[a]), table[a], torch.tensor(starts[a, :-1])),
            mode="sum",
            per_sample_weights=torch.tensor(weights[a]),
        )
        for a in range(2)
    ]
    ours, theirs = weighted_sums(table, rows, starts, weights, bias)[:, 0], torch.stack(bags) + bias
    direction = torch.randn_like(ours)
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(x, (table, bias), direction) for x in (ours, theirs)))


@given(seed=st.integers(0, 1000), width=st.sampled_from([12, 64]), through=st.sampled_from([0, 1]))
def test_pooling_over_normalised_rows_is_plain_attention(seed, width, through):
    torch.manual_seed(seed)
    norm, unseen = nn.LayerNorm(width), F.pad(torch.rand(4, 6) < 0.4, (1, 0))
    norm.load_state_dict({"weight": torch.randn(width), "bias": torch.randn(width)})
    probes, h = (
        (0.3 * torch.randn(3, 1, width)).requires_grad_(),
        torch.randn(4, 7, width).requires_grad_(),
    )
    ours, theirs = attend_normalised(probes, h, norm, unseen, None), attend(probes, norm(h), unseen)
    direction, given = torch.randn_like(ours[through]), (probes, h, *norm.parameters())
    assert_close(ours, theirs)
    found = (torch.autograd.grad(x[through], given, direction) for x in (ours, theirs))
    assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("inputs", "outputs"), [(64, 256), (256, 64)])
def test_a_large_product_is_torchs_to_the_second_derivative(inputs, outputs):
    torch.manual_seed(0)
    given = [
        torch.randn(*s).requires_grad_() for s in [(2, 128, inputs), (outputs, inputs), [outputs]]
    ]
    found = []
    for product in (linear, F.linear):
        y = (product(*given) / 16).tanh()
        first = torch.autograd.grad(y.sum(), given, retain_graph=True)
        again = torch.autograd.grad(y.sum(), given[0], create_graph=True)[0]
        found.append((y, first, torch.autograd.grad(again.square().sum(), given)))
    assert_close(*found, atol=1e-4, rtol=1e-4)


@given(seed=st.integers(0, 1000), length=st.integers(1, 200))
def test_differing_bits_are_numpys(seed, length):
    reference, *rows = np.random.default_rng(seed).integers(-1, 1, (4, length), np.int8)
    words = differing_bits(np.array([rows]), reference)[0]
    bits = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")
    assert (bits[:, :length] == (rows != reference)).all() and not bits[:, length:].any()


@pytest.mark.parametrize("kind", [EDA3, CNN])
@pytest.mark.parametrize("background", [(0, -1), (1, 0), (0.5, 0), None])
def test_packed_observations_give_the_same_features_on_any_background(kind, background):
    torch.manual_seed(0)
    low = np.tile(np.int8([0, -1]), (7, 7, 1))
    grids = low + (np.random.default_rng(0).random((3, 7, 7, 2)) < 0.2)
    packed = Bits(differing_bits(grids.reshape(1, 3, -1), low.ravel())[0], low, torch.device("cpu"))
    encoder = kind((7, 7, 2), background=background)
    assert_close(encoder(packed).features, encoder(torch.tensor(grids).float()).features)


@pytest.mark.parametrize("kind", [EDA3, CNN])
def test_an_encoder_that_tabulates_behaves_as_a_torch_module(kind):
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
