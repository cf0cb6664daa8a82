"""Relative positions: tables that all layers and heads share, and each pair's rows in them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from agents.frames import GLOBAL_TYPE
from agents.kernels.interface import FEATURE_CLIP, Terms
from agents.nets import buckets
from agents.nets.config import NetConfig, RelposConfig, heading_features
from agents.nets.features import FeatureReader, Types, check_types
from agents.nets.normaliser import Normaliser
from agents.nets.queries import Queries

_GATES: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "sigmoid": torch.sigmoid,
}


class RelativePositions(nn.Module):
    """A table holds its buckets' rows, then for each projection its weight columns and its bias."""

    placed: Tensor | None  # [K] which types take part, unless all do

    def __init__(self, config: RelposConfig, net: NetConfig, types: Types) -> None:
        super().__init__()
        self.config, self.quirks = config, net.upstream_quirks
        check_types(types, config.exclude_entities, "relpos_encoding.exclude_entities")
        required = [t for t in types if t != GLOBAL_TYPE and t not in config.exclude_entities]
        setting = "relpos_encoding.position_features (see also exclude_entities)"
        self.position = FeatureReader(types, config.position_features, setting, required)
        placed = self.position.has & torch.tensor([t not in config.exclude_entities for t in types])
        self.register_buffer("placed", None if placed.all() else placed, persistent=False)
        heading = heading_features(config)
        self.heading = heading and FeatureReader(types, heading, "relpos_encoding's rotation")

        head, inputs = net.d_model // net.n_head, len(config.position_features) + 1
        self.normaliser = Normaliser(1, inputs) if config.projects else None
        self.value_rows = config.buckets * (len(types) if config.per_entity_values else 1)
        maps = len(types) if config.per_entity_projections else 1

        def table(rows: int, deviation: float, *, projects: bool) -> nn.Parameter:
            projections = F.pad(torch.randn(maps * projects, inputs, head) * 0.02, (0, 0, 0, 1))
            parts = [torch.randn(rows, head) * deviation, projections.flatten(0, 1)]
            return nn.Parameter(torch.cat(parts))

        self.keys = table(config.buckets, 0.05, projects=config.key_relpos_projection)
        self.values = table(self.value_rows, 0.2, projects=config.value_relpos_projection)
        self.gate = nn.Linear(net.d_model, head) if config.value_gate else None

    def tables(self, gate: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor | None]:
        """The last three fields of `Attention`, given the output of the layer `self.gate`."""
        if gate is not None and self.config.value_gate:
            gate = _GATES[self.config.value_gate](gate)
        return self.keys, self.values, gate

    def terms(self, features: Tensor, kinds: Tensor, queries: Queries) -> tuple[Terms, Terms]:
        """Each pair's rows of the key table and of the value table."""
        config, offsets = self.config, self._offsets(features, kinds, queries)
        rows, weights = self._buckets(offsets, features, kinds, queries)
        mask = self._mask(kinds, queries)
        by_type = config.per_entity_values or config.per_entity_projections
        key_kind = queries.pairs.of_key(kinds.float()) if by_type else torch.zeros(())
        inputs = self._projection_inputs(offsets, kinds, queries)

        def assemble(rows: list[Tensor], table: Tensor, first_projection: int | None) -> Terms:
            shares = weights or []
            if first_projection is not None or mask is not None:
                shares = shares or [torch.ones_like(rows[0])]
            if first_projection is not None:
                own = key_kind * len(inputs) if config.per_entity_projections else rows[0] * 0
                rows = rows + [own + (first_projection + i) for i in range(len(inputs))]
                shares = shares + inputs
            shares = shares if mask is None else [share * mask for share in shares]
            # The kernels trust these, and an offset that overflows would make a NaN of one.
            inside = _stack(rows).int().clamp_(0, len(table) - 1)
            return Terms(inside, _stack(shares) if shares else None)

        keys = assemble(rows, self.keys, config.buckets if config.key_relpos_projection else None)
        if not config.per_entity_values and not config.projects:
            return keys, keys
        if config.per_entity_values:
            rows = [row.add(key_kind, alpha=config.buckets) for row in rows]
        first = self.value_rows if config.value_relpos_projection else None
        return keys, assemble(rows, self.values, first)

    def measure(
        self, features: Tensor, kinds: Tensor, queries: Queries
    ) -> dict[Normaliser, Tensor]:
        """What the projections' normaliser would learn from the real pairs."""
        if self.normaliser is None:
            return {}
        offsets = self._offsets(features, kinds, queries)
        real, mask = queries.pairs.by_query.real, self._mask(kinds, queries)
        values = _stack([*offsets, _length(offsets)])
        counted = real if mask is None else real & mask
        return {self.normaliser: self.normaliser.measure(values, counted=counted)}

    def _offsets(self, features: Tensor, kinds: Tensor, queries: Queries) -> list[Tensor]:
        """Per axis, the query's position less the key's."""
        axes = self.position(features, kinds).T.contiguous()
        return [queries.by_pair(axis) - queries.pairs.of_key(axis) for axis in axes]

    def _mask(self, kinds: Tensor, queries: Queries) -> Tensor | None:
        if self.placed is None:
            return None
        placed = self.placed.index_select(0, kinds)
        return queries.by_pair(placed) & queries.pairs.of_key(placed)

    def _buckets(
        self, offsets: list[Tensor], features: Tensor, kinds: Tensor, queries: Queries
    ) -> buckets.Buckets:
        config, blend, shrink = self.config, self.config.interpolate, 1 / self.config.scale
        if config.is_grid:
            cells = offsets if shrink == 1 else [offset * shrink for offset in offsets]
            return buckets.grid(cells, config.extent, round_last=self.quirks)
        if config.distance:
            rings = buckets.rings(_length(offsets) * shrink, config.extent[-1], blend=blend)
        if not self.heading:
            return rings
        heading = self.heading(features, kinds).unbind(1)
        facing = torch.atan2(heading[1], heading[0]) if len(heading) == 2 else heading[0]
        angle = torch.atan2(offsets[1], offsets[0]) - queries.by_pair(facing)
        sectors = buckets.radial(angle, config.extent[0], blend=blend, skip_on_edge=self.quirks)
        return buckets.product(sectors, rings, config.extent[0]) if config.distance else sectors

    def _projection_inputs(
        self, offsets: list[Tensor], kinds: Tensor, queries: Queries
    ) -> list[Tensor]:
        """The standardised offsets and distance, and a 1 for the bias."""
        if self.normaliser is None:
            return []
        mean, scale = self.normaliser.mean[0], self.normaliser.scale[0]
        inputs = [(x - mean[i]) * scale[i] for i, x in enumerate([*offsets, _length(offsets)])]
        inputs = [x.clamp_(-FEATURE_CLIP, FEATURE_CLIP) for x in inputs]
        inputs.append(torch.ones_like(inputs[0]))
        if self.quirks and self.config.per_entity_projections:  # only the first type's queries
            return [x * queries.by_pair(kinds == 0) for x in inputs]
        return inputs


def _length(offsets: list[Tensor]) -> Tensor:
    total = offsets[0].square()
    for offset in offsets[1:]:
        total += offset.square()
    return total.sqrt_()


def _stack(columns: list[Tensor]) -> Tensor:
    return columns[0][:, None] if len(columns) == 1 else torch.stack(columns, 1)
