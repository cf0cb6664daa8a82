"""Attention a query at a time, with all heads in one tile. Nothing is built per pair and width."""

from typing import Any

import torch
from torch import Tensor

from agents.kernels.cpu import simd
from agents.kernels.cpu.launch import launch, zeros_like
from agents.kernels.cpu.simd import ONE, Lanes, Rows, Tile, add_to, load, row_sums, store
from agents.kernels.fused import Inputs
from agents.kernels.interface import Attention, Pattern, Terms
from envs.batch import Bools, Ints
from envs.jit import inline_jit, unchecked_jit

Lookup = tuple[Any, Any]  # the rows and weights of `Terms`


def forward(inputs: Attention, pattern: Pattern) -> tuple[Tensor, Tensor]:
    """The output, and the probability of each pair and head."""
    output = torch.empty_like(inputs.query)
    probabilities = torch.empty(pattern.pairs.by_query.size, pattern.heads)
    launch(attend_rows, *_describe(inputs, pattern), pattern.allowed, output, probabilities)
    return output, probabilities


def backward(grad: Tensor, saved: Inputs, inputs: Attention, pattern: Pattern) -> Inputs:
    """A gradient for each input."""
    grads = [torch.empty_like(inputs.query), *zeros_like(inputs[1:])]
    launch(_backward, *_describe(inputs, pattern), *saved, grad, *grads)
    return grads


def _describe(inputs: Attention, pattern: Pattern) -> tuple[Any, ...]:
    heads, pairs = pattern.heads, pattern.pairs
    shape = simd.lanes(heads), simd.lanes(inputs.query.shape[1] // heads)
    lookups = _lookup(pattern.key_terms), _lookup(pattern.value_terms)
    return *shape, pairs.first_key, pairs.by_query.bounds, *inputs, *lookups, pattern.keep


def _lookup(terms: Terms | None) -> Lookup:
    if terms is None:
        return None, None
    weights = None if terms.weights is None else terms.weights.contiguous().numpy()
    return terms.rows.contiguous().numpy(), weights


@inline_jit
def _gather(table: Rows | None, rows: Any, weights: Any, pair: int, total: Tile) -> Tile:
    """A pair's weighted sum of table rows. `total` is the zero tile of a row's shape."""
    if table is None:
        return total
    if weights is None:
        return load(table, rows[pair, 0], total)
    for term in range(rows.shape[1]):
        total += weights[pair, term] * load(table, rows[pair, term], total)
    return total


@inline_jit
def _scatter(table: Rows | None, rows: Any, weights: Any, pair: int, grad: Tile) -> None:
    """The gradient of `_gather`."""
    if table is None:
        return
    if weights is None:
        add_to(table, rows[pair, 0], grad)
        return
    for term in range(rows.shape[1]):
        add_to(table, rows[pair, term], weights[pair, term] * grad)


@inline_jit
def _scaled(x: Tile, factors: Rows | None, row: int, like: Tile) -> Tile:
    if factors is None:
        return x
    return x * load(factors, row, like)


@inline_jit
def _is_allowed(allowed: Bools | None, pair: int) -> Any:
    if allowed is None:
        return True
    return allowed[pair]


@unchecked_jit
def attend_rows(
    heads: Lanes, width: Lanes, first_key: Ints, bounds: Ints,
    query: Rows, key: Rows, value: Rows,
    key_table: Rows | None, value_table: Rows | None, gate: Rows | None,
    key_terms: Lookup, value_terms: Lookup, keep: Rows | None, allowed: Bools | None,
    output: Rows, probabilities: Rows,
) -> None:  # fmt: skip
    """The forward pass, on addresses."""
    wide = simd.zeros(heads, width)
    narrow = simd.zeros(ONE, width)
    per_head = simd.zeros(heads, ONE)
    for i in range(len(first_key)):
        first, last, shift = bounds[i], bounds[i + 1], first_key[i] - bounds[i]
        q = load(query, i, wide) * len(width) ** -0.5
        top = per_head - 1e30
        for pair in range(first, last):
            k = load(key, pair + shift, wide) + _gather(key_table, *key_terms, pair, narrow)
            score = row_sums(q * k)
            store(probabilities, pair, score)
            if _is_allowed(allowed, pair):
                top = max(top, score)
        total = per_head
        for pair in range(first, last):
            weight = per_head
            if _is_allowed(allowed, pair):
                weight = simd.exp(load(probabilities, pair, per_head) - top)
            store(probabilities, pair, weight)
            total += weight
        share, y = 1 / total, wide
        for pair in range(first, last):
            probability = load(probabilities, pair, per_head) * share
            store(probabilities, pair, probability)
            relative = _gather(value_table, *value_terms, pair, narrow)
            v = load(value, pair + shift, wide) + _scaled(relative, gate, pair + shift, narrow)
            y += _scaled(probability, keep, pair, per_head) * v
        store(output, i, y)


@unchecked_jit
def _backward(
    heads: Lanes, width: Lanes, first_key: Ints, bounds: Ints,
    query: Rows, key: Rows, value: Rows,
    key_table: Rows | None, value_table: Rows | None, gate: Rows | None,
    key_terms: Lookup, value_terms: Lookup, keep: Rows | None,
    output: Rows, probabilities: Rows, d_output: Rows,
    d_query: Rows, d_key: Rows, d_value: Rows,
    d_key_table: Rows | None, d_value_table: Rows | None, d_gate: Rows | None,
) -> None:  # fmt: skip
    wide = simd.zeros(heads, width)
    narrow = simd.zeros(ONE, width)
    per_head = simd.zeros(heads, ONE)
    scale = len(width) ** -0.5
    for i in range(len(first_key)):
        first, last, shift = bounds[i], bounds[i + 1], first_key[i] - bounds[i]
        dy = load(d_output, i, wide)
        expected = row_sums(dy * load(output, i, wide))
        q, dq = load(query, i, wide), wide
        for pair in range(first, last):
            j = pair + shift
            probability = load(probabilities, pair, per_head)
            relative = _gather(value_table, *value_terms, pair, narrow)
            dv = _scaled(probability, keep, pair, per_head) * dy
            v = load(value, j, wide) + _scaled(relative, gate, j, narrow)
            d_score = (row_sums(dv * v) - probability * expected) * scale
            add_to(d_value, j, dv)
            d_relative = simd.column_sums(dv)
            _scatter(d_value_table, *value_terms, pair, _scaled(d_relative, gate, j, narrow))
            if d_gate is not None:
                add_to(d_gate, j, d_relative * relative)
            dq += d_score * (load(key, j, wide) + _gather(key_table, *key_terms, pair, narrow))
            dk = d_score * q
            add_to(d_key, j, dk)
            _scatter(d_key_table, *key_terms, pair, simd.column_sums(dk))
        store(d_query, i, dq)
