"""Trees of per-frame data.

A tree is tuples, lists and dicts with arrays or None at the leaves. A named tuple whose first field
is `counts` is a *group*: frame b owns `counts[b]` rows of each of its other fields, its columns.
Any other leaf has one row per frame.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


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


def join(trees: Sequence[Any]) -> Any:
    """Trees of NumPy arrays, one after another."""
    return tree_map(lambda *x: np.concatenate(x), *trees) if trees[1:] else trees[0]
