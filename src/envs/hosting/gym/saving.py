"""Gymnasium's spaces as plain data, so that a saved policy can do without its env."""

from typing import Any

import numpy as np
from gymnasium import spaces


def as_data(space: Any) -> Any:
    """One of the spaces that we read or write, for JSON."""
    match space:
        case spaces.Dict():
            return ["Dict", [[key, as_data(x)] for key, x in space.items()]]
        case spaces.Tuple():
            return ["Tuple", [as_data(x) for x in space]]
        case spaces.Sequence():
            return ["Sequence", as_data(space.feature_space), space.stack]
        case spaces.Graph():
            return ["Graph", as_data(space.node_space), as_data(space.edge_space)]
        case spaces.Box():
            bounds = [
                x.flat[0].item() if np.all(x == x.flat[:1]) and x.size else x.tolist()
                for x in (space.low, space.high)
            ]
            return ["Box", *bounds, space.shape, space.dtype.name]
        case spaces.Discrete():
            return ["Discrete", int(space.n), int(space.start)]
        case spaces.MultiDiscrete():
            return ["MultiDiscrete", space.nvec.tolist(), space.dtype.name, space.start.tolist()]
        case spaces.MultiBinary():
            return ["MultiBinary", space.shape]
    return None


def from_data(data: Any) -> Any:
    """The inverse of `as_data`."""
    match data:
        case ["Dict", items]:
            return spaces.Dict([(key, from_data(x)) for key, x in items])
        case ["Tuple", items]:
            return spaces.Tuple(map(from_data, items))
        case ["Sequence", item, stack]:
            return spaces.Sequence(from_data(item), stack=stack)
        case ["Graph", node, edge]:
            return spaces.Graph(from_data(node), from_data(edge))
        case ["Box", low, high, shape, dtype]:
            return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)
        case ["Discrete", count, start]:
            return spaces.Discrete(count, start=start)
        case ["MultiDiscrete", counts, dtype, starts]:
            return spaces.MultiDiscrete(counts, dtype, start=starts)
        case ["MultiBinary", shape]:
            return spaces.MultiBinary(shape)
    return None
