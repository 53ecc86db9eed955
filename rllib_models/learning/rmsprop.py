"""RMSprop in one pass over the weights."""

from typing import Any

import torch
from torch.optim.adam import adam

_OPTIONS = ("momentum", "centered", "weight_decay", "maximize")
_LATE = 1e9
"""A step by which Adam's correction for its start at zero has died away."""


class FusedRMSprop(torch.optim.RMSprop):
    """Torch fuses only Adam. Without momentum and bias correction, that is the same rule."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        if closure or any(group[name] for group in self.param_groups for name in _OPTIONS):
            return super().step(closure)
        for group in self.param_groups:
            weights, gradients, square_means, steps = ([] for _ in range(4))  # type: ignore[var-annotated]
            self._init_group(group, weights, gradients, square_means, [], [], steps)
            adam(
                weights,
                gradients,
                gradients,  # Without momentum, a gradient is its own running mean.
                square_means,
                [],
                [x.new_full((), _LATE, dtype=torch.float32) for x in weights],
                fused=True,
                beta1=0.0,
                beta2=group["alpha"],
                lr=group["lr"],
                eps=group["eps"],
                weight_decay=0,
                amsgrad=False,
                maximize=False,
            )
        return None
