"""A whole stack of fully connected layers in one call, a few rows at a time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from agents.kernels.cpu import simd
from agents.kernels.cpu.launch import converted, entry, launch, listed, zeros_like
from agents.kernels.cpu.products import (
    NOTHING,
    add_rows,
    at,
    carve,
    linear,
    linear_backward,
    product,
    transposed,
)
from agents.kernels.cpu.simd import ONE, Rows, load, store
from agents.kernels.fused import Inputs
from agents.kernels.interface import FEATURE_CLIP, Layer, Scaled
from envs.batch import Floats, Ints
from envs.jit import inline_jit, unchecked_jit

_ROWS, _WIDEST = 32, 128
_EIGHT = simd.lanes(8)
_WEIGHT, _Y, _BIAS = range(3)  # the lists of the layers; backward has gradients in the last's place
_D_WEIGHT, _D_BIAS = 2, 3


def suits(layers: Sequence[Layer]) -> bool:
    """Whether the widths are whole vectors, and the weights small enough to stay in cache."""
    shapes = [layer.weight.shape for layer in layers]
    return all(outputs % 8 == 0 and outputs * inputs <= _WIDEST**2 for outputs, inputs in shapes)


def forward(parameters: Sequence[Tensor], scaled: Scaled, is_tanh: bool) -> list[Tensor]:
    """The output of each layer from the last to the first, and then the standardised features."""
    arguments, outputs, _spare = _prepare(parameters, scaled, is_tanh, len(parameters) // 2)
    _forward(*arguments)
    return outputs


class Bound:
    """The layers and a last linear one, tied to buffers, so that a call touches no tensor."""

    def __init__(self, scaled: Scaled, layers: Sequence[Layer], last: Layer, is_tanh: bool) -> None:
        """`scaled.features` is the buffer for the inputs. The parameters must not change."""
        spare = -len(last.bias) % 8
        padded = Layer(F.pad(last.weight, (0, 0, 0, spare)), F.pad(last.bias, (0, spare)))
        parameters = [x for layer in (*layers, padded) for x in layer]
        self._arguments, outputs, scratch = _prepare(parameters, scaled, is_tanh, len(layers))
        self._input, self._output = scaled.features.numpy(), outputs[0].numpy()
        self._kept = scaled, parameters, outputs, scratch

    def __call__(self, features: Floats) -> Floats:
        """The last layer's output, with spare columns, until the next call."""
        self._input[:] = features
        _forward(*self._arguments)
        return self._output


def _prepare(
    parameters: Sequence[Tensor], scaled: Scaled, is_tanh: bool, activated: int
) -> tuple[list[Any], list[Tensor], Tensor]:
    weights, biases, (count, features) = parameters[::2], parameters[1::2], scaled.features.shape
    outputs = [torch.empty(count, bias.numel()) for bias in biases]
    x, scratch = torch.empty(count, features), torch.empty(sum(map(Tensor.numel, weights)))
    layers = listed(weights, outputs, biases)
    arguments = converted(is_tanh, activated, count, features, scratch, *scaled, x, layers)
    return arguments, [*outputs[::-1], x], scratch


def backward(
    grad: Tensor, saved: Sequence[Tensor], parameters: Sequence[Tensor], _: Scaled, is_tanh: bool
) -> Inputs:
    """A gradient for each weight and bias."""
    (count, features), widest = saved[-1].shape, max(map(Tensor.numel, parameters[1::2]))
    # The first layer's is worked out transposed, since its inputs need not be whole vectors.
    sums = [torch.zeros(features, parameters[1].numel()), *zeros_like(parameters[1:])]
    layers = listed(parameters[::2], saved[-2::-1], sums[::2], sums[1::2])
    scratch = torch.empty(2 * _ROWS * widest)
    launch(_backward, is_tanh, count, features, widest, scratch, saved[-1], grad, layers)
    return sums[0].T, *sums[1:]


@inline_jit
def _activate(is_tanh: bool, y: Rows, elements: int) -> None:
    like, y = simd.zeros(ONE, _EIGHT), (y[0], 8)
    for i in range(elements // 8):
        x = load(y, i, like)
        if is_tanh:
            e = simd.exp(simd.absolute(x) * -2.0)
            size = (1 - e) / (1 + e)
            store(y, i, 2 * simd.where_positive(size, x) - size)
        else:
            store(y, i, max(x, 0.0))


@inline_jit
def _activate_backward(is_tanh: bool, y: Rows, dy: Rows, dx: Rows, elements: int) -> None:
    like = simd.zeros(ONE, _EIGHT)
    for i in range(elements // 8):
        output, grad = load((y[0], 8), i, like), load((dy[0], 8), i, like)
        if is_tanh:
            store((dx[0], 8), i, grad * (1 - output * output))
        else:
            store((dx[0], 8), i, simd.where_positive(grad, output))


@unchecked_jit
def _forward(
    is_tanh: bool, activated: int, count: int, features: int, scratch: Rows,
    raw: Rows, mean: Rows, scale: Rows, x: Rows, layers: Ints,
) -> None:  # fmt: skip
    one, inputs = simd.zeros(ONE, ONE), features
    for column in range(features):
        centre, factor = load(at(mean, 0, column), 0, one), load(at(scale, 0, column), 0, one)
        for row in range(count):
            standard = (load(at(raw, 0, column), row, one) - centre) * factor
            store(at(x, 0, column), row, min(max(standard, -FEATURE_CLIP), FEATURE_CLIP))
    for layer in range(layers.shape[1]):
        y, bias = entry(layers, _Y, layer), entry(layers, _BIAS, layer)
        flipped, scratch = transposed(entry(layers, _WEIGHT, layer), bias[1], inputs, scratch)
        for first in range(0, count, _ROWS):
            rows = min(_ROWS, count - first)
            linear(at(y, first), at(x, first), flipped, bias, rows, inputs)
            if layer < activated:
                _activate(is_tanh, at(y, first), rows * bias[1])
        x, inputs = y, bias[1]


@unchecked_jit
def _backward(
    is_tanh: bool, count: int, features: int, widest: int, scratch: Rows,
    x: Rows, grad: Rows, layers: Ints,
) -> None:  # fmt: skip
    before, after = carve(scratch, _ROWS, widest)
    for first in range(0, count, _ROWS):
        rows, dy = min(_ROWS, count - first), at(grad, first)
        for layer in range(layers.shape[1] - 1, -1, -1):
            d_weight, d_bias = entry(layers, _D_WEIGHT, layer), entry(layers, _D_BIAS, layer)
            outputs = d_bias[1]
            d_sum = before[0], outputs
            _activate_backward(
                is_tanh, at(entry(layers, _Y, layer), first), dy, d_sum, rows * outputs
            )
            if layer:
                inputs = entry(layers, _D_BIAS, layer - 1)[1]
                dy, below = (after[0], inputs), at(entry(layers, _Y, layer - 1), first)
                weight = entry(layers, _WEIGHT, layer)
                linear_backward(
                    d_sum, below, weight, NOTHING, dy, d_weight, d_bias, rows, inputs, outputs
                )
            else:
                own = at(x, first)
                product(d_weight, d_weight, (own[0], 1), own[1], d_sum, (features, outputs, rows))
                add_rows(d_bias, d_sum, rows, outputs)
