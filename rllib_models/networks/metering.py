"""Counting the memory that torch code takes, and stopping it before it takes too much."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn

from rllib_models.ops.linear import plain_torch

T = TypeVar("T")

SMALL_BYTES, LARGE_BYTES = 2**27, 2**30
"""What a measurement may take on the CPU: at first, and where the meta device has failed."""
MOST_TENSORS = 5000
"""Even on the meta device each tensor takes time, and a million layers would take minutes."""


class TooLarge(Exception):
    """The measurement was stopped at one of its limits."""


class Meter:
    """Adds up the weights that are created and the tensors that autograd saves."""

    def __init__(self, most_bytes: float, most_tensors: float) -> None:
        self.most_bytes, self.most_tensors = most_bytes, most_tensors
        self._bytes = self._tensors = 0

    def saved_by(self, run: Callable[[], object]) -> list[Tensor]:
        """What `run` keeps for a backward pass: one tensor for each block of memory."""
        saved: dict[int, Tensor] = {}
        before = self._bytes, self._tensors

        def keep(tensor: Tensor) -> None:
            if not tensor.is_sparse and (block := id(tensor.untyped_storage())) not in saved:
                saved[block] = tensor
                self.count(tensor)

        # No backward pass follows, so nothing is ever unpacked.
        hooks = torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0))
        with torch.enable_grad(), hooks:
            run()
        self._bytes, self._tensors = before
        return list(saved.values())

    def count(self, tensor: Tensor | None) -> None:
        self._bytes += 0 if tensor is None else bytes_of(tensor)
        self._tensors += 1
        if self._bytes > self.most_bytes or self._tensors > self.most_tensors:
            raise TooLarge


def bytes_of(*tensors: Tensor) -> int:
    """The memory behind `tensors`. A view counts as all that it keeps alive."""
    dense = (t for t in tensors if not (nn.parameter.is_lazy(t) or t.is_sparse))
    return sum(tensor.untyped_storage().nbytes() for tensor in dense)


def weight_bytes(module: nn.Module) -> int:
    return bytes_of(*module.parameters(), *module.buffers())


def measure_cheaply(measure: Callable[[Meter], T], may_be_small: bool = True) -> T:
    """Run `measure` without taking much memory or time, or raise `TooLarge`.

    The meta device holds shapes and no numbers. It is not tried first, because its first use takes
    over a second and code that reads a tensor's values fails on it.
    """
    if may_be_small:
        try:
            with metered("cpu", SMALL_BYTES) as meter:
                return measure(meter)
        except TooLarge:
            pass
    try:
        with metered("meta", math.inf) as meter:
            return measure(meter)
    except TooLarge:
        raise
    except Exception:  # If the mistake is a real one, the CPU raises it again.
        with metered("cpu", LARGE_BYTES) as meter:
            return measure(meter)


@contextmanager
def metered(device: str, most_bytes: float, most_tensors: float = MOST_TENSORS) -> Iterator[Meter]:
    """Build on `device` within limits, leaving torch's random stream where it was.

    Our kernels are left out: they would have to be compiled, and autograd cannot see into them.

    Layers register their weights before they fill them, and memory costs nothing until it is
    written to. So a layer that is too large is stopped before it takes any.
    """
    meter = Meter(most_bytes, most_tensors)
    register = nn.modules.module.register_module_parameter_registration_hook
    hook = register(lambda module, name, parameter: meter.count(parameter))
    try:
        with torch.random.fork_rng(devices=[]), torch.device(device), plain_torch():
            yield meter
    except (MemoryError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        words = f"{type(error).__name__} {error}".lower()
        if any(sign in words for sign in ("memoryerror", "allocate memory", "overflow")):
            raise TooLarge from error
        raise
    finally:
        hook.remove()
