"""`Segments` whose gathers take one kernel each, and whose gradients need no sorting."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor

from agents.kernels.fused import Fused, Inputs
from agents.segments import Segments

_TILE = 1024  # elements


class DeviceSegments(Segments):
    """See `Segments`."""

    def spread(self, values: Tensor) -> Tensor:
        if values.requires_grad:
            return super().spread(values)
        return _gather(_Rows(values), self, None, None)[0]

    def pick(self, values: Tensor, positions: Tensor, within: Segments) -> Tensor:
        if values.requires_grad:
            return Fused(_gather, _scatter)(_Rows(values), self, positions, within.bounds)
        return _gather(_Rows(values), self, positions, within.bounds)[0]


class _Rows(NamedTuple):
    values: Tensor


def _gather(inputs: _Rows, segments: Segments, *places: Tensor | None) -> tuple[Tensor]:
    output = inputs.values.new_empty(segments.size, *inputs.values.shape[1:])
    _launch(inputs.values.contiguous(), output, segments, *places, backward=False)
    return (output,)


def _scatter(
    grad: Tensor, _saved: Inputs, inputs: _Rows, segments: Segments, *places: Tensor
) -> Inputs:
    total = torch.zeros(inputs.values.shape, device=grad.device)
    _launch(total, grad, segments, *places, backward=True)
    return (total,)


def _launch(values: Tensor, rows: Tensor, segments: Segments, *places: Any, backward: bool) -> None:
    width = rows.shape[1:].numel()
    slots = triton.next_power_of_2(width)
    block, counts = max(_TILE // slots, 1), (segments.size, len(segments.counts))
    arguments = *counts, segments.owner, *places, values, rows, backward, block, width, slots
    _move[(triton.cdiv(segments.size, block),)](*arguments)


@triton.jit(do_not_specialize=["count", "segments"])
def _move(
    count: tensor, segments: tensor, owner: tensor, positions: tensor, bounds: tensor,
    values: tensor, rows: tensor,
    BACKWARD: tl.constexpr, BLOCK: tl.constexpr, WIDTH: tl.constexpr, SLOTS: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    column = tl.arange(0, SLOTS)[None, :]
    source = tl.load(owner + row, row < count, segments)
    real, used = source < segments, (row < count) & (column < WIDTH)
    if positions is not None:
        source = tl.load(bounds + source, real, 0) + tl.load(positions + row, real, 0)
    near, far = rows + row * WIDTH + column, values + source * WIDTH + column
    if BACKWARD:  # each row is picked once, so the order of these adds does not matter
        tl.atomic_add(far, tl.load(near, used, 0.0), used & real, "relaxed")
    else:
        tl.store(near, tl.load(far, used & real, 0), used)
