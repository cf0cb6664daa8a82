"""The one observation type: the entities of B frames as flat rows, with a count per frame.

A frame is one env at one step. Rows are grouped by frame, and True means allowed in every mask.
An env gives each optional array either always or never.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from envs.jit import array_jit

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Bools = NDArray[np.bool_]

Actions = Mapping[str, NDArray[Any]]
"""For each action, a row per actor: a position among the labels or the targets, or a vector."""


class Places(NamedTuple):
    """Some entities of each frame."""

    counts: Ints  # [B]
    positions: Ints  # [sum(counts)] of each entity within its own frame


class Entities(NamedTuple):
    """All entities of each frame, in any order."""

    counts: Ints  # [B]
    features: Floats  # [N, spaces.width], zero past the features of the entity's own type
    kinds: Ints  # [N] positions in spaces.entities
    visible: Bools | None = None  # [N]; hidden entities inform the value but not visible actors

    def where(self, chosen: Bools) -> Places:
        """The places of the rows that `chosen` marks."""
        return Places(*_places(self.counts, chosen))


class Choice(NamedTuple):
    """Who decides on one action in each frame, and among what.

    A global action has at most one actor a frame, whose position is not read.
    """

    actors: Places
    # Categorical: [actors, labels]. Select-entity: flat, each actor's targets in turn.
    allowed: Bools | None = None
    targets: Places | None = None  # select-entity only


class Batch(NamedTuple):
    """What B envs show at one moment."""

    entities: Entities
    global_features: Floats  # [B, len(spaces.global_features)]
    choices: Mapping[str, Choice]  # one for every action in the spaces
    images: Mapping[str, NDArray[Any]] = {}  # [B, height, width, channels] uint8 or float32

    @property
    def size(self) -> int:
        """B, the number of frames."""
        return len(self.global_features)

    def select(self, chosen: Bools | Ints) -> "Batch":
        """The frames that `chosen` marks, or lists."""

        def rows(array: Any, counts: Ints) -> Any:
            return None if array is None else array[rows_of(counts, chosen)]

        def group(old: Any) -> Any:
            return old and type(old)(old.counts[chosen], *[rows(x, old.counts) for x in old[1:]])

        def choice(actors: Places, allowed: Bools | None, targets: Places | None) -> Choice:
            options = actors.counts * (targets.counts if targets else 1)
            return Choice(group(actors), rows(allowed, options), group(targets))

        choices = {name: choice(*old) for name, old in self.choices.items()}
        images = {name: image[chosen] for name, image in self.images.items()}
        return Batch(group(self.entities), self.global_features[chosen], choices, images)


def rows_of(counts: Ints, chosen: Bools | Ints) -> Bools | Ints:
    """An index of the rows of the frames that `chosen` marks, or lists."""
    if chosen.dtype == np.bool_:
        return chosen.repeat(counts)
    own = counts[chosen]
    rows: Ints = np.arange(own.sum()) + (counts.cumsum()[chosen] - own.cumsum()).repeat(own)
    return rows


def select_actions(batch: Batch, actions: Actions, chosen: Bools | Ints) -> dict[str, NDArray[Any]]:
    """The actions of some frames."""
    return {k: x[rows_of(batch.choices[k].actors.counts, chosen)] for k, x in actions.items()}


def overlay(batch: Batch, actions: Actions, chosen: Bools, others: Actions) -> Actions:
    """`actions`, but with `others` for the frames that `chosen` marks."""
    result = {name: x.copy() for name, x in actions.items()}
    for name, x in result.items():
        x[chosen.repeat(batch.choices[name].actors.counts)] = others[name]
    return result


def leading(size: int, count: int = 1) -> Places:
    """The first `count` entities of each frame, or each frame as the actor of a global action."""
    if count == 1:
        return Places(filled(size, 1), np.zeros(size, np.int64))
    return Places(*_leading(size, count))


def filled(shape: int | tuple[int, ...], value: int, dtype: type = np.int64) -> NDArray[Any]:
    """`np.full` without its overhead in Python, which tells on the small arrays of one step."""
    array: NDArray[Any] = np.empty(shape, dtype)
    array.fill(value)
    return array


def no_entities(size: int) -> Entities:
    """For frames that hold only global features and images."""
    return Entities(np.zeros(size, np.int64), np.empty((0, 0), np.float32), np.empty(0, np.int64))


@array_jit
def _leading(size: int, count: int) -> tuple[Ints, Ints]:
    return np.full(size, count), np.arange(size * count) % max(count, 1)


@array_jit
def _places(counts: Ints, chosen: Bools) -> tuple[Ints, Ints]:
    found = np.zeros_like(counts)
    positions = np.empty(np.count_nonzero(chosen), np.int64)
    row = taken = 0
    for frame, count in enumerate(counts):
        for position in range(count):
            if chosen[row + position]:
                positions[taken] = position
                found[frame] += 1
                taken += 1
        row += count
    return found, positions
