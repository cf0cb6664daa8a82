"""The contract between encoders and the heads and learners that use them."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from agents.frames import Frames
from agents.kernels.interface import Kernels, Linear
from agents.nets.dropout import Dropout
from agents.nets.normaliser import Normaliser
from agents.segments import Segments


class Context(NamedTuple):
    """What one forward pass shares among its parts."""

    frames: Frames[Tensor]
    tokens: Segments  # by frame
    read: Segments  # by frame
    kernels: Kernels
    dropout: Dropout

    def at_read(self, values: Tensor) -> Tensor:
        """[tokens, ...] to [read tokens, ...]."""
        return self.read.pick(values, self.frames.read.values, self.tokens)

    def linear(self, layer: nn.Linear, x: Tensor) -> Tensor:
        """`layer(x)` through the kernels."""
        return self.kernels.linear(Linear(x, layer.weight, layer.bias))


class Encoding(NamedTuple):
    """An encoder's result."""

    rows: Tensor  # [read tokens, width]
    summary: Tensor  # [B, width]


class Encoder(nn.Module, ABC):
    """Turns frames into vectors. A frame's result never depends on the other frames."""

    width: int
    queries: tuple[str, ...] = ()  # the entries of `Frames.pairs` that it reads

    @abstractmethod
    def forward(self, context: Context) -> Encoding:
        """Encode frames."""

    @abstractmethod
    def load(self, frames: Frames[np.ndarray]) -> np.ndarray:
        """[B] about how many floats learning from each frame takes. Refuses unfit frames."""

    @abstractmethod
    def measure(self, context: Context) -> dict[Normaliser, Tensor]:
        """What each of its normalisers would learn from these frames."""

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon may train."""
        return []
