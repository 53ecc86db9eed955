"""Numba kernels that hold a whole row of a matrix in vector registers.

A loop over a row of unknown length spends longer on getting started than on 64 numbers. Here the
length is part of the type, so `load(z, m) * 2` is a few instructions, compiled for each width.
"""

import operator
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model
from numpy.typing import NDArray

from collectgame.kernels import compiler

# Reordering sums lets them vectorise. The flags that assume finite numbers stay off, so a diverged
# network still shows its NaNs.
FAST_MATH = ("reassoc", "contract", "arcp")
FLOAT = ir.FloatType()
intrinsic: Any = extending.intrinsic  # its callers leave out the first parameter
compiled = compiler(Path(__file__).parent, nogil=True, fastmath=set(FAST_MATH), error_model="numpy")


def run(operation: Any, *inputs: Any) -> Any:
    """Apply a `torch.autograd.Function`, sparing its bookkeeping where no gradient is wanted."""
    return operation.apply(*inputs) if torch.is_grad_enabled() else operation.forward(None, *inputs)


def array_of(x: torch.Tensor | None) -> Any:
    """A view of `x`, or a copy if its rows have gaps."""
    return None if x is None else (x if x.stride(-1) == 1 else x.contiguous()).detach().numpy()


def as_rows(x: NDArray) -> NDArray:
    """Float32 `[..., row, width]` as `[..., row]`, for `load` and `store`."""
    return x.view(_row_dtype(x.shape[-1], x.dtype))[..., 0]


@cache
def _row_dtype(width: int, entry: np.dtype) -> np.dtype:
    if entry != np.float32:
        raise TypeError(f"Rows hold float32, not {entry}.")
    return np.dtype([("row", entry, (width,))])


class Row(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Row{width}")


@register_model(Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: Row) -> None:
        super().__init__(manager, row, ir.VectorType(FLOAT, row.width))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    row = cgutils.get_item_pointer(context, builder, kind, array, [arguments[1]])
    return builder.bitcast(row, ir.VectorType(FLOAT, kind.dtype.size // 4).as_pointer())


@intrinsic
def zero_row(_: Any, rows: Any) -> Any:
    width = rows.dtype.size // 4
    return Row(width)(rows), lambda *_: ir.VectorType(FLOAT, width)(None)


@intrinsic
def load(_: Any, rows: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_address(context, builder, *call), align=4)

    return Row(rows.dtype.size // 4)(rows, types.intp), emit


@intrinsic
def store(_: Any, rows: Any, index: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.none(rows, types.intp, Row(rows.dtype.size // 4)), emit


@intrinsic
def total(_: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(FLOAT, [FLOAT, arguments[0].type])
        name = f"llvm.vector.reduce.fadd.v{row.width}f32"
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(reduce, [FLOAT(-0.0), arguments[0]], fastmath=FAST_MATH)

    return types.float32(row), emit


def _define(instruction: str, *operators: Callable) -> None:
    """Arithmetic between a row and, on its right, another row or a number."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            row, other = arguments
            if other.type == FLOAT:
                first = builder.insert_element(row.type(ir.Undefined), other, ir.IntType(32)(0))
                everywhere = ir.VectorType(ir.IntType(32), left.width)(None)
                other = builder.shuffle_vector(first, first, everywhere)
            return getattr(builder, instruction)(row, other, flags=FAST_MATH)

        return left(left, left if isinstance(right, Row) else types.float32), emit

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba matches it to the lambda
        return (lambda left, right: apply(left, right)) if isinstance(left, Row) else None

    for each in operators:
        overload(each)(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub)
_define("fmul", operator.mul)
