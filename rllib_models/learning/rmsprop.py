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
            weights = [x for x in group["params"] if x.grad is not None]
            for x in weights:
                if not self.state[x]:
                    self.state[x] = {"step": torch.zeros(()), "square_avg": torch.zeros_like(x)}
            gradients = [x.grad for x in weights]
            adam(
                weights,
                gradients,
                gradients,  # Without momentum, a gradient is its own running mean.
                [self.state[x]["square_avg"] for x in weights],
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
