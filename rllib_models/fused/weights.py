"""How a fused pass reaches a torch module's weights, and how autograd reaches the pass."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

Weights = Any
"""A module's tree under its own names, with a `Weight` for each parameter. A sequence of modules is
a list, without those that have no weights."""
Pass = tuple[NDArray, Callable[..., Any]]
"""An output and its pullback."""


class Weight(NamedTuple):
    value: NDArray
    grad: Any
    """None in a pass that will not be pulled back."""

    def part(self, index: Any) -> "Weight":
        return Weight(self.value[index], None if self.grad is None else self.grad[index])


def weights_of(module: Any, grad: Callable[[Any], NDArray | None] = lambda _: None) -> Weights:
    """Views, which follow every update. `grad` gives the array for each parameter's gradient."""
    own = {
        name: Weight(p.detach().numpy(), grad(p))
        for name, p in module._parameters.items()
        if p is not None
    }
    own |= {name: weights_of(child, grad) for name, child in module._modules.items()}
    if isinstance(module, nn.Sequential | nn.ModuleList):
        return [child for child in own.values() if vars(child)]
    return SimpleNamespace(**own)


def through_autograd(run: Callable, module: nn.Module, *inputs: Any) -> tuple[Tensor, ...]:
    """The outputs of `*outputs, pullback = run(weights, *inputs)`, as if `module` had made them."""
    if torch.is_grad_enabled():
        return _Fused.apply(run, module, inputs, *module.parameters())
    return tuple(map(torch.from_numpy, run(weights_of(module), *inputs)[:-1]))


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, run: Callable, module: nn.Module, inputs: Any, *parameters: Tensor
    ) -> Any:
        ctx.grads = {p: np.empty(p.shape, np.float32) for p in parameters}
        *outputs, ctx.pullback = run(weights_of(module, ctx.grads.get), *inputs)
        ctx.save_for_backward(*parameters)
        # The pullback may read its outputs, and the caller may change them in place.
        return tuple(torch.from_numpy(output.copy()) for output in outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor) -> Any:
        grads = [ctx.grads[p] for p in ctx.saved_tensors]
        for grad in grads:
            grad.fill(0)
        ctx.pullback(*(d.numpy().copy() for d in d_outputs))
        return None, None, None, *(torch.from_numpy(grad.copy()) for grad in grads)
