"""Trees of per-frame data, and how to join and slice their frames.

A tree is tuples, lists and dicts with arrays or None at the leaves. A named tuple whose first field
is `counts` is a *group*: frame b owns `counts[b]` rows of each of its other fields, its columns.
Any other leaf has one row per frame.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

Tree = TypeVar("Tree")
Array = TypeVar("Array")  # NumPy's on the host, torch's on the device


class Column(NamedTuple, Generic[Array]):
    """The simplest group."""

    counts: Array
    values: Array


def is_group(node: Any) -> bool:
    """Whether a node of a tree is a group."""
    return hasattr(node, "counts")


def tree_map(function: Callable[..., Any], *trees: Any, groups: bool = False) -> Any:
    """Call `function` on matching leaves. With `groups`, a whole group counts as a leaf."""

    def visit(*nodes: Any) -> Any:
        node = nodes[0]
        if isinstance(node, (tuple, list)) and not (groups and is_group(node)):
            children = map(visit, *nodes)
            return type(node)(*children) if hasattr(node, "_fields") else type(node)(children)
        if isinstance(node, dict):
            return {name: visit(*[other[name] for other in nodes]) for name in node}
        return None if node is None else function(*nodes)

    return visit(*trees)


def leaves(tree: Any, *, groups: bool = False) -> list[Any]:
    """What `tree_map` would visit, in the same order."""
    found, waiting = [], [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, (tuple, list)) and not (groups and is_group(node)):
            waiting += node[::-1]
        elif isinstance(node, dict):
            waiting += reversed(node.values())
        elif node is not None:
            found.append(node)
    return found


def with_columns(group: Any, counts: Any, change: Callable[[Any], Any]) -> Any:
    """A group with new counts, and with `change` applied to each column."""
    return type(group)(
        counts, *[None if column is None else change(column) for column in group[1:]]
    )


def concatenate(pieces: Sequence[Tree]) -> Tree:
    """Trees of arrays, or of tensors, one after another. Any padding stays where it is."""
    if len(pieces) == 1:
        return pieces[0]

    def join(*parts: Any) -> Any:
        return torch.cat(parts) if isinstance(parts[0], Tensor) else np.concatenate(parts)

    joined: Tree = tree_map(join, *pieces)
    return joined


def slice_frames(tree: Tree, frames: slice) -> Tree:
    """Some neighbouring frames of a tree on the host."""

    def cut(node: Any) -> Any:
        if not is_group(node):
            return node[frames]
        rows = slice(node.counts[: frames.start].sum(), node.counts[: frames.stop].sum())
        return with_columns(node, node.counts[frames], lambda column: column[rows])

    sliced: Tree = tree_map(cut, tree, groups=True)
    return sliced


def split_evenly(loads: np.ndarray, parts: int) -> list[slice]:
    """Cut frames into at most `parts` runs, none empty, with about equal sums of `loads`."""
    total = loads.cumsum()
    cuts = np.searchsorted(total - loads / 2, total[-1] * np.arange(1, parts) / parts)
    return [slice(*bounds) for bounds in pairwise(sorted({0, *cuts.tolist(), len(loads)}))]


def rounded_rows(rows: int, group: Any) -> int:
    """A group's rows, rounded up to one of the few sizes for which CUDA graphs are kept.

    That wastes under a quarter. A group without data only reserves room for pairs, which are cheap,
    so it goes up to a power of two.
    """
    rows = max(rows, 1)
    step = 1 << max((rows - 1).bit_length() - (3 if has_data(group) else 0), 0)
    return -(-rows // step) * step


def has_data(group: Any) -> bool:
    """False for a group that has one column of no width."""
    return len(group) > 2 or 0 not in group[1].shape[1:]
