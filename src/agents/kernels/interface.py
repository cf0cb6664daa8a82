"""What the plain and the fused kernels take. N counts tokens, Q queries and P pairs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from agents.ragged import concatenate
from agents.segments import Pairs, Segments

NORM_EPSILON = 1e-5
FEATURE_CLIP = 5.0
MASKED = -1e30  # a finite logit, so that 0 times it is 0 and a row of padding gives no NaN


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


class Layer(NamedTuple):
    """The parameters of a linear layer."""

    weight: Tensor  # [outputs, inputs]
    bias: Tensor  # [outputs]


class Scaled(NamedTuple):
    """Features with their statistics. None has a gradient."""

    features: Tensor  # [N, F]
    mean: Tensor  # [1, F] or [N, F]
    scale: Tensor  # one over the standard deviation

    def standard(self) -> Tensor:
        """The features, standardised and clipped."""
        return ((self.features - self.mean) * self.scale).clamp_(-FEATURE_CLIP, FEATURE_CLIP)


class Finish(NamedTuple):
    """The inputs of all that a block does once it has mixed its tokens."""

    x: Tensor  # [N, d] the block's own input
    mixed: Tensor  # [N, d]
    output: Tensor | None  # [d, d] a layer that `mixed` has yet to go through
    output_bias: Tensor | None
    gain: Tensor
    offset: Tensor
    up: Tensor  # [4 d, d]
    up_bias: Tensor
    down: Tensor  # [d, 4 d]
    down_bias: Tensor


def gumbel_scores(log_probs: Tensor, noise: Tensor | None) -> Tensor:
    """Scores whose largest is a fair draw, given a uniform number for each (Gumbel-max)."""
    return log_probs if noise is None else log_probs - noise.log().neg_().log_()


def label_log_probs(logits: Tensor, allowed: Tensor | None) -> Tensor:
    """[N, labels]."""
    return (logits if allowed is None else logits.where(allowed, MASKED)).log_softmax(1)


@dataclass(frozen=True)
class Kernels:
    """One implementation of each operation. `plain` documents them."""

    attend: Callable[[Attention, Pattern], Tensor]
    embed: Callable[[Embedding, Tokens], Tensor]
    linear: Callable[[Linear], Tensor]
    layer_norm: Callable[[Norm], Tensor]
    gelu: Callable[[Activation], Tensor]
    segments: type[Segments] = Segments

    def project(self, norm: Norm, layers: Sequence[Layer]) -> Sequence[Tensor]:
        """[N, outputs] for each layer. They run as one, so that the rows are read once."""
        y = self.linear(Linear(self.layer_norm(norm), *concatenate(layers)))
        return y.split([len(layer.bias) for layer in layers], 1) if layers[1:] else (y,)

    def finish(self, inputs: Finish, keep: Tensor | None = None) -> Tensor:
        """[N, d]: add what was mixed, then add a layer norm and two layers with GELU between them.

        `keep` holds dropout's factors on the second addition.
        """
        x, mixed, output, output_bias, gain, offset, up, up_bias, down, down_bias = inputs
        if output is not None and output_bias is not None:
            mixed = self.linear(Linear(mixed, output, output_bias))
        x = x + mixed
        (hidden,) = self.project(Norm(x, gain, offset), [Layer(up, up_bias)])
        change = self.linear(Linear(self.gelu(Activation(hidden)), down, down_bias))
        return torch.add(x, change if keep is None else change * keep)

    def draw_labels(
        self, logits: Tensor, allowed: Tensor | None, noise: Tensor | None
    ) -> Sequence[Tensor]:
        """[N] each: a label for each row of logits, and its log-probability."""
        log_probs = label_log_probs(logits, allowed)
        choice = gumbel_scores(log_probs, noise).argmax(1)
        return choice, log_probs.gather(1, choice[:, None]).squeeze(1)

    def score_labels(
        self, logits: Tensor, allowed: Tensor | None, choice: Tensor
    ) -> Sequence[Tensor]:
        """[N] each: the log-probability of each row's choice, and its entropy."""
        log_probs = label_log_probs(logits, allowed)
        return log_probs.gather(1, choice[:, None]).squeeze(1), -(log_probs.exp() * log_probs).sum(
            1
        )
