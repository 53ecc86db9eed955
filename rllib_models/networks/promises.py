"""What is known of a module's code, so that no shortcut passes over a user's change to it."""

import inspect
from functools import cache
from typing import Any

from torch import nn

ELEMENTWISE = (nn.ELU, nn.GELU, nn.Identity, nn.LeakyReLU, nn.ReLU, nn.Sigmoid, nn.SiLU, nn.Tanh)
_STACKABLE = (*ELEMENTWISE, nn.LayerNorm, nn.Linear, nn.ModuleDict, nn.ModuleList, nn.Sequential)


def users_classes(cls: type) -> list[type]:
    """Those of `cls` and its bases that this package does not define."""
    return [base for base in cls.__mro__ if not base.__module__.startswith("rllib_models.")]


def is_untouched(module: Any) -> bool:
    """Whether calling `module` runs its class's `forward` and nothing else."""
    own = vars(module)
    hooks = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return "forward" not in own and not any(map(own.get, hooks))


def declares(module: Any, promise: str) -> bool:
    """A class's promise about its code holds for a subclass that overrides only `__init__`."""
    return _class_declares(module.__class__, promise) and is_untouched(module)


@cache
def _class_declares(cls: type, promise: str) -> bool:
    for base in cls.__mro__:
        if promise in (own := vars(base)):
            return own[promise]
        if any(inspect.isfunction(value) for name, value in own.items() if name != "__init__"):
            break
    return promise == "stackable" and cls in _STACKABLE


class Modes:
    """`train(mode)` for some modules. Torch's own walk would take as long as a small update."""

    def __init__(self, *roots: nn.Module) -> None:
        modules = [module for root in roots for module in root.modules()]
        self.flags = [vars(m) for m in modules if not (type(m) in _STACKABLE and is_untouched(m))]
        self.overridden = [m for m in modules if type(m).train is not nn.Module.train]

    def set(self, training: bool) -> None:
        for attributes in self.flags:
            attributes["training"] = training
        for module in reversed(self.overridden):
            module.train(training)
