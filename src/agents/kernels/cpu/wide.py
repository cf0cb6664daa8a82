"""Wide linear layers through oneDNN.

Torch gives float32 products to MKL, and on an AMD CPU with AVX-512 oneDNN is about twice as fast.
But it prepares itself for each new shape, so it pays only for large products.
"""

import torch
from torch import Tensor

from agents.kernels import plain
from agents.kernels.fused import Fused, Inputs
from agents.kernels.interface import Linear

_IS_FASTER = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
_LEAST_WEIGHTS, _LEAST_ROWS = 128 * 128, 256


def linear(inputs: Linear) -> Tensor:
    """See `plain.linear`."""
    is_large = inputs.weight.numel() >= _LEAST_WEIGHTS and len(inputs.x) >= _LEAST_ROWS
    return _FUSED(inputs) if _IS_FASTER and is_large else plain.linear(inputs)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return y


def _backward(grad: Tensor, _saved: Inputs, inputs: Linear) -> Inputs:
    x, weight, _ = inputs
    # The first operand gets copied if it is transposed, so that is the narrower one.
    d_weight = _product(grad.T, x.T) if len(weight) <= x.shape[1] else _product(x.T, grad.T).T
    return _product(grad, weight.T), d_weight, grad.sum(0)


_FUSED = Fused(lambda inputs: [_product(*inputs)], _backward)
