"""Gymnasium's observations as global features, images and entities."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import iterate
from numpy.typing import NDArray

from envs.batch import Entities, Floats, no_entities
from envs.errors import EnvError
from envs.hosting.gym.parts import Part, parts_of, ranges
from envs.hosting.scenes import pack_entities, stacked
from envs.spaces import Spaces

MAX_FEATURES = 100_000  # in one vector
_MOST_CHANNELS, _LEAST_SIDE = 32, 5
_ROOT = "obs"


class Vector:
    """Lays the values of a space out flat. Discrete ones become one-hot."""

    def __init__(self, parts: Sequence[Part], root: str = _ROOT) -> None:
        self._parts = [(part, part.name(root), ranges(part.space)) for part in parts]
        self.names: list[str] = []
        for part, name, options in self._parts:
            if not (options or isinstance(part.space, spaces.Box | spaces.MultiBinary)):
                raise _unreadable(part, name)
            size = sum(map(len, options)) if options else math.prod(part.space.shape)
            if len(self.names) + size > MAX_FEATURES:
                raise EnvError(f"{name!r} takes the features past the limit of {MAX_FEATURES:,}")
            elements = [f"{name}.{i}" for i in range(math.prod(part.space.shape))]
            elements = elements if elements[1:] else [name]
            if options:
                elements = [
                    f"{x}={i}" for x, own in zip(elements, options, strict=True) for i in own
                ]
            self.names += elements[:size]

    def __call__(self, values: Sequence[Any]) -> Floats:
        """[len(values), len(self.names)]."""
        columns = []
        for part, name, options in self._parts if len(values) else ():
            column = stacked(part.of(values), part.space.shape, repr(name)).reshape(len(values), -1)
            columns.append(_one_hot(column, options, name) if options else column)
        if len(columns) == 1:
            return columns[0]
        return (
            np.hstack(columns) if columns else np.empty((len(values), len(self.names)), np.float32)
        )


def _one_hot(values: Floats, options: list[range], name: str) -> Floats:
    starts, sizes = np.array([(own.start, len(own)) for own in options]).T
    places = values - starts
    if (outside := ~((places >= 0) & (places < sizes) & (places == np.floor(places)))).any():
        frame, element = np.argwhere(outside)[0]
        raise EnvError(f"{name!r} holds {values[frame, element]:g}, outside {options[element]}")
    result = np.zeros((len(values), sizes.sum()), np.float32)
    result[np.arange(len(values))[:, None], places.astype(int) + (sizes.cumsum() - sizes)] = 1
    return result


def _unreadable(part: Part, name: str) -> EnvError:
    wrapper = "{_target_:gymnasium.wrappers.FilterObservation,filter_keys:[KEYS_TO_KEEP]}"
    mend = f"drop it with 'env.wrappers=[{wrapper}]'"
    if not part.path:
        mend = "turn it into numbers with a gymnasium.ObservationWrapper, named in env.wrappers"
    return EnvError(f"no network reads the {type(part.space).__name__} space of {name!r}: {mend}")


class _Image(NamedTuple):
    part: Part
    axes: tuple[int, int]  # of the height and the width; all others become channels

    @property
    def shape(self) -> tuple[int, int, int]:
        height, width = (self.part.space.shape[axis] for axis in self.axes)
        return height, width, math.prod(self.part.space.shape) // (height * width)

    def __call__(self, values: Sequence[Any]) -> NDArray[Any]:
        part = self.part
        array = stacked(part.of(values), part.space.shape, repr(part.name(_ROOT)), pixels=True)
        array = np.moveaxis(array, [axis + 1 for axis in self.axes], [1, 2])
        return np.ascontiguousarray(array).reshape(-1, *self.shape)


def _image_axes(space: Any) -> tuple[int, int] | None:
    """The two neighbouring axes that make a Box an image: the largest, or of equals the first."""
    shape = space.shape if isinstance(space, spaces.Box | spaces.MultiBinary) else ()
    if not 2 <= len(shape) <= 4:
        return None
    axis = max(range(len(shape) - 1), key=lambda i: min(shape[i : i + 2]))
    side, channels = min(shape[axis : axis + 2]), math.prod(shape[:axis] + shape[axis + 2 :])
    if len(shape) == 2:  # a table of numbers, unless it is plainly a grey picture
        return (0, 1) if side >= 16 and (space.dtype == np.uint8 or shape[0] == shape[1]) else None
    return (axis, axis + 1) if side >= _LEAST_SIDE and channels <= _MOST_CHANNELS else None


class _Kind(NamedTuple):
    """A type of entity."""

    part: Part
    features: list[str]
    rows: Callable[[Any], Floats]  # of one value of the part


def _kinds(part: Part) -> dict[str, _Kind]:
    space, name = part.space, part.name("")
    if isinstance(space, spaces.Sequence):
        vector = Vector(list(parts_of(space.feature_space)), "item")

        def items(value: Any) -> Floats:
            return vector(
                list(iterate(space.stacked_feature_space, value)) if space.stack else value
            )

        return {name or "Item": _Kind(part, vector.names, items)}
    node, prefix = Vector(list(parts_of(space.node_space)), "node"), name and f"{name}."
    kinds = {f"{prefix}Node": _Kind(part, node.names, lambda graph: node(graph.nodes))}
    if space.edge_space is not None:
        edge = Vector(list(parts_of(space.edge_space)), "edge")
        names = edge.names + [f"{end}.{x}" for end in ("from", "to") for x in node.names]

        def edges(graph: Any) -> Floats:
            if graph.edges is None or not len(graph.edges):
                return np.empty((0, len(names)), np.float32)
            ends = node(graph.nodes)[graph.edge_links].reshape(len(graph.edges), -1)
            return np.hstack([edge(graph.edges), ends])

        kinds[f"{prefix}Edge"] = _Kind(part, names, edges)
    return kinds


class Observations:
    """Reads the values of an observation space."""

    def __init__(self, space: Any) -> None:
        self._images: dict[str, _Image] = {}
        self._kinds: dict[str, _Kind] = {}
        flat = []
        for part in parts_of(space):
            if isinstance(part.space, spaces.Sequence | spaces.Graph):
                self._kinds |= _kinds(part)
            elif axes := _image_axes(part.space):
                self._images[part.name("image")] = _Image(part, axes)
            else:
                flat.append(part)
        self.global_features = Vector(flat)

    def fields(self) -> dict[str, Any]:
        """Those of `Spaces`, all but the actions."""
        return {
            "entities": {name: kind.features for name, kind in self._kinds.items()},
            "global_features": self.global_features.names,
            "images": {name: image.shape for name, image in self._images.items()},
        }

    def images(self, values: Sequence[Any]) -> dict[str, NDArray[Any]]:
        """Each with its channels last."""
        return {name: image(values) for name, image in self._images.items()}

    def entities(self, ours: Spaces, values: Sequence[Any]) -> Entities:
        """The items of sequences, and the nodes and edges of graphs."""
        if not self._kinds:
            return no_entities(len(values))
        by_kind = [map(kind.rows, kind.part.of(values)) for kind in self._kinds.values()]
        rows = list(zip(*by_kind, strict=True))
        if entities := pack_entities(ours, rows):
            return entities
        for (name, kind), own in zip(self._kinds.items(), rows[0], strict=True):
            for row, column in np.argwhere(~np.isfinite(own)):
                feature = kind.features[column]
                raise EnvError(f"{name} {row} has {own[row, column]} as its feature {feature!r}")
        raise EnvError("its entities must be finite")
