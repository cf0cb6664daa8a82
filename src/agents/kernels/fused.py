"""Joins a fused forward and backward pass into one differentiable function, and picks kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from agents.kernels.interface import Kernels
from agents.kernels.plain import PLAIN

Inputs = Sequence[Tensor | None]


@cache
def kernels_for(device_type: str, *, fused: bool = True) -> Kernels:
    """The fused kernels for a kind of device, or the plain ones where it has none."""
    if fused and (device_type == "cpu" or (device_type == "cuda" and find_spec("triton"))):
        kernels: Kernels = import_module(f"agents.kernels.{device_type}.kernels").KERNELS
        return kernels
    return PLAIN


@dataclass(frozen=True)
class Fused:
    """A function of a tuple of differentiable inputs, then of constants. It works in float32."""

    # (inputs, *constants) to the outputs, followed by whatever else `backward` needs
    forward: Callable[..., Sequence[Tensor]]
    # (each output's gradient, all that `forward` returned, inputs, *constants) to input gradients
    backward: Callable[..., Inputs]
    reads_bf16: bool = False  # so that such inputs need no copy

    def __call__(self, inputs: Inputs, /, *constants: Any) -> Tensor:
        """The one output, which carries a gradient where autograd is on."""
        return self.several(1, inputs, *constants)[0]

    def several(self, count: int, inputs: Inputs, /, *constants: Any) -> Sequence[Tensor]:
        """The same for a function with `count` outputs."""
        record = getattr(inputs, "_make", tuple)
        tensors = [None if x is None else self._dense_rows(x) for x in inputs]
        if not torch.is_grad_enabled():
            return self.forward(record(tensors), *constants)[:count]
        call = self, count, record, constants
        outputs: Sequence[Tensor] = _Node.apply(call, *tensors)
        return outputs

    def _dense_rows(self, x: Tensor) -> Tensor:
        is_read = x.dtype is torch.float32 or (x.dtype is torch.bfloat16 and self.reads_bf16)
        x = x if is_read else x.float()
        return x if x.is_contiguous() or x.stride(-1) == 1 else x.contiguous()


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *tensors: Tensor) -> tuple[Tensor, ...]:
        fused, count, record, constants = ctx.call = call
        results = fused.forward(record(tensors), *constants)
        ctx.save_for_backward(*results, *tensors)
        ctx.results = len(results)
        return tuple(results[:count])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (fused, _, record, constants), saved = ctx.call, ctx.saved_tensors
        results, inputs = saved[: ctx.results], record(saved[ctx.results :])
        return None, *fused.backward(*map(Tensor.contiguous, grads), results, inputs, *constants)
