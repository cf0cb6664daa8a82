"""The settings that name an env."""

from dataclasses import asdict, dataclass, field
from typing import Any

from envs.errors import require, require_among, require_within
from envs.registry import BUILT_IN


@dataclass(kw_only=True)
class EnvConfig:
    """Which env to play."""

    kind: str = "built_in"  # or custom, gymnasium or entity_gym; `env=` sets it
    id: str | None = "snake"  # a built-in env's name, a Gymnasium id, or module:Class
    kwargs: dict[str, Any] = field(default_factory=dict)  # for the env's constructor
    wrappers: list[Any] = field(default_factory=list)  # Gymnasium's, innermost first
    vectorized: bool = False  # use the vector env that is registered under a Gymnasium id
    validate: bool = True  # check the shapes, ids and masks of every training frame
    timeout: float | None = None  # seconds that a worker may take to build, reset or step its envs

    def __post_init__(self) -> None:
        require_among(("built_in", "custom", "gymnasium", "entity_gym"), kind=self.kind)
        require(
            self.kind != "built_in" or self.id in BUILT_IN,
            f"id must be one of {', '.join(BUILT_IN)}, not {self.id!r}. "
            "For other envs add env=gymnasium, env=custom or env=entity_gym",
        )
        require(self.kind == "gymnasium" or not self.vectorized, "vectorized needs env=gymnasium")
        require_within(0.001, 1e6, timeout=self.timeout)

    @property
    def name(self) -> str:
        """The id without its module."""
        return (self.id or self.kind).rpartition(":")[2]

    def changed(self, changes: dict[str, Any]) -> dict[str, Any]:
        """This section as plain data, with changes. Another `id` starts from its own kwargs."""
        if (new := changes.get("id", self.id)) != self.id:
            return {"kind": "built_in" if new in BUILT_IN else self.kind, **changes} | {
                key: changes.get(key, getattr(self, key)) for key in ("wrappers", "timeout")
            }
        kwargs = changes.get("kwargs", {})
        merged = self.kwargs | kwargs if isinstance(kwargs, dict) else kwargs
        return asdict(self) | changes | {"kwargs": merged}
