"""Several agents' modules computed as one, on inputs with a leading agent axis.

Each agent keeps an ordinary module. A stack is a stand-in that runs the same `forward` with all of
their weights at once, wherever a class declares `stackable = True`: that its code counts axes from
the end, and expects the agent axis on its own parameters too. Any other module is called once for
each agent, so no layer that a user writes or hooks is passed over.

Convolutions have no stand-in, and stacking pays only while the CNN can see through all of them. So
it declares `stackable_unedited`, which holds only while each of its layers is a known one.
"""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from collectgame.settings import UsageError
from rllib_models.networks.promises import declares, is_untouched
from rllib_models.networks.views import join
from rllib_models.ops.bits import Bits
from rllib_models.ops.linear import LARGE, LargeLinear, linear


def is_pure(module: Any) -> bool:
    """Whether it is stackable throughout. It then treats each row of its input alone."""
    if isinstance(module, _Stack):
        return module.pure
    return declares(module, "stackable") and all(map(is_pure, module.children()))


def is_layer_norm(module: Any) -> bool:
    """Whether its `weight`, `bias` and `eps` say all that it does."""
    if type(module) is nn.LayerNorm and is_untouched(module):
        return module.bias is not None and module.bias.ndim == 1
    return type(module) is _LayerNorm


def is_linear(module: Any) -> bool:
    """Whether its `weight` and `bias` say all that it does."""
    return type(module) is _Linear or (type(module) is nn.Linear and is_untouched(module))


def plain_layer(layer: Any) -> Any:
    """A module whose class and attributes say all that `layer`, or its stand-in, does. Or None."""
    if isinstance(layer, Each):
        return layer._common
    return vars(layer).get("_first", layer) if is_untouched(layer) else None


def is_stackable(module: nn.Module) -> bool:
    return declares(module, "stackable") or _are_unedited([module])


def stackable_tensors(module: nn.Module, force: bool = False) -> Iterator[Tensor]:
    """The weights and kept buffers that `stack` reads."""
    if force or declares(module, "stackable"):
        yield from _own_tensors(module).values()
        for child in module.children():
            yield from stackable_tensors(child)
    elif _are_unedited([module]):
        for layer in module.modules():
            yield from _own_tensors(layer).values()


def stack(modules: Sequence[Any], views: bool = True, force: bool = False) -> Any:
    """A stand-in for `modules`. With `force`, their own `forward` is stacked whatever it declares.

    If it `is_live`, it holds views of their weights and gradients, and can be kept. Otherwise, as
    always without `views`, it holds copies through which gradients flow, and serves for one pass.
    """
    first, alike = modules[0], _are_alike(modules)
    if force and not (alike and all(map(is_untouched, modules))):
        raise UsageError(
            f"{type(first).__name__} runs once for the whole team. It can have no hooks, and its "
            "own attributes must be alike for all agents. Hook or change its layers instead."
        )
    promised = alike and all(declares(module, "stackable") for module in modules)
    if not (force or promised or _are_unedited(modules)):
        return Each(modules)
    if type(first) is nn.Linear or isinstance(first, LargeLinear):
        return _Linear(modules, views)
    if type(first) is nn.LayerNorm:
        return _LayerNorm(modules, views) if is_layer_norm(first) else Each(modules)
    return _stack_class(first.__class__)(modules, views, torch.atleast_2d if force else None)


class _Stack:
    pure = is_live = True

    def __init__(self, modules: Sequence[Any], views: bool, arrange: Any) -> None:
        first = modules[0]
        children = {
            name: None if child is None else stack([m._modules[name] for m in modules], views)
            for name, child in first._modules.items()
        }
        joined = {
            name: join([getattr(m, name) for m in modules], views, arrange)
            for name in _own_tensors(first)
        }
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
    own = {"__call__": _forward, "__setattr__": refuse_setting, "stackable": True}
    return type(cls.__name__, (_Stack, cls), own)


def _forward(module: nn.Module, *inputs: Any, **options: Any) -> Any:
    """Looked up at each call, since a user may replace a class's `forward` at any time."""
    return module.forward(*inputs, **options)


def refuse_setting(module: nn.Module, name: str, value: Any = None) -> None:
    raise UsageError(
        f"{type(module).__name__} changes {name} as it runs for several agents at once, so no "
        "agent would keep it. Use a layer of your own for that, which is called for each agent."
    )


