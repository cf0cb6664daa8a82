"""The layers of RogueNet."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from agents.kernels.interface import Attention, Finish, Kernels, Layer, Norm, Pattern
from agents.nets.config import NetConfig
from agents.nets.queries import Queries
from agents.nets.relpos import RelativePositions
from agents.segments import Segments

Project = Callable[..., Sequence[Tensor]]  # (rows, *layers): each layer of the normalised rows
Mixed = tuple[
    Tensor, Tensor | None, Tensor | None
]  # the fields `mixed` to `output_bias` of `Finish`


class Stage(NamedTuple):
    """What the blocks that have the same queries share."""

    queries: Queries
    pattern: Pattern | None = None  # for attention
    relpos: RelativePositions | None = None


class SelfAttention(nn.Module):
    """Attention among the tokens of each frame."""

    def __init__(self, config: NetConfig) -> None:
        super().__init__()
        self.config = config
        self.query, self.key, self.value, self.output = (
            nn.Linear(config.d_model, config.d_model) for _ in range(4)
        )

    def forward(self, x: Tensor, asking: Tensor, project: Project, stage: Stage) -> Mixed:
        """[N, d] to [Q, d]. `asking` holds the queries' own rows of `x`."""
        queries, pattern, relpos = stage
        assert pattern is not None
        context, config = queries.context, self.config
        layers = [self.key, self.value] + ([relpos.gate] if relpos and relpos.gate else [])
        if queries.everyone:
            query, key, value, *gate = project(x, self.query, *layers)
        else:
            key, value, *gate = project(x, *layers)
            (query,) = project(asking, self.query)
        inputs = Attention(query, key, value, *(relpos.tables(*gate) if relpos else ()))
        keep = context.dropout.factors(
            config.attn_pdrop, pattern.pairs.by_query.size, pattern.heads
        )
        y = context.kernels.attend(inputs, pattern._replace(keep=keep))
        output, keep = self.output, context.dropout.factors(config.resid_pdrop, *y.shape)
        if keep is None:
            return y, output.weight, output.bias
        return context.linear(output, y) * keep, None, None


class Pooling(nn.Module):
    """One summary of each frame for all its tokens, at a cost linear in their number."""

    def __init__(self, config: NetConfig) -> None:
        super().__init__()
        self.config, width = config, config.d_model
        self.input = nn.Linear(width, width)
        self.output = nn.Linear(2 * width if config.pooling == "meanmax" else width, width)

    def forward(self, x: Tensor, _asking: Tensor, project: Project, stage: Stage) -> Mixed:
        """[N, d] to [Q, d]. Visible tokens get a summary of the visible ones alone."""
        queries, context = stage.queries, stage.queries.context
        x, visible = project(x, self.input)[0].float(), context.frames.tokens.visible

        def summary(among: Tensor | None) -> Tensor:
            pooled = self.output(self._pool(x, among, context.tokens)).float()
            return queries.by_frame.spread(context.dropout(pooled, self.config.resid_pdrop))

        if visible is None:
            return summary(None), None, None
        mixed = torch.where(queries.of(visible)[:, None], summary(visible[:, None]), summary(None))
        return mixed, None, None

    def _pool(self, x: Tensor, among: Tensor | None, frames: Segments) -> Tensor:
        counts = frames.counts[:, None] if among is None else frames.sum(among.float())
        parts = []
        if self.config.pooling != "max":
            parts.append(frames.sum(x if among is None else x * among) / counts.clamp(min=1))
        if self.config.pooling != "mean":
            parts.append(frames.max(x if among is None else x.where(among, -1e30)) * (counts > 0))
        return torch.cat(parts, 1)


class Block(nn.Module):
    """Mixes tokens, then transforms each, with a layer norm before and a shortcut around both."""

    def __init__(self, config: NetConfig) -> None:
        super().__init__()
        self.config, width = config, config.d_model
        self.mix_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.mix = Pooling(config) if config.pooling else SelfAttention(config)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, stage: Stage) -> Tensor:
        """[N, d] to [Q, d]."""
        context, asking = stage.queries.context, stage.queries.of(x)
        mixed = self.mix(x, asking, partial(self._project, context.kernels), stage)
        layers = (self.mlp_norm, self.up, self.down)
        weights = [weight for layer in layers for weight in (layer.weight, layer.bias)]
        keep = context.dropout.factors(self.config.resid_pdrop, *asking.shape)
        return context.kernels.finish(Finish(asking, *mixed, *weights), keep)

    def _project(self, kernels: Kernels, x: Tensor, *layers: nn.Linear) -> Sequence[Tensor]:
        norm = self.mix_norm
        return kernels.project(
            Norm(x, norm.weight, norm.bias), [Layer(layer.weight, layer.bias) for layer in layers]
        )
