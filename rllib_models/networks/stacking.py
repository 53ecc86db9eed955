"""Several agents' modules computed as one, on inputs with a leading agent axis.

Each agent keeps an ordinary module. A stack is a stand-in that runs the same `forward` with all of
their weights at once, wherever a class declares `stackable = True`: that its code counts axes from
the end, and expects the agent axis on its own parameters too. Any other module is called once for
each agent, so nothing that a user writes or hooks is passed over.
"""

import inspect
import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from rllib_models.ops.bits import Bits
from rllib_models.ops.linear import LARGE, linear

# A stack's gradient is a view with gaps, which would matter only to distributed training.
warnings.filterwarnings("ignore", "grad and param do not obey the gradient layout contract")

ELEMENTWISE = (nn.ELU, nn.GELU, nn.Identity, nn.LeakyReLU, nn.ReLU, nn.Sigmoid, nn.SiLU, nn.Tanh)
_STACKABLE = (*ELEMENTWISE, nn.LayerNorm, nn.Linear, nn.ModuleList, nn.Sequential)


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


def is_pure(module: Any) -> bool:
    """Whether it is stackable throughout. It then treats each row of its input alone."""
    if isinstance(module, _Stack):
        return module.pure
    return declares(module, "stackable") and all(map(is_pure, module.children()))


def with_modes(module: nn.Module) -> list[dict[str, Any]]:
    """The attributes of each part of `module` that may act differently in training."""
    return [vars(m) for m in module.modules() if not (type(m) in _STACKABLE and is_untouched(m))]


def is_linear(module: Any) -> bool:
    """Whether its `weight` and `bias` say all that it does."""
    return type(module) is _Linear or (type(module) is nn.Linear and is_untouched(module))


def stackable_tensors(module: nn.Module, force: bool = False) -> Iterator[Tensor]:
    """The weights and kept buffers that `stack` reads."""
    if force or declares(module, "stackable"):
        yield from _own_tensors(module).values()
        for child in module.children():
            yield from stackable_tensors(child)


def stack(modules: Sequence[Any], force: bool = False) -> Any:
    """A stand-in for `modules`. With `force`, their own `forward` is stacked whatever it declares.

    If it `is_live`, it follows every change to their weights. Otherwise it holds copies, through
    which gradients flow, and serves for one pass.
    """
    first = modules[0]
    stackable = force or all(declares(module, "stackable") for module in modules)
    if not stackable or any(_outline(module) != _outline(first) for module in modules[1:]):
        return Each(modules)
    if type(first) is nn.Linear:
        return _Linear(modules)
    if type(first) is nn.LayerNorm:
        usual = first.bias is not None and len(first.normalized_shape) == 1
        return _LayerNorm(modules) if usual else Each(modules)
    return _stack_class(first.__class__)(modules)


class _Stack:
    stackable = pure = is_live = True

    def __init__(self, modules: Sequence[Any]) -> None:
        first = modules[0]
        children = {
            name: None if child is None else stack([m._modules[name] for m in modules])
            for name, child in first._modules.items()
        }
        joined = {name: _join([getattr(m, name) for m in modules]) for name in _own_tensors(first)}
        tensors = {name: tensor for name, (tensor, _) in joined.items()}
        parts = [child for child in children.values() if child is not None]
        # As plain attributes they are found faster than through `nn.Module`'s search.
        vars(self).update(vars(first) | first._buffers | tensors | children, _modules=children)
        vars(self).update(
            _first=first,
            pure=all(map(is_pure, parts)),
            is_live=all(live for _, live in joined.values()) and all(p.is_live for p in parts),
        )

    @property
    def training(self) -> bool:
        return vars(self)["_first"].training


@cache
def _stack_class(cls: Any) -> type:
    return type(cls.__name__, (_Stack, cls), {"__call__": cls.forward})


