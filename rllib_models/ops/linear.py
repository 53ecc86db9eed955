"""A dense layer's product, through whichever of torch's CPU libraries is the faster."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LARGE = 2_000_000
"""Multiplications from which a product repays oneDNN's longer start."""
_plain = ContextVar("plain", default=False)


@contextmanager
def plain_torch() -> Iterator[None]:
    """Use none of these operations for a while, so that torch sees every step."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def runs_eagerly(x: Tensor) -> bool:
    """Whether `x` is plain float32 on a CPU, with no tracer that would miss a kernel's work."""
    traced = torch.compiler.is_compiling() or torch.jit.is_tracing() or _plain.get()
    return (
        x.is_cpu and x.dtype == torch.float32 and not (traced or torch.is_autocast_enabled("cpu"))
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`, which uses MKL. On AMD's processors oneDNN is twice as fast."""
    rows = x.numel() // x.shape[-1]
    large = type(rows) is int and rows * weight.numel() >= LARGE and weight.shape[0] >= 16
    # oneDNN compiles for each new shape, which a table of ever-changing length would not repay.
    if not (large and rows % 2 == 0 and runs_eagerly(x) and torch.backends.mkldnn.is_available()):
        return F.linear(x, weight, bias)
    product = _Product.apply if torch.is_grad_enabled() else _times_transposed
    return product(x.reshape(-1, x.shape[-1]), weight, bias).view(*x.shape[:-1], -1)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _times_transposed(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, d: Tensor) -> Any:
        (x, weight), wanted, d = ctx.saved_tensors, ctx.needs_input_grad, d.contiguous()
        product = F.linear if torch.is_grad_enabled() else _times_transposed
        # The left factor is copied, so it should be the narrower one.
        narrow = d.shape[1] <= x.shape[1]
        d_weight = (product(d.T, x.T) if narrow else product(x.T, d.T).T) if wanted[1] else None
        return (
            product(d, weight.T) if wanted[0] else None,
            d_weight,
            d.sum(0) if wanted[2] else None,
        )


def _times_transposed(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    dense = weight if weight.T.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(x, dense, bias, "none", [], "")


class LargeLinear(nn.Linear):
    stackable = True

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
