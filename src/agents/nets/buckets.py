"""Which table rows stand for an offset between two entities, and with what weights."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Buckets(NamedTuple):
    """A blend of buckets for each of P offsets. Torch is slow on short rows, so these are lists."""

    rows: list[Tensor]  # [P] each, whole numbers as floats
    weights: list[Tensor] | None = None  # [P] each; None for a single bucket


def grid(offsets: list[Tensor], extent: list[int], *, round_last: bool = False) -> Buckets:
    """The nearest cell within `extent` on each axis. The first axis has stride 1.

    Args:
        round_last: round only the sum over axes, as rogue-net does.
    """
    row, stride = None, 1
    for offset, reach in zip(offsets, extent, strict=True):
        cell = offset.clamp(-reach, reach).add_(reach)
        cell = cell if round_last else cell.round_()
        row = cell if row is None else row.add_(cell, alpha=stride)
        stride *= 2 * reach + 1
    assert row is not None
    return Buckets([row.round_() if round_last else row])


def radial(angle: Tensor, count: int, *, blend: bool, skip_on_edge: bool = False) -> Buckets:
    """One of `count` sectors of the circle, or a blend of it and the next.

    Args:
        skip_on_edge: give an angle exactly on an edge to the next sector, as rogue-net does.
    """
    turn = (angle + 2 * math.pi) / (2 * math.pi) * count % count
    low = turn.floor()
    first = low % count  # `turn` can round up to `count`
    if not blend:
        return Buckets([first])
    second = (first + 1) % count
    weight = (second - turn) % 1 if skip_on_edge else 1 - (turn - low)
    return Buckets([first, second], [weight, 1 - weight])


def rings(distance: Tensor, count: int, *, blend: bool) -> Buckets:
    """One of `count` rings of width 1, the last reaching outward, or a blend of it and the next."""
    first = distance.floor().clamp_(max=count - 1)
    if not blend:
        return Buckets([first])
    second = (first + 1).clamp_(max=count - 1)
    weight = (second - distance).clamp_(min=0)
    return Buckets([first, second], [weight, 1 - weight])


def product(inner: Buckets, outer: Buckets, stride: int) -> Buckets:
    """Each combination of two kinds of bucket. There are `stride` of the inner kind."""
    rows = [torch.add(a, b, alpha=stride) for b in outer.rows for a in inner.rows]
    if inner.weights is None or outer.weights is None:
        return Buckets(rows)
    return Buckets(rows, [a * b for b in outer.weights for a in inner.weights])
