"""What a checkpoint keeps, as arrays and plain values, so that it names none of our classes."""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from collectgame.settings import UsageError

FORMAT = 2


def state_of(owner: object, names: Iterable[str]) -> dict[str, Any]:
    """A copy of some of `owner`'s attributes."""
    return {name: to_plain(getattr(owner, name), name) for name in names}


def restore(owner: object, state: Mapping[str, Any]) -> None:
    """The reverse. Modules, optimizers, parameters and generators are filled where they are."""
    for name, value in state.items():
        setattr(owner, name, _restored(value, getattr(owner, name, None)))


def to_plain(value: Any, name: str = "") -> Any:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, Tensor):
        return {"tensor": value.numpy(force=True).copy()}
    if hasattr(value, "state_dict"):
        return to_plain(value.state_dict(), name)
    if isinstance(value, dict):
        return {key: to_plain(item, name) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return (tuple if isinstance(value, tuple) else list)(to_plain(x, name) for x in value)
    if isinstance(value, np.ndarray):
        return value.copy()
    if value is None or isinstance(value, int | float | str | bytes | np.generic):
        return value
    raise UsageError(
        f"resumed: {name} holds a {type(value).__name__}, which a checkpoint cannot keep. Use "
        "numbers, arrays, tensors, lists and dicts, or something with a state_dict."
    )


def _restored(state: Any, present: Any = None) -> Any:
    if isinstance(present, np.random.Generator):
        present.bit_generator.state = state
        return present
    if hasattr(present, "load_state_dict"):
        present.load_state_dict(_restored(state))
        return present
    if isinstance(state, dict) and state.keys() == {"tensor"}:
        tensor = torch.tensor(state["tensor"], device=getattr(present, "device", None))
        if getattr(present, "requires_grad", False):
            present.detach().copy_(tensor)
            return present
        return tensor
    if isinstance(state, dict):
        held = present if isinstance(present, dict) else {}
        return {key: _restored(item, held.get(key)) for key, item in state.items()}
    if isinstance(state, list | tuple):
        held = dict(enumerate(present)) if isinstance(present, list | tuple) else {}
        items = [_restored(item, held.get(i)) for i, item in enumerate(state)]
        return deque(items, present.maxlen) if isinstance(present, deque) else type(state)(items)
    return state.copy() if isinstance(state, np.ndarray) else state
