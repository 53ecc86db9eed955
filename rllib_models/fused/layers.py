"""Dense layers. Inputs and outputs are float32 `[batch, width]`."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rllib_models.fused.rows import Rows, compiled, kernel, load, store, total
from rllib_models.fused.weights import Pass, Weights

LAYER_NORM_EPSILON = 1e-5
f32 = np.float32


def chain(x: NDArray, *layers: tuple[Callable[[Weights, NDArray], Pass], Weights]) -> Pass:
    """Each layer, with its weights, in turn."""
    pullbacks = []
    for layer, w in layers:
        x, pullback = layer(w, x)
        pullbacks.append(pullback)

    def pull(d: NDArray) -> NDArray:
        for pullback in reversed(pullbacks):
            d = pullback(d)
        return d

    return x, pull


def linear(w: Weights, x: NDArray) -> Pass:
    y = x @ w.weight.value.T
    add_row(y, w.bias.value)
    return y, lambda d: _pull_linear(w, x, d)


def linear_relu(w: Weights, x: NDArray) -> Pass:
    y = x @ w.weight.value.T
    relu(y, w.bias.value)
    return y, lambda d: _pull_linear(w, x, relu_backward(d, y))


def linear_gelu(w: Weights, x: NDArray) -> Pass:
    y = x @ w.weight.value.T
    slope = np.empty_like(y)
    _gelu(y, w.bias.value, slope)
    return y, lambda d: _pull_linear(w, x, np.multiply(d, slope, out=d))


def _pull_linear(w: Weights, x: NDArray, d: NDArray) -> NDArray:
    w.weight.grad[...] += d.T @ x
    sum_rows(w.bias.grad, d)
    # NumPy has no fast product for a single column.
    return d @ w.weight.value if d.shape[1] > 1 else d * w.weight.value


def layer_norm(w: Weights, x: NDArray) -> Pass:
    z = np.empty_like(x)
    scales = normalize(z, x, z.shape[1])

    def pull(d: NDArray) -> NDArray:
        _affine_backward(d, z, w.weight.value, w.weight.grad, w.bias.grad)
        normalize_backward(d, z, scales, z.shape[1])
        return d

    return _affine(z, w.weight.value, w.bias.value), pull


@kernel
def normalize(z: Rows, x: Rows, width: int) -> NDArray:
    """Set z to the rows of x at mean 0 and variance 1. Returns the factor that scaled each."""
    scales, share = np.empty(len(z), f32), f32(1 / width)
    for m in range(len(z)):
        row = load(x, m) - total(load(x, m)) * share
        scales[m] = scale = f32(1) / np.sqrt(total(row * row) * share + f32(LAYER_NORM_EPSILON))
        store(z, m, row * scale)
    return scales


@kernel
def normalize_backward(d: Rows, z: Rows, scales: NDArray, width: int) -> None:
    share = f32(1 / width)
    for m in range(len(z)):
        mean, along = total(load(d, m)) * share, total(load(d, m) * load(z, m)) * share
        store(d, m, (load(d, m) - mean - load(z, m) * along) * scales[m])


@compiled
def _affine(z: NDArray, gain: NDArray, bias: NDArray) -> NDArray:
    y = np.empty_like(z)
    for m in range(len(z)):
        for c in range(len(gain)):
            y[m, c] = z[m, c] * gain[c] + bias[c]
    return y


@kernel
def _affine_backward(d: Rows, z: Rows, gain: Rows, d_gain: Rows, d_bias: Rows) -> None:
    for m in range(len(z)):
        store(d_gain, 0, load(d_gain, 0) + load(d, m) * load(z, m))
        store(d_bias, 0, load(d_bias, 0) + load(d, m))
        store(d, m, load(d, m) * load(gain, 0))


@compiled
def add_row(x: NDArray, row: NDArray) -> None:
    for m in range(len(x)):
        for c in range(len(row)):
            x[m, c] += row[c]


@compiled
def sum_rows(into: NDArray, x: NDArray) -> None:
    for m in range(len(x)):
        for c in range(len(into)):
            into[c] += x[m, c]


@compiled
def relu(y: NDArray, bias: NDArray) -> None:
    for m in range(len(y)):
        for c in range(len(bias)):
            x = y[m, c] + bias[c]
            y[m, c] = f32(0) if x < 0 else x


@compiled
def relu_backward(d: NDArray, y: NDArray) -> NDArray:
    flat, outputs = d.reshape(-1), y.reshape(-1)
    for i in range(len(flat)):
        flat[i] *= f32(outputs[i] > 0)
    return d


@compiled
def _gelu(y: NDArray, bias: NDArray, slope: NDArray) -> None:
    """x · Φ(x) and its derivative. Φ is formula 26.2.17 of Abramowitz and Stegun, good to 1e-7."""
    for m in range(len(y)):
        for c in range(len(bias)):
            x = y[m, c] + bias[c]
            density = exp_of_negative(f32(-0.5) * x * x) * f32(1 / math.sqrt(2 * math.pi))
            t = f32(1) / (f32(1) + f32(0.2316419) * abs(x))
            series = f32(1.781477937) + t * (f32(-1.821255978) + t * f32(1.330274429))
            tail = density * t * (f32(0.319381530) + t * (f32(-0.356563782) + t * series))
            below = tail if x < 0 else f32(1) - tail
            y[m, c], slope[m, c] = x * below, below + x * density


@compiled
def exp_of_negative(x: f32) -> f32:
    """eˣ for x ≤ 0, to float32's precision or 1e-26. Unlike the library's, it vectorises."""
    x = f32(-60) if x < -60 else x
    n = np.rint(x * f32(1 / math.log(2)))
    r = x - n * f32(math.log(2))
    high = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    two_to_the_n = np.int32((np.int32(n) + 127) << 23).view(f32)
    return (f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * high))) * two_to_the_n
