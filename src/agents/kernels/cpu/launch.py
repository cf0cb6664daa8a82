"""Hands tensors to Numba kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def launch(kernel: Callable[..., None], *arguments: Any) -> None:
    """Call a kernel with each float tensor as `simd.Rows`, and any other tensor as an array."""
    kernel(*[_convert(x) if isinstance(x, Tensor) else x for x in arguments])


def _convert(x: Tensor) -> Any:
    if x.dtype == torch.float32:
        return x.data_ptr(), x.stride(-2) if x.dim() > 1 else 1
    return x.numpy()
