"""Envs, in NumPy and Numba. The names below are imported on first use, to start quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from envs.single import Ask, Env, Observation
    from envs.spaces import Categorical, Continuous, SelectEntity, Spaces
    from envs.table import Table, TableEnv
    from envs.text import Outcome, Prompt, TextTask
    from envs.vector import VecEnv

__all__ = [
    "Ask", "Categorical", "Continuous", "Env", "Observation", "Outcome", "Prompt", "SelectEntity",
    "Spaces", "Table", "TableEnv", "TextTask", "VecEnv",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module in ("spaces", "single", "vector", "table", "text") if name in __all__ else ():
        if hasattr(found := import_module(f"{__name__}.{module}"), name):
            return getattr(found, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
