"""Several agents' tensors side by side in memory, so that one view holds them all."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# A stack's gradient is a view with gaps, which would matter only to distributed training.
warnings.filterwarnings("ignore", "grad and param do not obey the gradient layout contract")


def join(tensors: Sequence[Any], views: bool, arrange: Any) -> tuple[Tensor, bool]:
    """`tensors` along a new axis, and whether that is a view. Its gradient is then one too."""
    arrange = arrange or (lambda x: x)
    joined = _view([arrange(x.detach()) for x in tensors]) if views else None
    if joined is not None and not (
        torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    ):
        return joined, True
    # A view's gradient goes straight to its place in memory, past any hook on the tensors.
    if joined is not None and all(x.requires_grad and x.grad is not None for x in tensors):
        hooked = any(x._backward_hooks or x._post_accumulate_grad_hooks for x in tensors)
        joined.grad = None if hooked else _view([arrange(x.grad) for x in tensors])
        if joined.grad is not None:
            return joined.requires_grad_(), True
    return torch.stack([arrange(x) for x in tensors]), False


def _view(parts: Sequence[Tensor]) -> Tensor | None:
    """One view of all `parts`, if they lie evenly spaced in one block of memory."""
    first, start = parts[0], int(parts[0].storage_offset())
    step = parts[1].storage_offset() - start if len(parts) > 1 else max(1, first.numel())
    for i, x in enumerate(parts):
        place = x.untyped_storage() is first.untyped_storage(), x.storage_offset(), x.stride()
        if step <= 0 or place != (True, start + i * step, first.stride()):
            return None
    return first.as_strided((len(parts), *first.shape), (step, *first.stride())).detach()


def slot(x: Tensor) -> int:
    """The room that `x` takes in a pack. Each starts on a cache line, as it would on its own."""
    return -(-x.numel() // 16) * 16


def pack(tensors: Sequence[Tensor]) -> None:
    """Move `tensors` into one block of memory, and leave each as a view of it."""
    slots = [slot(x) for x in tensors]
    for x, part in zip(tensors, tensors[0].new_zeros(sum(slots)).split(slots), strict=True):
        x.data = part[: x.numel()].view_as(x).copy_(x.data)
