"""`Segments` with its bookkeeping in Numba, where one call stands for five of torch's."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agents.segments import Segments
from envs.batch import Ints
from envs.jit import array_jit


class HostSegments(Segments):
    """It can also look at the counts, and so skip all work if each segment is a single row."""

    def __init__(self, counts: Tensor, size: int) -> None:
        self.counts, self.size = counts, size
        self._bounds, self._single = _bounds(counts.numpy(), size)
        self.bounds, self.starts = map(torch.from_numpy, (self._bounds, self._bounds[:-1]))

    @cached_property
    def owner(self) -> Tensor:
        return torch.from_numpy(_owner(self._bounds, self.size))

    def spread(self, values: Tensor) -> Tensor:
        if self._single:
            return values
        if values.dim() > 1 or values.requires_grad:
            return super().spread(values)
        return torch.from_numpy(_spread(self._bounds, self.size, values.contiguous().numpy()))

    def runs(self, starts: Tensor, limit: int) -> Tensor:  # noqa: ARG002
        return torch.from_numpy(_runs(self._bounds, self.size, starts.numpy(), None))

    def pick(self, values: Tensor, positions: Tensor, within: Segments) -> Tensor:
        if self._single and isinstance(within, HostSegments) and within._single:
            return values
        rows = _runs(self._bounds, self.size, within.starts.numpy(), positions.numpy())
        return values.index_select(0, torch.from_numpy(rows))

    def sum(self, values: Tensor) -> Tensor:
        return values if self._single else super().sum(values)

    def mean(self, values: Tensor) -> Tensor:
        return values if self._single else super().mean(values)

    def masked(self, values: Tensor) -> Tensor:
        return values if self._bounds[-1] == self.size else super().masked(values)


@array_jit
def _bounds(counts: Ints, size: int) -> tuple[Ints, bool]:
    bounds, single = np.zeros(len(counts) + 1, np.int64), size == len(counts)
    for segment, count in enumerate(counts):
        bounds[segment + 1] = bounds[segment] + count
        single &= count == 1
    return bounds, single


@array_jit
def _owner(bounds: Ints, size: int) -> Ints:
    owner = np.full(size, len(bounds) - 1)
    for segment in range(len(bounds) - 1):
        owner[bounds[segment] : bounds[segment + 1]] = segment
    return owner


@array_jit
def _spread(bounds: Ints, size: int, values: NDArray[Any]) -> NDArray[Any]:
    spread = np.zeros(size, values.dtype)
    for segment, value in enumerate(values):
        spread[bounds[segment] : bounds[segment + 1]] = value
    return spread


@array_jit
def _runs(bounds: Ints, size: int, starts: Ints, positions: Ints | None) -> Ints:
    rows = np.zeros(size, np.int64)
    for segment, start in enumerate(starts):
        first = bounds[segment]
        for row in range(first, bounds[segment + 1]):
            rows[row] = start + (row - first if positions is None else positions[row])
    return rows
