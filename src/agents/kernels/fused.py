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
    """A function of a record of differentiable inputs, then of constants. It runs in float32."""

    # (inputs, *constants) to the output, followed by whatever else `backward` needs
    forward: Callable[..., tuple[Tensor, ...]]
    # (the output's gradient, all that `forward` returned, inputs, *constants) to input gradients
    backward: Callable[..., Inputs]

    def __call__(self, inputs: Inputs, /, *constants: Any) -> Tensor:
        """The output, which carries a gradient where autograd is on."""
        record, tensors = type(inputs), [None if x is None else _dense_rows(x) for x in inputs]
        if not torch.is_grad_enabled():
            return self.forward(record(*tensors), *constants)[0]
        output: Tensor = _Node.apply(self, record, constants, *tensors)  # type: ignore[no-untyped-call]
        return output


def _dense_rows(x: Tensor) -> Tensor:
    x = x if x.dtype == torch.float32 else x.float()
    return x if x.stride(-1) == 1 else x.contiguous()


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, fused: Fused, record: Any, constants: Any, *tensors: Tensor) -> Tensor:
        results = fused.forward(record(*tensors), *constants)
        ctx.save_for_backward(*results, *tensors)
        ctx.call = fused, record, constants, len(results)
        return results[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (fused, record, constants, count), saved = ctx.call, ctx.saved_tensors
        grads = fused.backward(grad.contiguous(), saved[:count], record(*saved[count:]), *constants)
        return None, None, None, *grads
