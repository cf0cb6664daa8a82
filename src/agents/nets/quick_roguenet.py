"""The twin of RogueNet for acting on a CPU: the same kernels, called on arrays without torch.

With few frames, torch's own calls would be most of the cost.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from agents.compute import Compute
from agents.frames import Frames, TokenRows
from agents.kernels.cpu import dense, pairs, simd
from agents.kernels.cpu.attention import attend_rows
from agents.kernels.cpu.launch import address_of, converted, launch
from agents.kernels.cpu.layers import embed_rows
from agents.kernels.cpu.perceptron import head
from agents.kernels.interface import Embedding
from agents.nets.actor_critic import ActorCritic
from agents.nets.heads import CategoricalHead
from envs.batch import Floats, Ints


def has_twin(network: ActorCritic, compute: Compute) -> bool:
    """It covers attention with plain grid positions or none, and categorical actions."""
    encoder: Any = network.encoder
    if not compute.on_numba or compute.graphs or compute.bf16 or network.config.kind != "roguenet":
        return False
    config, relpos = network.config, network.config.relpos_encoding
    if relpos:
        is_grid = relpos.is_grid and not relpos.projects and relpos.value_gate == "relu"
        if not is_grid or encoder.relpos.placed is not None or config.upstream_quirks:
            return False
    if network.value_encoder or config.pooling or config.translation or not config.n_layer:
        return False
    weights = [encoder.blocks[0].up.weight] + ([encoder.relpos.gate.weight] if relpos else [])
    fits = all(map(dense.suits, weights))
    return fits and all(isinstance(x, CategoricalHead) for x in network.heads)


class QuickRogueNet:
    """Shares the network's weights while they stay where they are. Each thread needs its own."""

    def __init__(self, network: ActorCritic) -> None:
        encoder: Any = network.encoder
        self._config, self._relpos = config, relpos = encoder.config, encoder.relpos
        self._value, self._address = network.value.weight, network.value.weight.data_ptr()
        self._lanes = simd.lanes(config.d_model)
        self._heads = simd.lanes(config.n_head), simd.lanes(config.d_model // config.n_head)
        self._spare = dense.scratch_for(config.d_model)
        (self._scratch,) = converted(self._spare)
        self._statistics = encoder.normaliser.mean.numpy(), encoder.normaliser.scale.numpy()
        self._embedding = converted(*Embedding(**encoder.embedding))
        self._blocks = [
            (
                _addresses(x.mix_norm),
                [
                    _addresses(y)
                    for y in (x.mix.query, x.mix.key, x.mix.value, relpos and relpos.gate)
                    if y
                ],
                _addresses(x.mix.output, x.mlp_norm, x.up, x.down),
            )
            for x in encoder.blocks
        ]
        heads: list[Any] = list(network.heads)
        layers = [*[x.logits for x in heads], network.value]
        self._outputs = [(x.weight.detach().numpy(), x.bias.detach().numpy()) for x in layers]
        self._tables = converted(relpos.keys, relpos.values) if relpos else [None, None]
        if relpos:
            own = relpos.config
            columns = relpos.position.columns.numpy()
            rows_a_type = own.buckets * own.per_entity_values
            self._grid = columns, np.array(own.extent), 1 / own.scale, rows_a_type

    @property
    def is_stale(self) -> bool:
        """Whether the weights have moved, as an optimiser moves them into its buffer."""
        return self._value.data_ptr() != self._address

    def __call__(self, frames: Frames[np.ndarray]) -> tuple[list[Floats], Floats]:
        """The logits of each action, and the values."""
        tokens, read, reads_all = frames.tokens, frames.read, self._config.readout == "tokens"
        x = np.empty((len(tokens.kinds), len(self._lanes)), np.float32)
        arrays = np.ascontiguousarray(tokens.features), np.ascontiguousarray(tokens.kinds)
        launch(embed_rows, self._lanes, (*arrays, *self._statistics), *self._embedding, _rows(x))
        read_rows = pairs.rows_at(tokens.counts, *read)
        if full := self._blocks if reads_all else self._blocks[:-1]:
            pattern = self._pattern(tokens, tokens.counts, np.arange(len(x)))
            for block in full:
                x = self._block(block, x, x, pattern)
        rows = x.take(read_rows, 0)
        if not reads_all:
            rows = self._block(
                self._blocks[-1], x, rows, self._pattern(tokens, read.counts, read_rows)
            )
        summary = pairs.frame_means(*((tokens.counts, x) if reads_all else (read.counts, rows)))
        logits = [
            head(rows.take(pairs.rows_at(read.counts, *own.actors), 0), *layer)
            for own, layer in zip(frames.decisions.values(), self._outputs, strict=False)
        ]
        return logits, head(summary, *self._outputs[-1]).ravel()

    def _pattern(self, tokens: TokenRows[np.ndarray], counts: Ints, rows: Ints) -> tuple[Any, ...]:
        first_key, bounds = pairs.pair_up(tokens.counts, counts)
        terms: Sequence[Any] = None, None
        if self._relpos:
            terms = pairs.grid_rows(
                rows, first_key, bounds, tokens.features, tokens.kinds, *self._grid
            )
        visible = tokens.visible
        allowed = None if visible is None else pairs.seen_pairs(rows, first_key, bounds, visible)
        return first_key, bounds, (terms[0], None), (terms[1], None), allowed

    def _block(
        self, block: tuple[Any, ...], x: Floats, asking: Floats, pattern: tuple[Any, ...]
    ) -> Floats:
        (norm, layers, rest), (first_key, bounds, key_terms, value_terms, allowed) = block, pattern
        if asking is x:
            query, key, value, *gate = self._project(x, norm, layers)
        else:
            (query,) = self._project(asking, norm, layers[:1])
            key, value, *gate = self._project(x, norm, layers[1:])
        mixed, middle, y = np.empty((3, *asking.shape), np.float32)
        weights = np.empty((bounds[-1], self._config.n_head), np.float32)
        factors = _rows(np.maximum(gate[0], 0, out=gate[0])) if gate else None
        launch(
            attend_rows,
            *self._heads, first_key, bounds, _rows(query), _rows(key), _rows(value), *self._tables,
            factors, key_terms, value_terms, None, allowed, _rows(mixed), _rows(weights),
        )  # fmt: skip
        places = _rows(asking), _rows(mixed), *rest, _rows(y), _rows(middle)
        dense.finish_rows(self._lanes, len(asking), self._scratch, *places)
        return y  # type: ignore[no-any-return]

    def _project(self, x: Floats, norm: list[Any], layers: list[Any]) -> list[Floats]:
        outputs = [np.empty((len(x), bias[1]), np.float32) for _, bias in layers]
        table = np.array([*zip(*layers, strict=True), list(map(_rows, outputs))], np.int64)
        launch(dense.project_rows, self._lanes, len(x), self._scratch, _rows(x), *norm, table)
        return outputs


def _addresses(*layers: nn.Module) -> list[Any]:
    return converted(*[x for layer in layers for x in (layer.weight, layer.bias)])


def _rows(matrix: Floats) -> simd.Rows:
    return address_of(matrix), matrix.shape[1]
