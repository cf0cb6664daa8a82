"""A small MLP on a plain vector, run on arrays: its arithmetic costs less than calling torch."""

from typing import Any

import numpy as np
from torch import nn

from agents.compute import Compute
from agents.kernels.cpu import perceptron
from agents.nets.actor_critic import ActorCritic
from agents.nets.flat import FlatNet
from agents.nets.heads import ContinuousHead
from envs.batch import Floats


def is_quick(network: ActorCritic, compute: Compute) -> bool:
    """Whether a `QuickNet` can stand in for a network."""
    spaces = network.spaces
    if not compute.on_numba or compute.graphs or compute.bf16 or spaces.entities or spaces.images:
        return False
    return all(type(x) is FlatNet and perceptron.suits(x.stack) for x in network.encoders)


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
