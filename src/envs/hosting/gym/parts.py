"""Walks nested Dict and Tuple spaces."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gymnasium import spaces


class Part(NamedTuple):
    """A space that is neither a Dict nor a Tuple, and the way to it."""

    path: tuple[str | int, ...]
    space: Any

    def name(self, root: str) -> str:
        """The path as text, or `root` for the whole space."""
        return ".".join(map(str, self.path)) or root

    def of(self, values: Sequence[Any]) -> Sequence[Any]:
        """This part of each value. Keys are looked up, so their order does not matter."""
        for key in self.path:
            values = [value[key] for value in values]
        return values


def parts_of(space: Any, path: tuple[str | int, ...] = ()) -> Iterator[Part]:
    """In the space's own order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from parts_of(child, (*path, key))
    else:
        yield Part(path, space)


def nested(space: Any, values: Iterator[Any]) -> Any:
    """A value of the space, from one value for each of its parts."""
    if isinstance(space, spaces.Dict):
        return {key: nested(child, values) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple([nested(child, values) for child in space])
    return next(values)


def ranges(space: Any) -> list[range] | None:
    """The values of each element of a Discrete or MultiDiscrete, or None for another space."""
    if isinstance(space, spaces.Discrete):
        return [range(space.start, space.start + space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        pairs = zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
        return [range(start, start + count) for start, count in pairs]
    return None
