"""A ring of frames on the host, which keeps ragged rows end to end and without padding."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from envs.batch import Ints, filled
from envs.jit import array_jit
from envs.trees import is_group, leaves, tree_map

_GROWTH = 1.25  # of the rows' room, when frames have grown


class Shelf[Tree]:
    """Frame number i lies in slot i modulo `capacity`, until a later one takes its place."""

    def __init__(self, like: Tree, capacity: int, reserve: Callable[[int], None]) -> None:
        """`reserve` is told the bytes that all will take before they are taken, and may refuse."""
        self.capacity, self.count, self._like, self._reserve = capacity, 0, like, reserve
        nodes = leaves(like, groups=True)
        self._rings = [_Rows(x, capacity) if is_group(x) else _Ring(x, capacity) for x in nodes]
        reserve(self.bytes)
        for ring in self._rings:
            ring.allocate()

    @property
    def bytes(self) -> int:
        """What it takes when full, with frames of the present size."""
        return sum(ring.bytes for ring in self._rings)

    def begin_at(self, count: int) -> None:
        """Give the first frame another number than 0."""
        self.count = count
        for ring in self._rings:
            if isinstance(ring, _Rows):
                ring.begin_at(count)

    def put(self, tree: Tree, size: int) -> Ints:
        """Add `size` frames, at most `capacity`. Returns their slots."""
        slots = np.arange(self.count, self.count + size) % self.capacity
        nodes, oldest = leaves(tree, groups=True), (self.count + size) % self.capacity
        for ring, node in zip(self._rings, nodes, strict=True):
            if isinstance(ring, _Rows) and (room := ring.room_needed(node, oldest)):
                self._reserve(self.bytes + room * ring.row_bytes)
                ring.grow(room)
        for ring, node in zip(self._rings, nodes, strict=True):
            ring.put(node, slots)
        self.count += size
        return slots

    def take(self, slots: Ints) -> Tree:
        """The frames in some slots."""
        rings = iter(self._rings)
        taken: Tree = tree_map(lambda _: next(rings).take(slots), self._like, groups=True)
        return taken


class _Ring:
    """One row for each slot."""

    def __init__(self, like: np.ndarray, capacity: int) -> None:
        self._layout = (capacity, *like.shape[1:]), like.dtype
        self.bytes = capacity * _row_bytes(like)

    def allocate(self) -> None:
        self._values = np.zeros(*self._layout)

    def put(self, values: np.ndarray, slots: Ints) -> None:
        self._values[slots] = values

    def take(self, slots: Ints) -> np.ndarray:
        return self._values.take(slots, 0)


class _Rows:
    """A group. Row number i of all that were ever put lies at i modulo the room."""

    def __init__(self, like: Any, capacity: int) -> None:
        self._like, self._capacity, self._end = like, capacity, 0
        self._room = max(-(-capacity * len(like[1]) // len(like.counts)), 1)
        self.row_bytes = sum(_row_bytes(x) for x in like[1:] if x is not None)
        # While each frame has had exactly one row, rows lie in their frame's slot.
        self._is_regular = self._room == capacity

    @property
    def bytes(self) -> int:
        return 16 * self._capacity + self._room * self.row_bytes

    def allocate(self) -> None:
        self._extents = np.zeros((self._capacity, 2), np.int64)  # each slot's first row, and count
        self._columns = self._blank(self._room)

    def begin_at(self, count: int) -> None:
        self._end = self._extents[:, 0] = count

    def room_needed(self, group: Any, oldest: int) -> int:
        """0 if the present room will do, once all before the slot `oldest` have been replaced."""
        kept = self._end - self._extents[oldest, 0] if len(group.counts) < self._capacity else 0
        rows = kept + len(group[1])
        return int(rows * _GROWTH) + 1 if rows > self._room else 0

    def grow(self, room: int) -> None:
        columns, start = self._blank(room), max(self._end - self._room, 0)
        while start < self._end:  # in runs that wrap around in neither ring
            old, new = start % self._room, start % room
            size = min(self._end - start, self._room - old, room - new)
            for target, source in zip(leaves(columns), leaves(self._columns), strict=True):
                target[new : new + size] = source[old : old + size]
            start += size
        self._columns, self._room, self._is_regular = columns, room, False

    def put(self, group: Any, slots: Ints) -> None:
        rows, is_regular = _place(self._extents, slots, group.counts, self._end, self._room)
        self._end, self._is_regular = self._end + len(rows), self._is_regular and is_regular
        for column, values in zip(self._columns, group[1:], strict=True):
            if column is not None:
                column[rows] = values

    def take(self, slots: Ints) -> Any:
        counts, rows = (
            (filled(len(slots), 1), slots)
            if self._is_regular
            else _find(self._extents, slots, self._room)
        )
        return type(self._like)(
            counts, *[x if x is None else x.take(rows, 0) for x in self._columns]
        )

    def _blank(self, room: int) -> list[Any]:
        return [x if x is None else np.zeros((room, *x.shape[1:]), x.dtype) for x in self._like[1:]]


def _row_bytes(array: np.ndarray) -> int:
    return math.prod(array.shape[1:]) * array.itemsize


@array_jit
def _place(extents: Ints, slots: Ints, counts: Ints, first: int, room: int) -> tuple[Ints, bool]:
    """Note where new frames' rows begin. Returns their places, and whether each has one."""
    end, is_regular = first, True
    for i, slot in enumerate(slots):
        extents[slot, 0], extents[slot, 1] = end, counts[i]
        end, is_regular = end + counts[i], is_regular and counts[i] == 1
    return np.arange(first, end) % room, is_regular


@array_jit
def _find(extents: Ints, slots: Ints, room: int) -> tuple[Ints, Ints]:
    """The counts of some slots, and the places of all their rows."""
    counts = np.empty_like(slots)
    for i, slot in enumerate(slots):
        counts[i] = extents[slot, 1]
    rows, taken = np.empty(counts.sum(), np.int64), 0
    for i, slot in enumerate(slots):
        first = extents[slot, 0] % room
        for row in range(first, first + counts[i]):
            rows[taken], taken = row if row < room else row - room, taken + 1
    return counts, rows
