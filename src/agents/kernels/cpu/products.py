"""Matrix products for kernels, on operands small enough to stay in cache."""

from llvmlite.binding import get_host_cpu_features

from agents.kernels.cpu import simd
from agents.kernels.cpu.simd import ONE, Lanes, Rows, Tile, add_to, load, store
from envs.jit import inline_jit, unchecked_jit

NOTHING: Rows = (0, 0)
_FOUR, _SIX, _EIGHT, _SIXTEEN, _THIRTY_TWO = map(simd.lanes, (4, 6, 8, 16, 32))
# Eight sums at a time keep the multipliers busy, and twelve also hide the wait for a large `b`.
# The order of each sum is the same either way.
_HAS_WIDE_REGISTERS = bool(get_host_cpu_features().get("avx512f"))
_DEEP = 64  # terms of a sum, from which on six rows at a time beat four


@inline_jit
def at(matrix: Rows, row: int, column: int = 0) -> Rows:
    """The part of a matrix that starts at an element."""
    return matrix[0] + 4 * (row * matrix[1] + column), matrix[1]


@inline_jit
def carve(scratch: Rows, rows: int, columns: int) -> tuple[Rows, Rows]:
    """A matrix from the start of some spare memory, and the rest of it."""
    return (scratch[0], columns), at(scratch, 0, rows * columns)


@unchecked_jit
def transposed(matrix: Rows, rows: int, columns: int, scratch: Rows) -> tuple[Rows, Rows]:
    """A transposed copy at the start of some spare memory, and the rest of it."""
    result, rest = carve(scratch, columns, rows)
    one = simd.zeros(ONE, ONE)
    for first in range(0, rows, 16):  # a whole column of a wide matrix would evict itself from L1
        for column in range(columns):
            for row in range(first, min(first + 16, rows)):
                store(at(result, 0, row), column, load(at(matrix, 0, column), row, one))
    return result, rest


@inline_jit
def _panel(
    c: Rows, start: Rows, a: Rows, step: int, b: Rows, depth: int, height: Lanes, like: Tile
) -> None:
    """Four or six rows of `product`, as wide as `like`."""
    one, is_tall = simd.zeros(ONE, ONE), len(height) == 6
    c0 = c1 = c2 = c3 = c4 = c5 = like
    if start[0]:
        c0, c1 = load(start, 0, like), load(start, 1, like)
        c2, c3 = load(start, 2, like), load(start, 3, like)
        if is_tall:
            c4, c5 = load(start, 4, like), load(start, 5, like)
    for k in range(depth):
        row, column = load(b, k, like), at(a, 0, k * step)
        c0 += load(column, 0, one) * row
        c1 += load(column, 1, one) * row
        c2 += load(column, 2, one) * row
        c3 += load(column, 3, one) * row
        if is_tall:
            c4 += load(column, 4, one) * row
            c5 += load(column, 5, one) * row
    store(c, 0, c0)
    store(c, 1, c1)
    store(c, 2, c2)
    store(c, 3, c3)
    if is_tall:
        store(c, 4, c4)
        store(c, 5, c5)


@inline_jit
def _strip(
    c: Rows, start: Rows, a: Rows, step: int, b: Rows, m: int, depth: int, j: int, like: Tile
) -> None:
    """All rows of `product` from column j on, as wide as `like`. Its part of `b` stays in cache."""
    c, start, b, i = at(c, 0, j), at(start, 0, j * (start[0] != 0)), at(b, 0, j), 0
    while depth >= _DEEP and m - i >= 6 and m - i not in (8, 9):  # which are two fours
        _panel(at(c, i), at(start, i), at(a, i), step, b, depth, _SIX, like)
        i += 6
    while i < m:
        whole = i + 4 <= m  # otherwise all four rows of the panel are the same one
        ci, si = (at(c, i)[0], c[1] * whole), (at(start, i)[0], start[1] * whole)
        _panel(ci, si, (at(a, i)[0], a[1] * whole), step, b, depth, _FOUR, like)
        i += 4 if whole else 1


@unchecked_jit
def product(c: Rows, start: Rows, a: Rows, step: int, b: Rows, shape: tuple[int, int, int]) -> None:
    """c = start + a b, for c of [m, n] and b of [depth, n]. A row of `a` has elements `step` apart.

    `start` may be `NOTHING`, and n is a multiple of 8.
    """
    m, n, depth = shape
    wide = n - n % 32 if _HAS_WIDE_REGISTERS else 0
    for j in range(0, wide, 32):
        _strip(c, start, a, step, b, m, depth, j, simd.zeros(ONE, _THIRTY_TWO))
    for j in range(wide, n - 15, 16):
        _strip(c, start, a, step, b, m, depth, j, simd.zeros(ONE, _SIXTEEN))
    if n % 16:
        _strip(c, start, a, step, b, m, depth, n - 8, simd.zeros(ONE, _EIGHT))


@inline_jit
def linear(y: Rows, x: Rows, flipped: Rows, bias: Rows, rows: int, inputs: int) -> None:
    """A linear layer whose weights are `transposed`."""
    product(y, (bias[0], 0), x, 1, flipped, (rows, flipped[1], inputs))


@unchecked_jit
def linear_backward(
    dy: Rows, x: Rows, weight: Rows, start: Rows, dx: Rows, d_weight: Rows, d_bias: Rows,
    rows: int, inputs: int, outputs: int,
) -> None:  # fmt: skip
    """Sets `dx` to `start` plus the input's gradient, and adds to the parameters' gradients."""
    product(dx, start, dy, 1, weight, (rows, inputs, outputs))
    product(d_weight, d_weight, (dy[0], 1), dy[1], x, (outputs, inputs, rows))
    add_rows(d_bias, dy, rows, outputs)


@inline_jit
def add_rows(total: Rows, x: Rows, rows: int, columns: int) -> None:
    """Add every row of `x` to the vector `total`."""
    like = simd.zeros(ONE, _EIGHT)
    for row in range(rows):
        for column in range(0, columns, 8):
            add_to(at(total, 0, column), 0, load(at(x, 0, column), row, like))
