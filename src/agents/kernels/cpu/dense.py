"""Layer norm with the layers after it, a few rows at a time, so that nothing leaves the cache.

The backward pass works the hidden rows out again, which is cheaper than fetching them from memory.
At these widths that beats separate calls to BLAS, each of which copies and sweeps its operands.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from agents.kernels.cpu import simd
from agents.kernels.cpu.launch import launch
from agents.kernels.cpu.layers import gelu_rows, norm_rows, norm_rows_backward
from agents.kernels.cpu.simd import ONE, Lanes, Rows, Tile, add_to, load, store
from agents.kernels.fused import Inputs
from agents.kernels.interface import FeedForward, Projection
from envs.jit import inline_jit, unchecked_jit

_ROWS = 32
_EIGHT, _SIXTEEN = simd.lanes(8), simd.lanes(16)


def suits(inputs: Projection | FeedForward) -> bool:
    """Whether the widths are whole vectors, and the weights small enough to stay in cache."""
    outputs, width = inputs[3].shape
    return width <= 64 and width % 8 == outputs % 8 == 0


def project_forward(inputs: Projection) -> tuple[Tensor]:
    """Layer norm, then a linear layer."""
    y = torch.empty(len(inputs.x), len(inputs.weight))
    _launch(_project_forward, inputs, y)
    return (y,)


def feed_forward(inputs: FeedForward) -> tuple[Tensor]:
    """Layer norm, then two linear layers with GELU between them."""
    y = torch.empty(inputs.x.shape)
    _launch(_feed_forward, inputs, y)
    return (y,)


def backward(grad: Tensor, _saved: Inputs, inputs: Projection | FeedForward) -> Inputs:
    """A gradient for each input of either."""
    grads = torch.empty(inputs.x.shape), *[torch.zeros(x.shape) for x in inputs[1:]]
    kernel = _project_backward if isinstance(inputs, Projection) else _feed_backward
    _launch(kernel, inputs, grad, *grads)
    return grads


def _launch(
    kernel: Callable[..., None], inputs: Projection | FeedForward, *results: Tensor
) -> None:
    hidden, width = inputs[3].shape
    scratch = torch.empty(2 * hidden * width + _ROWS * (2 * width + 3 * hidden))
    launch(kernel, simd.lanes(width), hidden, len(inputs.x), scratch, *inputs, *results)


@inline_jit
def _at(matrix: Rows, row: int, column: int = 0) -> Rows:
    return matrix[0] + 4 * (row * matrix[1] + column), matrix[1]


@inline_jit
def _carve(scratch: Rows, rows: int, columns: int) -> tuple[Rows, Rows]:
    """A matrix from the start of some spare memory, and the rest of it."""
    return (scratch[0], columns), _at(scratch, 0, rows * columns)


@inline_jit
def _transposed(matrix: Rows, rows: int, columns: int, scratch: Rows) -> tuple[Rows, Rows]:
    result, rest = _carve(scratch, columns, rows)
    for row in range(rows):
        for column in range(columns):
            store(
                _at(result, 0, row), column, load(_at(matrix, 0, column), row, simd.zeros(ONE, ONE))
            )
    return result, rest


@inline_jit
def _panel(
    c: Rows, start: Rows, keep: bool, a: Rows, step: int, b: Rows, depth: int, like: Tile
) -> None:
    """Four rows of `_product`, as wide as `like`."""
    one = simd.zeros(ONE, ONE)
    c0 = c1 = c2 = c3 = like
    if keep:
        c0, c1 = load(start, 0, like), load(start, 1, like)
        c2, c3 = load(start, 2, like), load(start, 3, like)
    for k in range(depth):
        row, column = load(b, k, like), _at(a, 0, k * step)
        c0 += load(column, 0, one) * row
        c1 += load(column, 1, one) * row
        c2 += load(column, 2, one) * row
        c3 += load(column, 3, one) * row
    store(c, 0, c0)
    store(c, 1, c1)
    store(c, 2, c2)
    store(c, 3, c3)


@unchecked_jit
def _product(
    c: Rows, start: Rows, a: Rows, step: int, b: Rows, shape: tuple[int, int, int]
) -> None:
    """c = start + a b, for c of [m, n] and b of [depth, n]. A row of `a` has elements `step` apart.

    A `start` at address 0 stands for zero.
    """
    (m, n, depth), keep, i = shape, start[0] != 0, 0
    while i < m:
        whole = i + 4 <= m  # otherwise all four rows of the panel are the same one
        ci, si = (_at(c, i)[0], c[1] * whole), (_at(start, i)[0], start[1] * whole)
        ai = _at(a, i)[0], a[1] * whole
        for j in range(0, n - 15, 16):
            _panel(
                _at(ci, 0, j),
                _at(si, 0, j),
                keep,
                ai,
                step,
                _at(b, 0, j),
                depth,
                simd.zeros(ONE, _SIXTEEN),
            )
        if n % 16:
            j = n - 8
            _panel(
                _at(ci, 0, j),
                _at(si, 0, j),
                keep,
                ai,
                step,
                _at(b, 0, j),
                depth,
                simd.zeros(ONE, _EIGHT),
            )
        i += 4 if whole else 1


@inline_jit
def _linear(
    y: Rows, x: Rows, transposed: Rows, bias: Rows, rows: int, inputs: int, outputs: int
) -> None:
    _product(y, (bias[0], 0), x, 1, transposed, (rows, outputs, inputs))


@inline_jit
def _linear_backward(
    dy: Rows, x: Rows, weight: Rows, dx: Rows, d_weight: Rows, d_bias: Rows,
    rows: int, inputs: int, outputs: int,
) -> None:  # fmt: skip
    _product(dx, (0, 0), dy, 1, weight, (rows, inputs, outputs))
    _product(d_weight, d_weight, (dy[0], 1), dy[1], x, (outputs, inputs, rows))
    for column in range(0, outputs, 8):
        total = simd.zeros(ONE, _EIGHT)
        for row in range(rows):
            total += load(_at(dy, 0, column), row, total)
        add_to(_at(d_bias, 0, column), 0, total)


@unchecked_jit
def _project_forward(
    lanes: Lanes, outputs: int, count: int, scratch: Rows,
    x: Rows, gain: Rows, offset: Rows, weight: Rows, bias: Rows, y: Rows,
) -> None:  # fmt: skip
    width = len(lanes)
    transposed, scratch = _transposed(weight, outputs, width, scratch)
    normal, _ = _carve(scratch, _ROWS, width)
    for first in range(0, count, _ROWS):
        rows = min(_ROWS, count - first)
        norm_rows(lanes, rows, _at(x, first), gain, offset, normal)
        _linear(_at(y, first), normal, transposed, bias, rows, width, outputs)


@unchecked_jit
def _project_backward(
    lanes: Lanes, outputs: int, count: int, scratch: Rows,
    x: Rows, gain: Rows, offset: Rows, weight: Rows, _bias: Rows, dy: Rows,
    dx: Rows, d_gain: Rows, d_offset: Rows, d_weight: Rows, d_bias: Rows,
) -> None:  # fmt: skip
    width = len(lanes)
    normal, scratch = _carve(scratch, _ROWS, width)
    d_normal, _ = _carve(scratch, _ROWS, width)
    for first in range(0, count, _ROWS):
        rows = min(_ROWS, count - first)
        norm_rows(lanes, rows, _at(x, first), gain, offset, normal)
        _linear_backward(
            _at(dy, first), normal, weight, d_normal, d_weight, d_bias, rows, width, outputs
        )
        norm_rows_backward(
            lanes, rows, _at(x, first), gain, d_normal, _at(dx, first), d_gain, d_offset
        )


@unchecked_jit
def _feed_forward(
    lanes: Lanes, hidden: int, count: int, scratch: Rows,
    x: Rows, gain: Rows, offset: Rows, up: Rows, up_bias: Rows, down: Rows, down_bias: Rows,
    y: Rows,
) -> None:  # fmt: skip
    width = len(lanes)
    up, scratch = _transposed(up, hidden, width, scratch)
    down, scratch = _transposed(down, width, hidden, scratch)
    normal, scratch = _carve(scratch, _ROWS, width)
    active, _ = _carve(scratch, _ROWS, hidden)
    for first in range(0, count, _ROWS):
        rows = min(_ROWS, count - first)
        norm_rows(lanes, rows, _at(x, first), gain, offset, normal)
        _linear(active, normal, up, up_bias, rows, width, hidden)
        gelu_rows(lanes, rows * hidden // width, active, active, None)
        _linear(_at(y, first), active, down, down_bias, rows, hidden, width)


@unchecked_jit
def _feed_backward(
    lanes: Lanes, hidden: int, count: int, scratch: Rows,
    x: Rows, gain: Rows, offset: Rows, up: Rows, up_bias: Rows, down: Rows, _down_bias: Rows,
    dy: Rows, dx: Rows, d_gain: Rows, d_offset: Rows,
    d_up: Rows, d_up_bias: Rows, d_down: Rows, d_down_bias: Rows,
) -> None:  # fmt: skip
    width, like = len(lanes), simd.zeros(ONE, lanes)
    transposed, scratch = _transposed(up, hidden, width, scratch)
    normal, scratch = _carve(scratch, _ROWS, width)
    d_normal, scratch = _carve(scratch, _ROWS, width)
    active, scratch = _carve(scratch, _ROWS, hidden)
    slope, scratch = _carve(scratch, _ROWS, hidden)
    d_active, _ = _carve(scratch, _ROWS, hidden)
    for first in range(0, count, _ROWS):
        rows = min(_ROWS, count - first)
        norm_rows(lanes, rows, _at(x, first), gain, offset, normal)
        _linear(active, normal, transposed, up_bias, rows, width, hidden)
        gelu_rows(lanes, rows * hidden // width, active, active, slope)
        _linear_backward(
            _at(dy, first), active, down, d_active, d_down, d_down_bias, rows, hidden, width
        )
        for cell in range(0, rows * hidden, width):
            own = _at(d_active, 0, cell)
            store(own, 0, load(own, 0, like) * load(_at(slope, 0, cell), 0, like))
        _linear_backward(d_active, normal, up, d_normal, d_up, d_up_bias, rows, width, hidden)
        norm_rows_backward(
            lanes, rows, _at(x, first), gain, d_normal, _at(dx, first), d_gain, d_offset
        )
