"""What the plain and the fused kernels take. N counts tokens, Q queries and P pairs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from agents.segments import Pairs, Segments

NORM_EPSILON = 1e-5
FEATURE_CLIP = 5.0


class Terms(NamedTuple):
    """A vector per pair, as a weighted sum of a table's rows.

    A bucket is one row, interpolation two or four, and a projection its weight columns and bias.
    """

    rows: Tensor  # [P, terms] int32
    weights: Tensor | None = None  # [P, terms]; None only for one term of weight 1


class Attention(NamedTuple):
    """The inputs of attention that have a gradient. Rows need not be adjacent in memory."""

    query: Tensor  # [Q, heads * h]
    key: Tensor  # [N, heads * h]
    value: Tensor  # [N, heads * h]
    key_table: Tensor | None = None  # [rows, h]; the two tables come together
    value_table: Tensor | None = None  # [rows, h]
    gate: Tensor | None = None  # [N, h] scales the relative values of each key


class Pattern(NamedTuple):
    """The other inputs of attention."""

    heads: int
    pairs: Pairs
    key_terms: Terms | None = None
    value_terms: Terms | None = None
    allowed: Tensor | None = None  # [P]; every query must be allowed a key
    keep: Tensor | None = None  # [P, heads] dropout's factor on each probability


class Tokens(NamedTuple):
    """The inputs of the embedding that have no gradient. K counts entity types."""

    features: Tensor  # [N, F]
    kinds: Tensor  # [N]
    mean: Tensor  # [K, F]
    scale: Tensor  # [K, F] one over the standard deviation


class Embedding(NamedTuple):
    """A linear layer and a layer norm for each entity type."""

    weight: Tensor  # [K, F, d]
    bias: Tensor  # [K, d]
    gain: Tensor  # [K, d]
    offset: Tensor  # [K, d]


class Linear(NamedTuple):
    """The inputs of a linear layer."""

    x: Tensor  # [N, inputs]
    weight: Tensor  # [outputs, inputs]
    bias: Tensor  # [outputs]


class Norm(NamedTuple):
    """The inputs of a layer norm."""

    x: Tensor  # [N, d]
    gain: Tensor  # [d]
    offset: Tensor  # [d]


class Activation(NamedTuple):
    """The input of an elementwise function."""

    x: Tensor  # [N, width]


class Projection(NamedTuple):
    """The inputs of a layer norm and the linear layer after it."""

    x: Tensor  # [N, d]
    gain: Tensor
    offset: Tensor
    weight: Tensor  # [outputs, d]
    bias: Tensor


class FeedForward(NamedTuple):
    """The inputs of a layer norm and the two linear layers after it."""

    x: Tensor  # [N, d]
    gain: Tensor
    offset: Tensor
    up: Tensor  # [4 d, d]
    up_bias: Tensor
    down: Tensor  # [d, 4 d]
    down_bias: Tensor


@dataclass(frozen=True)
class Kernels:
    """One implementation of each operation. `plain` documents them."""

    attend: Callable[[Attention, Pattern], Tensor]
    embed: Callable[[Embedding, Tokens], Tensor]
    linear: Callable[[Linear], Tensor]
    layer_norm: Callable[[Norm], Tensor]
    gelu: Callable[[Activation], Tensor]
    segments: type[Segments] = Segments

    def project(self, inputs: Projection) -> Tensor:
        """[N, outputs]."""
        normal = self.layer_norm(Norm(inputs.x, inputs.gain, inputs.offset))
        return self.linear(Linear(normal, inputs.weight, inputs.bias))

    def feed_forward(self, inputs: FeedForward) -> Tensor:
        """[N, d], with GELU between the layers."""
        hidden = self.gelu(Activation(self.project(Projection(*inputs[:5]))))
        return self.linear(Linear(hidden, inputs.down, inputs.down_bias))
