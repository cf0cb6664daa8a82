"""Trees of per-frame data, and how to join, slice and gather their frames.

A tree is tuples, lists and dicts with arrays or None at the leaves. A named tuple with a first field
`counts` is a *group*: frame b owns `counts[b]` rows of each of its other fields. Any other leaf has
one row per frame.
"""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from envs.batch import Ints
from envs.jit import array_jit

Tree = TypeVar("Tree")
Array = TypeVar("Array")  # NumPy's on the host, torch's on the device


class Column(NamedTuple, Generic[Array]):
    """The simplest group."""

    counts: Array
    values: Array


def _is_group(node: Any) -> bool:
    return hasattr(node, "counts")


def tree_map(function: Callable[..., Any], tree: Any, *others: Any, groups: bool = False) -> Any:
    """Call `function` on matching leaves. With `groups`, a whole group counts as a leaf."""
    if tree is None:
        return None
    if isinstance(tree, dict):
        return {
            name: tree_map(function, child, *[other[name] for other in others], groups=groups)
            for name, child in tree.items()
        }
    if isinstance(tree, tuple | list) and not (groups and _is_group(tree)):
        children = [
            tree_map(function, *xs, groups=groups) for xs in zip(tree, *others, strict=True)
        ]
        return type(tree)(*children) if hasattr(tree, "_fields") else type(tree)(children)
    return function(tree, *others)


def leaves(tree: Any) -> list[Any]:
    """The arrays of a tree, in the order in which `tree_map` visits them."""
    found: list[Any] = []
    tree_map(found.append, tree)
    return found


def _with_rows(group: Any, counts: Any, rows: Callable[[Any], Any]) -> Any:
    return type(group)(counts, *[None if column is None else rows(column) for column in group[1:]])


def slice_frames(tree: Tree, start: int, stop: int) -> Tree:
    """Some neighbouring frames of a tree on the host."""

    def cut(node: Any) -> Any:
        if not _is_group(node):
            return node[start:stop]
        rows = slice(node.counts[:start].sum(), node.counts[:stop].sum())
        return _with_rows(node, node.counts[start:stop], lambda column: column[rows])

    sliced: Tree = tree_map(cut, tree, groups=True)
    return sliced


def split_evenly(loads: np.ndarray, parts: int) -> list[slice]:
    """Cut frames into at most `parts` runs, none empty, with about equal sums of `loads`."""
    total = loads.cumsum()
    cuts = np.searchsorted(total - loads / 2, total[-1] * np.arange(1, parts) / parts)
    bounds = sorted({0, *cuts.tolist(), len(loads)})
    return [slice(start, stop) for start, stop in zip(bounds, bounds[1:], strict=False)]


def rounded_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A shape with its rows rounded up to one of a few sizes, for which CUDA graphs are kept.

    That wastes under a quarter. Rows that hold no data only reserve room for pairs, which are cheap,
    so they go up to a power of two.
    """
    rows = max(shape[0], 1)
    step = 1 << max((rows - 1).bit_length() - (0 if 0 in shape[1:] else 3), 0)
    return (-(-rows // step) * step, *shape[1:])


def pad_groups(tree: Tree) -> Tree:
    """A tree on the host with zero rows added to each group, up to `rounded_shape`."""

    def pad(column: np.ndarray) -> np.ndarray:
        padded = np.zeros(rounded_shape(column.shape), column.dtype)
        padded[: len(column)] = column
        return padded

    def visit(node: Any) -> Any:
        return _with_rows(node, node.counts, pad) if _is_group(node) else node

    padded: Tree = tree_map(visit, tree, groups=True)
    return padded


def concatenate(pieces: Sequence[Tree]) -> Tree:
    """Trees of arrays, or of tensors, one after another. Any padding stays where it is."""

    def join(*parts: Any) -> Any:
        if len(parts) == 1:
            return parts[0]
        return torch.cat(parts) if isinstance(parts[0], Tensor) else np.concatenate(parts)

    joined: Tree = tree_map(join, *pieces)
    return joined


class Extent:
    """Where each frame's rows of one group lie. A leaf, so not a tuple."""

    def __init__(self, counts: Ints, starts: Ints, rows: int) -> None:
        self.counts, self.starts, self.rows = counts, starts, rows


class Store(NamedTuple, Generic[Tree]):
    """A tree on a device, from which any frames can be gathered there."""

    tree: Tree
    extents: Any  # like the tree, with an `Extent` for each group and None for other leaves

    @staticmethod
    def of(pieces: Sequence[Tree]) -> "Store[Tree]":
        """Join trees, each of which may end in padding."""
        tree = concatenate(pieces)

        def extent(joined: Any, *nodes: Any) -> Extent | None:
            if not _is_group(joined):
                return None
            counts = joined.counts.cpu().numpy()
            frames, rows = zip(*[(len(node.counts), len(node[1])) for node in nodes], strict=True)
            starts = counts.cumsum() - counts
            padding = np.cumsum([0, *rows[:-1]]) - starts[np.cumsum([0, *frames[:-1]])]
            return Extent(counts, starts + np.repeat(padding, frames), sum(rows))

        return Store(tree, tree_map(extent, tree, *pieces, groups=True))

    @staticmethod
    def join(stores: Sequence["Store[Tree]"]) -> "Store[Tree]":
        """The frames of several stores, one after another."""

        def extent(*parts: Extent) -> Extent:
            firsts = np.cumsum([0, *[part.rows for part in parts]])
            starts = [part.starts + first for part, first in zip(parts, firsts, strict=False)]
            return Extent(
                np.concatenate([p.counts for p in parts]), np.concatenate(starts), firsts[-1]
            )

        trees, extents = zip(*stores, strict=True)
        return Store(concatenate(trees), tree_map(extent, *extents))

    def plan(self, frames: Ints) -> Any:
        """The rows of some frames. Working them out on the host spares waiting for their number."""

        def rows(node: Any, extent: Extent | None) -> Any:
            if extent is None:
                return frames
            counts = extent.counts[frames]
            if 0 in node[1].shape[1:] and len(node) == 2:
                return Column(counts, np.empty((counts.sum(), 0), np.int64))
            return Column(counts, _runs(extent.starts[frames], counts))

        return tree_map(rows, self.tree, self.extents, groups=True)

    def gather(self, plan: Any) -> Tree:
        """The frames of a plan that has been moved to the device."""

        def take(node: Any, rows: Any) -> Any:
            if not _is_group(node):
                return node.index_select(0, rows)
            return _with_rows(node, rows.counts, lambda column: _take_rows(column, rows.values))

        gathered: Tree = tree_map(take, self.tree, plan, groups=True)
        return gathered


def _take_rows(column: Tensor, rows: Tensor) -> Tensor:
    if 0 in column.shape:
        return column.new_zeros(len(rows), *column.shape[1:])
    return column.index_select(0, rows)


@array_jit
def _runs(starts: Ints, counts: Ints) -> Ints:
    rows, filled = np.empty(counts.sum(), np.int64), 0
    for frame, count in enumerate(counts):
        for position in range(count):
            rows[filled + position] = starts[frame] + position
        filled += count
    return rows
