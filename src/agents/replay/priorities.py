"""Draws slots in proportion to their priorities (Schaul et al. 2016)."""

import numpy as np

from envs.batch import Doubles, Ints
from envs.jit import array_jit
from envs.streams import fold, to_unit

_FAN = 8  # children of a node: one line of cache


class SumTree:
    """Every sum is added up anew from its children, so the tree follows from its leaves alone.

    A batch goes through it level by level, which lets the memory fetch many nodes at once.
    """

    def __init__(self, size: int) -> None:
        widths = [-(-size // _FAN) * _FAN]
        while widths[-1] > _FAN:
            widths.append(-(-widths[-1] // _FAN**2) * _FAN)
        self._starts = np.cumsum([0, *widths])  # of each level, and last of the root
        self._nodes = np.zeros(self._starts[-1] + 1)
        self.leaves = self._nodes[:size]

    def set(self, slots: Ints, priorities: Doubles) -> None:
        """Change some leaves."""
        _set(self._nodes, self._starts, slots, priorities)

    def draw(self, key: np.uint64, count: int) -> Ints:
        """One slot from each of `count` equal shares of the total, and never one of priority 0."""
        return _draw(self._nodes, self._starts, key, count)


@array_jit
def _set(nodes: Doubles, starts: Ints, slots: Ints, priorities: Doubles) -> None:
    places = slots.copy()
    for i, slot in enumerate(slots):
        nodes[slot] = priorities[i]
    for level in range(len(starts) - 1):
        for i in range(len(places)):
            places[i] //= _FAN
            first, total = starts[level] + places[i] * _FAN, 0.0
            for child in range(first, first + _FAN):
                total += nodes[child]
            nodes[starts[level + 1] + places[i]] = total


@array_jit
def _draw(nodes: Doubles, starts: Ints, key: np.uint64, count: int) -> Ints:
    places, marks = np.zeros(count, np.int64), np.empty(count)
    for i in range(count):
        marks[i] = (i + to_unit(fold(key, np.uint64(i)))) / count * nodes[-1]
    for level in range(len(starts) - 2, -1, -1):
        for i in range(count):
            first, before, chosen, passed = places[i] * _FAN, 0.0, 0, 0.0
            for child in range(_FAN):  # the last that begins by the mark, whatever the rounding
                weight = nodes[starts[level] + first + child]
                is_reached = (weight > 0) & (before <= marks[i])
                chosen, passed = child if is_reached else chosen, before if is_reached else passed
                before += weight
            places[i], marks[i] = first + chosen, marks[i] - passed
    return places
