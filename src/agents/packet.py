"""Moves a whole tree of arrays to a device in one copy."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.ragged import rounded_rows
from envs.trees import is_group, leaves, tree_map

_ALIGNMENT = 64  # bytes


class Packet:
    """The arrays of a tree, end to end in `data`."""

    def __init__(self, tree: Any, *, rounded: bool, pinned: bool) -> None:
        """With `rounded`, zeros pad each group to `rounded_rows`."""
        self._tree = tree
        arrays: list[tuple[np.ndarray, tuple[int, ...]]] = []
        for node in leaves(tree, groups=True):
            if not is_group(node):
                arrays.append((node, node.shape))
                continue
            rows = rounded_rows(len(node[1]), node) if rounded else len(node[1])
            arrays.append((node.counts, node.counts.shape))
            arrays += [(x, (rows, *x.shape[1:])) for x in node[1:] if x is not None]
        self.shapes = tuple([shape for _, shape in arrays])
        self._starts = [0]
        for array, shape in arrays:
            size = math.prod(shape) * array.itemsize
            self._starts.append(self._starts[-1] + size + -size % _ALIGNMENT)
        self.data = torch.empty(self._starts[-1], dtype=torch.uint8, pin_memory=pinned)
        data = self.data.numpy()
        for (array, _), start, stop in zip(arrays, self._starts, self._starts[1:], strict=False):
            np.ndarray(array.shape, array.dtype, data, start)[...] = array
            data[start + array.nbytes : stop] = 0

    def open(self, data: Tensor) -> Any:
        """The tree as views into a copy of `data`."""
        typed: dict[np.dtype[Any], Tensor] = {}
        places = zip(self.shapes, self._starts, strict=False)

        def view(array: np.ndarray) -> Tensor:
            shape, start = next(places)
            if array.dtype not in typed:
                typed[array.dtype] = data.view(getattr(torch, array.dtype.name))
            strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
            return typed[array.dtype].as_strided(shape, strides, start // array.itemsize)

        return tree_map(view, self._tree)
