"""Attention over many small frames. A program takes neighbouring queries, whatever their frames.

Its tiles are [queries, lanes, heads, head width]. With long frames, several lanes share the keys of
a query. The backward pass runs once by query and once by key, so that rows need no atomic adds.
Tables do need them, and are summed as integers, whose order cannot change the result.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor

from agents.kernels.fused import Inputs
from agents.kernels.interface import Attention, Pattern, Terms

_TILE = 1024  # elements
_LANES, _LONG_FRAME = 8, 24  # keys
_FIXED_POINT = 2.0**30  # units in the largest incoming gradient, which leaves 2^33 of headroom
_TABLE_COPIES = 32  # so that the adds to a popular row do not all queue up


def forward(inputs: Attention, pattern: Pattern) -> tuple[Tensor, Tensor, Tensor]:
    """The output, each pair's scores, and each query's log-sum-exp of them."""
    query, pairs = inputs.query, pattern.pairs
    output = query.new_empty(query.shape)
    scores = query.new_empty(pairs.by_query.size, pattern.heads)
    normalisers = query.new_empty(len(query), pattern.heads)
    _by_query(_forward, inputs, pattern, pattern.allowed, output, scores, normalisers)
    return output, scores, normalisers


def backward(
    grad: Tensor, saved: tuple[Tensor, ...], inputs: Attention, pattern: Pattern
) -> Inputs:
    """A gradient for each input."""
    query, key, value, key_table, value_table, gate = inputs
    d_query, d_key, d_value = (x.new_empty(x.shape) for x in (query, key, value))
    d_gate = None if gate is None else gate.new_empty(gate.shape)
    by_pair = torch.empty_like(saved[1]), torch.empty_like(saved[1])  # weights, and d_scores
    arguments = *saved, grad, d_query, *by_pair
    d_tables: Inputs = (None, None)
    if key_table is None or value_table is None:
        _by_query(_backward_by_query, inputs, pattern, *arguments, None, None, None, 1, 0, 0)
    else:
        largest = torch.linalg.vector_norm(grad, math.inf) if len(grad) else grad.new_ones(())
        unit = _FIXED_POINT / largest.clamp(min=1e-25)
        copies = max(min(_TABLE_COPIES, (1 << 21) // value_table.numel()), 1)
        sums = [t.new_zeros(copies, *t.shape, dtype=torch.int64) for t in (key_table, value_table)]
        _by_query(
            _backward_by_query,
            inputs,
            pattern,
            *arguments,
            *sums,
            unit,
            copies,
            *[t.stride(0) for t in sums],
        )
        d_tables = [total.sum(0) / unit for total in sums]

    sizes, pairs = _sizes(inputs, pattern), pattern.pairs
    block = max(_TILE // (sizes["HEAD_SLOTS"] * sizes["WIDTH_SLOTS"]), 1)
    _backward_by_key[(triton.cdiv(len(key), block),)](
        *(len(key), len(pairs.keys.counts), pairs.keys.owner, pairs.keys.bounds),
        *(pairs.queries.bounds, pairs.by_query.bounds, query, value_table),
        *(*_lookup(pattern.value_terms), grad, *by_pair, d_key, d_value, d_gate),
        QUERY_STRIDE=query.stride(0),
        BLOCK=block,
        **sizes,
    )
    return d_query, d_key, d_value, *d_tables, d_gate


def _sizes(inputs: Attention, pattern: Pattern) -> dict[str, int]:
    heads, width = pattern.heads, inputs.query.shape[1] // pattern.heads
    slots = map(triton.next_power_of_2, (heads, width))
    return dict(
        zip(("HEADS", "WIDTH", "HEAD_SLOTS", "WIDTH_SLOTS"), (heads, width, *slots), strict=True)
    )


def _lookup(terms: Terms | None) -> tuple[Tensor | None, Tensor | None, Any]:
    if terms is None:
        return None, None, 0
    weights = None if terms.weights is None else terms.weights.contiguous()
    return terms.rows.contiguous(), weights, terms.rows.shape[1]


def _by_query(kernel: Any, inputs: Attention, pattern: Pattern, *own: Any) -> None:
    pairs, sizes, count = pattern.pairs, _sizes(inputs, pattern), len(inputs.query)
    rows = max(_TILE // (sizes["HEAD_SLOTS"] * sizes["WIDTH_SLOTS"]), 1)
    lanes = min(_LANES, rows) if pairs.by_query.size > _LONG_FRAME * count else 1
    kernel[(triton.cdiv(count, rows // lanes),)](
        *(count, pairs.first_key, pairs.by_query.bounds, *inputs),
        *(
            *_lookup(pattern.key_terms),
            *_lookup(pattern.value_terms),
            pattern.keep,
        ),
        *own,
        QUERY_STRIDE=inputs.query.stride(0),
        KEY_STRIDE=inputs.key.stride(0),
        VALUE_STRIDE=inputs.value.stride(0),
        GATE_STRIDE=0 if inputs.gate is None else inputs.gate.stride(0),
        BLOCK=rows // lanes,
        LANES=lanes,
        **sizes,
    )


@triton.jit
def _axes(BLOCK: tl.constexpr, HEAD_SLOTS: tl.constexpr, WIDTH_SLOTS: tl.constexpr) -> Any:
    """This program's rows, the heads and the columns of a head, each along its own axis."""
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None, None, None]
    return (
        row,
        tl.arange(0, HEAD_SLOTS)[None, None, :, None],
        tl.arange(0, WIDTH_SLOTS)[None, None, None, :],
    )


