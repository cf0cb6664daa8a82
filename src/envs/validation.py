"""Checks on what an env hands over, with messages that name the env and the feature."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envs.batch import Batch, Choice, Floats, Ints, Places, filled
from envs.errors import EnvError
from envs.jit import array_jit, jit
from envs.spaces import Action, Categorical, Continuous, SelectEntity, Spaces
from envs.vector import Step

Where = Callable[[int], str]  # names the env and step that a frame of a batch comes from


def by_number(frame: int) -> str:
    """The `Where` of a batch that holds every env."""
    return f"env {frame}"


def check_finite(spaces: Spaces, step: Step, where: Where = by_number) -> None:
    """Refuse NaN or infinity in a step's rewards and frames."""
    for reward in (step.reward, step.training_reward):
        _expect("rewards", reward, step.terminated.shape)
        if (env := _first_not_finite(reward)) >= 0:
            raise EnvError(f"{where(env)} gave the reward {reward[env]}")
    check_features(spaces, step.obs, where)
    if step.final is not None:
        check_features(spaces, step.final, lambda frame: where(np.flatnonzero(step.ended)[frame]))


def check_features(spaces: Spaces, batch: Batch, where: Where = by_number) -> None:
    """Refuse NaN or infinity in frames."""
    if found := _locate(batch.global_features):
        (frame, column), value = found
        feature = spaces.global_features[column]
        raise EnvError(f"{where(frame)} shows {value} as the global feature {feature!r}")
    if found := _locate(batch.entities.features):
        ((row, column), value), (counts, _, kinds, _) = found, batch.entities
        name, features = list(spaces.entities.items())[kinds[row]]
        feature = [*features, *["padding"] * column, "padding"][column]
        frame = _frame_of(row, counts)
        number = np.count_nonzero(kinds[counts[:frame].sum() : row] == kinds[row])
        raise EnvError(
            f"{where(frame)} shows {value} as the feature {feature!r} of {name} {number}"
        )
    for name, image in batch.images.items():
        if image.dtype != np.uint8 and (found := _locate(image)):
            (frame, *pixel), value = found
            raise EnvError(f"{where(frame)} shows {value} at {pixel} in the image {name!r}")


def check_structure(spaces: Spaces, batch: Batch, size: int, where: Where = by_number) -> None:
    """Refuse frames that do not fit the spaces, and actors that are allowed nothing."""
    entities, rows = batch.entities, int(batch.entities.counts.sum())
    _expect("entity counts", entities.counts, (size,), np.int64)
    _expect("entity features", entities.features, (rows, spaces.width), np.float32)
    _expect("entity kinds", entities.kinds, (rows,), np.int64)
    _expect("visibility", entities.visible, (rows,), np.bool_)
    shape = (size, len(spaces.global_features))
    _expect("global features", batch.global_features, shape, np.float32)
    if not all_below(entities.kinds, len(spaces.entities)):
        raise EnvError(f"entity kinds must be positions in {list(spaces.entities)}")
    if batch.images.keys() != spaces.images.keys():
        raise EnvError(f"frames show the images {list(batch.images)}, not {list(spaces.images)}")
    for name, image in batch.images.items():
        dtype = np.uint8 if image.dtype == np.uint8 else np.float32
        _expect(f"the image {name!r}", image, (size, *spaces.images[name]), dtype)
    if batch.choices.keys() != spaces.actions.keys():
        raise EnvError(f"frames ask for {list(batch.choices)}, not for {list(spaces.actions)}")
    for name, space in spaces.actions.items():
        _check_choice(name, space, batch.choices[name], entities.counts)
    check_options(batch, where)


def check_alike(first: Batch, step: Step) -> None:
    """Refuse frames that could not be stored beside an env's first."""
    for name, image in first.images.items():
        for batch in (step.obs, step.final or step.obs):
            if (dtype := batch.images[name].dtype) != image.dtype:
                raise EnvError(f"the image {name!r} changed from {image.dtype} to {dtype}")
    if (first.entities.visible is None) != (step.obs.entities.visible is None):
        raise EnvError("an env must give `visible` always or never")
    for name, choice in first.choices.items():
        if (choice.allowed is None) != (step.obs.choices[name].allowed is None):
            raise EnvError(f"an env must give the mask of {name!r} always or never")


