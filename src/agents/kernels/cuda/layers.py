"""Embedding and layer norm, many rows to a program. Torch gives each narrow row a whole block."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor

from agents.kernels import interface
from agents.kernels.cuda.linear import products
from agents.kernels.fused import Inputs
from agents.kernels.interface import Embedding, Norm, Tokens

_TILE = 2048  # elements
_EPSILON, _CLIP = tl.constexpr(interface.NORM_EPSILON), tl.constexpr(interface.FEATURE_CLIP)


def norm_forward(inputs: Norm) -> tuple[Tensor]:
    """Layer norm."""
    output = inputs.x.new_empty(inputs.x.shape)
    _launch(_norm_forward, output, inputs.x.contiguous(), inputs.gain, inputs.offset, output)
    return (output,)


def norm_backward(grad: Tensor, _saved: Inputs, inputs: Norm) -> Inputs:
    """A gradient for each input."""
    dx = grad.new_empty(grad.shape)
    partial = grad.new_empty(triton.cdiv(len(grad), _block(grad)), 2, grad.shape[1])
    _launch(_norm_backward, grad, inputs.x.contiguous(), inputs.gain, grad, dx, partial)
    return dx, *partial.sum(0)


def embed_forward(layers: Embedding, tokens: Tokens) -> tuple[Tensor]:
    """The embedding."""
    output = layers.bias.new_empty(len(tokens.kinds), layers.bias.shape[1])
    _launch(_embed_forward, output, *_arguments(tokens), *layers, output)
    return (output,)


def embed_backward(grad: Tensor, _saved: Inputs, layers: Embedding, tokens: Tokens) -> Inputs:
    """A gradient for each of the layers' parameters."""
    kinds, features, width = layers.weight.shape
    # Each token's inputs and a 1, in the columns of its type: products with it sum by type.
    inputs = grad.new_zeros(len(grad), kinds, features + 1)
    factors = grad.new_empty(len(grad), 3 * width)  # of the linear layer, the gain and the offset
    _launch(_embed_backward, grad, *_arguments(tokens), *layers[:3], grad, inputs, factors, kinds)
    sums = products(inputs.flatten(1), factors)[0].view(kinds, features + 1, 3, width)
    return sums[:, :-1, 0], *sums[:, -1].unbind(1)


def _arguments(tokens: Tokens) -> tuple[Any, ...]:
    return *[x.contiguous() for x in tokens], tokens.features.shape[1]


