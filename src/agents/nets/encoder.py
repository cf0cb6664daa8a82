"""The contract between encoders and the heads and learners that use them."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from agents.frames import Frames
from agents.kernels.interface import Kernels, Linear
from agents.nets.dropout import Dropout
from agents.nets.normaliser import Normaliser
from agents.segments import Segments
from envs.spaces import Spaces


class Context(NamedTuple):
    """What one forward pass shares among its parts."""

    spaces: Spaces
    frames: Frames[Tensor]
    tokens: Segments  # by frame
    read: Segments  # by frame
    kernels: Kernels
    dropout: Dropout

    @property
    def global_features(self) -> Tensor:
        """[B, features]. Every token carries its frame's, so a frame without tokens has zeros."""
        features, tokens = self.frames.tokens.features, self.tokens
        if not self.spaces.entities:
            size = tokens.counts.shape[0]
            return features if tokens.size == size else features[:size]
        shared = torch.cat([features, features.new_zeros(1, features.shape[1])])[
            :, self.spaces.width :
        ]
        return shared.index_select(0, tokens.starts.where(tokens.counts > 0, tokens.size))

    def per_frame(self, summary: Tensor) -> "Encoding":
        """The encoding in which all actors of a frame share its [B, width] summary."""
        return Encoding(self.read.spread(summary), summary)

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
    """Turns frames into vectors. A frame's result never depends on the other frames.

    A user's subclass is built as `Class(spaces, **net.kwargs)`.
    """

    width: int
    queries: tuple[str, ...] = ()  # the entries of `Frames.pairs` that it reads

    @abstractmethod
    def forward(self, context: Context) -> Encoding:
        """Encode frames."""

    def load(self, frames: Frames[np.ndarray]) -> np.ndarray:
        """[B] about how many floats learning from each frame takes. Refuses unfit frames."""
        pixels = sum(image[0].size for image in frames.images.values())
        load: np.ndarray = (frames.tokens.counts + 1) * 16 * self.width + 8 * pixels
        return load

    def measure(self, context: Context) -> dict[Normaliser, Tensor]:  # noqa: ARG002
        """What each of its normalisers would learn from these frames."""
        return {}

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon may train."""
        return []
