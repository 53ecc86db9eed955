"""Convolutions and pooling over a table of a grid's distinct cells.

The dots in a shape stand for an agent axis, or for nothing.
"""

from typing import Any

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from rllib_models.networks.promises import ELEMENTWISE
from rllib_models.networks.stacking import plain_layer
from rllib_models.ops.linear import linear
from rllib_models.ops.patches import distinct_windows
from rllib_models.ops.sums import take


def on_distinct_cells(layers: list[Any], rows: Tensor, index: NDArray) -> Tensor:
    """`layers` applied to grids, giving `[..., batch, channel, row, column]`.

    `index`, `[..., batch, row, column]`, names each cell among `rows`, `[agent, n, channel]`.
    Equal windows give equal outputs, so each is computed once, up to the first layer that this
    function cannot see through. That layer and the rest run as they are.
    """
    leading, index = index.shape[:-2], index.reshape(len(rows), *index.shape[-3:])
    while layers:
        plain = plain_layer(layer := layers[0])
        if square := _square_window(plain):
            windows, index = distinct_windows(index, *square)
            cells = _cells(rows, windows)
            rows = _pool(cells) if type(plain) is nn.MaxPool2d else _convolve(cells, layer)
        elif type(plain) in ELEMENTWISE:
            rows = plain(rows)
        else:
            break
        layers = layers[1:]
    maps = _cells(rows, index)
    maps = maps.view(*leading, *maps.shape[-3:]).movedim(-1, -3)
    if layers:
        maps = maps.clone()  # A layer may work in place.
    for layer in layers:
        maps = layer(maps)
    return maps


def _cells(rows: Tensor, index: NDArray) -> Tensor:
    return take(rows, index.reshape(len(index), -1)).view(*index.shape, rows.shape[-1])


def _pool(cells: Tensor) -> Tensor:
    """From `[agent, window, cell, channel]`, `[agent, window, channel]`."""
    return F.max_pool2d(cells.movedim(-1, 1), (1, cells.shape[2])).squeeze(-1).mT


def _convolve(cells: Tensor, layer: Any) -> Tensor:
    """From `[agent, window, cell, channel]`, `[agent, window, output]`."""
    x, weight, bias = cells.flatten(-2), layer.weight.movedim(-3, -1).flatten(-3), layer.bias
    if len(x) == 1:
        return linear(x, weight.flatten(0, -2), None if bias is None else bias.flatten())
    return x @ weight.mT if bias is None else torch.baddbmm(bias.unsqueeze(1), x, weight.mT)


def _square_window(layer: Any) -> tuple[int, int] | None:
    """The size and the stride of a plain convolution or max-pooling without padding."""
    sides: Any
    if type(layer) is nn.Conv2d and layer.groups == 1:
        sides = zip(layer.kernel_size, layer.stride, layer.padding, layer.dilation, strict=False)
    elif type(layer) is nn.MaxPool2d and not layer.ceil_mode:
        sides = [(layer.kernel_size, layer.stride, layer.padding, layer.dilation)]
    else:
        return None
    (size, stride, *rest), *others = set(sides)
    return (
        (size, stride)
        if rest == [0, 1] and not others and {type(size), type(stride)} == {int}
        else None
    )