def _block(rows: Tensor) -> int:
    return max(_TILE // int(triton.next_power_of_2(rows.shape[1])), 1)


def _launch(kernel: Any, rows: Tensor, *arguments: Any) -> None:
    (count, width), block = rows.shape, _block(rows)
    sizes = {"BLOCK": block, "WIDTH": width, "SLOTS": triton.next_power_of_2(width)}
    kernel[(triton.cdiv(count, block),)](count, *arguments, **sizes)


@triton.jit
def _axes(count: tensor, BLOCK: tl.constexpr, WIDTH: tl.constexpr, SLOTS: tl.constexpr) -> Any:
    """This program's rows, the columns, and which of their crossings exist."""
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    column = tl.arange(0, SLOTS)[None, :]
    return row, column, (row < count) & (column < WIDTH)


@triton.jit
def _standardise(x: tensor, used: tensor, WIDTH: tl.constexpr) -> Any:
    """Rows with mean 0 and variance 1, and the factors that they were scaled by."""
    centred = tl.where(used, x - tl.sum(x, 1, keep_dims=True) / WIDTH, 0.0)
    factor = 1 / tl.sqrt(tl.sum(centred * centred, 1, keep_dims=True) / WIDTH + _EPSILON)
    return centred * factor, factor


@triton.jit
def _standardise_backward(grad: tensor, normal: tensor, factor: tensor, WIDTH: tl.constexpr) -> Any:
    along = tl.sum(grad, 1, keep_dims=True) + normal * tl.sum(grad * normal, 1, keep_dims=True)
    return (grad - along / WIDTH) * factor


@triton.jit(do_not_specialize=["count"])
def _norm_forward(
    count: tensor, x: tensor, gain: tensor, offset: tensor, y: tensor,
    BLOCK: tl.constexpr, WIDTH: tl.constexpr, SLOTS: tl.constexpr,
) -> None:  # fmt: skip
    row, column, used = _axes(count, BLOCK, WIDTH, SLOTS)
    normal, _ = _standardise(tl.load(x + row * WIDTH + column, used, 0.0), used, WIDTH)
    scaled = normal * tl.load(gain + column, column < WIDTH, 0.0)
    tl.store(y + row * WIDTH + column, scaled + tl.load(offset + column, column < WIDTH, 0.0), used)


@triton.jit(do_not_specialize=["count"])
def _norm_backward(
    count: tensor, x: tensor, gain: tensor, dy: tensor, dx: tensor, partial: tensor,
    BLOCK: tl.constexpr, WIDTH: tl.constexpr, SLOTS: tl.constexpr,
) -> None:  # fmt: skip
    row, column, used = _axes(count, BLOCK, WIDTH, SLOTS)
    normal, factor = _standardise(tl.load(x + row * WIDTH + column, used, 0.0), used, WIDTH)
    grad = tl.load(dy + row * WIDTH + column, used, 0.0)
    own = partial + tl.program_id(0).to(tl.int64) * (2 * WIDTH) + column
    tl.store(own, tl.sum(grad * normal, 0, keep_dims=True), column < WIDTH)
    tl.store(own + WIDTH, tl.sum(grad, 0, keep_dims=True), column < WIDTH)
    grad *= tl.load(gain + column, column < WIDTH, 0.0)
    tl.store(dx + row * WIDTH + column, _standardise_backward(grad, normal, factor, WIDTH), used)


@triton.jit
def _hidden(
    features: tensor, kind: tensor, mean: tensor, scale: tensor, FEATURES: tl.constexpr,
    weight: tensor, bias: tensor,
    row: tensor, column: tensor, real: tensor, used: tensor, WIDTH: tl.constexpr, record: tensor,
) -> Any:  # fmt: skip
    """The linear layer and ReLU. Also stores the standardised features at `record`, if given."""
    total = tl.load(bias + kind * WIDTH + column, used, 0.0)
    for feature in range(FEATURES):
        slot = kind * FEATURES + feature
        x = tl.load(features + row * FEATURES + feature, real, 0.0) - tl.load(mean + slot)
        x = tl.minimum(tl.maximum(x * tl.load(scale + slot), -_CLIP), _CLIP)
        total += x * tl.load(weight + slot * WIDTH + column, used, 0.0)
        if record is not None:
            tl.store(record + feature, x, real)
    return tl.where(total < 0, 0.0, total)


@triton.jit(do_not_specialize=["count"])
def _embed_forward(
    count: tensor, features: tensor, kinds: tensor, mean: tensor, scale: tensor,
    FEATURES: tl.constexpr,
    weight: tensor, bias: tensor, gain: tensor, offset: tensor, y: tensor,
    BLOCK: tl.constexpr, WIDTH: tl.constexpr, SLOTS: tl.constexpr,
) -> None:  # fmt: skip
    row, column, used = _axes(count, BLOCK, WIDTH, SLOTS)
    real = row < count
    kind = tl.load(kinds + row, real, 0)
    hidden = _hidden(
        features, kind, mean, scale, FEATURES, weight, bias, row, column, real, used, WIDTH, None
    )
    normal, _ = _standardise(hidden, used, WIDTH)
    scaled = normal * tl.load(gain + kind * WIDTH + column, used, 0.0)
    tl.store(
        y + row * WIDTH + column, scaled + tl.load(offset + kind * WIDTH + column, used, 0.0), used
    )


@triton.jit(do_not_specialize=["count"])
def _embed_backward(
    count: tensor, features: tensor, kinds: tensor, mean: tensor, scale: tensor,
    FEATURES: tl.constexpr,
    weight: tensor, bias: tensor, gain: tensor, dy: tensor, inputs: tensor, factors: tensor,
    KINDS: tl.constexpr,
    BLOCK: tl.constexpr, WIDTH: tl.constexpr, SLOTS: tl.constexpr,
) -> None:  # fmt: skip
    row, column, used = _axes(count, BLOCK, WIDTH, SLOTS)
    real = row < count
    kind = tl.load(kinds + row, real, 0)
    record = inputs + (row * KINDS + kind) * (FEATURES + 1)
    hidden = _hidden(
        features, kind, mean, scale, FEATURES, weight, bias, row, column, real, used, WIDTH, record
    )
    tl.store(record + FEATURES, 1.0, real)
    normal, factor = _standardise(hidden, used, WIDTH)
    grad, own = tl.load(dy + row * WIDTH + column, used, 0.0), factors + row * (3 * WIDTH) + column
    d_normal = grad * tl.load(gain + kind * WIDTH + column, used, 0.0)
    tl.store(
        own, tl.where(hidden > 0, _standardise_backward(d_normal, normal, factor, WIDTH), 0.0), used
    )
    tl.store(own + WIDTH, grad * normal, used)
    tl.store(own + 2 * WIDTH, grad, used)
