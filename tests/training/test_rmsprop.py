"""The fused RMSprop, held to torch's own."""

import copy

import pytest
import torch
from torch.testing import assert_close

from rllib_models.learning.rmsprop import FusedRMSprop


@pytest.mark.parametrize(
    "options", [{}, {"alpha": 0.9999, "eps": 1e-3}, {"momentum": 0.5}, {"weight_decay": 0.1}]
)
def test_it_takes_the_steps_of_torchs_own_and_carries_on_from_its_state(options):
    torch.manual_seed(0)
    ours = [torch.randn(shape).requires_grad_() for shape in (1001, (7, 5), 3)]
    theirs = copy.deepcopy(ours)
    fused, plain = FusedRMSprop(ours, **options), torch.optim.RMSprop(theirs, **options)
    for step in range(30):
        for a, b in zip(ours[: 2 + step % 2], theirs, strict=False):
            b.grad = torch.randn_like(b).relu() * 10.0 ** -(step % 7)
            a.grad = b.grad.clone()
        for optimizer in (fused, plain):
            optimizer.step()
        assert_close(ours, theirs)
        assert_close(ours[0].grad, theirs[0].grad, rtol=0, atol=0)
        for optimizer in (fused, plain):
            optimizer.zero_grad()
        if step == 20:
            fused.load_state_dict(copy.deepcopy(plain.state_dict()))
