"""A linear layer's weight and bias gradients in one pass. cuBLAS is slow on long, thin sums."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional as F
from triton.language import tensor

from agents.kernels.fused import Inputs
from agents.kernels.interface import Linear

_ROWS, _PROGRAMS = 64, 512
_WIDEST = 128 * 512  # weights; past this, cuBLAS has enough to work on


def forward(inputs: Linear) -> tuple[Tensor]:
    """The layer."""
    return (F.linear(*inputs),)


def backward(grad: Tensor, _saved: Inputs, inputs: Linear) -> Inputs:
    """A gradient for each input."""
    return grad @ inputs.weight, *products(grad, inputs.x.contiguous())


def products(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """`a.T @ b` and `a.sum(0)`, for contiguous matrices with many rows."""
    (count, left), right = a.shape, b.shape[1]
    if left * right > _WIDEST:
        return a.T @ b, a.sum(0)
    tile = [min(max(triton.next_power_of_2(size), 16), 64) for size in (left, right)]
    tiles = triton.cdiv(left, tile[0]), triton.cdiv(right, tile[1])
    splits = max(min(_PROGRAMS // (tiles[0] * tiles[1]), count // (2 * _ROWS)), 1)
    partial = a.new_empty(splits, left * (right + 1))
    # Three TF32 products are as exact as one in float32, and still faster.
    precision = "tf32x3" if torch.get_float32_matmul_precision() == "highest" else "tf32"
    _products[(*tiles, splits)](count, a, b, partial, left, right, *tile, _ROWS, precision)
    product, sums = partial.sum(0).split([left * right, left])
    return product.view(left, right), sums


@triton.jit(do_not_specialize=["count"])
def _products(
    count: tensor, a: tensor, b: tensor, partial: tensor, LEFT: tl.constexpr, RIGHT: tl.constexpr,
    LEFT_TILE: tl.constexpr, RIGHT_TILE: tl.constexpr, ROWS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    i = tl.program_id(0) * LEFT_TILE + tl.arange(0, LEFT_TILE)
    j = tl.program_id(1) * RIGHT_TILE + tl.arange(0, RIGHT_TILE)
    product = tl.zeros((LEFT_TILE, RIGHT_TILE), tl.float32)
    sums = tl.zeros((ROWS, LEFT_TILE), tl.float32)
    first = tl.program_id(2).to(tl.int64) * ROWS
    while first < count:
        row = first + tl.arange(0, ROWS)[:, None]
        x = tl.load(a + row * LEFT + i[None, :], (row < count) & (i[None, :] < LEFT), 0.0)
        y = tl.load(b + row * RIGHT + j[None, :], (row < count) & (j[None, :] < RIGHT), 0.0)
        product = tl.dot(tl.trans(x), y, product, input_precision=PRECISION)
        sums += x
        first += tl.num_programs(2) * ROWS
    own = partial + tl.program_id(2) * (LEFT * (RIGHT + 1))
    inside = (i[:, None] < LEFT) & (j[None, :] < RIGHT)
    tl.store(own + i[:, None] * RIGHT + j[None, :], product, inside)
    if tl.program_id(1) == 0:
        tl.store(own + LEFT * RIGHT + i, tl.sum(sums, 0), i < LEFT)
