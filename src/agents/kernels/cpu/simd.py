"""Small float32 matrices that Numba keeps in vector registers.

A tile's shape is part of its type, so LLVM unrolls all work on it into SIMD instructions for the
host, which plain Numba loops over a head's few elements do not get. `+ - * /` broadcast tiles and
numbers as NumPy does. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from envs.jit import inline_jit

Tile = Any
Lanes = tuple[bool, ...]  # a size that is known when compiling, as the length of a tuple
# The address of a float32 matrix, and the elements from row to row. A third number marks bfloat16,
# which `load` and `store` convert.
Rows = tuple[int, ...]
ONE: Lanes = (False,)

_FLOAT, _INT, _SHORT = ir.FloatType(), ir.IntType(32), ir.IntType(16)


def lanes(count: int) -> Lanes:
    """`count` as an argument that kernels are compiled for."""
    return ONE * count


class _TileType(types.Type):
    def __init__(self, rows: int, columns: int) -> None:
        self.shape, self.vector = (rows, columns), ir.VectorType(_FLOAT, rows * columns)
        super().__init__(f"Tile{rows}x{columns}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _TileType, self.shape


@register_model(_TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: _TileType) -> None:
        super().__init__(manager, tile, tile.vector)


def _primitive(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn `emit(builder, result type, argument types, *values)` into a function for kernels."""

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        type_callable(emit)(lambda _: result)

        @lower_builtin(emit, types.VarArg(types.Any))
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(builder, signature.return_type, signature.args, *values)
            return context.get_dummy_value() if value is None else value

        return emit

    return register


def _shuffle(builder: Any, vector: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(picks))(picks))


def _address(builder: Any, rows: Any, row: Any, vector: Any) -> Any:
    offset = builder.mul(builder.extract_value(rows, 1), builder.sext(row, ir.IntType(64)))
    start = builder.inttoptr(builder.extract_value(rows, 0), vector.element.as_pointer())
    return builder.bitcast(builder.gep(start, [offset]), vector.as_pointer())


@_primitive(lambda rows, columns: _TileType(len(rows), len(columns)))
def zeros(_builder: Any, tile: _TileType, *_: Any) -> Tile:
    """`zeros(rows, columns)`, both `Lanes`."""
    return tile.vector(None)


@_primitive(lambda rows, row, like: like)  # noqa: ARG005
def load(builder: Any, tile: _TileType, arguments: Any, rows: Any, row: Any, _like: Any) -> Tile:
    """`load(rows, row, like)`: the start of a row, in the shape of the tile `like`."""
    if len(arguments[0]) == 2:
        return builder.load(_address(builder, rows, row, tile.vector), align=4)
    integers, shorts = (ir.VectorType(x, tile.vector.count) for x in (_INT, _SHORT))
    bits = builder.zext(builder.load(_address(builder, rows, row, shorts), align=2), integers)
    return builder.bitcast(builder.shl(bits, integers(16)), tile.vector)


@_primitive(lambda rows, row, tile: types.none)  # noqa: ARG005
def store(builder: Any, _: Any, arguments: Any, rows: Any, row: Any, tile: Any) -> None:
    """`store(rows, row, tile)`."""
    if len(arguments[0]) == 2:
        builder.store(tile, _address(builder, rows, row, tile.type), align=4)
        return
    integers, shorts = (ir.VectorType(x, tile.type.count) for x in (_INT, _SHORT))
    bits = builder.bitcast(tile, integers)
    is_odd = builder.and_(builder.lshr(bits, integers(16)), integers(1))  # ties go to even
    rounded = builder.lshr(builder.add(builder.add(bits, is_odd), integers(0x7FFF)), integers(16))
    builder.store(builder.trunc(rounded, shorts), _address(builder, rows, row, shorts), align=2)


def _sum(builder: Any, vector: Any, groups: list[list[int]]) -> Any:
    """Add up each group of lanes, by halves while their size is even."""
    size = len(groups[0])
    parts = 2 if size % 2 == 0 else size
    width = size // parts
    picks = [[i for g in groups for i in g[p * width : (p + 1) * width]] for p in range(parts)]
    total = _shuffle(builder, vector, picks[0])
    for part in picks[1:]:
        total = builder.fadd(total, _shuffle(builder, vector, part))
    regrouped = [list(range(g * width, (g + 1) * width)) for g in range(len(groups))]
    return total if width == 1 else _sum(builder, total, regrouped)


