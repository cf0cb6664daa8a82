"""Faster passes through the linear layers of a Hugging Face model, with the same results."""

from functools import partial
from typing import Any

from peft.tuners import lora
from torch import Tensor, nn

from agents.kernels.cpu.wide import product


def speed_up(model: nn.Module) -> None:
    """Leaves the modules and their weights in place, so that the model saves as it would have."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.forward = partial(_plain, layer)  # type: ignore[method-assign]
        elif type(layer) is lora.Linear and type(layer.base_layer) is nn.Linear:
            layer.forward = partial(_adapted, layer)  # type: ignore[method-assign]


def _plain(layer: nn.Linear, x: Tensor) -> Tensor:
    return product(x.flatten(0, -2), layer.weight, layer.bias).view(*x.shape[:-1], -1)


def _adapted(layer: Any, x: Tensor) -> Tensor:
    """Adds the adapter's part in place, where peft makes three more copies of the result."""
    base, rows = layer.base_layer, x.flatten(0, -2).to(layer.base_layer.weight.dtype)
    down, up = (side["default"].weight.to(rows.dtype) for side in (layer.lora_A, layer.lora_B))
    y = product(rows, base.weight, base.bias)
    return y.addmm_(rows @ down.T, up.T, alpha=layer.scaling["default"]).view(*x.shape[:-1], -1)
