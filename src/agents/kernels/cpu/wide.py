"""Wide linear layers through oneDNN.

Torch gives float32 products to MKL, and on an AMD CPU with AVX-512 oneDNN is about twice as fast.
But it prepares itself for each new shape, so it pays only for large products. On Intel's it wins
only on a few rows by huge weights, as when a language model decodes.
"""

from typing import Any

import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor
from torch.nn import functional as F

from agents.kernels import plain
from agents.kernels.interface import Linear

_HAS_AVX512 = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_IS_AMD = bool(get_host_cpu_features().get("sse4a"))  # which Intel's lack
_LEAST_WEIGHTS, _LEAST_ROWS = 128 * 128, 256
_HUGE_WEIGHTS = 256 * 384  # which pay for any number of rows


def linear(inputs: Linear) -> Tensor:
    """See `plain.linear`."""
    return product(*inputs) if len(inputs.x) >= _LEAST_ROWS else plain.linear(inputs)


def product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear` of rows on any device, for weights that may be frozen."""
    y: Tensor = _Product.apply(x, weight, bias) if _pays(x, weight) else F.linear(x, weight, bias)
    return y


def _pays(x: Tensor, weight: Tensor) -> bool:
    is_tall = len(x) >= _LEAST_ROWS
    is_large = weight.numel() >= (_LEAST_WEIGHTS if is_tall else _HUGE_WEIGHTS)
    is_float = x.dtype is weight.dtype is torch.float32 and not torch.is_autocast_enabled("cpu")
    return _HAS_AVX512 and (_IS_AMD or not is_tall) and is_large and is_float and x.is_cpu


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return y


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), grad, d_weight = ctx.saved_tensors, grad.contiguous(), None
        if x is not None:
            # The first operand gets copied if it is transposed, so that is the narrower one.
            is_wide = len(weight) <= x.shape[1]
            d_weight = _product(grad.T, x.T) if is_wide else _product(x.T, grad.T).T
        d_x = _product(grad, weight.T) if ctx.needs_input_grad[0] else None
        return d_x, d_weight, grad.sum(0) if ctx.needs_input_grad[2] else None