@triton.jit
def _gather(
    table: tensor, rows: tensor, weights: tensor, TERMS: tl.constexpr,
    pair: tensor, live: tensor, column: tensor, WIDTH: tl.constexpr,
) -> Any:  # fmt: skip
    """Each pair's weighted sum of table rows."""
    total = tl.where(live & (column < WIDTH), 0.0, 0.0)
    for term in tl.static_range(TERMS):
        row = tl.load(rows + pair * TERMS + term, live, 0)
        entry = tl.load(table + row * WIDTH + column, live & (column < WIDTH), 0.0)
        if weights is not None:
            entry *= tl.load(weights + pair * TERMS + term, live, 0.0)
        total += entry
    return total


@triton.jit
def _scatter(
    sums: tensor, rows: tensor, weights: tensor, TERMS: tl.constexpr,
    pair: tensor, live: tensor, column: tensor, WIDTH: tl.constexpr, grad: tensor,
) -> None:  # fmt: skip
    """The gradient of `_gather`, given in fixed-point units."""
    for term in tl.static_range(TERMS):
        row, share = tl.load(rows + pair * TERMS + term, live, 0), grad
        if weights is not None:
            share *= tl.load(weights + pair * TERMS + term, live, 0.0)
        tl.atomic_add(
            sums + row * WIDTH + column, share.to(tl.int64), live & (column < WIDTH), "relaxed"
        )


