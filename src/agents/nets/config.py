"""The settings of networks."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from envs.errors import require, require_among, require_within

MAX_BUCKETS = 100_000
KINDS = ("roguenet", "cnn", "mlp", "custom", "lm")
_HEAD_KEYS = ("kind", "d_qk", "action_std")
_FLAT_KEYS = ("hidden", "activation", "max_entities")
_OWN_KEYS = {
    "mlp": _FLAT_KEYS,
    "cnn": (*_FLAT_KEYS, "convolutions"),
    "custom": ("_target_", "kwargs"),
    "lm": ("model", "cache_dir", "skip_download", "lora_rank", "lora_alpha", "recompute"),
}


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
    """An encoder, and the heads on it."""

    kind: str = "roguenet"  # or mlp, cnn, custom or lm; by default, the one that suits the env
    d_qk: int = 16  # the width of select-entity queries and keys
    action_std: float = 1.0  # a continuous action's first spread, where its bounds are -1 and 1

    d_model: int = 32  # the width of a token
    n_layer: int = 2  # blocks; 0 leaves only the embedding
    n_head: int = 2  # divides d_model
    pooling: str | None = None  # mean, max or meanmax in place of attention
    readout: str = "tokens"  # or actors: only the tokens that heads read ask in the last block
    embd_pdrop: float = 0.0  # dropout after the embedding
    resid_pdrop: float = 0.0  # on what each block adds
    attn_pdrop: float = 0.0  # on attention's probabilities
    relpos_encoding: RelposConfig | None = None  # relative positions in attention
    translation: TranslationConfig | None = None  # positions as one entity sees them
    upstream_quirks: bool = False  # repeat the faults that rogue-net's weights were trained with

    hidden: list[int] = field(default_factory=lambda: [64, 64])  # mlp and cnn: the layers' widths
    activation: str = "tanh"  # or relu, after each of those
    max_entities: int = 32  # that a frame may show to mlp or cnn
    convolutions: list[list[int]] | None = None  # cnn: [channels, size, stride] each; null to fit

    _target_: str | None = None  # custom: a subclass of Encoder, as module.Class
    kwargs: dict[str, Any] = field(default_factory=dict)  # for its constructor

    model: str = "Qwen/Qwen2.5-0.5B-Instruct"  # lm: a causal model on Hugging Face, or its folder
    cache_dir: str | None = None  # for downloads; null for Hugging Face's own
    skip_download: bool = False  # use only what is there already
    lora_rank: int | None = 8  # of adapters on every linear layer; null trains all weights
    lora_alpha: int = 16  # the adapters count lora_alpha / lora_rank times
    recompute: bool = True  # run blocks again for their gradients; false is faster, in more memory

    def __post_init__(self) -> None:
        require_among(KINDS, kind=self.kind)
        require(
            (self.kind == "custom") == bool(self._target_),
            "kind=custom goes together with _target_, which names the encoder's class",
        )
        require_within(1, 4096, lora_rank=self.lora_rank, lora_alpha=self.lora_alpha)
        require_within(1e-6, 1e6, action_std=self.action_std)
        require_among(("tanh", "relu"), activation=self.activation)
        require_within(1, 100_000, max_entities=self.max_entities)
        require(0 < len(self.hidden) <= 64, f"hidden must list 1 to 64 widths, not {self.hidden}")
        for width in self.hidden:
            require_within(1, 16_384, hidden=width)
        require(
            all(len(x) == 3 and min(x) >= 1 and max(x) <= 2048 for x in self.convolutions or ()),
            "convolutions must list [channels, size, stride], each from 1 to 2,048",
        )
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
        others = {*_HEAD_KEYS, *[key for own in _OWN_KEYS.values() for key in own]}
        every = [x.name for x in fields(self)]
        used = _OWN_KEYS.get(self.kind) or [key for key in every if key not in others]
        keys = {k: f"the encoder is {self.kind}" for k in every if k not in (*used, *_HEAD_KEYS)}
        if self.kind == "lm":
            keys |= dict.fromkeys(_HEAD_KEYS[1:], "the encoder is lm")
            keys |= {} if self.lora_rank else {"lora_alpha": "lora_rank is null"}
        if self.pooling:
            keys |= dict.fromkeys(("n_head", "attn_pdrop"), "pooling replaces attention")
        if not self.n_layer:
            keys |= dict.fromkeys(("n_head", "attn_pdrop", "resid_pdrop"), "n_layer is 0")
        relpos = self.relpos_encoding
        if relpos and relpos.radial and not relpos.distance:
            keys["relpos_encoding.scale"] = "angles have no scale"
        return keys
