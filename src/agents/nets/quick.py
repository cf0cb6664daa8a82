"""A small MLP on a plain vector, run on arrays: its arithmetic costs less than calling torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agents.compute import Compute
from agents.kernels.cpu import perceptron
from agents.nets.actor_critic import ActorCritic
from agents.nets.flat import FlatNet
from agents.nets.heads import ContinuousHead
from envs.batch import Floats


def is_quick(network: ActorCritic, compute: Compute, widest: int = 128) -> bool:
    """Whether a `QuickNet` can stand in for a network. Wider layers gain only with few rows."""
    spaces = network.spaces
    if not compute.on_numba or compute.graphs or compute.bf16 or spaces.entities or spaces.images:
        return False
    return all(type(x) is FlatNet and perceptron.suits(x.stack, widest) for x in network.encoders)


class QuickNet:
    """Shares the network's weights, for up to `rows` frames. Each thread needs its own."""

    def __init__(self, network: ActorCritic, rows: int) -> None:
        encoders: list[Any] = network.encoders
        self.stacks = [
            perceptron.Stack(
                x.normaliser.mean, x.normaliser.scale, x.stack, x.config.activation == "tanh", rows
            )
            for x in encoders
        ]
        heads: list[Any] = list(network.heads)
        self.log_stds: list[Any] = [
            x.log_std if isinstance(x, ContinuousHead) else None for x in heads
        ]
        self.layers: list[nn.Linear] = [
            x.mean if isinstance(x, ContinuousHead) else x.logits for x in heads
        ]
        self.layers.append(network.value)
        self._arrays = [(x.weight.detach().numpy(), x.bias.detach().numpy()) for x in self.layers]
        self._hidden: list[Floats] = []

    def actions(self, features: Floats) -> list[Floats]:
        """The logits or the means of each action."""
        self._hidden = [self.stacks[0].forward(features)]
        return [perceptron.head(self._hidden[0], *layer) for layer in self._arrays[:-1]]

    def value(self, features: Floats) -> Floats:
        """[B], for the features that `actions` was last given."""
        self._hidden += [stack.forward(features) for stack in self.stacks[1:]]
        return perceptron.head(self._hidden[-1], *self._arrays[-1]).ravel()

    def backward(self, grads: list[Floats], results: list[tuple[Floats, Floats]]) -> None:
        """From the gradients of the outputs of `layers`, set `results` and each stack's own."""
        d_hidden = [np.zeros(x.shape, np.float32) for x in self._hidden]
        for i, (grad, (weight, _), own) in enumerate(
            zip(grads, self._arrays, results, strict=True)
        ):
            source = -1 if i == len(grads) - 1 else 0
            perceptron.head_backward(grad, self._hidden[source], weight, d_hidden[source], *own)
        for stack, grad in zip(self.stacks, d_hidden, strict=True):
            stack.backward(grad)


class QuickTotal:
    """Lays a `QuickNet`'s gradients out as `Descent.total` does."""

    def __init__(
        self, net: QuickNet, network: ActorCritic, parameters: Sequence[Tensor], figures: int
    ) -> None:
        sizes = [x.numel() for x in parameters]
        self._net, self._total = net, np.empty(sum(sizes) + figures, np.float32)
        *pieces, self._figures = np.split(self._total, np.cumsum(sizes))
        self.of = {x: own.reshape(x.shape) for x, own in zip(parameters, pieces, strict=True)}
        self._heads = [(self.of[x.weight], self.of[x.bias]) for x in net.layers]
        encoders: list[Any] = network.encoders
        self._copies = [
            (self.of[parameter], grad)
            for encoder, stack in zip(encoders, net.stacks, strict=True)
            for layer, grads in zip(encoder.stack, stack.gradients, strict=True)
            for parameter, grad in zip(layer, grads, strict=True)
        ]

    def __call__(self, grads: list[Floats], figures: np.ndarray) -> Tensor:
        """From the gradients of the outputs of the net's `layers`, in its last pass."""
        self._net.backward(grads, self._heads)
        for place, grad in self._copies:
            place[...] = grad
        with np.errstate(over="ignore"):  # the learner reports what is not finite
            self._figures[:] = figures
        return torch.from_numpy(self._total.copy())
