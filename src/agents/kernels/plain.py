"""Each kernel in batched PyTorch: the definition that the fused ones must match, on any device."""

import torch
from torch import Tensor
from torch.nn import functional as F

from agents.kernels.interface import (
    NORM_EPSILON,
    Activation,
    Attention,
    Embedding,
    Kernels,
    Linear,
    Norm,
    Pattern,
    Scaled,
    Terms,
    Tokens,
)


def attend(inputs: Attention, pattern: Pattern) -> Tensor:
    """Attention within each frame, with relative positions (Shaw et al. 2018).

    score_ij = q_i . (k_j + RK_ij) / sqrt(h), and y_i = sum_j softmax_j(score_ij) (v_j + RV_ij g_j).

    Returns:
        [Q, heads * h], 0 for padding.
    """
    pairs, shape = pattern.pairs, (pattern.heads, inputs.query.shape[1] // pattern.heads)
    query = pairs.of_query(inputs.query.float()).unflatten(1, shape)
    key = pairs.of_key(inputs.key.float()).unflatten(1, shape)
    value = pairs.of_key(inputs.value.float()).unflatten(1, shape)
    if inputs.key_table is not None and pattern.key_terms is not None:
        key = key + _look_up(inputs.key_table, pattern.key_terms)[:, None]
    if inputs.value_table is not None and pattern.value_terms is not None:
        relative = _look_up(inputs.value_table, pattern.value_terms)
        if inputs.gate is not None:
            relative = relative * pairs.of_key(inputs.gate)
        value = value + relative[:, None]
    scores = (query * key).sum(2) * shape[1] ** -0.5
    if pattern.allowed is not None:
        scores = torch.where(pattern.allowed[:, None], scores, -1e30)
    weights = pairs.by_query.log_softmax(scores).exp()
    if pattern.keep is not None:
        weights = weights * pattern.keep
    return pairs.by_query.sum((weights[:, :, None] * value).flatten(1))


def _look_up(table: Tensor, terms: Terms) -> Tensor:
    rows = F.embedding(terms.rows, table)
    return rows[:, 0] if terms.weights is None else (rows * terms.weights[:, :, None]).sum(1)


def embed(layers: Embedding, tokens: Tokens) -> Tensor:
    """[N, d]: standardise and clip, then the linear layer, ReLU and layer norm of each type."""
    features, kinds, mean, scale = tokens
    standard = Scaled(features, mean[kinds], scale[kinds]).standard()
    # One-hot products stand in for a loop over types, whose sizes only the device knows.
    one_hot = (kinds[:, None] == torch.arange(len(mean), device=kinds.device)).to(features.dtype)
    wide = (one_hot[:, :, None] * standard[:, None]).flatten(1)
    hidden = F.relu(wide @ layers.weight.flatten(0, 1) + one_hot @ layers.bias).float()
    normal = F.layer_norm(hidden, hidden.shape[1:], eps=NORM_EPSILON)
    return normal * (one_hot @ layers.gain) + one_hot @ layers.offset


def linear(inputs: Linear) -> Tensor:
    """[N, outputs]."""
    return F.linear(*inputs)


def layer_norm(inputs: Norm) -> Tensor:
    """[N, d] with each row standardised, scaled and shifted (Ba et al. 2016)."""
    return F.layer_norm(inputs.x, inputs.gain.shape, inputs.gain, inputs.offset, NORM_EPSILON)


def gelu(inputs: Activation) -> Tensor:
    """The exact GELU (Hendrycks and Gimpel 2016)."""
    return F.gelu(inputs.x)


PLAIN = Kernels(attend, embed, linear, layer_norm, gelu)
