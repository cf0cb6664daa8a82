"""Hands tensors to Numba kernels."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.kernels.cpu.simd import Rows
from envs.batch import Floats, Ints
from envs.jit import inline_jit, unchecked_jit


def launch(kernel: Callable[..., None], *arguments: Any) -> None:
    """Call a kernel with each float tensor as `simd.Rows`, and any other tensor as an array."""
    kernel(*converted(*arguments))


def converted(*arguments: Any) -> list[Any]:
    """What `launch` passes on. The caller must keep the tensors alive."""
    return [_convert(x) if isinstance(x, Tensor) else x for x in arguments]


def listed(*lists: Iterable[Tensor]) -> Ints:
    """[lists, tensors, 2] for kernels that take any number of tensors but compile once."""
    numbers = [number for tensors in lists for x in tensors for number in _convert(x)]
    return np.array(numbers, np.int64).reshape(len(lists), -1, 2)


@inline_jit
def entry(table: Ints, which: int, index: int) -> Rows:
    """One tensor of `listed`."""
    return table[which, index, 0], table[which, index, 1]


@unchecked_jit
def address_of(array: Floats) -> int:
    """Several times quicker from Python than `array.ctypes.data`."""
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


def zeros_like(tensors: Sequence[Tensor | None]) -> list[Any]:
    """Room for gradients that a kernel adds to."""
    return [None if x is None else torch.zeros_like(x, dtype=torch.float32) for x in tensors]


def _convert(x: Tensor) -> Any:
    if x.dtype is not torch.float32 and x.dtype is not torch.bfloat16:
        return x.numpy()
    strides = x.stride()
    rows = x.data_ptr(), strides[-2] if len(strides) > 1 else x.numel()
    return rows if x.dtype is torch.float32 else (*rows, 0)