@triton.jit(do_not_specialize=["count"])
def _forward(
    count: tensor, first_key: tensor, bounds: tensor,
    query: tensor, key: tensor, value: tensor, key_table: tensor, value_table: tensor, gate: tensor,
    key_rows: tensor, key_weights: tensor, KEY_TERMS: tl.constexpr,
    value_rows: tensor, value_weights: tensor, VALUE_TERMS: tl.constexpr, keep: tensor,
    allowed: tensor, output: tensor, scores: tensor, normalisers: tensor,
    QUERY_STRIDE: tl.constexpr, KEY_STRIDE: tl.constexpr, VALUE_STRIDE: tl.constexpr,
    GATE_STRIDE: tl.constexpr, BLOCK: tl.constexpr, LANES: tl.constexpr,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, HEAD_SLOTS: tl.constexpr, WIDTH_SLOTS: tl.constexpr,
) -> None:  # fmt: skip
    i, head, column = _axes(BLOCK, HEAD_SLOTS, WIDTH_SLOTS)
    real, cell, used = i < count, head * WIDTH + column, (head < HEADS) & (column < WIDTH)
    first, last = tl.load(bounds + i, real, 0), tl.load(bounds + i + 1, real, 0)
    shift = tl.load(first_key + i, real, 0) - first
    q = tl.load(query + i * QUERY_STRIDE + cell, real & used, 0.0) * WIDTH**-0.5
    top = tl.full((BLOCK, LANES, HEAD_SLOTS, 1), -1e30, tl.float32)
    total = tl.zeros((BLOCK, LANES, HEAD_SLOTS, 1), tl.float32)
    y = tl.zeros((BLOCK, LANES, HEAD_SLOTS, WIDTH_SLOTS), tl.float32)
    pair, left = first + tl.arange(0, LANES)[None, :, None, None], tl.max(last - first)
    while left > 0:
        live, j = pair < last, pair + shift
        if allowed is not None:
            live &= tl.load(allowed + pair, live, 0) != 0
        k = tl.load(key + j * KEY_STRIDE + cell, live & used, 0.0)
        v = tl.load(value + j * VALUE_STRIDE + cell, live & used, 0.0)
        if key_table is not None:
            k += _gather(key_table, key_rows, key_weights, KEY_TERMS, pair, live, column, WIDTH)
            relative = _gather(
                value_table, value_rows, value_weights, VALUE_TERMS, pair, live, column, WIDTH
            )
            if gate is not None:
                relative *= tl.load(gate + j * GATE_STRIDE + column, live & (column < WIDTH), 0.0)
            v += relative
        score = tl.where(live, tl.sum(q * k, 3, keep_dims=True), -1e30)
        tl.store(scores + pair * HEADS + head, score, (pair < last) & (head < HEADS))
        new_top = tl.maximum(top, score)
        shrink, weight = tl.exp(top - new_top), tl.where(live, tl.exp(score - new_top), 0.0)
        top, total = new_top, total * shrink + weight
        if keep is not None:
            weight *= tl.load(keep + pair * HEADS + head, live & (head < HEADS), 0.0)
        y = y * shrink + weight * v
        pair, left = pair + LANES, left - LANES
    highest = tl.max(top, 1, keep_dims=True)
    merge = tl.exp(top - highest)
    merged = tl.maximum(tl.sum(total * merge, 1, keep_dims=True), 1e-30)
    tl.store(
        output + i * (HEADS * WIDTH) + cell,
        tl.sum(y * merge, 1, keep_dims=True) / merged,
        real & used,
    )
    tl.store(normalisers + i * HEADS + head, highest + tl.log(merged), real & (head < HEADS))


@triton.jit(do_not_specialize=["count", "copies"])
def _backward_by_query(
    count: tensor, first_key: tensor, bounds: tensor,
    query: tensor, key: tensor, value: tensor, key_table: tensor, value_table: tensor, gate: tensor,
    key_rows: tensor, key_weights: tensor, KEY_TERMS: tl.constexpr,
    value_rows: tensor, value_weights: tensor, VALUE_TERMS: tl.constexpr, keep: tensor,
    output: tensor, scores: tensor, normalisers: tensor, d_output: tensor,
    d_query: tensor, weights: tensor, d_scores: tensor,
    key_sums: tensor, value_sums: tensor, unit: tensor, copies: tensor, key_size: tensor,
    value_size: tensor,
    QUERY_STRIDE: tl.constexpr, KEY_STRIDE: tl.constexpr, VALUE_STRIDE: tl.constexpr,
    GATE_STRIDE: tl.constexpr, BLOCK: tl.constexpr, LANES: tl.constexpr,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, HEAD_SLOTS: tl.constexpr, WIDTH_SLOTS: tl.constexpr,
) -> None:  # fmt: skip
    i, head, column = _axes(BLOCK, HEAD_SLOTS, WIDTH_SLOTS)
    real, cell, used = i < count, head * WIDTH + column, (head < HEADS) & (column < WIDTH)
    first, last = tl.load(bounds + i, real, 0), tl.load(bounds + i + 1, real, 0)
    shift, own = tl.load(first_key + i, real, 0) - first, i * (HEADS * WIDTH) + cell
    q = tl.load(query + i * QUERY_STRIDE + cell, real & used, 0.0)
    dy = tl.load(d_output + own, real & used, 0.0)
    expected = tl.sum(dy * tl.load(output + own, real & used, 0.0), 3, keep_dims=True)
    normaliser = tl.load(normalisers + i * HEADS + head, real & (head < HEADS), 0.0)
    dq = tl.zeros((BLOCK, LANES, HEAD_SLOTS, WIDTH_SLOTS), tl.float32)
    pair, left = first + tl.arange(0, LANES)[None, :, None, None], tl.max(last - first)
    while left > 0:
        live, j, slot = pair < last, pair + shift, pair * HEADS + head
        counted = live & (head < HEADS)
        probability = tl.where(
            counted, tl.exp(tl.load(scores + slot, counted, -1e30) - normaliser), 0.0
        )
        weight = probability
        if keep is not None:
            weight *= tl.load(keep + slot, counted, 0.0)
        k = tl.load(key + j * KEY_STRIDE + cell, live & used, 0.0)
        v = tl.load(value + j * VALUE_STRIDE + cell, live & used, 0.0)
        if key_table is not None:
            k += _gather(key_table, key_rows, key_weights, KEY_TERMS, pair, live, column, WIDTH)
            g = 1.0
            if gate is not None:
                g = tl.load(gate + j * GATE_STRIDE + column, live & (column < WIDTH), 0.0)
            v += g * _gather(
                value_table, value_rows, value_weights, VALUE_TERMS, pair, live, column, WIDTH
            )
        d_score = (
            weight * tl.sum(dy * v, 3, keep_dims=True) - probability * expected
        ) * WIDTH**-0.5
        tl.store(weights + slot, weight, counted)
        tl.store(d_scores + slot, d_score, counted)
        dq += d_score * k
        if key_table is not None:
            copy, scale = tl.program_id(0) % copies, tl.load(unit)
            _scatter(
                key_sums + copy * key_size,
                key_rows,
                key_weights,
                KEY_TERMS,
                pair,
                live,
                column,
                WIDTH,
                tl.sum(d_score * q, 2, keep_dims=True) * scale,
            )
            _scatter(
                value_sums + copy * value_size,
                value_rows,
                value_weights,
                VALUE_TERMS,
                pair,
                live,
                column,
                WIDTH,
                tl.sum(weight * dy, 2, keep_dims=True) * g * scale,
            )
        pair, left = pair + LANES, left - LANES
    tl.store(d_query + own, tl.sum(dq, 1, keep_dims=True), real & used)


