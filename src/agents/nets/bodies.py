"""Networks from one vector to another."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from envs.errors import require, require_within


class Body(nn.Module, ABC):
    """A user's subclass is built as `Class(inputs, **kwargs)`."""

    width: int

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """[B, inputs] to [B, width]."""


class MLP(Body):
    """Fully connected layers, each followed by ReLU."""

    def __init__(self, inputs: int, hidden: Sequence[int] = (128,)) -> None:
        super().__init__()
        is_sound = isinstance(hidden, list | tuple) and all(
            type(x) is int and 0 < x <= 16_384 for x in hidden
        )
        require(
            is_sound and 0 < len(hidden) <= 64,
            f"hidden must list widths from 1 to 16,384, not {hidden}",
        )
        self.width = hidden[-1]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise([inputs, *hidden]))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x).relu_()
        return x


class ResNet(Body):
    """Blocks that each add two fully connected layers on their normalised input."""

    def __init__(self, inputs: int, width: int = 128, blocks: int = 2) -> None:
        super().__init__()
        require_within(1, 16_384, width=width)
        require_within(0, 64, blocks=blocks)
        self.width, self.first = width, nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)
            )
            for _ in range(blocks)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        for block in self.blocks:
            x = x + block(x)
        return torch.relu(x)


def orthogonal_layer(inputs: int, outputs: int, gain: float) -> nn.Linear:
    """A layer whose weights start orthogonal, times `gain`, and whose bias starts at 0."""
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer
