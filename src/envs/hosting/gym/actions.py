"""Gymnasium's actions as global ones: one for each Box, and for each discrete element."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from gymnasium import spaces

from envs.batch import Actions, Bools, Choice, filled, leading
from envs.errors import EnvError
from envs.hosting.adapter import Move
from envs.hosting.gym.parts import Part, nested, parts_of, ranges
from envs.spaces import Action, Categorical, Continuous

MAX_DECISIONS, MAX_LABELS = 1000, 100_000  # in one step


class _Piece:
    """A part of an action space, and our actions for it."""

    def __init__(self, part: Part) -> None:
        self.part, space, name = part, part.space, part.name("action")
        self.options = ranges(space) or []
        if isinstance(space, spaces.MultiBinary):
            self.options = [range(2)] * int(np.prod(space.shape))
        self.labels = sum(map(len, self.options))
        if len(self.options) > MAX_DECISIONS or self.labels > MAX_LABELS:
            limits = f"{MAX_DECISIONS:,} elements and {MAX_LABELS:,} values"
            raise EnvError(f"the action {name!r} is past the limits of {limits}")
        names = [f"{name}.{i}" for i in range(len(self.options))] if self.options[1:] else [name]
        self.actions: dict[str, Action]
        if self.options:
            choices = [Categorical([str(x) for x in own], is_global=True) for own in self.options]
            self.actions = dict(zip(names, choices, strict=True))
        elif isinstance(space, spaces.Box):
            slack = 0.5 * (space.dtype.kind != "f")  # so that rounding is fair to the end values
            low, high = (space.low - slack).tolist(), (space.high + slack).tolist()
            self.actions = {name: Continuous(low, high, is_global=True)}
        else:
            raise EnvError(
                f"no network takes the {type(space).__name__} action {name!r}: "
                "replace it with a gymnasium.ActionWrapper, named in env.wrappers"
            )

    def values(self, actions: Actions) -> np.ndarray:
        """[B, *shape] in the space's own type."""
        space, columns = self.part.space, [actions[name] for name in self.actions]
        if self.options:
            pairs = zip(columns, self.options, strict=True)
            shifted = [column + own.start if own.start else column for column, own in pairs]
            values = np.stack(shifted, 1) if shifted[1:] else shifted[0]
            return values.reshape(-1, *space.shape).astype(space.dtype, copy=False)
        values = columns[0].reshape(-1, *space.shape)
        if space.dtype != np.float32:  # whose bounds float32 may have rounded outwards
            values = values if space.dtype.kind == "f" else np.rint(values)
            values = np.clip(values, space.low, space.high)
        return values.astype(space.dtype)

    def mask(self, given: Any) -> Bools:
        """[labels] from a mask as Gymnasium's `sample` takes it, or from a flat one."""
        flat = _flat(given)
        if isinstance(self.part.space, spaces.MultiBinary) and len(flat) == len(self.options):
            return np.stack(
                [flat != 1, flat != 0], 1
            ).ravel()  # 0 or 1 forces a bit, and 2 frees it
        if len(flat) != self.labels:
            name = self.part.name("action")
            raise EnvError(f"the mask of {name!r} needs {self.labels} entries, not {len(flat)}")
        return flat != 0  # type: ignore[no-any-return]


def _flat(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and len(mask) and not np.isscalar(mask[0]):
        return np.concatenate([_flat(x) for x in mask])
    return np.ravel(mask)


class Decisions:
    """Writes the values of an action space. A move holds a value for each of its parts."""

    def __init__(self, space: Any) -> None:
        self._space, self._pieces = space, [_Piece(part) for part in parts_of(space)]
        self._is_nested = isinstance(space, spaces.Dict | spaces.Tuple)
        self._is_number = isinstance(space, spaces.Discrete)
        self.actions = {name: x for piece in self._pieces for name, x in piece.actions.items()}
        sizes = [len(x.labels) if isinstance(x, Categorical) else 0 for x in self.actions.values()]
        self._stops = [0, *accumulate(sizes)]

    def for_all(self, actions: Actions) -> Any:
        """The action of a vector env."""
        return nested(self._space, (piece.values(actions) for piece in self._pieces))

    def moves(self, actions: Actions) -> Sequence[Move]:
        """One for each frame."""
        columns = [piece.values(actions).tolist() for piece in self._pieces]
        return list(zip(*columns, strict=True)) if self._is_nested else columns[0]

    def action(self, move: Move) -> Any:
        """What an env takes."""
        if self._is_number:
            return move
        pairs = zip(self._pieces, move if self._is_nested else [move], strict=True)
        return nested(
            self._space,
            (
                x if isinstance(p.part.space, spaces.Discrete) else np.array(x, p.part.space.dtype)
                for p, x in pairs
            ),
        )

    def choices(self, masks: Sequence[Any]) -> dict[str, Choice]:
        """From each frame's mask, or None."""
        actors, allowed = leading(len(masks)), filled((len(masks), self._stops[-1]), 1, np.bool_)
        for frame, mask in enumerate(masks):
            if mask is not None:
                allowed[frame] = self._mask(mask)
        spans = zip(self.actions, self._stops, self._stops[1:], strict=False)
        return {
            name: Choice(actors, np.ascontiguousarray(allowed[:, a:b]) if b > a else None)
            for name, a, b in spans
        }

    def _mask(self, given: Any) -> Bools:
        if not self._is_nested:
            return self._pieces[0].mask(given)
        if not isinstance(given, dict) and len(given) == self._stops[-1] and np.isscalar(given[0]):
            return np.array(given, np.bool_)
        masks = []
        for piece in self._pieces:
            own = given
            for key in piece.part.path:
                own = own.get(key) if isinstance(own, dict) else own and own[key]
            is_free = own is None or not piece.labels
            masks.append(np.ones(piece.labels, np.bool_) if is_free else piece.mask(own))
        return np.concatenate(masks)
