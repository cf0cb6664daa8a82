"""What an env shows and which decisions it asks for."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Categorical:
    """Each actor picks one label. With `is_global`, the frame as a whole picks one."""

    labels: tuple[str, ...]
    is_global: bool = False


@dataclass(frozen=True)
class SelectEntity:
    """Each actor picks one of the frame's target entities."""


Action = Categorical | SelectEntity
_ACTIONS: dict[str, type[Action]] = {"categorical": Categorical, "select_entity": SelectEntity}


@dataclass(frozen=True, kw_only=True)
class Spaces:
    """The names of an env's entity types, features and actions.

    An entity's `kind` is the position of its type in `entities`. An env that shows a plain vector
    has global features and no entities.
    """

    entities: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    global_features: tuple[str, ...] = ()
    actions: Mapping[str, Action]

    @property
    def width(self) -> int:
        """The number of features of the widest entity type."""
        return max(map(len, self.entities.values()), default=0)

    def matches(self, other: "Spaces") -> bool:
        """Whether one network fits both. Unlike `==`, this minds the order of types and actions."""
        orders = [[*spaces.entities, *spaces.actions] for spaces in (self, other)]
        return self == other and orders[0] == orders[1]

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON."""
        names = {cls: name for name, cls in _ACTIONS.items()}
        actions = {name: {"type": names[type(a)], **asdict(a)} for name, a in self.actions.items()}
        return asdict(self) | {"actions": actions}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        actions = {}
        for name, saved in data["actions"].items():
            fields: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in saved.items()}
            actions[name] = _ACTIONS[fields.pop("type")](**fields)
        return cls(
            entities={name: tuple(features) for name, features in data["entities"].items()},
            global_features=tuple(data["global_features"]),
            actions=actions,
        )
