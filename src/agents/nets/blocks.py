"""The layers of RogueNet."""

import torch
from torch import Tensor, nn

from agents.kernels.interface import Attention, FeedForward, Pattern, Projection
from agents.nets.config import NetConfig
from agents.nets.queries import Queries
from agents.nets.relpos import GATES, RelativePositions
from agents.segments import Segments

Norm = tuple[Tensor, Tensor]  # the gain and offset of the layer norm that comes first


class SelfAttention(nn.Module):
    """Attention among the tokens of each frame."""

    def __init__(self, config: NetConfig) -> None:
        super().__init__()
        self.config = config
        self.query, self.key, self.value, self.output = (
            nn.Linear(config.d_model, config.d_model) for _ in range(4)
        )

    def forward(
        self,
        x: Tensor,
        asking: Tensor,
        norm: Norm,
        queries: Queries,
        pattern: Pattern,
        relpos: RelativePositions | None,
    ) -> Tensor:
        """[N, d] to [Q, d]. `asking` holds the queries' own rows of `x`."""
        context, gate = queries.context, relpos.gate if relpos else None
        layers = [self.query] * queries.everyone + [self.key, self.value] + ([gate] if gate else [])
        weight = torch.cat([layer.weight for layer in layers])
        bias = torch.cat([layer.bias for layer in layers])
        sizes = [layer.out_features for layer in layers]
        parts = list(context.kernels.project(Projection(x, *norm, weight, bias)).split(sizes, 1))
        if not queries.everyone:
            own = Projection(asking, *norm, self.query.weight, self.query.bias)
            parts.insert(0, context.kernels.project(own))
        query = parts.pop(0)
        inputs = Attention(query, *parts[:2])
        if relpos:
            gating = relpos.config.value_gate
            gates = GATES[gating](parts[2]) if gating else None
            inputs = Attention(query, parts[0], parts[1], relpos.keys, relpos.values, gates)
        keep = context.dropout.factors(
            self.config.attn_pdrop, pattern.pairs.by_query.size, pattern.heads
        )
        y = context.kernels.attend(inputs, pattern._replace(keep=keep))
        return context.dropout(context.linear(self.output, y), self.config.resid_pdrop)


class Pooling(nn.Module):
    """One summary of each frame for all its tokens, at a cost linear in their number."""

    def __init__(self, config: NetConfig) -> None:
        super().__init__()
        self.config, width = config, config.d_model
        self.input = nn.Linear(width, width)
        self.output = nn.Linear(2 * width if config.pooling == "meanmax" else width, width)

    def forward(self, x: Tensor, _asking: Tensor, norm: Norm, queries: Queries) -> Tensor:
        """[N, d] to [Q, d]. Visible tokens get a summary of the visible ones alone."""
        context = queries.context
        x = context.kernels.project(
            Projection(x, *norm, self.input.weight, self.input.bias)
        ).float()
        visible = context.frames.tokens.visible

        def summary(among: Tensor | None) -> Tensor:
            pooled = self.output(self._pool(x, among, context.tokens)).float()
            return queries.by_frame.spread(context.dropout(pooled, self.config.resid_pdrop))

        if visible is None:
            return summary(None)
        return torch.where(queries.of(visible)[:, None], summary(visible[:, None]), summary(None))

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

    def forward(self, x: Tensor, queries: Queries, *for_attention: object) -> Tensor:
        """[N, d] to [Q, d]."""
        context, asking, norm = queries.context, queries.of(x), self.mix_norm
        x = asking + self.mix(x, asking, (norm.weight, norm.bias), queries, *for_attention)
        weights = [
            w for layer in (self.mlp_norm, self.up, self.down) for w in (layer.weight, layer.bias)
        ]
        change = context.kernels.feed_forward(FeedForward(x, *weights))
        return torch.add(x, context.dropout(change, self.config.resid_pdrop))
