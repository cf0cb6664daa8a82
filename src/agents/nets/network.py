"""What every algorithm's network has: encoders, and the normalisers inside them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from agents.compute import Compute
from agents.frames import Frames, frames_of
from agents.nets.config import NetConfig
from agents.nets.dropout import Dropout
from agents.nets.encoder import Context, Encoder, Encoding
from agents.nets.flat import FlatNet
from agents.nets.normaliser import Normaliser
from agents.nets.roguenet import RogueNet
from envs.batch import Batch
from envs.classes import find_class
from envs.errors import ConfigError, require
from envs.settings import loose_keywords
from envs.spaces import Spaces
from envs.trees import tree_map


class Network(nn.Module):
    """A subclass builds its layers inside `building`."""

    def __init__(self, spaces: Spaces, config: NetConfig) -> None:
        super().__init__()
        self.spaces, self.config = spaces, config

    @contextmanager
    def building(self, seed: int) -> Iterator[None]:
        """A stretch in which the seed alone decides new weights. It starts by making `encoder`."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.encoder = make_encoder(self.config, self.spaces, "net")
            yield
        self.encoders = [x for x in self.children() if isinstance(x, Encoder)]
        self._foreign: list[nn.Module] = [
            x for x in self.encoders if type(x) not in (RogueNet, FlatNet)
        ]
        self._normalisers = [m for m in self.modules() if isinstance(m, Normaliser)]
        self._queries = sorted({who for encoder in self.encoders for who in encoder.queries})

    def encode(
        self, frames: Frames[Tensor], compute: Compute, dropout_key: Tensor | None
    ) -> tuple[Context, list[Encoding]]:
        """The result of each encoder. Only a `dropout_key` turns dropout on."""
        context = self._context(frames, compute, dropout_key)
        for module in self._foreign:  # which may use torch's own dropout
            module.train(dropout_key is not None)
            if dropout_key is not None and dropout_key.is_cpu:
                torch.default_generator.manual_seed(int(dropout_key))
        with compute.autocast():
            found = [encoder(context) for encoder in self.encoders]
        for encoder, encoding in zip(self.encoders, found, strict=True) if self._foreign else ():
            _check_result(encoder, encoding)
        return context, tree_map(Tensor.float, found) if compute.bf16 else found

    def prepare(self, batch: Batch) -> tuple[Frames[np.ndarray], np.ndarray]:
        """A batch as frames, and the load of each."""
        frames = frames_of(batch, self.spaces, self._queries)
        return frames, reduce(np.add, [encoder.load(frames) for encoder in self.encoders])

    def measure(self, frames: Frames[Tensor], compute: Compute) -> Tensor:
        """What the normalisers would learn from these frames, flat. Measures add up."""
        context = self._context(frames, compute, None)
        found = {k: v for encoder in self.encoders for k, v in encoder.measure(context).items()}
        parts = [found[normaliser].flatten() for normaliser in self._normalisers]
        return torch.cat([*parts, torch.zeros(0, dtype=torch.float64)])

    def absorb(self, measured: Tensor) -> None:
        """Update the normalisers. Nothing else does, so acting and learning see the same inputs."""
        sizes = [normaliser.moments.numel() for normaliser in self._normalisers]
        for normaliser, own in zip(self._normalisers, measured.split(sizes or 1), strict=False):
            normaliser.absorb(own.view_as(normaliser.moments))

    def parts(self) -> list[list[nn.Parameter]]:
        """The parameters of each part that learns, and is clipped, by itself."""
        return [list(self.parameters())]

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon may train."""
        return [matrix for encoder in self.encoders for matrix in encoder.hidden_matrices()]

    def _context(self, frames: Frames[Tensor], compute: Compute, key: Tensor | None) -> Context:
        tokens = read = compute.kernels.segments(frames.tokens.counts, frames.tokens.kinds.shape[0])
        if self.spaces.entities:
            read = compute.kernels.segments(frames.read.counts, frames.read.values.shape[0])
        return Context(self.spaces, frames, tokens, read, compute.kernels, Dropout(key))


def make_encoder(config: NetConfig, spaces: Spaces, path: str) -> Encoder:
    """The encoder that the config section `path` describes."""
    if config._target_ is None:
        return (RogueNet if config.kind == "roguenet" else FlatNet)(config, spaces)
    expected = "a subclass of agents.nets.encoder.Encoder"
    cls = find_class(
        config._target_, f"{path}._target_", expected, lambda x: issubclass(x, Encoder)
    )
    encoder: Encoder = cls(spaces, **loose_keywords(cls, config.kwargs, f"{path}.kwargs", skip=1))
    require(hasattr(encoder, "width"), f"{config._target_} must set `width`, that of its results")
    is_lazy = any(map(nn.parameter.is_lazy, encoder.parameters()))
    require(not is_lazy, f"{config._target_} has lazy layers: work their sizes out from the spaces")
    return encoder


def _check_result(encoder: Encoder, result: object) -> None:
    name = type(encoder).__name__
    if not isinstance(result, Encoding):
        wanted = "an Encoding, such as context.per_frame(vectors)"
        raise ConfigError(f"{name} must return {wanted}, not a {type(result).__name__}")
    for x in result:
        if x.dim() != 2 or x.shape[1] != encoder.width:
            raise ConfigError(f"{name} has width={encoder.width}, but returns {list(x.shape)}")
