"""RogueNet: a transformer over the entities of each frame, kept as flat rows throughout."""

import numpy as np
import torch
from torch import Tensor, nn

from agents.frames import Frames, token_features
from agents.kernels.interface import Embedding, Pattern, Tokens
from agents.nets.blocks import Block, Stage
from agents.nets.config import NetConfig
from agents.nets.encoder import Context, Encoder, Encoding
from agents.nets.normaliser import Normaliser
from agents.nets.queries import Queries
from agents.nets.relpos import RelativePositions
from agents.nets.translation import Translation
from envs.errors import EnvError, require
from envs.spaces import Spaces

MAX_TOKENS = 100_000  # in one frame
MAX_PAIRS = 2048**2  # in one frame and layer


class RogueNet(Encoder):
    """An embedding for each type of entity, then blocks. There is no final layer norm."""

    def __init__(self, config: NetConfig, spaces: Spaces) -> None:
        super().__init__()
        require(not spaces.images, "roguenet cannot see this env's images: use net=cnn")
        self.config, self.width = config, config.d_model
        types, translation = token_features(spaces), config.translation
        used = [[name is not None for name in features] for features in types.values()]
        self.translation = translation and Translation(translation, types)
        if self.translation and self.translation.config.add_dist_feature:
            for kind, moves in enumerate(self.translation.position.has.tolist()):
                used[kind].append(moves and kind != self.translation.reference)
        self.used_columns = used  # [K][F]
        self.normaliser = Normaliser(len(used), len(used[0]))
        self.embedding = _embedding(torch.tensor(used, dtype=torch.bool), config.d_model)

        relpos = config.relpos_encoding
        self.relpos = RelativePositions(relpos, config, types) if relpos else None
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.n_layer))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)
        last = "read" if config.readout == "actors" else "tokens"
        self._askers = [*["tokens"] * config.n_layer, last][1:]  # the queries of each block
        self.queries = () if config.pooling else tuple(dict.fromkeys(self._askers))

    def forward(self, context: Context) -> Encoding:
        embedded, placed = self._features(context)
        kinds, normaliser = context.frames.tokens.kinds, self.normaliser
        tokens = Tokens(embedded, kinds, normaliser.mean, normaliser.scale)
        x = context.kernels.embed(Embedding(**self.embedding), tokens)
        x = context.dropout(x, self.config.embd_pdrop)

        stages = {who: self._stage(who, context, placed) for who in dict.fromkeys(self._askers)}
        for block, who in zip(self.blocks, self._askers, strict=True):
            x = block(x, stages[who])
        rows = x if "read" in stages else context.at_read(x)
        if self.config.readout == "actors":
            return Encoding(rows, context.read.mean(rows))
        return Encoding(rows, context.tokens.mean(x))

    def load(self, frames: Frames[np.ndarray]) -> np.ndarray:
        if self.translation:
            self.translation.check(frames.tokens)
        counts = {"tokens": frames.tokens.counts, "read": frames.read.counts}
        if (most := counts["tokens"].max()) > MAX_TOKENS:
            raise EnvError(f"a frame has {most:,} entities, and the limit is {MAX_TOKENS:,}")
        # A token takes 4 rows in each block that reads it, and 18 more where it is a query.
        rows = counts["tokens"] * (1 + 4 * len(self.blocks)) + 1
        load: np.ndarray = (rows + 18 * sum(counts[who] for who in self._askers)) * self.width
        for who in self.queries:
            pairs = frames.pairs[who].counts
            if pairs.max() > MAX_PAIRS:
                raise EnvError(
                    f"a frame of {most:,} entities needs {pairs.max():,} pairs of attention, "
                    f"and the limit is {MAX_PAIRS:,}: try net=roguenet_pooling, which is linear"
                )
            load += pairs * (16 + self.config.n_head * self._askers.count(who))
        return load

    def measure(self, context: Context) -> dict[Normaliser, Tensor]:
        embedded, placed = self._features(context)
        kinds = context.frames.tokens.kinds
        measures = {self.normaliser: self.normaliser.measure(embedded, kinds, context.tokens.real)}
        if self.relpos and self.relpos.normaliser:
            measures |= self.relpos.measure(placed, kinds, Queries(self.queries[0], context))
        return measures

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [weight for weight in self.blocks.parameters() if weight.dim() == 2]

    def _features(self, context: Context) -> tuple[Tensor, Tensor]:
        """The features to embed, and those to take relative positions from."""
        _, features, kinds, _ = context.frames.tokens
        if not self.translation:
            return features, features
        translated = self.translation(features, kinds, context.tokens)
        return translated, translated if self.config.upstream_quirks else features

    def _stage(self, who: str, context: Context, features: Tensor) -> Stage:
        queries = Queries(who, context)
        if self.config.pooling:
            return Stage(queries)
        _, _, kinds, visible = context.frames.tokens
        keys, values = self.relpos.terms(features, kinds, queries) if self.relpos else (None, None)
        allowed = None
        if visible is not None:  # hidden queries see everything
            allowed = queries.pairs.of_key(visible) | ~queries.by_pair(visible)
        pattern = Pattern(self.config.n_head, queries.pairs, keys, values, allowed)
        return Stage(queries, pattern, self.relpos)


def _embedding(used: Tensor, width: int) -> nn.ParameterDict:
    """Each type's layers start as torch's would over the columns that it uses.

    A type with no features has a zero linear layer, which leaves the norm's offset as its vector.
    """
    (kinds, columns), inputs = used.shape, used.sum(1, keepdim=True)
    bound = torch.where(inputs > 0, inputs.rsqrt(), 0)
    layers = Embedding(
        weight=torch.empty(kinds, columns, width).uniform_(-1, 1) * (used * bound)[:, :, None],
        bias=torch.empty(kinds, width).uniform_(-1, 1) * bound,
        gain=torch.ones(kinds, width),
        offset=torch.randn(kinds, width) * (inputs == 0),
    )
    return nn.ParameterDict(layers._asdict())
