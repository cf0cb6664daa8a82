"""The settings of RogueNet."""

import math
from dataclasses import dataclass, field

from envs.errors import require, require_among, require_within

MAX_BUCKETS = 100_000


def heading_features(config: "RelposConfig | TranslationConfig") -> list[str] | None:
    """The two features of a vector, the one of an angle, or None for no heading."""
    vector, angle = config.rotation_vec_features, config.rotation_angle_feature
    require(
        vector is None or angle is None,
        "rotation_vec_features and rotation_angle_feature exclude each other: set one to null",
    )
    require(vector is None or len(vector) == 2, "rotation_vec_features must name two features")
    return [angle] if angle else vector


@dataclass(kw_only=True)
class RelposConfig:
    """Lets attention see where each key lies from each query."""

    extent: list[int]  # grid: reach per axis; else [angles], [distances] or [angles, distances]
    position_features: list[str]  # the features that hold a position
    scale: float = 1.0  # the size of a cell, or the width of a distance bucket
    radial: bool = False  # buckets by angle from the query's heading
    distance: bool = False  # buckets by distance
    interpolate: bool = False  # blend neighbouring radial or distance buckets
    rotation_vec_features: list[str] | None = None  # the heading, as a vector
    rotation_angle_feature: str | None = None  # the heading, in radians
    per_entity_values: bool = False  # a value table for each type of key
    key_relpos_projection: bool = False  # add a linear map of (dx, dy, distance) to the keys
    value_relpos_projection: bool = False  # and to the values
    per_entity_projections: bool = False  # one such map for each type of key
    value_gate: str | None = "relu"  # linear, relu, gelu or sigmoid of the key, or null
    exclude_entities: list[str] = field(default_factory=list)  # types without a position

    @property
    def is_grid(self) -> bool:
        """Whether buckets are cells."""
        return not (self.radial or self.distance)

    @property
    def projects(self) -> bool:
        """Whether offsets also enter through a linear map."""
        return self.key_relpos_projection or self.value_relpos_projection

    @property
    def buckets(self) -> int:
        """The number of buckets."""
        return math.prod(2 * e + 1 if self.is_grid else e for e in self.extent)

    def __post_init__(self) -> None:
        require(self.position_features, "position_features must name a feature")
        axes = len(self.position_features) if self.is_grid else self.radial + self.distance
        require(len(self.extent) == axes, f"extent must have {axes} entries here: {self.extent}")
        require_within(0 if self.is_grid else 1, math.inf, extent=min(self.extent))
        require(self.buckets <= MAX_BUCKETS, f"extent gives over {MAX_BUCKETS:,} buckets")
        require_within(1e-9, 1e9, scale=self.scale)
        require_among(("linear", "relu", "gelu", "sigmoid"), value_gate=self.value_gate)
        require(
            self.radial == bool(heading_features(self)),
            "radial=true goes together with rotation_vec_features or rotation_angle_feature",
        )
        require(
            not self.radial or len(self.position_features) == 2,
            "radial=true needs two position_features",
        )
        require(
            not (self.interpolate and self.is_grid),
            "interpolate needs radial=true or distance=true",
        )
        require(
            self.projects or not self.per_entity_projections,
            "per_entity_projections needs key_relpos_projection or value_relpos_projection",
        )


@dataclass(kw_only=True)
class TranslationConfig:
    """Shows positions as seen from one entity."""

    reference_entity: str  # each frame has exactly one
    position_features: list[str]  # the features that hold a position
    rotation_vec_features: list[str] | None = None  # the reference's heading, as a vector
    rotation_angle_feature: str | None = None  # the reference's heading, in radians
    add_dist_feature: bool = False  # also show each entity's distance

    def __post_init__(self) -> None:
        require(self.position_features, "position_features must name a feature")
        require(
            not heading_features(self) or len(self.position_features) == 2,
            "position_features must name two features for a rotation",
        )


@dataclass(kw_only=True)
class NetConfig:
    """A transformer over the entities of a frame."""

    kind: str = "roguenet"  # the encoder
    d_model: int = 32  # the width of a token
    n_layer: int = 2  # blocks; 0 leaves only the embedding
    n_head: int = 2  # divides d_model
    d_qk: int = 16  # the width of select-entity queries and keys
    pooling: str | None = None  # mean, max or meanmax in place of attention
    readout: str = "tokens"  # or actors: only the tokens that heads read ask in the last block
    embd_pdrop: float = 0.0  # dropout after the embedding
    resid_pdrop: float = 0.0  # on what each block adds
    attn_pdrop: float = 0.0  # on attention's probabilities
    relpos_encoding: RelposConfig | None = None  # relative positions in attention
    translation: TranslationConfig | None = None  # positions as one entity sees them
    upstream_quirks: bool = False  # repeat the faults that rogue-net's weights were trained with

    def __post_init__(self) -> None:
        require_among(("roguenet",), kind=self.kind)
        require_within(1, 2048, d_model=self.d_model, n_head=self.n_head, d_qk=self.d_qk)
        require_within(0, 64, n_layer=self.n_layer)
        require(
            self.pooling or self.d_model % self.n_head == 0,
            f"n_head={self.n_head} must divide d_model={self.d_model}",
        )
        require_among(("mean", "max", "meanmax"), pooling=self.pooling)
        require(self.n_layer or not self.pooling, "pooling happens in blocks, but n_layer is 0")
        require_among(("tokens", "actors"), readout=self.readout)
        require_within(0, 0.99, embd_pdrop=self.embd_pdrop, resid_pdrop=self.resid_pdrop)
        require_within(0, 0.99, attn_pdrop=self.attn_pdrop)
        require(
            self.relpos_encoding is None or (self.n_layer and not self.pooling),
            "relpos_encoding works through attention, which pooling or n_layer=0 leaves out: "
            "set relpos_encoding=null",
        )

    def unused(self) -> dict[str, str]:
        """The keys that have no effect with these settings, and why."""
        keys: dict[str, str] = {}
        if self.pooling:
            keys |= dict.fromkeys(("n_head", "attn_pdrop"), "pooling replaces attention")
        if not self.n_layer:
            keys |= dict.fromkeys(("n_head", "attn_pdrop", "resid_pdrop"), "n_layer is 0")
        relpos = self.relpos_encoding
        if relpos and relpos.radial and not relpos.distance:
            keys["relpos_encoding.scale"] = "angles have no scale"
        return keys
