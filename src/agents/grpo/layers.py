"""Faster and leaner passes through the layers of a Hugging Face model, with the same results."""

from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import Cache
from transformers.modeling_layers import GradientCheckpointingLayer

from agents.kernels.cpu.wide import product


def speed_up(model: nn.Module) -> None:
    """Leaves the modules and their weights in place, so that the model saves as it would have."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.forward = partial(_plain, layer)  # type: ignore[method-assign]
        elif type(layer) is lora.Linear and type(layer.base_layer) is nn.Linear:
            layer.forward = partial(_adapted, layer)  # type: ignore[method-assign]


def recompute_blocks(model: nn.Module) -> None:
    """Keep only each block's input. Transformers' own switch would turn dropout on."""
    for block in model.modules():
        if isinstance(block, GradientCheckpointingLayer):
            block.forward = partial(_recomputed, block.forward)


def _recomputed(forward: Any, *inputs: Any, **options: Any) -> Any:
    if not torch.is_grad_enabled() or any(
        isinstance(x, Cache) for x in (*inputs, *options.values())
    ):
        return forward(*inputs, **options)
    call = partial(forward, **options)
    return checkpoint(call, *inputs, use_reentrant=False, preserve_rng_state=False)


def _plain(layer: nn.Linear, x: Tensor) -> Tensor:
    return product(x.flatten(0, -2), layer.weight, layer.bias).view(*x.shape[:-1], -1)


def _adapted(layer: Any, x: Tensor) -> Tensor:
    """Adds the adapter's part in place, where peft makes three more copies of the result."""
    base, rows = layer.base_layer, x.flatten(0, -2).to(layer.base_layer.weight.dtype)
    down, up = (side["default"].weight.to(rows.dtype) for side in (layer.lora_A, layer.lora_B))
    y = product(rows, base.weight, base.bias)
    return y.addmm_(rows @ down.T, up.T, alpha=layer.scaling["default"]).view(*x.shape[:-1], -1)
