"""The layers on either side of attention, a few rows at a time, so that nothing leaves the cache.

The backward pass works the hidden rows out again, which is cheaper than fetching them from memory.
At these widths that beats separate calls to BLAS, each of which copies and sweeps its operands.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from agents.kernels.cpu import simd
from agents.kernels.cpu.launch import entry, launch, listed, zeros_like
from agents.kernels.cpu.layers import gelu_rows, norm_rows, norm_rows_backward
from agents.kernels.cpu.products import NOTHING, at, carve, linear, linear_backward, transposed
from agents.kernels.cpu.simd import ONE, Lanes, Rows, add_to, load, store
from agents.kernels.fused import Inputs
from agents.kernels.interface import Finish
from envs.batch import Ints
from envs.jit import inline_jit, unchecked_jit

_ROWS = 32
_WIDE = simd.lanes(32)
_WEIGHT, _BIAS, _Y, _D_WEIGHT, _D_BIAS = range(5)  # the lists of a projection's layers


def suits(*weights: Tensor) -> bool:
    """Whether the widths are whole vectors, and the weights small enough to stay in cache."""
    width, outputs = weights[0].shape[1], [weight.shape[0] for weight in weights]
    fits = width <= 64 and sum(outputs) <= 4 * width
    return fits and not any(size % 8 for size in (width, *outputs))


def project_forward(inputs: Sequence[Tensor]) -> list[Tensor]:
    """Layer norm, then linear layers side by side. Takes a `Norm`, then each weight and bias."""
    weights, biases, count = inputs[3::2], inputs[4::2], inputs[0].shape[0]
    outputs = [torch.empty(count, bias.numel()) for bias in biases]
    launch(project_rows, *_sizes(inputs[0]), *inputs[:3], listed(weights, biases, outputs))
    return outputs


def project_backward(*arguments: Any) -> Inputs:
    """A gradient for each input."""
    *grads, _, (x, *parameters) = arguments
    dx, sums = torch.empty_like(x), zeros_like(parameters)
    layers = listed(parameters[2::2], parameters[3::2], grads, sums[2::2], sums[3::2])
    launch(_project_backward, *_sizes(x), x, *parameters[:2], layers, dx, *sums[:2])
    return dx, *sums


def finish_forward(inputs: Finish) -> tuple[Tensor, Tensor]:
    """The block's output, and the rows after its first addition."""
    results = torch.empty_like(inputs.x), torch.empty_like(inputs.x)
    launch(finish_rows, *_sizes(inputs.x), *inputs, *results)
    return results


def finish_backward(grad: Tensor, saved: Inputs, inputs: Finish) -> Inputs:
    """A gradient for each input."""
    dx, sums = torch.empty_like(grad), zeros_like(inputs[2:])
    d_mixed = dx if inputs.output is None else torch.empty_like(grad)
    launch(_finish_backward, *_sizes(grad), saved[1], *inputs[1:], grad, dx, d_mixed, *sums)
    return dx, d_mixed, *sums


def scratch_for(width: int) -> Tensor:
    """Spare memory enough for any of these kernels."""
    return torch.empty(width * (9 * width + 14 * _ROWS))


def _sizes(x: Tensor) -> tuple[Lanes, int, Tensor]:
    """The width, the number of rows, and spare memory."""
    count, width = x.shape
    return simd.lanes(width), count, scratch_for(width)


@inline_jit
def _recut(matrix: Rows) -> Rows:
    """The same elements in rows of `_WIDE`."""
    return matrix[0], len(_WIDE)


@unchecked_jit
def project_rows(
    lanes: Lanes, count: int, scratch: Rows, x: Rows, gain: Rows, offset: Rows, layers: Ints
) -> None:
    """The forward pass, on addresses."""
    width = len(lanes)
    normal, scratch = carve(scratch, _ROWS, width)
    for layer in range(layers.shape[1]):
        outputs = entry(layers, _BIAS, layer)[1]
        flipped, scratch = transposed(entry(layers, _WEIGHT, layer), outputs, width, scratch)
        layers[_WEIGHT, layer, 0], layers[_WEIGHT, layer, 1] = flipped
    for first in range(0, count, _ROWS):
        rows = min(_ROWS, count - first)
        norm_rows(lanes, rows, at(x, first), gain, offset, normal)
        for layer in range(layers.shape[1]):
            flipped, bias = entry(layers, _WEIGHT, layer), entry(layers, _BIAS, layer)
            linear(at(entry(layers, _Y, layer), first), normal, flipped, bias, rows, width)