class _LayerNorm(_Stack):
    def __init__(self, layers: Sequence[Any]) -> None:
        self.layers, self.first = layers, layers[0]
        self.gain, live = _join([layer.weight for layer in layers], torch.atleast_2d)
        self.bias, self.is_live = _join([layer.bias for layer in layers], torch.atleast_2d)
        self.is_live &= live

    def __call__(self, x: Tensor) -> Tensor:
        if len(self.layers) == 1:
            return self.first.forward(x)
        z = torch.layer_norm(x, x.shape[-1:], eps=self.first.eps)
        if x.ndim == 3:
            return torch.addcmul(self.bias, z, self.gain)
        return torch.addcmul(self.bias, z.flatten(1, -2), self.gain).view(x.shape)


class _Linear(_Stack):
    def __init__(self, layers: Sequence[Any]) -> None:
        self.own = [(layer.weight, layer.bias) for layer in layers]
        self.transposed, self.is_live = _join([weight for weight, _ in self.own], torch.t)
        self.large, self.bias = LARGE * len(layers) // layers[0].out_features, None
        if layers[0].bias is not None:
            self.bias, live = _join([bias for _, bias in self.own], torch.atleast_2d)
            self.is_live &= live

    @property
    def weight(self) -> Tensor:
        """`[agent, output, input]`. The bias is `[agent, 1, output]`."""
        return self.transposed.mT

    def __call__(self, x: Tensor) -> Tensor:
        if len(self.own) == 1:
            return linear(x, *self.own[0])
        if type(size := x.numel()) is int and size >= 2 * self.large and x.is_cpu:
            return torch.stack([linear(y, *own) for y, own in zip(x, self.own, strict=True)])
        rows = x if x.ndim == 3 else x.reshape(x.shape[0], -1, x.shape[-1])
        if self.bias is None:
            y = torch.bmm(rows, self.transposed)
        else:
            y = torch.baddbmm(self.bias, rows, self.transposed)
        return y if x.ndim == 3 else y.view(*x.shape[:-1], y.shape[-1])


class Each:
    """Calls every agent's own module, or method of it, on that agent's part of the inputs."""

    is_live = True

    def __init__(self, members: Sequence[Any]) -> None:
        self.members = members

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        def call(agent: int, member: Any) -> Any:
            own = [x[agent] if isinstance(x, Tensor | Bits) else x for x in inputs]
            if isinstance(member, nn.Linear):  # Narrower features are padded at the front.
                own[0] = own[0][..., -member.in_features :]
            return member(*own, **options)

        return _stacked([call(*pair) for pair in enumerate(self.members)])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        values = [getattr(member, name) for member in self.members]
        return Each(values) if callable(values[0]) else _stacked(values)


def _stacked(values: Sequence[Any]) -> Any:
    if isinstance(first := values[0], tuple):
        return getattr(first, "_make", tuple)(map(_stacked, zip(*values, strict=True)))
    if not isinstance(first, Tensor):
        return first
    return torch.stack(list(values)) if len(values) > 1 else first[None]


def _own_tensors(module: nn.Module) -> dict[str, Tensor]:
    """A buffer that is not saved is a constant, and the same for every agent."""
    own, constants = module._parameters | module._buffers, module._non_persistent_buffers_set
    return {name: x for name, x in own.items() if x is not None and name not in constants}


def _outline(module: nn.Module) -> tuple[Any, ...]:
    tensors = [(n, x.shape, x.dtype, x.requires_grad) for n, x in _own_tensors(module).items()]
    plain = {k: v for k, v in vars(module).items() if isinstance(v, int | float | str)}
    return type(module), list(module._modules), tensors, plain | {"training": None}


def _join(tensors: Sequence[Any], arrange: Any = torch.detach) -> tuple[Tensor, bool]:
    """`tensors` along a new axis, and whether that is a view. Its gradient is then one too."""
    joined, grads = _view([arrange(x.detach()) for x in tensors]), [x.grad for x in tensors]
    if joined is not None and not (tensors[0].requires_grad and torch.is_grad_enabled()):
        return joined, True
    if joined is not None and all(grad is not None for grad in grads):
        joined.grad = _view([arrange(grad) for grad in grads])
        if joined.grad is not None:
            return joined.requires_grad_(), True
    return torch.stack([x if arrange is torch.detach else arrange(x) for x in tensors]), False


def _view(parts: Sequence[Tensor]) -> Tensor | None:
    """One view of all `parts`, if they lie evenly spaced in one block of memory."""
    if torch.compiler.is_compiling():
        return None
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
