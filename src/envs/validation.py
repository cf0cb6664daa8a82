"""Checks on what an env hands over, with messages that name the env and the feature."""

import numpy as np

from envs.batch import Batch, Choice, Floats, Ints, Places
from envs.errors import EnvError
from envs.jit import array_jit, jit
from envs.spaces import Action, Categorical, Spaces
from envs.vector import Step


def check_finite(spaces: Spaces, step: Step, first_env: int = 0) -> None:
    """Refuse NaN or infinity in a step's rewards and frames."""
    for reward in (step.reward, step.training_reward):
        if not np.isfinite(reward).all():
            env = int(np.argmin(np.isfinite(reward)))
            raise EnvError(f"env {first_env + env} gave the reward {reward[env]}")
    check_features(spaces, step.obs, range(first_env, first_env + step.obs.size))
    if step.final is not None:
        check_features(spaces, step.final, first_env + np.flatnonzero(step.ended))


def check_features(spaces: Spaces, batch: Batch, envs: range | Ints) -> None:
    """Refuse NaN or infinity in frames, which come from the given envs."""
    if found := _first_not_finite(batch.global_features):
        frame, column, value = found
        feature = spaces.global_features[column]
        raise EnvError(f"env {envs[frame]} shows {value} as the global feature {feature!r}")
    if found := _first_not_finite(batch.entities.features):
        row, column, value = found
        name, features = list(spaces.entities.items())[batch.entities.kinds[row]]
        feature = features[column] if column < len(features) else "padding"
        env = envs[_frame_of(row, batch.entities.counts)]
        raise EnvError(f"env {env} shows {value} as the feature {feature!r} of a {name}")


def check_structure(spaces: Spaces, batch: Batch, envs: range | Ints) -> None:
    """Refuse frames that do not fit the spaces, and actors that are allowed nothing."""
    entities, rows = batch.entities, int(batch.entities.counts.sum())
    _expect("entity counts", entities.counts, (len(envs),), np.int64)
    _expect("entity features", entities.features, (rows, spaces.width), np.float32)
    _expect("entity kinds", entities.kinds, (rows,), np.int64)
    _expect("visibility", entities.visible, (rows,), np.bool_)
    shape = (len(envs), len(spaces.global_features))
    _expect("global features", batch.global_features, shape, np.float32)
    if not all_below(entities.kinds, len(spaces.entities)):
        raise EnvError(f"entity kinds must be positions in {list(spaces.entities)}")
    if batch.choices.keys() != spaces.actions.keys():
        raise EnvError(f"frames ask for {list(batch.choices)}, not for {list(spaces.actions)}")
    for name, space in spaces.actions.items():
        stuck = _stuck_actors(name, space, batch.choices[name], entities.counts)
        if len(stuck):
            env = envs[_frame_of(stuck[0], batch.choices[name].actors.counts)]
            raise EnvError(f"env {env} has an actor that is allowed no choice of {name!r}")


def _stuck_actors(name: str, space: Action, choice: Choice, counts: Ints) -> Ints:
    actors, allowed = len(choice.actors.positions), choice.allowed
    if isinstance(space, Categorical):
        room = np.ones_like(counts) if space.is_global else counts
        _check_places(f"actors of {name!r}", choice.actors, room)
        _expect(f"the mask of {name!r}", allowed, (actors, len(space.labels)), np.bool_)
        return np.empty(0, np.int64) if allowed is None else np.flatnonzero(~allowed.any(1))
    if choice.targets is None:
        raise EnvError(f"the select-entity action {name!r} has no targets")
    _check_places(f"actors of {name!r}", choice.actors, counts)
    _check_places(f"targets of {name!r}", choice.targets, counts)
    options = np.repeat(choice.targets.counts, choice.actors.counts)
    if allowed is not None:
        _expect(f"the mask of {name!r}", allowed, (int(options.sum()),), np.bool_)
        options = np.bincount(np.repeat(np.arange(actors), options), allowed, actors).astype(int)
    return np.flatnonzero(options == 0)


def _check_places(what: str, places: Places, room: Ints) -> None:
    _expect(f"the counts of {what}", places.counts, room.shape, np.int64)
    _expect(what, places.positions, (int(places.counts.sum()),), np.int64)
    if not _are_distinct_and_inside(*places, room):
        raise EnvError(f"{what} must be distinct entities of their own frame")


def _expect(what: str, array: np.ndarray | None, shape: tuple[int, ...], dtype: type) -> None:
    if array is not None and (array.shape != shape or array.dtype != dtype):
        found = f"{array.dtype}{list(array.shape)}"
        raise EnvError(f"{what} must be {np.dtype(dtype)}{list(shape)}, not {found}")


def _first_not_finite(values: Floats) -> tuple[int, int, float] | None:
    finite = np.isfinite(values)
    if finite.all():
        return None
    row, column = np.argwhere(~finite)[0]
    return int(row), int(column), float(values[row, column])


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
