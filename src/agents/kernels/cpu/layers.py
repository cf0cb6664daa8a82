"""Embedding, layer norm and GELU. Torch's own are tuned for rows far wider than these."""

import math

import torch
from torch import Tensor

from agents.kernels.cpu import simd
from agents.kernels.cpu.launch import launch, zeros_like
from agents.kernels.cpu.simd import ONE, Lanes, Rows, Tile, add_to, load, row_sums, store
from agents.kernels.fused import Inputs
from agents.kernels.interface import FEATURE_CLIP, NORM_EPSILON, Activation, Embedding, Norm, Tokens
from envs.batch import Floats, Ints
from envs.jit import inline_jit, unchecked_jit

Arrays = tuple[Floats, Ints, Floats, Floats]  # `Tokens` for Numba


def norm_forward(inputs: Norm) -> tuple[Tensor]:
    """Layer norm, in the precision of the product that follows."""
    rows, width = inputs.x.shape
    output = torch.empty(
        rows, width, dtype=torch.bfloat16 if torch.is_autocast_enabled("cpu") else None
    )
    launch(norm_rows, simd.lanes(width), rows, *inputs, output)
    return (output,)


def norm_backward(grad: Tensor, _saved: Inputs, inputs: Norm) -> Inputs:
    """A gradient for each input."""
    rows, width = grad.shape
    grads = torch.empty(rows, width), torch.zeros(width), torch.zeros(width)
    launch(norm_rows_backward, simd.lanes(width), rows, *inputs[:2], grad, *grads)
    return grads


def embed_forward(layers: Embedding, tokens: Tokens) -> tuple[Tensor]:
    """The embedding."""
    width = layers.bias.shape[1]
    output = torch.empty(len(tokens.kinds), width)
    launch(embed_rows, simd.lanes(width), _arrays(tokens), *layers, output)
    return (output,)


def embed_backward(grad: Tensor, _saved: Inputs, layers: Embedding, tokens: Tokens) -> Inputs:
    """A gradient for each of the layers' parameters."""
    grads = zeros_like(layers)
    launch(_embed_backward, simd.lanes(grad.shape[1]), _arrays(tokens), *layers[:3], grad, *grads)
    return grads


def gelu_forward(inputs: Activation) -> tuple[Tensor, ...]:
    """GELU, and its slope if a gradient will be wanted."""
    x = inputs.x.contiguous()
    output, slope = torch.empty_like(x), torch.empty_like(x) if inputs.x.requires_grad else None
    width = math.gcd(x.shape[1], 32)
    tiles = [y if y is None else y.view(-1, width) for y in (x, output, slope)]
    launch(gelu_rows, simd.lanes(width), x.numel() // width, *tiles)
    return (output,) if slope is None else (output, slope)


def gelu_backward(grad: Tensor, saved: tuple[Tensor, Tensor], _inputs: Activation) -> Inputs:
    """Its gradient."""
    return (grad * saved[1],)


def _arrays(tokens: Tokens) -> Arrays:
    features, kinds, mean, scale = (x.contiguous().numpy() for x in tokens)
    return features, kinds, mean, scale


@inline_jit
def _standardise(x: Tile, width: Lanes) -> tuple[Tile, Tile]:
    """A row with mean 0 and variance 1, and the factor that it was scaled by."""
    centred = x - row_sums(x) * (1 / len(width))
    factor = 1 / simd.sqrt(row_sums(centred * centred) * (1 / len(width)) + NORM_EPSILON)
    return centred * factor, factor


@inline_jit
def _standardise_backward(grad: Tile, normal: Tile, factor: Tile, width: Lanes) -> Tile:
    along = row_sums(grad) + normal * row_sums(grad * normal)
    return (grad - along * (1 / len(width))) * factor


@unchecked_jit
def norm_rows(width: Lanes, rows: int, x: Rows, gain: Rows, offset: Rows, y: Rows) -> None:
    """Layer norm."""
    like = simd.zeros(ONE, width)
    for i in range(rows):
        normal, _ = _standardise(load(x, i, like), width)
        store(y, i, normal * load(gain, 0, like) + load(offset, 0, like))


@unchecked_jit
def norm_rows_backward(
    width: Lanes, rows: int, x: Rows, gain: Rows, dy: Rows, dx: Rows, d_gain: Rows, d_offset: Rows
) -> None:
    """Sets `dx`, and adds to the other two gradients."""
    like = simd.zeros(ONE, width)
    for i in range(rows):
        normal, factor = _standardise(load(x, i, like), width)
        grad = load(dy, i, like)
        add_to(d_gain, 0, grad * normal)
        add_to(d_offset, 0, grad)
        store(dx, i, _standardise_backward(grad * load(gain, 0, like), normal, factor, width))


@inline_jit
def _feature(tokens: Arrays, i: int, column: int) -> Tile:
    features, kinds, mean, scale = tokens
    standard = (features[i, column] - mean[kinds[i], column]) * scale[kinds[i], column]
    return min(max(simd.zeros(ONE, ONE) + standard, -FEATURE_CLIP), FEATURE_CLIP)


@inline_jit
def _hidden(tokens: Arrays, i: int, weight: Rows, bias: Rows, like: Tile) -> Tile:
    kind, columns = tokens[1][i], tokens[0].shape[1]
    total = load(bias, kind, like)
    for column in range(columns):
        total += _feature(tokens, i, column) * load(weight, kind * columns + column, like)
    return max(total, 0.0)


@unchecked_jit
def embed_rows(
    width: Lanes, tokens: Arrays, weight: Rows, bias: Rows, gain: Rows, offset: Rows, y: Rows
) -> None:
    """The forward pass, on addresses."""
    like = simd.zeros(ONE, width)
    for i, kind in enumerate(tokens[1]):
        normal, _ = _standardise(_hidden(tokens, i, weight, bias, like), width)
        store(y, i, normal * load(gain, kind, like) + load(offset, kind, like))


@unchecked_jit
def _embed_backward(
    width: Lanes, tokens: Arrays, weight: Rows, bias: Rows, gain: Rows, dy: Rows,
    d_weight: Rows, d_bias: Rows, d_gain: Rows, d_offset: Rows,
) -> None:  # fmt: skip
    like, columns = simd.zeros(ONE, width), tokens[0].shape[1]
    for i, kind in enumerate(tokens[1]):
        hidden = _hidden(tokens, i, weight, bias, like)
        normal, factor = _standardise(hidden, width)
        grad = load(dy, i, like)
        add_to(d_gain, kind, grad * normal)
        add_to(d_offset, kind, grad)
        grad = _standardise_backward(grad * load(gain, kind, like), normal, factor, width)
        grad = simd.where_positive(grad, hidden)
        add_to(d_bias, kind, grad)
        for column in range(columns):
            add_to(d_weight, kind * columns + column, _feature(tokens, i, column) * grad)


@unchecked_jit
def gelu_rows(width: Lanes, rows: int, inputs: Rows, output: Rows, slope: Rows | None) -> None:
    """x Phi(x), where Phi is Abramowitz and Stegun's 26.2.17, to 7.5e-8."""
    like = simd.zeros(ONE, width)
    for i in range(rows):
        x = load(inputs, i, like)
        density = simd.exp(x * x * -0.5) * 0.3989422804014327
        t = 1 / (1 + 0.2316419 * simd.absolute(x))
        series = -0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))
        tail = density * t * (0.319381530 + t * series)
        below = tail + simd.where_positive(1 - 2 * tail, x)
        store(output, i, x * below)
        if slope is not None:
            store(slope, i, below + x * density)