class _LayerNorm(_Stack):
    def __init__(self, layers: Sequence[Any], views: bool) -> None:
        self.alone, self.eps = layers[0] if len(layers) == 1 else None, layers[0].eps
        self.weight, live = join([layer.weight for layer in layers], views, torch.atleast_2d)
        self.bias, self.is_live = join([layer.bias for layer in layers], views, torch.atleast_2d)
        self.is_live &= live

    def __call__(self, x: Tensor) -> Tensor:
        if self.alone:
            return self.alone.forward(x)
        z = torch.layer_norm(x, x.shape[-1:], eps=self.eps)
        if x.ndim == 3:
            return torch.addcmul(self.bias, z, self.weight)
        return torch.addcmul(self.bias, z.flatten(1, -2), self.weight).view(x.shape)


class _Linear(_Stack):
    def __init__(self, layers: Sequence[Any], views: bool) -> None:
        self.own = [(layer.weight, layer.bias) for layer in layers]
        self.transposed, self.is_live = join([weight for weight, _ in self.own], views, torch.t)
        self.large, self.bias = LARGE * len(layers) // layers[0].out_features, None
        if layers[0].bias is not None:
            self.bias, live = join([bias for _, bias in self.own], views, torch.atleast_2d)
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
            own, named = self._part((list(inputs), options), agent)
            if isinstance(member, nn.Linear):  # Narrower features are padded at the front.
                own[0] = own[0][..., -member.in_features :]
            return member(*own, **named)

        return _stacked([call(*pair) for pair in enumerate(self.members)])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _stacked([getattr(member, name) for member in self.members])

    def __getitem__(self, key: Any) -> Any:
        return _stacked([member[key] for member in self.members])

    @cached_property
    def _common(self) -> Any:
        plain = _are_alike(self.members) and all(map(is_untouched, self.members))
        return self.members[0] if plain else None

    def _part(self, x: Any, agent: int) -> Any:
        if isinstance(x, Tensor | Bits) and x.shape[:1] != (len(self.members),):
            raise UsageError(f"A layer takes [agent, ...], and was given shape {tuple(x.shape)}.")
        if type(x) is dict:
            return {key: self._part(item, agent) for key, item in x.items()}
        if type(x) in (list, tuple):
            return type(x)(self._part(item, agent) for item in x)
        if isinstance(x, Tensor) and x.requires_grad and len(self.members) > 1:
            return x[agent].clone()  # Work in place on one view would spoil the others' gradients.
        return x[agent] if isinstance(x, Tensor | Bits) else x


def _stacked(values: Sequence[Any]) -> Any:
    if isinstance(first := values[0], Tensor):
        return torch.stack(list(values)) if len(values) > 1 else first[None]
    if isinstance(first, dict):
        return {key: _stacked([own[key] for own in values]) for key in first}
    if isinstance(first, list | tuple):
        return getattr(first, "_make", type(first))(map(_stacked, zip(*values, strict=True)))
    return Each(values) if callable(first) else first


def _own_tensors(module: nn.Module) -> dict[str, Tensor]:
    """A buffer that is not saved is a constant, and the same for every agent."""
    own, constants = module._parameters | module._buffers, module._non_persistent_buffers_set
    return {name: x for name, x in own.items() if x is not None and name not in constants}


def _are_unedited(modules: Sequence[nn.Module]) -> bool:
    def is_known(layer: nn.Module) -> bool:
        spatial = type(layer) in (nn.Conv2d, nn.MaxPool2d) and is_untouched(layer)
        return spatial or declares(layer, "stackable")

    # A subclass opts out of either kind of stacking with `stackable = False`.
    willing = all(getattr(module, "stackable", True) for module in modules)
    if not (willing and all(declares(module, "stackable_unedited") for module in modules)):
        return False
    layers = [list(module.modules()) for module in modules]
    known = all(is_known(layer) for own in layers for layer in own[1:])
    return known and all(map(_are_alike, zip_longest(*layers, fillvalue=nn.Module())))


def _are_alike(modules: Sequence[nn.Module]) -> bool:
    return all(_outline(module) == _outline(modules[0]) for module in modules[1:])


def _outline(module: nn.Module) -> tuple[Any, ...]:
    """What must be equal in modules that are stacked, since a stack keeps only the first's."""
    tensors = [(n, x.shape, x.dtype) for n, x in _own_tensors(module).items()]
    public = {k: _as_lists(v) for k, v in vars(module).items() if not k.startswith("_")}
    plain = {name: value for name, value in public.items() if _is_plain(value)}
    ignored = {"training": None, "width": None}
    return type(module), list(module._modules), tensors, plain | ignored


def _as_lists(value: Any) -> Any:
    readable = isinstance(value, Tensor) and not value.is_meta
    return value.tolist() if readable or isinstance(value, np.ndarray | np.generic) else value


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str)
