"""Write an env one copy at a time, in terms of your own ids. See docs/own-envs.md."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from envs.spaces import Spaces
from envs.vector import Picture

Id = Hashable
Row = Sequence[float] | np.ndarray


class Ask(NamedTuple):
    """Who decides on an action, and among what. A type's name stands for all its entities."""

    actors: str | Collection[Id] | None = None  # None for a global action
    targets: str | Collection[Id] | None = None  # for a select-entity action
    allowed: ArrayLike | None = None  # a row per actor, with True for each label or target allowed


@dataclass(kw_only=True, slots=True)
class Observation:
    """What an env shows, and after a step also how that went."""

    # For each type, the features of its entities: by id, or in a list, where ids are positions.
    entities: Mapping[str, Mapping[Id, Row] | Sequence[Row] | np.ndarray] = field(
        default_factory=dict
    )
    global_features: Row = ()
    images: Mapping[str, ArrayLike] = field(default_factory=dict)
    asks: Mapping[str, Ask] = field(default_factory=dict)  # global actions need one only for a mask
    hidden: Collection[Id] = ()  # entities that inform the value, but that actors cannot see
    reward: float = 0.0
    terminated: bool = False  # nothing follows
    truncated: bool = False  # a limit cut the episode short
    metrics: Mapping[str, float] = field(default_factory=dict)  # the last of an episode are logged


class Env(ABC):
    """One copy of a world. `spaces` may be set on the class or in the constructor."""

    spaces: Spaces

    @abstractmethod
    def reset(self, rng: np.random.Generator) -> Observation:
        """Start an episode. Keep `rng` for whatever is random in it."""

    @abstractmethod
    def step(self, actions: Mapping[str, Any]) -> Observation:
        """Play one step.

        Each action maps its actors' ids to their choices: a label, a target's id or a vector. A
        global action is the choice itself.
        """

    def render(self) -> Picture | None:
        """An RGB picture for videos, or None."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release whatever the env holds."""