@unchecked_jit
def _project_backward(
    lanes: Lanes, count: int, scratch: Rows, x: Rows, gain: Rows, offset: Rows, layers: Ints,
    dx: Rows, d_gain: Rows, d_offset: Rows,
) -> None:  # fmt: skip
    width = len(lanes)
    normal, scratch = carve(scratch, _ROWS, width)
    d_normal, _ = carve(scratch, _ROWS, width)
    for first in range(0, count, _ROWS):
        rows = min(_ROWS, count - first)
        norm_rows(lanes, rows, at(x, first), gain, offset, normal)
        for layer in range(layers.shape[1]):
            linear_backward(
                at(entry(layers, _Y, layer), first), normal, entry(layers, _WEIGHT, layer),
                d_normal if layer else NOTHING, d_normal,
                entry(layers, _D_WEIGHT, layer), entry(layers, _D_BIAS, layer),
                rows, width, entry(layers, _BIAS, layer)[1],
            )  # fmt: skip
        norm_rows_backward(
            lanes, rows, at(x, first), gain, d_normal, at(dx, first), d_gain, d_offset
        )


@unchecked_jit
def finish_rows(
    lanes: Lanes, count: int, scratch: Rows,
    x: Rows, mixed: Rows, output: Rows | None, output_bias: Rows, gain: Rows, offset: Rows,
    up: Rows, up_bias: Rows, down: Rows, down_bias: Rows, y: Rows, middle: Rows,
) -> None:  # fmt: skip
    """The forward pass, on addresses."""
    width, hidden, like = len(lanes), 4 * len(lanes), simd.zeros(ONE, lanes)
    up, scratch = transposed(up, hidden, width, scratch)
    down, scratch = transposed(down, width, hidden, scratch)
    if output is not None:
        flipped, scratch = transposed(output, width, width, scratch)
    normal, scratch = carve(scratch, _ROWS, width)
    active, _ = carve(scratch, _ROWS, hidden)
    for first in range(0, count, _ROWS):
        rows, added = min(_ROWS, count - first), at(mixed, first)
        if output is not None:
            linear(normal, added, flipped, output_bias, rows, width)
            added = normal
        for row in range(rows):
            store(middle, first + row, load(x, first + row, like) + load(added, row, like))
        norm_rows(lanes, rows, at(middle, first), gain, offset, normal)
        linear(active, normal, up, up_bias, rows, width)
        gelu_rows(_WIDE, rows * hidden // len(_WIDE), _recut(active), _recut(active), None)
        linear(normal, active, down, down_bias, rows, hidden)
        for row in range(rows):
            store(y, first + row, load(middle, first + row, like) + load(normal, row, like))


@unchecked_jit
def _finish_backward(
    lanes: Lanes, count: int, scratch: Rows,
    middle: Rows, mixed: Rows, output: Rows | None, _output_bias: Rows, gain: Rows, offset: Rows,
    up: Rows, up_bias: Rows, down: Rows, _down_bias: Rows, dy: Rows,
    dx: Rows, d_mixed: Rows, d_output: Rows, d_output_bias: Rows, d_gain: Rows, d_offset: Rows,
    d_up: Rows, d_up_bias: Rows, d_down: Rows, d_down_bias: Rows,
) -> None:  # fmt: skip
    width, hidden, like = len(lanes), 4 * len(lanes), simd.zeros(ONE, lanes)
    flipped, scratch = transposed(up, hidden, width, scratch)
    normal, scratch = carve(scratch, _ROWS, width)
    d_normal, scratch = carve(scratch, _ROWS, width)
    active, scratch = carve(scratch, _ROWS, hidden)
    slope, scratch = carve(scratch, _ROWS, hidden)
    d_active, _ = carve(scratch, _ROWS, hidden)
    for first in range(0, count, _ROWS):
        rows, d_middle = min(_ROWS, count - first), at(dx, first)
        norm_rows(lanes, rows, at(middle, first), gain, offset, normal)
        linear(active, normal, flipped, up_bias, rows, width)
        gelu_rows(_WIDE, rows * hidden // len(_WIDE), _recut(active), _recut(active), _recut(slope))
        linear_backward(
            at(dy, first), active, down, NOTHING, d_active, d_down, d_down_bias, rows, hidden, width
        )
        for cell in range(0, rows * hidden, width):
            own = at(d_active, 0, cell)
            store(own, 0, load(own, 0, like) * load(at(slope, 0, cell), 0, like))
        linear_backward(
            d_active, normal, up, NOTHING, d_normal, d_up, d_up_bias, rows, width, hidden
        )
        norm_rows_backward(
            lanes, rows, at(middle, first), gain, d_normal, d_middle, d_gain, d_offset
        )
        for row in range(rows):
            add_to(d_middle, row, load(dy, first + row, like))
        if output is not None:
            linear_backward(
                d_middle, at(mixed, first), output, NOTHING, at(d_mixed, first),
                d_output, d_output_bias, rows, width, width,
            )  # fmt: skip