def check_options(batch: Batch, where: Where = by_number) -> None:
    """Refuse an actor that is allowed nothing, in a batch that is otherwise well formed."""
    for name, (actors, allowed, targets) in batch.choices.items():
        if targets is not None:
            options = np.repeat(targets.counts, actors.counts)
        elif allowed is not None:
            options = filled(*allowed.shape)
        else:
            continue
        if (stuck := _first_stuck(options, None if allowed is None else allowed.ravel())) >= 0:
            env = where(_frame_of(stuck, actors.counts))
            raise EnvError(f"{env} has an actor that is allowed no choice of {name!r}")


def _check_choice(name: str, space: Action, choice: Choice, counts: Ints) -> None:
    actors, allowed, targets = choice
    _check_places(
        f"actors of {name!r}", actors, np.ones_like(counts) if space.is_global else counts
    )
    if (targets is None) == isinstance(space, SelectEntity):
        raise EnvError(
            f"{name!r} has no targets" if targets is None else f"{name!r} cannot have targets"
        )
    if isinstance(space, Continuous) and allowed is not None:
        raise EnvError(f"the continuous action {name!r} cannot have a mask")
    if isinstance(space, Categorical):
        shape = len(actors.positions), len(space.labels)
        _expect(f"the mask of {name!r}", allowed, shape, np.bool_)
    elif targets is not None:
        _check_places(f"targets of {name!r}", targets, counts)
        _expect(f"the mask of {name!r}", allowed, (int(actors.counts @ targets.counts),), np.bool_)


def _check_places(what: str, places: Places, room: Ints) -> None:
    _expect(f"the counts of {what}", places.counts, room.shape, np.int64)
    _expect(what, places.positions, (int(places.counts.sum()),), np.int64)
    if not _are_distinct_and_inside(*places, room):
        raise EnvError(f"{what} must be distinct entities of their own frame")


def _expect(
    what: str, array: np.ndarray | None, shape: tuple[int, ...], dtype: type | None = None
) -> None:
    if array is None:
        return
    if not isinstance(array, np.ndarray):
        raise EnvError(f"{what} must be a NumPy array, not a {type(array).__name__}")
    if array.shape != shape or (dtype and array.dtype != dtype):
        wanted, found = np.dtype(dtype or array.dtype), f"{array.dtype}{list(array.shape)}"
        raise EnvError(f"{what} must be {wanted}{list(shape)}, not {found}")


def _locate(values: Floats) -> tuple[list[int], float] | None:
    """The index and value of the first element that is not finite."""
    if not values.size or (index := _first_not_finite(values)) < 0:
        return None
    return [int(i) for i in np.unravel_index(index, values.shape)], float(values.flat[index])


@array_jit
def _first_not_finite(values: NDArray[Any]) -> int:
    flat, broken = values.ravel(), False
    for value in flat:
        broken |= value - value != 0
    return int(np.argmin(np.isfinite(flat))) if broken else -1


@jit
def _first_stuck(options: Ints, allowed: NDArray[np.bool_] | None) -> int:
    start = 0
    for actor, count in enumerate(options):
        free = count > 0 and allowed is None
        if allowed is not None:
            for option in range(start, start + count):
                free |= allowed[option]
        if not free:
            return actor
        start += count
    return -1


def _frame_of(row: int, counts: Ints) -> int:
    return int(np.searchsorted(counts.cumsum(), row, side="right"))


@jit
def all_below(values: Ints, bound: int) -> bool:
    """Whether every value lies in [0, bound)."""
    outside = False
    for value in values:
        outside |= (value < 0) | (value >= bound)
    return not outside


@array_jit
def _are_distinct_and_inside(counts: Ints, positions: Ints, room: Ints) -> bool:
    last_seen_in, start = np.full(room.max(), -1), 0
    for frame, count in enumerate(counts):
        for place in range(start, start + count):
            if not 0 <= positions[place] < room[frame] or last_seen_in[positions[place]] == frame:
                return False
            last_seen_in[positions[place]] = frame
        start += count
    return True
