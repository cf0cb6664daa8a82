"""`net=mlp` and `net=cnn`: all that a frame shows as one vector, then fully connected layers."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from agents.frames import Frames, token_features
from agents.kernels.interface import Layer, Linear, Scaled
from agents.nets.bodies import orthogonal_layer
from agents.nets.config import NetConfig
from agents.nets.encoder import Context, Encoder, Encoding
from agents.nets.images import ImageReader
from agents.nets.normaliser import Normaliser
from envs.errors import EnvError, require
from envs.spaces import Spaces

MAX_WEIGHTS = 1 << 28  # in one layer


class FlatNet(Encoder):
    """Entities fill numbered slots, type by type, so it minds their order within a type."""

    def __init__(self, config: NetConfig, spaces: Spaces) -> None:
        super().__init__()
        require(spaces.images or config.kind != "cnn", "net=cnn needs an env that shows an image")
        self.config, self.width = config, config.hidden[-1]
        self.normaliser = Normaliser(1, len(spaces.global_features))
        self.slots = Slots(config, spaces) if spaces.entities else None
        self.readers = nn.ModuleList(ImageReader(config, shape) for shape in spaces.images.values())
        self._readers = [x for x in self.readers if isinstance(x, ImageReader)]
        others = sum(x.width for x in (self.slots, *self._readers) if x)
        widths = [len(spaces.global_features) + others, *config.hidden]
        require(widths[0], f"the env shows nothing for net={config.kind} to read: use net=roguenet")
        require(
            widths[0] * widths[1] <= MAX_WEIGHTS,
            f"{widths[0]:,} inputs are too many for a layer of {widths[1]:,}: see net.hidden",
        )
        self.layers = nn.ModuleList(
            orthogonal_layer(*pair, math.sqrt(2)) for pair in pairwise(widths)
        )
        self.stack = [Layer(*layer.parameters()) for layer in self.layers]
        self._load = 2 * sum(widths) + sum(reader.load for reader in self._readers)

    def forward(self, context: Context) -> Encoding:
        normaliser, images = self.normaliser, context.frames.images.values()
        shared = Scaled(context.global_features, normaliser.mean, normaliser.scale).standard()
        seen = [reader(image) for reader, image in zip(self._readers, images, strict=True)]

        def encode(*parts: Tensor) -> Tensor:
            x = torch.cat([shared, *parts], 1) if parts else shared
            for layer in self.stack:
                x = getattr(torch, self.config.activation)(
                    context.kernels.linear(Linear(x, *layer))
                )
            return x

        if not self.slots:
            return context.per_frame(encode(*seen))
        order, places = context.tokens.order(context.frames.tokens.kinds, self.slots.kinds)
        summary = public = encode(*seen, self.slots.inputs(context, order, None))
        if (visible := context.frames.tokens.visible) is not None:
            public = encode(*seen, self.slots.inputs(context, order, visible))
        return Encoding(self.slots.rows(context, places, public), summary)

    def load(self, frames: Frames[np.ndarray]) -> np.ndarray:
        if not self.slots:
            return np.full(len(frames.tokens.counts), self._load)
        if (extra := frames.tokens.counts.max() - self.slots.count) > 0:
            most = self.config.max_entities
            raise EnvError(
                f"a frame has {most + extra:,} entities, and net.max_entities is {most:,}: "
                "start again with a higher one, or with net=roguenet"
            )
        load: np.ndarray = 2 * self._load + 8 * self.width * frames.read.counts
        return load

    def measure(self, context: Context) -> dict[Normaliser, Tensor]:
        measures = {self.normaliser: self.normaliser.measure(context.global_features)}
        for reader, image in zip(self._readers, context.frames.images.values(), strict=True):
            measures[reader.normaliser] = reader.measure(image)
        if self.slots:
            _, features, kinds, _ = context.frames.tokens
            own, normaliser = features[:, : context.spaces.width], self.slots.normaliser
            measures[normaliser] = normaliser.measure(own, kinds, context.tokens.real)
        return measures

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [weight for weight in self.layers[1:].parameters() if weight.dim() == 2]


class Slots(nn.Module):
    """Lays a frame's entities side by side, and gives each actor its own view of the result."""

    def __init__(self, config: NetConfig, spaces: Spaces) -> None:
        super().__init__()
        self.kinds = len(token_features(spaces))
        self.count = config.max_entities + spaces.has_global_action
        self.width = self.count * (self.kinds + spaces.width)
        self.normaliser = Normaliser(self.kinds, spaces.width)
        self.gain = nn.Parameter(torch.randn(self.count, config.hidden[-1]))
        self.offset = nn.Parameter(torch.zeros(self.count, config.hidden[-1]))

    def inputs(self, context: Context, order: Tensor, among: Tensor | None) -> Tensor:
        """[B, width]: each slot's type as one-hot and its features, or zeros."""
        (_, features, kinds, _), tokens = context.frames.tokens, context.tokens
        mean, scale = (
            x.index_select(0, kinds) for x in (self.normaliser.mean, self.normaliser.scale)
        )
        standard = Scaled(features[:, : context.spaces.width], mean, scale).standard()
        rows = torch.cat(
            [kinds[:, None] == torch.arange(self.kinds, device=kinds.device), standard], 1
        )
        rows = F.pad((rows if among is None else rows * among[:, None])[order], (0, 0, 0, 1))
        slots = torch.arange(self.count, device=kinds.device)
        chosen = (tokens.starts[:, None] + slots).where(slots < tokens.counts[:, None], tokens.size)
        return rows.index_select(0, chosen.flatten()).view(-1, self.width)

    def rows(self, context: Context, places: Tensor, summary: Tensor) -> Tensor:
        """[read tokens, hidden width]. The global token, which comes last, has the last slot."""
        read = context.read
        slots = read.masked(context.at_read(places) - read.spread(context.tokens.starts))
        if context.spaces.has_global_action:
            slots = slots.where(slots + 1 < read.spread(context.tokens.counts), self.count - 1)
        return read.spread(summary) * F.embedding(slots, self.gain) + F.embedding(
            slots, self.offset
        )