@_primitive(lambda tile: _TileType(tile.shape[0], 1))
def row_sums(builder: Any, _: Any, arguments: Any, tile: Any) -> Tile:
    """[R, C] to [R, 1]."""
    rows, columns = arguments[0].shape
    return _sum(builder, tile, [[r * columns + c for c in range(columns)] for r in range(rows)])


@_primitive(lambda tile: _TileType(1, tile.shape[1]))
def column_sums(builder: Any, _: Any, arguments: Any, tile: Any) -> Tile:
    """[R, C] to [1, C]."""
    rows, columns = arguments[0].shape
    total = _shuffle(builder, tile, list(range(columns)))
    for row in range(1, rows):
        picks = list(range(row * columns, (row + 1) * columns))
        total = builder.fadd(total, _shuffle(builder, tile, picks))
    return total


def _llvm_function(name: str) -> Callable[..., Any]:
    def emit(builder: Any, tile: _TileType, _: Any, value: Any) -> Tile:
        signature = ir.FunctionType(tile.vector, [tile.vector])
        symbol = f"llvm.{name}.v{tile.vector.count}f32"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, signature, symbol), [value]
        )

    return _primitive(lambda tile: tile)(emit)


sqrt, absolute, nearest = map(_llvm_function, ("sqrt", "fabs", "rint"))


@_primitive(lambda tile: tile)
def _power_of_two(builder: Any, tile: _TileType, _: Any, exponent: Any) -> Tile:
    integers = ir.VectorType(_INT, tile.vector.count)
    biased = builder.add(builder.fptosi(exponent, integers), integers(127))
    return builder.bitcast(builder.shl(biased, integers(23)), tile.vector)


def _broadcast_type(a: Any, b: Any) -> _TileType | None:
    shapes = [x.shape for x in (a, b) if isinstance(x, _TileType)]
    return _TileType(max(s[0] for s in shapes), max(s[1] for s in shapes)) if shapes else None


def _elementwise(functions: tuple[Any, ...], emit: Callable[[Any, Any, Any], Any]) -> None:
    """Define functions of two tiles, or of a tile and a number."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows, columns = signature.return_type.shape
        operands = []
        for kind, value in zip(signature.args, values, strict=True):
            vector, (r, c) = value, getattr(kind, "shape", (1, 1))
            if not isinstance(kind, _TileType):
                number = context.cast(builder, value, kind, types.float32)
                vector = builder.insert_element(_TileType(1, 1).vector(None), number, _INT(0))
            picks = [i % r * c + j % c for i in range(rows) for j in range(columns)]
            operands.append(
                vector if (r, c) == (rows, columns) else _shuffle(builder, vector, picks)
            )
        return emit(builder, *operands)

    for function in functions:
        type_callable(function)(lambda _: _broadcast_type)
        for pair in ((_TileType, _TileType), (_TileType, types.Number), (types.Number, _TileType)):
            lower_builtin(function, *pair)(lower)


def _keep_where(builder: Any, x: Any, test: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", test, x.type(None)), x, x.type(None))


def where_positive(_x: Tile, _test: Tile) -> Tile:
    """In kernels, `x` where `test` is above 0, and 0 elsewhere."""


_elementwise((operator.add, operator.iadd), lambda b, x, y: b.fadd(x, y, flags=["contract"]))
_elementwise((operator.sub,), lambda b, x, y: b.fsub(x, y, flags=["contract"]))
_elementwise((operator.mul, operator.imul), lambda b, x, y: b.fmul(x, y, flags=["contract"]))
_elementwise((operator.truediv,), lambda b, x, y: b.fdiv(x, y))
# A NaN in the first operand of `max` and `min` comes through, so that it can be reported.
_elementwise((max,), lambda b, x, y: b.select(b.fcmp_ordered(">", y, x), y, x))
_elementwise((min,), lambda b, x, y: b.select(b.fcmp_ordered("<", y, x), y, x))
_elementwise((where_positive,), _keep_where)


@inline_jit
def add_to(rows: Rows, row: int, tile: Tile) -> None:
    """Add a tile to the start of a row."""
    store(rows, row, load(rows, row, tile) + tile)


@inline_jit
def exp(x: Tile) -> Tile:
    """e^x for x <= 0, to a few float32 roundings. Stops at e^-60, well clear of slow denormals."""
    x = max(x, -60.0) * 1.4426950408889634
    whole = nearest(x)
    r = (x - whole) * 0.6931471805599453
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _power_of_two(whole)