@triton.jit(do_not_specialize=["count", "frames"])
def _backward_by_key(
    count: tensor, frames: tensor, owner: tensor, key_bounds: tensor, query_bounds: tensor,
    pair_bounds: tensor,
    query: tensor, value_table: tensor, value_rows: tensor, value_weights: tensor,
    VALUE_TERMS: tl.constexpr,
    d_output: tensor, weights: tensor, d_scores: tensor, d_key: tensor, d_value: tensor,
    d_gate: tensor,
    QUERY_STRIDE: tl.constexpr, BLOCK: tl.constexpr,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, HEAD_SLOTS: tl.constexpr, WIDTH_SLOTS: tl.constexpr,
) -> None:  # fmt: skip
    j, head, column = _axes(BLOCK, HEAD_SLOTS, WIDTH_SLOTS)
    cell, used = head * WIDTH + column, (head < HEADS) & (column < WIDTH)
    frame = tl.load(owner + j, j < count, frames)
    real = frame < frames
    i, last = tl.load(query_bounds + frame, real, 0), tl.load(query_bounds + frame + 1, real, 0)
    first_key = tl.load(key_bounds + frame, real, 0)
    step = tl.load(key_bounds + frame + 1, real, 0) - first_key
    pair, left = tl.load(pair_bounds + i, real, 0) + j - first_key, tl.max(last - i)
    dk = tl.zeros((BLOCK, 1, HEAD_SLOTS, WIDTH_SLOTS), tl.float32)
    dv = tl.zeros((BLOCK, 1, HEAD_SLOTS, WIDTH_SLOTS), tl.float32)
    dg = tl.zeros((BLOCK, 1, HEAD_SLOTS, WIDTH_SLOTS), tl.float32)
    while left > 0:
        live, slot = i < last, pair * HEADS + head
        q = tl.load(query + i * QUERY_STRIDE + cell, live & used, 0.0)
        dy = tl.load(d_output + i * (HEADS * WIDTH) + cell, live & used, 0.0)
        dk += tl.load(d_scores + slot, live & (head < HEADS), 0.0) * q
        share = tl.load(weights + slot, live & (head < HEADS), 0.0) * dy
        dv += share
        if d_gate is not None:
            dg += share * _gather(
                value_table, value_rows, value_weights, VALUE_TERMS, pair, live, column, WIDTH
            )
        i, pair, left = i + 1, pair + step, left - 1
    tl.store(d_key + j * (HEADS * WIDTH) + cell, dk, (j < count) & used)
    tl.store(d_value + j * (HEADS * WIDTH) + cell, dv, (j < count) & used)
    if d_gate is not None:
        tl.store(
            d_gate + j * WIDTH + column,
            tl.sum(dg, 2, keep_dims=True),
            (j < count) & (column < WIDTH),
        )
