"""What an env shows and which decisions it asks for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from envs.errors import EnvError

_FAR = 1e6  # a bound beyond this only says that there is none


def _names(names: Sequence[str], what: str) -> tuple[str, ...]:
    is_list = isinstance(names, Iterable) and not isinstance(names, str)
    if not (is_list and all(isinstance(name, str) for name in names)):
        raise EnvError(f"{what} must be a list of names, not {names!r}")
    return tuple(names)


@dataclass(frozen=True)
class Categorical:
    """Each actor picks one label. With `is_global`, the frame as a whole picks one."""

    labels: Sequence[str]
    is_global: bool = False

    def __post_init__(self) -> None:
        vars(self)["labels"] = _names(self.labels, "the labels of a Categorical")
        if not self.labels:
            raise EnvError("a Categorical needs at least one label")


@dataclass(frozen=True)
class SelectEntity:
    """Each actor picks one of the frame's target entities."""

    is_global: ClassVar[bool] = False


@dataclass(frozen=True)
class Continuous:
    """Each actor, or with `is_global` the frame, picks a vector. Its bounds may be infinite."""

    low: Sequence[float]
    high: Sequence[float]
    is_global: bool = False

    def __post_init__(self) -> None:
        low, high = (np.ravel(bound).astype(float) for bound in (self.low, self.high))
        if not 0 < len(low) == len(high) or not (low <= high).all():
            raise EnvError(f"a Continuous needs a low under each high, not {low} and {high}")
        vars(self).update(low=tuple(low.tolist()), high=tuple(high.tolist()))

    def fit(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """[n, size] stretched so that -1 and 1 become the bounds where both exist, and clipped."""
        low, high, centre, reach = self.layout
        return np.minimum(np.maximum(centre + reach * values, low), high)  # type: ignore[no-any-return]

    def unfit(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """The inverse of `fit`, for values within the bounds."""
        _, _, centre, reach = self.layout
        return (values - centre) / np.where(reach > 0, reach, 1)  # type: ignore[no-any-return]

    @cached_property
    def layout(self) -> NDArray[np.float32]:
        """[4, size] the bounds, and where 0 and how far 1 is stretched to."""
        low, high = bounds = np.array([self.low, self.high])
        start, stop = np.where(
            (abs(bounds) < _FAR).all(0), bounds, np.clip(0, low, high) + np.array([[-1], [1]])
        )
        return np.array([low, high, (start + stop) / 2, (stop - start) / 2], np.float32)


Action = Categorical | SelectEntity | Continuous
_ACTIONS: dict[str, type[Action]] = {
    "categorical": Categorical,
    "select_entity": SelectEntity,
    "continuous": Continuous,
}


@dataclass(frozen=True, kw_only=True)
class Spaces:
    """The names of an env's entity types, features, images and actions.

    An entity's `kind` is the position of its type in `entities`. An env that shows a plain vector
    has global features and no entities.
    """

    entities: Mapping[str, Sequence[str]] = field(default_factory=dict)
    global_features: Sequence[str] = ()
    images: Mapping[str, Sequence[int]] = field(default_factory=dict)  # height, width, channels
    actions: Mapping[str, Action]
    # Plain data from which a saved policy learns to speak in the terms of the env's own library.
    origin: Mapping[str, Any] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        vars(self).update(
            entities={k: _names(v, f"the features of {k}") for k, v in self.entities.items()},
            global_features=_names(self.global_features, "global_features"),
            images={name: tuple(map(int, shape)) for name, shape in self.images.items()},
        )
        if not self.actions:
            raise EnvError("an env needs at least one action")
        for name, action in self.actions.items():
            if not isinstance(action, Action):
                raise EnvError(
                    f"the action {name!r} must be a Categorical, SelectEntity or Continuous"
                )
            if not (action.is_global or self.entities):
                raise EnvError(f"no entity can take the action {name!r}: give it is_global=True")
        for name, shape in self.images.items():
            if len(shape) != 3 or min(shape) < 1:
                raise EnvError(f"the image {name!r} needs a height, width and channels: {shape}")

    @cached_property
    def width(self) -> int:
        """The number of features of the widest entity type."""
        return max(map(len, self.entities.values()), default=0)

    @cached_property
    def has_global_action(self) -> bool:
        """Whether the frame as a whole takes any action."""
        return any(action.is_global for action in self.actions.values())

    def matches(self, other: "Spaces") -> bool:
        """Whether one network fits both. Unlike `==`, this minds the order of types and actions."""
        orders = [[*spaces.entities, *spaces.images, *spaces.actions] for spaces in (self, other)]
        return self == other and orders[0] == orders[1]

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON."""
        names = {cls: name for name, cls in _ACTIONS.items()}
        actions = {name: {"type": names[type(a)], **asdict(a)} for name, a in self.actions.items()}
        return asdict(self) | {"actions": actions}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        actions = {
            name: _ACTIONS[saved["type"]](**{k: v for k, v in saved.items() if k != "type"})
            for name, saved in data["actions"].items()
        }
        return cls(**{**data, "actions": actions})
